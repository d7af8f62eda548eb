"""P(like | user, do(item)): the true chance that a simulated user likes an item, if it is shown."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.simulator import world
from lightning_ccf.data.simulator.audience import Graph
from lightning_ccf.data.simulator.config import ALL_ZERO, LOGGERS, Simulation, Strengths
from lightning_ccf.store.formats import Format

TRUTH = Format("simulator's truth", 2, "It is the `truth` folder that `lccf simulate` writes.")


def write_truth(simulation: Simulation, folder: Location) -> None:
    sizes = {"seed": simulation.seed, "users": simulation.users, "items": simulation.items}
    if simulation.strengths.mood:
        graph = {"logger": simulation.logger, "strengths": simulation.strengths.in_force()}
        TRUTH.write_manifest(folder, sizes | graph)
    else:
        # Without moods the truth does not depend on histories, and version 1 says all of it.
        replace(TRUTH, version=1).write_manifest(folder, sizes)


@dataclass(frozen=True)
class Truth:
    location: Location
    seed: int
    users: int
    items: int
    logger: str = "embedding"
    strengths: Strengths = ALL_ZERO

    @classmethod
    def open(cls, location: Location | str) -> "Truth":
        location = Location.of(location)
        manifest = TRUTH.read_manifest(location)
        for key in ("seed", "users", "items"):
            if not isinstance(manifest.get(key), int):
                raise TRUTH.damaged(location, f"its manifest has no valid `{key}`")
        if (logger := manifest.get("logger", "embedding")) not in LOGGERS:
            raise TRUTH.damaged(location, "its manifest has no valid `logger`")
        try:
            strengths = Strengths(**manifest.get("strengths", {}))
        except (TypeError, InputError) as error:
            raise TRUTH.damaged(location, "its manifest has no valid `strengths`") from error
        return cls(location, manifest["seed"], manifest["users"], manifest["items"], logger, strengths)

    def like_probabilities(self, users: pa.Array, items: pa.Array) -> NDArray[np.float32]:
        """P(like | user, do(item)) as [len(users), len(items)], by ids. Ask in blocks when both are many.

        It is the mean over the user's typical moods of sigmoid((taste + mood) . vector + biases).
        """
        numbers = self._numbers(users, world.USER_PREFIX, self.users, "user")
        shown = self._numbers(items, world.ITEM_PREFIX, self.items, "item")
        graph = Graph(self.seed, self.items, self.logger, self.strengths)
        people, vectors = world.Users.of(self.seed, numbers), graph.catalogue.vectors[shown].T
        logits = people.taste @ vectors
        logits += people.generosity[:, None]
        logits += graph.catalogue.appeal[shown]
        if not self.strengths.mood:
            return 1 / (1 + np.exp(-logits))
        moods = _typical_moods(graph, numbers.tobytes()).swapaxes(0, 1)
        # The sigmoid by way of tanh, which cannot overflow.
        total = sum((np.tanh((logits + mood @ vectors) / 2) for mood in moods), np.zeros_like(logits))
        return np.asarray((1 + total / len(moods)) / 2, np.float32)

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


@lru_cache(maxsize=8)
def _typical_moods(graph: Graph, numbers: bytes) -> world.Floats:
    """Kept, since scoring asks for the same users once for each block of items and each model."""
    return graph.typical_moods(np.frombuffer(numbers, np.int64))
