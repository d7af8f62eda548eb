"""The commands that train many models."""

from typing import Any

import click

from lightning_ccf.cli.options import config_arguments


def _print_findings(table: Any, shown: Any) -> None:
    cells = shown.astype(object).map(lambda value: f"{value:.4f}" if isinstance(value, float) else value)
    click.echo(cells.where(shown.notna(), "-").to_string(index=False))
    click.echo("\n".join(["", *table.attrs["summary"]]))


@click.command()
@config_arguments
@click.option(
    "--out", required=True, metavar="DIR", help="The search's folder, and then the best model's run."
)
def tune(config: str, settings: tuple[str, ...], out: str) -> None:
    """Search settings on validation rows. The same command again resumes."""
    from lightning_ccf.workflows.tune import tune

    table = tune(config, settings, out=out)
    columns = table.attrs["main_columns"]
    _print_findings(
        table, table[columns].rename(columns=lambda name: name if "@" in name else name.split(".")[-1])
    )


@click.command()
@config_arguments
@click.option("--out", required=True, metavar="DIR", help="The comparison's folder.")
def compare(config: str, settings: tuple[str, ...], out: str) -> None:
    """Test CCF against its controls, over seeds. The same command again resumes."""
    from lightning_ccf.workflows.compare import compare

    table = compare(config, settings, out=out)
    shown = table[table["metric"].isin(table.attrs["main_metrics"])]
    _print_findings(table, shown[["metric", "arm", "value", "difference", "low", "high", "verdict"]])
