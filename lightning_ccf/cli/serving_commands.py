"""The commands that put a model into service."""

from contextlib import suppress
from typing import Any

import click

from lightning_ccf.cli.options import trust_code_option


@click.command()
@click.argument("run")
@click.option("--to", required=True, metavar="FOLDER", help="The folder whose current model RUN becomes.")
@click.option("--keep", default=1, show_default=True, type=click.IntRange(0), help="Earlier models to keep.")
@click.option("--force", is_flag=True, help="Pass over the gate, as when rolling back.")
@trust_code_option
def promote(run: str, **options: Any) -> None:
    """Make a run the current model, if it passes the gate. A refused one exits with 3."""
    from lightning_ccf.workflows.promote import promote

    click.echo(promote(run, **options))


@click.command()
@click.argument("run")
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any other than loopback needs LCCF_TOKEN."
)
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@click.option(
    "--stock", metavar="FILE", help="The items that are in stock. It is read again when it changes."
)
@click.option("--emit-rayservice", is_flag=True, help="Print a KubeRay RayService, and serve nothing.")
@click.option("--image", metavar="NAME", help="RayService: the container image.")
@click.option("--replicas", type=click.IntRange(1), metavar="N", help="RayService: the servers; 2 unset.")
@click.option("--service-account", metavar="NAME", help="RayService: the pods' Kubernetes service account.")
@click.option(
    "--items", type=click.IntRange(1), metavar="N", help="RayService: the items to size memory for."
)
@trust_code_option
def serve(
    run: str,
    settings: tuple[str, ...],
    host: str,
    port: int,
    stock: str | None,
    emit_rayservice: bool,
    trust_code: bool,
    **pods: Any,
) -> None:
    """Answer requests over HTTP, and follow the model that is promoted to RUN."""
    pods = {name: value for name, value in pods.items() if value}
    if emit_rayservice:
        from lightning_ccf.deploy.rayservice import rayservice

        click.echo(rayservice(run, settings, stock, trust_code, **pods), nl=False)
        return
    if pods:
        raise click.UsageError("A RayService's options go with --emit-rayservice.")
    from lightning_ccf.workflows.serve import serve

    with suppress(KeyboardInterrupt):
        serve(run, settings, host=host, port=port, stock=stock, trust_code=trust_code)
