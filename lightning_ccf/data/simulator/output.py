"""Writing a simulation: the log and the randomized slice in shards, the side tables, and the truth."""

import math
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine
from lightning_ccf.data.simulator import world
from lightning_ccf.data.simulator.config import Simulation
from lightning_ccf.data.simulator.events import RANDOMIZED_USERS, logged_events, randomized_events
from lightning_ccf.data.simulator.truth import TRUTH, write_truth

LOG, TEST, USERS, ITEMS, TRUTH_FOLDER = "log", "test", "users.parquet", "items.parquet", "truth"
_SETTINGS = "simulation.json"
_ROWS_PER_FILE = 1_000_000
_VISIBLE_STYLES = 4


def is_finished(simulation: Simulation, out: Location) -> bool:
    """Refuses a folder that holds anything but this very simulation, whole or interrupted."""
    if not out.exists() or (out.is_folder() and not out.children()):
        return False
    try:
        same = (
            out.is_folder()
            and (out / _SETTINGS).exists()
            and (out / _SETTINGS).read_json() == simulation.options()
        )
    except ValueError:
        same = False
    if not same:
        raise InputError(f"{out} already holds something else. Choose another --out, or remove it.")
    return TRUTH.is_at(out / TRUTH_FOLDER)


def write_simulation(simulation: Simulation, out: Location, engine: Engine) -> None:
    (out / _SETTINGS).write_json(simulation.options())
    users = simulation.users
    files = min(users, math.ceil(simulation.rows / _ROWS_PER_FILE))
    shards = [(file, range(users * file // files, users * (file + 1) // files)) for file in range(files)]
    for _ in engine.map(partial(_write_shard, simulation, out), shards, "Simulating"):
        pass
    _write_users(simulation, out / USERS)
    _write(_item_table(simulation), out / ITEMS)
    write_truth(simulation, out / TRUTH_FOLDER)


def _write_shard(simulation: Simulation, out: Location, shard: tuple[int, range]) -> None:
    number, users = shard
    name = f"part-{number:05}.{simulation.format}"
    _write(logged_events(simulation, users), out / LOG / name)
    if tested := range(users.start, min(users.stop, RANDOMIZED_USERS)):
        _write(randomized_events(simulation, tested), out / TEST / name)


def _write_users(simulation: Simulation, file: Location) -> None:
    schema = pa.schema({"user": pa.string(), "group": pa.string()})
    with file.writer() as stream, pq.ParquetWriter(stream, schema) as writer:
        for start in range(0, simulation.users, _ROWS_PER_FILE):
            numbers = np.arange(start, min(start + _ROWS_PER_FILE, simulation.users))
            groups = world.ids("group_", world.user_groups(simulation.seed, numbers))
            writer.write_table(pa.table([world.ids(world.USER_PREFIX, numbers), groups], schema=schema))


def _item_table(simulation: Simulation) -> pa.Table:
    """What a shop would know: the genre, and a noisy view of half of an item's vector."""
    numbers, items = np.arange(simulation.items), world.catalogue(simulation.seed, simulation.items)
    noise = world.normals(simulation.seed, "style", numbers, _VISIBLE_STYLES)
    styles = {f"style_{d}": items.vectors[:, d] + 0.5 * noise[:, d] for d in range(_VISIBLE_STYLES)}
    return pa.table(
        {"item": world.ids(world.ITEM_PREFIX, numbers), "genre": world.ids("genre_", items.genre), **styles}
    )


def _write(table: pa.Table, file: Location) -> None:
    with file.writer() as stream:
        if file.name.endswith(".csv"):
            pacsv.write_csv(table, stream, pacsv.WriteOptions(quoting_style="none", quoting_header="none"))
        else:
            pq.write_table(table, stream)
