"""The simulate command."""

from typing import Any

import click


@click.command()
@click.option("--rows", type=int, required=True, help="Events in the log.")
@click.option("--out", required=True, metavar="DIR", help="A new folder or s3:// address.")
@click.option("--users", type=int, help="Default: one for every 40 rows.")
@click.option("--items", type=int, help="Default: 2.5 times the square root of the rows.")
@click.option("--seed", type=int, default=0, show_default=True, help="Decides the users, items and events.")
@click.option(
    "--logger",
    type=click.Choice(["embedding", "mixed", "rules"]),
    default="embedding",
    show_default=True,
    help="The recommender that chooses what is shown. `embedding` resembles the models that lccf trains.",
)
@click.option(
    "--format",
    type=click.Choice(["parquet", "csv"]),
    default="parquet",
    show_default=True,
    help="Of the log and the randomized test.",
)
@click.option("--mood", default=0.0, help="How much recent items bear on a rating; 1 is as much as taste.")
@click.option("--selection", default=0.0, help="How strongly users prefer to rate what they like; try 1.")
@click.option("--accidents", default=0.0, help="The share of events that are likes of a chance item.")
def simulate(**options: Any) -> None:
    """Write a confounded log with known truth, and print the settings that train on it."""
    import shlex

    from lightning_ccf.workflows.simulate import simulate as run

    for key, value in run(**options).items():
        click.echo(shlex.quote(f"{key}={value}"))
