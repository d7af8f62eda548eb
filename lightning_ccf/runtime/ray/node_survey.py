"""What a node reports of its versions and of the storage that it sees, and what is wrong with that."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning_ccf import __version__
from lightning_ccf.core.errors import LccfError
from lightning_ccf.core.storage import Location

# `node`, `memory`, `versions` by package, and `storage`: for each address None, or what is wrong.
NodeReport = dict[str, Any]
# For each address: the file that stands for it, and that file's size (None for a folder).
Witnesses = dict[str, tuple[str, int | None]]


def surveyor(witnesses: Witnesses) -> Callable[[], NodeReport]:
    """A closure travels by value, so it also runs on a node where this package is missing."""
    release, module = __version__, __name__

    def survey() -> dict:
        import os
        import platform
        from importlib import import_module, metadata

        versions: dict = {"python": ".".join(platform.python_version_tuple()[:2])}
        for package in ("ray", "torch", "pytorch-lightning", "torchmetrics", "pyarrow", "numpy"):
            try:
                versions[package] = metadata.version(package)
            except metadata.PackageNotFoundError:
                versions[package] = None
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        report: dict = {"node": platform.node(), "memory": memory, "versions": versions, "storage": {}}
        try:
            import lightning_ccf
        except ImportError:
            versions["lightning_ccf"] = None
        else:
            versions["lightning_ccf"] = lightning_ccf.__version__
        # Another release may lack the module, and its version is a problem already.
        if versions["lightning_ccf"] == release:
            obstacle = import_module(module).obstacle
            report["storage"] = {address: obstacle(*witness) for address, witness in witnesses.items()}
        return report

    return survey


def obstacle(address: str, size: int | None) -> str | None:
    witness = Location(address)
    try:
        if not witness.exists():
            return "it is not there, or is that node's own disk"
        return None if witness.info().size == size else "another file is there"
    except LccfError as error:
        return str(error).splitlines()[0]


@contextmanager
def witnesses_of(storage: Sequence[Location]) -> Iterator[Witnesses]:
    """Each node may have a folder of that name on its own disk; only a fresh file shows sharing."""
    witnesses: Witnesses = {}
    with ExitStack() as stack:
        for place in storage:
            witness = place
            while witness.is_local and not witness.exists():
                witness = witness.parent
            if not witness.exists() or witness.is_folder():
                # The suffix hides it from listings.
                marker = witness / f".{uuid.uuid4().hex}.partial"
                try:
                    marker.write_bytes(b"")
                except LccfError:
                    pass  # Read-only input, for which being there is enough.
                else:
                    stack.callback(marker.delete)
                    witness = marker
            if witness.exists():
                witnesses[place.address] = (witness.address, witness.info().size)
        yield witnesses


def gpu_checker() -> Callable[[], str | None]:
    """Its function returns None if torch computes on a GPU, and otherwise the reason that it cannot."""

    def check() -> str | None:
        try:
            import torch

            # A card that this build of torch has no kernels for is found, and fails only at its first use.
            square = torch.ones(2, 2, device="cuda")
            (square @ square).sum().item()
        except Exception as error:
            return " ".join(str(error).split())[:300]
        return None

    return check


def problems(reports: Sequence[NodeReport]) -> list[str]:
    """The first report is the driver's, which the others must match."""
    expected = reports[0]["versions"]
    found = []
    for report in reports:
        node = report["node"]
        for package, version in report["versions"].items():
            if version is None:
                found.append(f"{package} is not installed on {node}. Install lightning-ccf on every node.")
            elif expected[package] and _release(version) != _release(expected[package]):
                found.append(
                    f"{package} is {version} on {node} and {expected[package]} here. "
                    "Install the same versions on every node."
                )
        if report.get("gpu_fault"):
            found.append(
                f"Node {node} has GPUs that torch cannot use: {report['gpu_fault']} Install a build of torch "
                "for its cards and its driver; for the image, set TORCH_INDEX."
            )
        found += [
            f"Node {node} cannot see {address}: {reason}. Use a shared folder or an object store."
            for address, reason in report["storage"].items()
            if reason
        ]
    return found


def _release(version: str) -> str:
    """A CPU head may drive CUDA workers: `2.13.0+cpu` matches `2.13.0+cu130`."""
    return version.partition("+")[0]
