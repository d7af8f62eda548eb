"""Make a confounded log whose truth is known."""

import os

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.data.simulator import output
from lightning_ccf.data.simulator.audience import LIKE_FROM
from lightning_ccf.data.simulator.config import Simulation, Strengths
from lightning_ccf.runtime.engines import engine_for

_BYTES_PER_ROW = 12


def simulate(
    rows: int,
    *,
    out: str | os.PathLike[str],
    users: int | None = None,
    items: int | None = None,
    seed: int = 0,
    logger: str = "embedding",
    format: str = "parquet",
    mood: float = 0.0,
    selection: float = 0.0,
    accidents: float = 0.0,
) -> dict[str, str | int]:
    """Write `log`, `test` (randomized), `users.parquet`, `items.parquet` and `truth` under `out`.

    `mood` is how much recent items bear on a rating (at 1, as much as taste), `selection` how strongly users
    prefer to rate what they like, and `accidents` the share of events that are likes of a chance item.

    Returns the dotted settings that point `train` at them. The same call again finishes an interrupted
    simulation, and leaves a finished one as it is.
    """
    strengths, folder = Strengths(mood, selection, accidents), Location.of(out)
    simulation = Simulation.of(rows, users, items, seed, logger, format, strengths)
    if not output.is_finished(simulation, folder):
        with engine_for(ScalingConfig(), rows * _BYTES_PER_ROW, [folder]) as engine:
            output.write_simulation(simulation, folder, engine)
    say(f"{folder} holds {rows:,} events of {simulation.users:,} users and up to {simulation.items:,} items.")
    return {
        "data.path": str(folder / output.LOG),
        "data.positive_from": LIKE_FROM,
        "data.test_path": str(folder / output.TEST),
        "data.user_groups": str(folder / output.USERS),
        "data.item_features": str(folder / output.ITEMS),
        "data.truth_path": str(folder / output.TRUTH_FOLDER),
    }
