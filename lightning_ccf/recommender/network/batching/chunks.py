"""Users' training events, cut into chunks in which every position has a target."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.seeds import mix, uniform
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.network.batching.ragged import owners, places, windows
from lightning_ccf.recommender.network.fields.field_set import FieldSet, Values


@dataclass(frozen=True)
class Chunks:
    """Stretches of users' events, as arrays [chunks, width + 1]. Event t + 1 is the target of position t.

    `lengths` counts a chunk's histories, and `keys` seed all that is drawn for it.
    """

    keys: NDArray[np.uint64]
    lengths: NDArray[np.int64]
    items: NDArray[np.int64]
    liked: NDArray[np.bool_]
    propensities: NDArray[np.float32] | None
    fields: Values

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def join(cls, parts: list["Chunks"]) -> "Chunks":
        def joined(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            return None if arrays[0] is None else np.concatenate(arrays)

        fields = {name: np.concatenate([part.fields[name] for part in parts]) for name in parts[0].fields}
        return cls(*map(joined, ("keys", "lengths", "items", "liked", "propensities")), fields)  # type: ignore[call-arg]

    def take(self, rows: NDArray[np.int64] | slice) -> "Chunks":
        """Select some chunks, and drop the columns that are padding in all of them."""
        lengths = self.lengths[rows]
        events = (rows, slice(int(lengths.max()) + 1))
        propensities = None if self.propensities is None else self.propensities[events]
        fields = {name: values[events] for name, values in self.fields.items()}
        return Chunks(self.keys[rows], lengths, self.items[events], self.liked[events], propensities, fields)

    @property
    def histories(self) -> NDArray[np.int64]:
        return self.items[:, :-1]

    @property
    def history_fields(self) -> Values:
        return {name: np.ascontiguousarray(values[:, :-1]) for name, values in self.fields.items()}

    def targets(self, dislikes_too: bool) -> NDArray[np.bool_]:
        """Flag the positions [chunks, width] whose next event is a target."""
        real = np.arange(self.items.shape[1] - 1) < self.lengths[:, None]
        return real if dislikes_too else real & self.liked[:, 1:]


def chunk_counts(event_counts: NDArray[np.int64], width: int) -> NDArray[np.int64]:
    """Count each user's chunks. A user's first event has no history, and so is no target."""
    return -(-np.maximum(event_counts - 1, 0) // width)


def cut_chunks(
    users: Sequences, wanted: NDArray[np.int64], width: int, seed: int, ordered: bool, fields: FieldSet
) -> Chunks:
    """Cut out the `wanted` chunks, which are numbered user by user. `users` must have the `fields` added.

    The borders move with the seed, so that a target meets histories of other lengths in other epochs.
    Without an order in time, the events are shuffled too.
    """
    events = np.diff(users.offsets)
    counts = chunk_counts(events, width)
    ends = np.cumsum(counts)
    user = np.searchsorted(ends, wanted, side="right")
    number = wanted - (ends - counts)[user]
    histories = events[user] - 1
    slack = counts[user] * width - histories
    shift = (uniform(seed, users.keys[user]) * (slack + 1)).astype(np.int64)
    first = np.maximum(number * width - shift, 0)
    lengths = np.minimum((number + 1) * width - shift, histories) - first
    index, real = windows(users.offsets[user] + first, lengths + 1, width + 1)
    if not ordered:
        owner = owners(users)
        index = np.lexsort((mix(seed, users.keys[owner], places(owner)), owner))[index]
    propensities = None if users.propensities is None else users.propensities[index]
    items = np.where(real, users.items[index], 0).astype(np.int64)
    keys, liked = mix(seed, users.keys[user], number), users.liked[index] | ~real
    return Chunks(keys, lengths, items, liked, propensities, fields.windows(users.fields, index, real))


def equal_padded_cuts(sorted_lengths: NDArray[np.int64], batches: int) -> NDArray[np.int64]:
    """Cut chunks into batches, none empty, so that the largest has the fewest positions, padding included.

    A batch is padded to its longest chunk, so one that takes a few long chunks gets few short ones.
    """
    lengths = sorted_lengths.tolist()

    def cuts_for(positions: int) -> list[int]:
        cuts = [len(lengths)]
        for still_to_fill in reversed(range(batches)):
            cuts.append(max(cuts[-1] - positions // lengths[cuts[-1] - 1], still_to_fill))
        return cuts[::-1]

    sizes = range(lengths[-1], lengths[-1] * len(lengths) + 1)
    return np.array(cuts_for(sizes[bisect_left(sizes, True, key=lambda size: cuts_for(size)[0] == 0)]))
