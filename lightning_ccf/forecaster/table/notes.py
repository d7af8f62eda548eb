"""What was found in a table, in words."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from lightning_ccf.data.reading.names import listing
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.table.profile import Profile, Target
from lightning_ccf.forecaster.table.profiling import TableSample

_MANY_SHARED_DRAWS = 0.05
_EXTREMES = 200


def counted_notes(tally: Counter[str]) -> list[str]:
    """The keys say what holds of the rows that were counted."""
    return [f"Rows {words}: {count:,}" for words, count in tally.items() if count]


def target_notes(profile: Profile, config: TableConfig) -> list[str]:
    target, notes = profile.target, []
    if target.yes_or_no:
        notes.append(f"The target is yes or no, and `probability` is the chance that {profile.event_words}")
    elif target.discrete and config.target_kind == "auto":
        notes.append(f"data.target_kind=discrete: it has few or often tied values, {target.step:g} apart")
    if (shape := target.shape) is None or target.yes_or_no:
        return notes
    if shape.atoms and not target.discrete:
        atoms = [f"{at:g} ({share:.1%})" for at, share in zip(shape.atoms, shape.atom_shares, strict=True)]
        notes.append(f"Rows pile up on single values, which get a chance of their own: {listing(atoms, 6)}")
    if profile.event_words:
        notes.append(f"`probability` is the chance that {profile.event_words}")
    if shape.bounds != (None, None):
        bounds = ",".join("null" if end is None else f"{end:g}" for end in shape.bounds)
        notes.append(f"data.bounds=[{bounds}]: no forecast goes beyond these")
    return notes


@dataclass
class Extremes:
    """The rows with the lowest and the highest targets. The first column is the target, and others the id."""

    table: pa.Table | None = None

    def add(self, table: pa.Table) -> None:
        table = table if self.table is None else pa.concat_tables([self.table, table])
        order = table.column(0).to_numpy().argsort(kind="stable")
        ends = order if len(order) <= 2 * _EXTREMES else [*order[:_EXTREMES], *order[-_EXTREMES:]]
        self.table = table.take(ends)

    def merge(self, other: "Extremes") -> None:
        if other.table is not None:
            self.add(other.table)

    def notes(self, target: Target) -> list[str]:
        assert self.table is not None
        wild = self.table.filter(target.is_wild(self.table.column(0).to_numpy())).to_pylist()
        rows = [
            f"{value:g}" + "".join(f" ({name} {cell})" for name, cell in ids)
            for (_, value), *ids in (row.items() for row in wild)
        ]
        count = f"{len(rows):,}{' or more' * (len(rows) >= _EXTREMES)}"
        note = (
            f"Warning: {count} wild targets lie far beyond all others: {listing(rows, 10)}. They are scored, "
            "but not learned from. If they are real, state data.bounds that hold them"
        )
        return [note] if rows else []


def feature_notes(profile: Profile, sample: TableSample) -> list[str]:
    notes = []
    if unused := [name for name, values in profile.categories.items() if not values]:
        notes.append(f"No value repeats in {', '.join(unused)}, so nothing is learned there; see data.ignore")
    if (shared := sample.share_with_shared_keys()) > _MANY_SHARED_DRAWS:
        cause = "id" if profile.columns.id else "features"
        notes.append(
            f"{shared:.0%} of the rows have the same {cause} as another, and so the same r. For each to be "
            "randomized by itself, name a column of distinct ids with data.id"
        )
    return notes
