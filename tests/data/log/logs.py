"""Small logs for the tests of preparation, and a plain view of what came out."""

from collections import namedtuple

import numpy as np
import pandas as pd

from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.prepare import prepare_log
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.runtime.local import LocalEngine

START = 1_700_000_000
Event = namedtuple("Event", "item liked split")


def random_log(rows=2000, users=90, items=60, moments=700, seed=0):
    """Unsorted, with many tied times."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": [f"user-{n}" for n in (users * random.random(rows) ** 2).astype(int)],
            "item": [f"{n:03}" for n in (items * random.random(rows) ** 3).astype(int)],
            "rating": random.integers(1, 6, rows),
            "timestamp": START + random.integers(moments, size=rows),
        }
    )


def saved(frame, path):
    frame.to_csv(path, index=False)
    return str(path)


def prepared(folder, frame, *, name="prepared", seed=0, engine=None, **keys):
    if "rating" in frame:
        keys.setdefault("positive_from", 4)
    config = LogConfig(path=saved(frame, folder / "log.csv"), **keys)
    prepare_log(config, seed, Location.of(folder / name), engine or LocalEngine())
    return PreparedLog.open(Location.of(folder / name))


def histories(log):
    ids, found = log.items()["id"].to_pylist(), {}
    for shard in range(log.shards):
        sequences = log.sequences(shard)
        for row, user in enumerate(sequences.users.to_pylist()):
            assert user not in found
            own = range(*sequences.offsets[row : row + 2])
            found[user] = [
                Event(ids[sequences.items[e]], sequences.liked[e], sequences.split[e]) for e in own
            ]
    return found


def files_of(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
