"""The true chance that a simulated user likes an item, if it is shown."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.formats import Format
from lightning_ccf.core.storage import Location
from lightning_ccf.data.simulator import world

TRUTH = Format("simulator's truth", 1, "It is the `truth` folder that `lccf simulate` writes.")


@dataclass(frozen=True)
class Truth:
    location: Location
    seed: int
    users: int
    items: int

    @classmethod
    def open(cls, location: Location | str) -> "Truth":
        location = Location.of(location)
        manifest = TRUTH.read_manifest(location)
        for key in ("seed", "users", "items"):
            if not isinstance(manifest.get(key), int):
                raise TRUTH.damaged(location, f"its manifest has no valid `{key}`")
        return cls(location, manifest["seed"], manifest["users"], manifest["items"])

    def like_probabilities(self, users: pa.Array, items: pa.Array) -> NDArray[np.float32]:
        """[len(users), len(items)], by ids. Ask in blocks when both are many."""
        people = world.Users.of(self.seed, self._numbers(users, world.USER_PREFIX, self.users, "user"))
        shown = self._numbers(items, world.ITEM_PREFIX, self.items, "item")
        catalogue = world.catalogue(self.seed, self.items)
        logits = people.taste @ catalogue.vectors[shown].T
        logits += people.generosity[:, None]
        logits += catalogue.appeal[shown]
        return 1 / (1 + np.exp(-logits))

    def _numbers(self, ids: pa.Array, prefix: str, count: int, kind: str) -> NDArray[np.int64]:
        if not isinstance(ids, pa.Array | pa.ChunkedArray):
            ids = pa.array(ids, pa.string())
        well_formed = pc.match_substring_regex(ids, f"^{prefix}(0|[1-9][0-9]{{0,17}})$").fill_null(False)
        digits = pc.if_else(well_formed, pc.utf8_slice_codeunits(ids, len(prefix)), str(count))
        numbers: NDArray[np.int64] = np.asarray(digits.cast(pa.int64()))
        if (unknown := np.flatnonzero(numbers >= count)).size:
            raise InputError(
                f"The simulation at {self.location} has no {kind} {ids[unknown[0]].as_py()!r}. "
                "data.truth_path must come from the `lccf simulate` that made the log."
            )
        return numbers
