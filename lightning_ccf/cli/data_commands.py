"""The commands that look at a user's data."""

import json

import click

_path_argument = click.argument("path")
_settings_argument = click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")


@click.command()
@_path_argument
@_settings_argument
@click.option("--json", "as_json", is_flag=True, help="Print the same as JSON.")
def inspect(path: str, settings: tuple[str, ...], as_json: bool) -> None:
    """Show how a log is read, and every guess.

    With data.target=COLUMN, PATH is read as a forecaster's table.
    """
    from lightning_ccf.cli.inspection_text import inspection_text
    from lightning_ccf.workflows.inspect import inspect

    facts = inspect(path, settings)
    click.echo(json.dumps(facts, indent=2, ensure_ascii=False) if as_json else inspection_text(facts))
    if facts["problem"]:
        click.echo(f"Training would stop. {facts['problem']}", err=True)


@click.command()
@_path_argument
@_settings_argument
@click.option("--out", metavar="FILE", help="A new YAML file.  [default: standard output]")
def init(path: str, settings: tuple[str, ...], out: str | None) -> None:
    """Write a commented config for a log, or with data.target=COLUMN for a table."""
    from lightning_ccf.workflows.init import init

    text = init(path, settings, out=out)
    click.echo(out or text.rstrip("\n"))
