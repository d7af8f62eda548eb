"""`lccf inspect`: how an input is read, before anything is trained on it."""

import os
import tempfile
from collections import Counter
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import Overrides, parse_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.events.reader import open_events
from lightning_ccf.data.events.roles import NoSuchRole
from lightning_ccf.data.events.summary import RejectedTally, summarise
from lightning_ccf.data.log.splits import split_method
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.rejections import check_rejected_share
from lightning_ccf.data.reading.source import Source, open_source
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.runtime.engines import stage_input
from lightning_ccf.store.formats import PREPARED
from lightning_ccf.tasks import load_config

# Fitted to the peaks of in-process CPU runs with 1,682 and a million items. The copies of the item table are
# its weights, Adam's moments, the best epoch, the frozen base, and what saving and scoring hold.
_PROCESS_BYTES = 700 * 2**20
_TABLE_COPIES = 8


def inspect(path: Any, overrides: Overrides = ()) -> dict[str, Any]:
    """Read a log to its end and return what `lccf inspect --json` prints.

    `path` may also be a DataFrame, Arrow table or Ray data set. With `data.target` among the overrides, it
    is read as a forecaster's table.
    """
    if not isinstance(path, str | os.PathLike):
        with tempfile.TemporaryDirectory() as folder:
            return inspect(stage_input(path, Location.of(folder)), overrides) | {"path": None}
    config = config_for(path, overrides)
    if PREPARED.is_at(Location.of(path)):
        raise InputError(
            f"{path} is a prepared data set; its manifest.json has the counts. Name the raw data."
        )
    if isinstance(config, ForecasterConfig):
        facts = _table_facts(config)
    else:
        assert isinstance(config, RecommenderConfig)
        facts = _log_facts(config)
    try:
        check_rejected_share(
            config.data, facts["rows"], facts["rejected_by_reason"], None, facts["first_rejected"]
        )
    except InputError as error:
        if not facts["rows"]:
            raise
        return facts | {"problem": str(error)}
    return facts | {"problem": facts.get("problem")}


def config_for(path: str | os.PathLike[str], overrides: Overrides) -> RunConfig:
    """The task's own preset, so that every key is checked as `train` would check it."""
    keys = parse_overrides(overrides)
    is_table = (
        keys.get("task") == "forecaster" or "data.target" in keys or "target" in (keys.get("data") or {})
    )
    if "data.path" in keys:
        raise InputError("The path is given twice. Leave data.path out.")
    return load_config("forecaster" if is_table else "recommender", keys | {"data.path": os.fspath(path)})


def _source_facts(config: RunConfig, source: Source, guesses: list[Guess]) -> dict[str, Any]:
    return {
        "task": config.task,
        "path": str(Location.of(source.path)),
        "files": len(source.files),
        "all_columns": source.columns,
        "guesses": [asdict(guess) for guess in guesses],
    }


def _log_facts(config: RecommenderConfig) -> dict[str, Any]:
    try:
        log = open_events(config.data)
    except NoSuchRole as error:
        raise InputError(f"{error}\nIf this is a table to forecast from, set data.target.") from error
    split = split_method(config.data, log.has_time)
    summary = summarise(log)
    item_table = summary["items"] * (config.backbone.filled().dim + 1) * 4
    return {
        **_source_facts(config, log.source, log.guesses),
        "columns": log.columns,
        "time_unit": log.time_unit,
        "split": split,
        **summary,
        "training_memory_bytes": _PROCESS_BYTES + _TABLE_COPIES * item_table,
    }


def _table_facts(config: ForecasterConfig) -> dict[str, Any]:
    from lightning_ccf.forecaster.table.columns import choose_columns
    from lightning_ccf.forecaster.table.rows import FileRows
    from lightning_ccf.forecaster.table.typed import RowTyper

    source = open_source(config.data)
    columns, _ = choose_columns(source, config.data)
    table, tally, rows = FileRows(source, RowTyper(columns)), RejectedTally(), 0
    set_aside = Counter[str]()
    gaps = dict.fromkeys((*columns.numeric, *columns.categorical), 0)
    for part in table.parts:
        rejected: list[pa.Table] = []
        for typed in table.read(part, rejected, tally=set_aside):
            rows += len(typed)
            gaps = {name: count + typed[name].null_count for name, count in gaps.items()}
        for found in rejected:
            tally.add(found)
    gaps[columns.target] = set_aside.total()
    guesses = list(source.guesses)
    if columns.outcomes and config.data.positive is None:
        guesses.append(Guess("data.positive", columns.outcomes[1], "the later of the target's two values"))
    if config.data.target is None:
        guesses.append(Guess("data.target", columns.target, "by its name"))
    if config.data.id is None and columns.id:
        guesses.append(Guess("data.id", columns.id[0], "by its name"))
    roles = {"target": columns.target, "id": next(iter(columns.id), None), "user": columns.user}
    return {
        **_source_facts(config, source, guesses),
        "columns": {role: name for role, name in roles.items() if name},
        "rows": rows,
        "numeric": list(columns.numeric),
        "categorical": list(columns.categorical),
        "missing": {name: count for name, count in gaps.items() if count},
        **tally.facts(),
        "training_memory_bytes": _PROCESS_BYTES,
    }
