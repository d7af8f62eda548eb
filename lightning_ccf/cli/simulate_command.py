"""The simulate command."""

import click


@click.command()
@click.option("--rows", type=int, required=True, help="Events in the log.")
@click.option("--out", required=True, metavar="DIR", help="A new folder or s3:// address.")
@click.option("--users", type=int, help="Default: one for every 40 rows.")
@click.option("--items", type=int, help="Default: 2.5 times the square root of the rows.")
@click.option("--seed", type=int, default=0, show_default=True, help="Decides the users, items and events.")
@click.option(
    "--logger",
    type=click.Choice(["embedding", "rules"]),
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
def simulate(
    rows: int, out: str, users: int | None, items: int | None, seed: int, logger: str, format: str
) -> None:
    """Write a confounded log with known truth, and print the settings that train on it."""
    import shlex

    from lightning_ccf.workflows.simulate import simulate as run

    settings = run(rows, out=out, users=users, items=items, seed=seed, logger=logger, format=format)
    for key, value in settings.items():
        click.echo(shlex.quote(f"{key}={value}"))
