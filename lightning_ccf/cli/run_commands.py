"""The commands that both tasks share."""

import json
from typing import Any

import click

from lightning_ccf.cli.options import config_arguments, trust_code_option
from lightning_ccf.core.progress import say


def _print_metrics(table: Any) -> None:
    if "unrandomized" in table:
        labels = {split: f"randomized {split}" for split in ("validation", "test")}
        table = table.rename(columns=labels | {"unrandomized": "plain test"})
    click.echo(table.to_string(float_format="{:.4f}".format, na_rep="-", index_names=False))
    if "network" in table:
        say("The first two columns are the model's. The others are its network alone, and the baselines.")
    for line in table.attrs.get("verdict", ()):
        say(line)


@click.command()
@config_arguments
@click.option("--out", required=True, metavar="DIR", help="The folder for the prepared data set.")
def prepare(config: str, settings: tuple[str, ...], out: str) -> None:
    """Turn raw data into a prepared data set."""
    from lightning_ccf.workflows.prepare import prepare

    click.echo(prepare(config, settings, out=out))


@click.command()
@config_arguments
@click.option("--out", metavar="RUN", help="The run folder.  [default: runs/CONFIG]")
def train(config: str, settings: tuple[str, ...], out: str | None) -> None:
    """Train, evaluate, save and report. The same command again resumes."""
    from pathlib import Path

    # The package's own function checks the default folder as well.
    from lightning_ccf import train

    _print_metrics(train(config, settings, out=out or Path("runs") / Path(config).stem))


@click.command()
@click.argument("run")
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--data", required=True, metavar="PATH", help="The events or rows since RUN's data ended.")
@click.option("--out", required=True, metavar="RUN2", help="The folder for the updated run.")
@trust_code_option
def update(run: str, settings: tuple[str, ...], data: str, out: str, trust_code: bool) -> None:
    """Bring a model up to date with new events or rows."""
    from lightning_ccf.workflows.update import update

    _print_metrics(update(run, settings, data=data, out=out, trust_code=trust_code))
    say(f"These scores say how {run} did on the new events, before it learned them.")


@click.command()
@click.argument("run")
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--json", "as_json", is_flag=True, help="Print what metrics.json would hold.")
@click.option("--out", metavar="DIR", help="A folder for row-level results.")
@trust_code_option
def evaluate(run: str, settings: tuple[str, ...], as_json: bool, out: str | None, trust_code: bool) -> None:
    """Score a saved model again, or on other data."""
    from lightning_ccf.workflows.evaluate import evaluate

    table = evaluate(run, settings, out=out, trust_code=trust_code)
    if as_json:
        click.echo(json.dumps(table.attrs, indent=2))
    else:
        _print_metrics(table)


@click.command()
@click.option("--out", default="runs/demo", show_default=True, metavar="DIR", help="Where its runs go.")
def demo(out: str) -> None:
    """Run the whole product on a simulated log."""
    from lightning_ccf.workflows.demo import demo

    click.echo(demo(out=out))
