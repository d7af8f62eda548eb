"""The forecaster's commands."""

import json
from itertools import count
from typing import Any

import click

_SHOWN_GROUPS = 20
_arguments = click.argument("arguments", nargs=-1, metavar="[RUN] [KEY=VALUE]...")


def _run_and_settings(
    arguments: tuple[str, ...], predictions: str | None
) -> tuple[str | None, tuple[str, ...]]:
    if not arguments or (predictions and "=" in arguments[0]):
        return None, arguments
    return arguments[0], arguments[1:]


def _levels(context: click.Context, parameter: click.Parameter, text: str) -> list[float]:
    try:
        return [float(level) for level in text.split(",")]
    except ValueError:
        raise click.BadParameter("write numbers with commas between them, such as 0.1,0.5,0.9") from None


@click.command()
@_arguments
@click.option("--input", "rows", metavar="FILE", help="The rows to forecast: a file, folder, glob or s3://.")
@click.option("--predictions", metavar="FILE", help="Instead of RUN: another model's forecasts, to dial.")
@click.option(
    "--quantiles", default="0.05,0.5,0.95", show_default=True, callback=_levels, help="Their levels."
)
@click.option("--coverage", default=0.9, show_default=True, help="Of the plain interval, lower to upper.")
@click.option("--randomized", is_flag=True, help="Randomize the q columns, and add their draw r.")
@click.option(
    "--reasons", default=0, metavar="N", help="Add each row's N strongest features and their shares."
)
@click.option(
    "--out", metavar="FILE", help="A .csv or .parquet file, or a folder that workers fill with Parquet."
)
def forecast(
    arguments: tuple[str, ...],
    rows: str | None,
    predictions: str | None,
    quantiles: list[float],
    coverage: float,
    randomized: bool,
    reasons: int,
    out: str | None,
) -> None:
    """Write each row's median, interval, mean, probability and quantiles."""
    from lightning_ccf.core.storage import Location
    from lightning_ccf.data.writing import csv_text
    from lightning_ccf.workflows.forecast import forecast_to

    pieces = count()

    def show(table: Any) -> None:
        click.echo(csv_text(table, header=next(pieces) == 0), nl=False)

    run, settings = _run_and_settings(arguments, predictions)
    sink = Location.of(out) if out else show
    forecast_to(sink, run, settings, rows, predictions, quantiles, coverage, randomized, reasons)


@click.command()
@_arguments
@click.option(
    "--input", "rows", metavar="FILE", help="New rows to audit RUN on. Without targets, drift is shown."
)
@click.option(
    "--predictions",
    metavar="FILE",
    help="Instead of RUN: targets with means, intervals, quantiles or a probability.",
)
@click.option("--groups", default="", metavar="A,B", help="Columns whose groups are audited by name.")
@click.option(
    "--fail-above", type=float, metavar="X", help="Exit with status 3 if the gated error is above X."
)
@click.option(
    "--gate",
    type=click.Choice(["groups", "worst-group", "drift"]),
    default="groups",
    show_default=True,
    help="All rows and each group with an alarm; the worst 20%, picked with the labels; or drift.",
)
@click.option("--coverage", default=0.9, show_default=True, help="Of the --predictions' lower and upper.")
@click.option(
    "--out", metavar="DIR", help="For audit.html and audit.json.  [default: RUN, or with a FILE, .]"
)
@click.option("--json", "as_json", is_flag=True, help="Print audit.json.")
def audit(
    arguments: tuple[str, ...], rows: str | None, predictions: str | None, as_json: bool, **options: Any
) -> None:
    """Report accuracy against challengers, calibration by group, or drift."""
    from lightning_ccf.workflows.audit import GateFailed, audit

    try:
        table = audit(
            *_run_and_settings(arguments, predictions), input=rows, predictions=predictions, **options
        )
    except GateFailed as failure:
        _print_audit(failure.table, as_json)
        raise
    _print_audit(table, as_json)


@click.command()
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--predictions", metavar="FILE", required=True, help="Targets, another model's forecasts, and features."
)
@click.option(
    "--groups", default="", metavar="A,B", help="Columns whose groups are repaired and audited by name."
)
@click.option("--coverage", default=0.9, show_default=True, help="Of the --predictions' lower and upper.")
@click.option("--out", metavar="RUN", required=True, help="The folder for the repair and its audit.")
@click.option("--json", "as_json", is_flag=True, help="Print audit.json.")
def repair(overrides: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Correct the groups in which another model's forecasts are off."""
    from lightning_ccf.workflows.repair import repair

    _print_audit(repair(overrides, **options), as_json)


def _print_audit(table: Any, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(table.attrs, indent=2))
        return
    click.echo("\n".join(table.attrs["summary"]) + "\n")
    clarity, hidden = 1000.0 * table["alarm"], []
    if "plain_error" in table:
        clarity, hidden = clarity + table["plain_error"] / table["chance_error"], ["error", "mean_pit"]
        if table.attrs["yes_or_no"] or table.attrs["given_levels"]:
            hidden += ["coverage", "mean_target", "mean_forecast"]
    shown = table.loc[clarity.nlargest(_SHOWN_GROUPS).index.sort_values()].drop(columns=hidden)
    click.echo(shown.to_string(index=False, float_format="{:.3f}".format))
    if len(shown) < len(table):
        click.echo(f"... and {len(table) - len(shown):,} more, in audit.json")
