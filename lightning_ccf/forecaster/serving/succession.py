"""Whether a forecaster's run may take the place of the current one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.findings import LEAST_CASES, Finding, against_current
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.names import listing
from lightning_ccf.forecaster.audit.verdict import gate_in_words
from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.model import Forecasts, NetworkSource, in_batches
from lightning_ccf.forecaster.serving.columns import serving_typer
from lightning_ccf.forecaster.serving.saving import SavedModel, load_model, rows_of, tested_model
from lightning_ccf.forecaster.table.merging import row_hashes
from lightning_ccf.forecaster.table.prepared import SPLITS, PreparedTable
from lightning_ccf.forecaster.table.typed import RowTyper
from lightning_ccf.store.formats import PREPARED
from lightning_ccf.store.run_folder import RunFolder

_LEVELS = np.linspace(0.05, 0.95, 10)[:, None]
_MOST_ROWS, _STRAY_SHARE = 20_000, 0.01
# A run is refused below this share of the current table's rows.
_LEAST_SIZE = 0.7
# A model that has learned fewer rows than its rival may be this much worse.
_ALLOWANCE = 0.05
# The world moves on, so a run may do this much worse on the current one's rows.
_FORGETTING = 0.1


@dataclass(frozen=True)
class _Run:
    folder: RunFolder

    def model(self, place: Location) -> SavedModel:
        return load_model(
            place, ModelConfig.model_validate(self.folder.settings()["forecaster"]), self.folder.prepared
        )

    @cached_property
    def served(self) -> SavedModel:
        return self.model(self.folder.model)

    @property
    def has_network_and_rows(self) -> bool:
        return PREPARED.is_at(self.folder.prepared) and isinstance(self.served.model.source, NetworkSource)

    @cached_property
    def tested(self) -> Location | None:
        with suppress(InputError):
            return tested_model(self.folder.model)
        return None

    @cached_property
    def table(self) -> PreparedTable:
        return PreparedTable(self.folder.prepared)

    @cached_property
    def test_rows(self) -> pa.Table:
        rows = self.table.rows("test")
        return rows.table(rows.parts[0])[:_MOST_ROWS]

    @cached_property
    def whole(self) -> PreparedTable:
        """The rows of all nights, split as the served model learned them."""
        return rows_of(self.folder.model, self.folder.prepared) or self.table

    @cached_property
    def size(self) -> int:
        return sum(self.table.rows(split).count for split in SPLITS)

    def learned(self, place: Location, columns: Sequence[str]) -> NDArray[np.uint64]:
        """A hash of each row that the model at this place has learned."""
        table = rows_of(place, self.folder.prepared) or self.table
        splits = map(table.rows, ("train", "validation"))
        parts = (rows.table(part, list(columns)) for rows in splits for part in rows.parts)
        return np.concatenate([row_hashes(part, columns) for part in parts])

    def misfit(self, rows: "_Run") -> str | None:
        """Why the served model cannot read that run's rows, if it cannot."""
        try:
            self.served.require_fits(rows.table)
        except InputError as error:
            return str(error).split(". ")[0].rstrip(".")
        exposure = self.served.model.profile.columns.exposure
        return None if exposure in (None, rows.table.profile.columns.exposure) else f"It needs {exposure!r}"


def findings(run: RunFolder, current: RunFolder | None) -> Iterator[Finding]:
    if (audit := run.root / "audit.json").exists():
        gate = audit.read_json().get("gate")
        if gate and not gate["passed"]:
            yield Finding(f"Its audit failed. {gate_in_words(gate) if 'group' in gate else ''}".strip(), True)
    if current is None:
        return
    new, old = _Run(run), _Run(current)
    own, other = (each.served.model.profile.columns for each in (new, old))
    if (own.target, own.outcomes) != (other.target, other.outcomes):
        was, now = (" ".join([each.target, *(each.outcomes or ())[1:]]) for each in (other, own))
        yield Finding(f"It forecasts {now!r}, and the current model {was!r}.", True)
        return
    needed = [serving_typer(each.served.model, (), False).needed for each in (new, old)]
    if added := [name for name in needed[0] if name not in needed[1]]:
        yield Finding(f"It needs columns that today's requests may lack: {listing(added)}.", True)
    elif new.served.link == old.served.link and new.has_network_and_rows and old.has_network_and_rows:
        yield from _comparisons(new, old)
    else:
        yield Finding("One of the two rests on another model or has lost its rows, so they were not scored.")


