"""The commands for a trained recommender."""

import csv
from typing import Any

import click

from lightning_ccf.cli.options import trust_code_option
from lightning_ccf.core.errors import InputError


@click.command()
@click.argument("run")
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--user", multiple=True, metavar="ID", help="A user of the log; may be repeated.")
@click.option("--users", metavar="FILE", help="A list of users.")
@click.option(
    "--history",
    metavar="ID,ID",
    help="A new user's liked items, oldest first; with --user, that user's open basket.",
)
@click.option("--basket", metavar="ID,ID", help="The items in the open basket of a guest, or of one --user.")
@click.option(
    "--feature",
    "features",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="A new user's feature; may be repeated.",
)
@click.option("--similar", metavar="ITEM", help="The items most like this one, in place of a user's list.")
@click.option("--at", metavar="TIME", help="The time of the request.  [default: the end of the log]")
@click.option(
    "--explore",
    type=float,
    metavar="SHARE",
    help="Fill each slot at random with this chance, anew each day, and write each row's propensity.",
)
@click.option("--all", "all_users", is_flag=True, help="Every user of the log.")
@click.option("-k", default=10, show_default=True, type=click.IntRange(min=1), help="Items for each user.")
@click.option("--candidates", metavar="FILE", help="Score only these rows of a user and an item.")
@click.option("--stock", metavar="FILE", help="The items that are in stock.")
@click.option("--items", metavar="FILE", help="Recommend only the items in this list.")
@click.option("--exclude", metavar="FILE", help="Never recommend the items in this list.")
@click.option(
    "--where",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="Keep items that meet this; also with !=, <, <=, > or >=. May be repeated.",
)
@click.option(
    "--boost", multiple=True, metavar="COLUMN=VALUE:FACTOR", help="Favour such items; may be repeated."
)
@click.option("--at-most", multiple=True, metavar="COLUMN=N", help="Cap a list's items of each value there.")
@click.option("--new-only", is_flag=True, help="Leave out the items that the user has had.")
@click.option("--reasons", is_flag=True, help="Say why each item is there.")
@click.option(
    "--index", metavar="DIR", help="Rank approximately, with what `lccf export --index` wrote there."
)
@click.option("--forecaster", metavar="RUN", help="Add each rating's interval and the chance of a like.")
@click.option(
    "--out", metavar="FILE", help="A .csv or .parquet file; with --all also a folder for Parquet parts."
)
@trust_code_option
def recommend(
    run: str,
    settings: tuple[str, ...],
    user: tuple[str, ...],
    users: str | None,
    features: tuple[str, ...],
    out: str | None,
    **options: Any,
) -> None:
    """Recommend items, in the log's own ids, as CSV."""
    if user and users:
        raise InputError("Give --user or --users, not both.")
    if malformed := [each for each in features if "=" not in each]:
        raise InputError(f"{malformed[0]!r} is no feature. Write --feature COLUMN=VALUE.")
    from lightning_ccf.data.reading.id_lists import read_id_list, read_pairs
    from lightning_ccf.data.writing import csv_text
    from lightning_ccf.recommender.serving.request import Request
    from lightning_ccf.workflows.recommend import recommend, recommendation_tables

    options["users"] = read_id_list(users, "user") if users else user or None
    options["features"] = dict(each.split("=", 1) for each in features) or None
    options["candidates"] = read_pairs(options["candidates"]) if options["candidates"] else None
    for name in ("history", "basket"):
        if options[name] is not None:
            options[name] = next(csv.reader([options[name]], skipinitialspace=True), [])
    for name in ("items", "exclude", "stock"):
        options[name] = read_id_list(options[name], "item") if options[name] else None
    if out:
        recommend(run, settings, out=out, **options)
        return
    others = {name: options[name] for name in ("all_users", "stock", "forecaster", "index", "trust_code")}
    for number, table in enumerate(recommendation_tables(run, settings, Request.among(options), **others)):
        click.echo(csv_text(table, header=number == 0), nl=False)


@click.command()
@click.argument("run")
@click.option("--out", required=True, metavar="DIR", help="A new folder for the files.")
@click.option("--onnx/--no-onnx", default=True, help="Write the ONNX network too (needs the onnx extra).")
@click.option(
    "--index", is_flag=True, help="Build an approximate index of the items (needs the index extra)."
)
@trust_code_option
def export(run: str, out: str, onnx: bool, index: bool, trust_code: bool) -> None:
    """Write a recommender's item vectors and encoder, or a forecaster, for ONNX runtimes."""
    from lightning_ccf.workflows.export import export

    click.echo("\n".join(export(run, out=out, onnx=onnx, index=index, trust_code=trust_code)))
