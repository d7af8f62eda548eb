"""Arguments in, one workflow call, errors out. Commands import their workflow late, so help is instant."""

import atexit
import gc
import sys
from typing import Any

import click

from lightning_ccf import __version__
from lightning_ccf.cli import (
    cluster_commands,
    data_commands,
    forecaster_commands,
    recommender_commands,
    run_commands,
    search_commands,
    serving_commands,
    simulate_command,
)
from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.progress import forget_topics

_INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def lccf() -> None:
    """Train causal recommenders and individually calibrated forecasters.

    CONFIG is a preset's name or a YAML file. Any KEY=VALUE after it overrides a dotted key.
    """


def _guarded(command: click.Command) -> click.Command:
    """The command, made to check its --out against all its other arguments first."""
    callback = command.callback

    def checked(**arguments: Any) -> Any:
        from lightning_ccf.running.overwrite_guard import check_output

        check_output(str(command.name), arguments)
        return callback and callback(**arguments)

    command.callback = checked
    return command


for _module in (
    cluster_commands,
    data_commands,
    forecaster_commands,
    recommender_commands,
    run_commands,
    search_commands,
    serving_commands,
    simulate_command,
):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            lccf.add_command(_guarded(_command))


def main(arguments: list[str] | None = None) -> None:
    # The collector would spend half a second on the libraries' objects before the process could end.
    atexit.register(gc.freeze)
    forget_topics()
    try:
        status = lccf.main(arguments, prog_name="lccf", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except LccfError as error:
        click.echo(f"Error: {error}", err=True)
        status = error.exit_status
    except click.Abort:
        click.echo("Interrupted. The same command again goes on from the last checkpoint.", err=True)
        status = _INTERRUPTED
    sys.exit(status or 0)