def _comparisons(new: _Run, old: _Run) -> Iterator[Finding]:
    if misfit := new.misfit(old):
        yield Finding(f"It cannot read the current model's rows. {misfit}.", True)
        return
    if new.size < _LEAST_SIZE * old.size:
        words = f"Its table has {new.size:,} rows and the current one {old.size:,}, so it may be cut short."
        yield Finding(words, True)
    owner = old if old.misfit(new) else new
    yield _likeness(new, old, owner)
    yield from _forgetting(new, old)
    if not new.folder.updates:
        yield from _scores(new, old, owner)


def _likeness(new: _Run, old: _Run, owner: _Run) -> Finding:
    """Wrong values on the latest days can move the level of later forecasts, and no earlier ones."""
    own, other = (_forecasts(each.served, owner.test_rows)[0] for each in (new, old))
    # The profile's deviation leaves far values out. A typo should set no scale, but a large shop's rows do.
    targets = old.whole.learned()[old.table.profile.columns.target].to_numpy()
    common = targets.clip(*np.quantile(targets, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest"))
    spread = max(float(common.std()), old.served.model.profile.target.values.deviation)
    distance = float(np.abs(own - other).mean())
    is_unlike = not distance <= spread and spread > 0
    return Finding(
        f"It has {'little' if is_unlike else 'enough'} in common with the current model: their means are "
        f"{distance:.3g} apart on average, and the target's standard deviation is {spread:.3g}.",
        is_unlike,
    )


def _forgetting(new: _Run, old: _Run) -> Iterator[Finding]:
    """After updates, hardly a row is new to both models. Wrong rows and settings show on the earlier ones.

    The current network's training rows would only tell which of the two has learned more by heart.
    """
    rows, profile = old.whole.held_out(), new.served.model.profile
    if profile.trend_column and profile.trend_column == old.table.profile.columns.time:
        rows = rows.filter(rows[profile.trend_column].to_numpy() >= profile.times[0])
    own, other = (_losses(each.served, rows[:_MOST_ROWS]) for each in (new, old))
    for measure in own:
        yield against_current(measure, "earlier rows", own[measure], other[measure], -1, _FORGETTING)


def _scores(new: _Run, old: _Run, owner: _Run) -> Iterator[Finding]:
    """Of the current run's two models, the one that knows most nearly as much as the run's is the rival."""
    if new.tested is None:
        return
    mine, theirs = (RowTyper(each.table.profile.columns).needed for each in (new, old))
    columns = [name for name in mine if name in theirs]
    learned, hashes = new.learned(new.tested, columns), row_hashes(owner.test_rows, columns)
    rivals = {place: old.learned(place, columns) for place in (old.folder.model, old.tested) if place}
    is_new = {place: ~np.isin(hashes, np.append(learned, known)) for place, known in rivals.items()}
    if not (fair := [place for place in rivals if is_new[place].sum() >= LEAST_CASES]):
        return
    rival = min(fair, key=lambda place: len(np.setxor1d(rivals[place], learned)))
    rows = owner.test_rows.filter(is_new[rival])
    allowance = _ALLOWANCE * (len(rivals[rival]) > len(learned))
    own, other = (_losses(run.model(place), rows) for run, place in ((new, new.tested), (old, rival)))
    for measure in own:
        yield against_current(
            measure, "rows that neither model has learned", own[measure], other[measure], -1, allowance
        )


def _losses(saved: SavedModel, rows: pa.Table) -> dict[str, NDArray[np.float64]]:
    """Quantiles say little of a rare outcome, and means little of a spread."""
    targets = rows[saved.model.profile.columns.target].to_numpy()
    means, quantiles = _forecasts(saved, rows)
    losses, errors = {"squared error": (targets - means) ** 2}, targets - quantiles
    if len(np.unique(targets)) > 2:
        losses["pinball loss"] = np.maximum(_LEVELS * errors, (_LEVELS - 1) * errors).mean(axis=0)
    return losses


def _forecasts(saved: SavedModel, rows: pa.Table) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Means [rows], and plain quantiles [levels, rows]."""
    parts = [np.zeros((1 + len(_LEVELS), 0))]
    for batch in in_batches(rows) if len(rows) else ():
        forecasts = Forecasts.of(saved.model, batch)
        parts.append(np.vstack([forecasts.mean().numpy(), forecasts.drawn(batch).plain().quantile(_LEVELS)]))
    joined = np.concatenate(parts, axis=1)
    return joined[0], joined[1:]
