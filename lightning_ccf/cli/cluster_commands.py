"""The cluster commands."""

import json
from typing import Any

import click

from lightning_ccf.core.errors import InputError

_INTERRUPTED = 130


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- VERB ...]")
@click.option("--address", metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="Such as http://HEAD:8265.")
@click.option("--include", multiple=True, metavar="PATH", help="A module or package of yours to ship too.")
@click.option("--detach", is_flag=True, help="Print the job's id, and do not wait for it.")
@click.option("--list", "listing", is_flag=True, help="List the cluster's jobs.")
@click.option("--follow", metavar="JOB", help="Show a job's output until it ends.")
@click.option("--stop", metavar="JOB", help="Stop a job. Its command resumes it later.")
@click.option("--emit-rayjob", is_flag=True, help="Print a KubeRay RayJob for the command; submit nothing.")
@click.option("--image", metavar="NAME", help="RayJob: the container image.")
@click.option("--gpus-per-pod", type=click.IntRange(1), metavar="N", help="RayJob: GPU workers in a pod.")
@click.option("--data-pods", type=click.IntRange(1), metavar="N", help="RayJob: CPU pods that make batches.")
@click.option("--data-cpus", type=click.IntRange(1), metavar="N", help="RayJob: CPUs of a data pod; 8 unset.")
@click.option("--service-account", metavar="NAME", help="RayJob: the pods' Kubernetes service account.")
@click.option("--selector", multiple=True, metavar="KEY=VALUE", help="RayJob: nodes for training pods.")
@click.option("--data-selector", multiple=True, metavar="KEY=VALUE", help="RayJob: nodes for data pods.")
@click.option(
    "--toleration",
    "tolerations",
    multiple=True,
    metavar="KEY[=VALUE][:EFFECT]",
    help="RayJob: a taint to bear.",
)
@click.option("--items", type=click.IntRange(1), metavar="N", help="RayJob: the items to size memory for.")
def submit(
    command: tuple[str, ...],
    address: str | None,
    include: tuple[str, ...],
    detach: bool,
    listing: bool,
    follow: str | None,
    stop: str | None,
    emit_rayjob: bool,
    image: str | None,
    **pods: Any,
) -> None:
    """Run any other command as a Ray job. The token comes from RAY_AUTH_TOKEN."""
    if sum(map(bool, (command, listing, follow, stop))) != 1:
        raise click.UsageError("Give one of: a command after `--`, --list, --follow and --stop.")
    pods = {name: value for name, value in pods.items() if value}
    if (emit_rayjob and not command) or ((image or pods) and not emit_rayjob):
        raise click.UsageError(
            "A RayJob's options go with --emit-rayjob, and that with a command after `--`."
        )
    if (detach or include) and (emit_rayjob or not command):
        raise click.UsageError("--detach and --include apply only when a command is submitted.")
    if command:
        _check_usage(command)
    if emit_rayjob:
        from lightning_ccf.deploy.pods import PodOptions
        from lightning_ccf.deploy.rayjob import rayjob

        click.echo(rayjob(command, image, PodOptions(**pods)), nl=False)
        return
    if address is None:
        raise click.UsageError("Give --address, such as http://HEAD:8265.")
    from lightning_ccf.workflows.submit import follow_job, list_jobs, stop_job, submit

    try:
        if listing:
            click.echo(list_jobs(address).to_csv(index=False, sep="\t"), nl=False)
        elif stop:
            stop_job(stop, address)
        elif follow:
            follow_job(follow, address)
        elif detach:
            click.echo(submit(command, address=address, detach=True, include=include))
        else:
            submit(command, address=address, include=include)
    except KeyboardInterrupt:
        click.echo("A submitted job runs on. See lccf submit --list, --follow and --stop.", err=True)
        raise click.exceptions.Exit(_INTERRUPTED) from None


def _check_usage(command: tuple[str, ...]) -> None:
    """A mistyped verb or flag is told here, and not after the job has started."""
    root = click.get_current_context().find_root()
    assert isinstance(root.command, click.Group)
    name, verb, arguments = root.command.resolve_command(root, list(command))
    assert verb is not None
    verb.make_context(name, arguments, root)


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--address", metavar="URL", help="A cluster's Jobs API, or its head's HOST:PORT on a node.")
@click.option("--json", "as_json", is_flag=True, help="Print the nodes and the problems as JSON.")
def doctor(paths: tuple[str, ...], address: str | None, as_json: bool) -> None:
    """Show each node's versions and resources, whether torch can use its GPUs, and whether it sees PATH."""
    from lightning_ccf.workflows.doctor import doctor

    table = doctor(paths, address=address)
    problems = table.attrs["problems"]
    if as_json:
        click.echo(json.dumps({"nodes": table.to_dict("records"), "problems": problems}, indent=2))
    else:
        click.echo(table.set_index("node").T.to_string(index_names=False))
    if problems:
        raise InputError("\n".join(problems))
