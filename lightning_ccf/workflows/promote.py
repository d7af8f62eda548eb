"""`lccf promote`."""

from contextlib import suppress
from datetime import UTC, datetime

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.findings import Finding
from lightning_ccf.core.progress import say
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.deploy.promotion import Refused, files_of, findings, require_whole
from lightning_ccf.running.opening import Place, open_run
from lightning_ccf.store.formats import MANIFEST, PREPARED
from lightning_ccf.store.overwriting import would_join
from lightning_ccf.store.promoted import PromotedFolder
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.store.run_lock import locked
from lightning_ccf.workflows.update import fingerprint_of


def promote(run: Place, *, to: Place, keep: int = 1, force: bool = False, trust_code: bool = False) -> str:
    """Make a copy of `run` the current model of the folder `to`, and return that copy's address.

    The folder can then be named wherever a run can, and keeps `keep` earlier models. A run that is unhealthy,
    worse than the current one or unlike it raises `LccfError` with the exit status 3, unless it is forced.
    """
    if keep < 0:
        raise InputError(f"--keep is {keep}. Give the number of earlier models to keep, from 0.")
    folder, source = PromotedFolder(Location.of(to).resolved()), RunFolder.at(run)
    require_whole(source)
    is_file = folder.root.exists() and not folder.root.is_folder()
    if (
        is_file
        or RunFolder(folder.root).holds_a_run
        or any(would_join(folder.root, each) for each in source.own_entries())
    ):
        raise InputError(f"{folder.root} is a file, a run or a part of one. Give --to a folder of its own.")
    _, task = open_run(source.root.address, trust_code=trust_code)
    if task.config.task == "recommender" and not PREPARED.is_at(source.prepared):
        raise InputError(f"{source.root} has no prepared log, and so knows no users. Promote the whole run.")
    fingerprint = digest((source.model / MANIFEST).read_json())
    with locked(folder.root):
        latest, current = next(iter(folder.entries()), {}), folder.current()
        is_current = latest.get("fingerprint") == fingerprint
        if is_current and not force:
            say(f"{source.root} is the current model of {folder.root} already.")
        else:
            # Force reads nothing of the current model, which may be damaged.
            rival = RunFolder.open(current) if current and not force else None
            found = [] if force else findings(source, task, rival)
            found += [] if force else _against_a_rollback(source, fingerprint, folder)
            if reasons := [each.text for each in found if each.refuses]:
                raise Refused(
                    "\n".join([f"{source.root} was not promoted.", *reasons, "If it is right, add --force."])
                )
            for each in found:
                say(each.text)
            if any(each.is_repeat for each in found):
                return str(current)
            about = {
                "run": str(source.root),
                "time": datetime.now(UTC).isoformat(timespec="seconds"),
                "fingerprint": fingerprint,
                "replaces": latest.get("replaces" if is_current else "fingerprint"),
                "forced": force,
                "findings": [each.text for each in found],
            }
            current = folder.add(files_of(source), about, is_current)
            say(f"{source.root} is now the current model of {folder.root}.")
        folder.prune(keep)
    return str(current)


def _against_a_rollback(run: RunFolder, fingerprint: str, folder: PromotedFolder) -> list[Finding]:
    """A retried job must not bring back the model that a forced one replaced, nor an update of it."""
    entries = folder.entries()
    if not (entries and entries[0]["forced"]):
        return []
    replaced = entries[0]["replaces"]
    is_back = replaced == fingerprint
    for entry, copy in zip(entries, folder.copies(), strict=True):
        # Damage may be why it was replaced.
        with suppress(InputError):
            is_back |= entry["fingerprint"] == replaced and fingerprint_of(RunFolder(copy)) == run.updates
    words = (
        "The current model was forced in place of this one or of the one that it updates, as in a rollback."
    )
    return [Finding(words, True)] * is_back
