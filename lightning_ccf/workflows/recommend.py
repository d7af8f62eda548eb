"""`lccf recommend`."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lightning_ccf.core.config_loading import Overrides, parse_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Noted
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.data.writing import check_suffix, table_writer, write_table
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.network.batching.per_process import PerProcess
from lightning_ccf.recommender.serving.exploration import Exploration
from lightning_ccf.recommender.serving.filters import Mask, Where
from lightning_ccf.recommender.serving.histories import Ids
from lightning_ccf.recommender.serving.predictor import Recommender, Request
from lightning_ccf.recommender.serving.rating_features import features_of
from lightning_ccf.running.opening import Place, open_run
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.workflows.load import load
from lightning_ccf.workflows.prepare import stored_size

if TYPE_CHECKING:
    import pandas as pd

_SERVING_KEYS = (
    "evaluation.do_alpha",
    "evaluation.do_n",
    "evaluation.do_rule",
    "evaluation.exclude_seen",
    "constraint.rule",
    "ranker.name",
    "scaling.",
)


def recommend(
    run: Place,
    overrides: Overrides = (),
    *,
    users: Ids | None = None,
    history: Ids | None = None,
    all_users: bool = False,
    k: int = 10,
    items: Ids | None = None,
    exclude: Ids | None = None,
    where: Where | None = None,
    features: Mapping[str, Any] | None = None,
    similar: str | int | None = None,
    at: Any = None,
    explore: float | None = None,
    forecaster: Place | None = None,
    index: Place | None = None,
    out: Place | None = None,
    trust_code: bool = False,
) -> "pd.DataFrame | None":
    """Rows of `user, rank, item, score, fallback` for `users`, for a new user's `history`, or for all users.

    `items`, `exclude`, `where`, `features`, `similar`, `at` and `explore` are as in
    `load(run).recommend`, and `index` as in `load`. A `forecaster` run adds each rating's interval and the
    chance of a like.

    With `out` (a .csv or .parquet file; for all users also a folder of Parquet parts) nothing is returned.
    """
    target = Location.of(out) if out else None
    is_folder = target is not None and all_users and not os.path.splitext(target.name)[1]
    if target is not None and is_folder and target.children():
        raise InputError(f"{target} is not empty, and nothing is overwritten. Give --out a new folder.")
    if target is not None and not is_folder:
        check_suffix(target)
    request = Request(users, history, None, features, similar, k, items, exclude, where, at, explore)
    parts = target if is_folder else None
    tables = recommendation_tables(run, overrides, request, all_users, forecaster, trust_code, parts, index)
    if target is None:
        return pa.concat_tables(tables).to_pandas()
    if is_folder:
        deque(tables, maxlen=0)
        (target / "_SUCCESS").write_bytes(b"")
    else:
        with table_writer(target) as write:
            for table in tables:
                write(table)
    return None


def recommendation_tables(
    run: Place,
    overrides: Overrides,
    request: Request,
    all_users: bool,
    forecaster: Place | None,
    trust_code: bool,
    parts: Location | None = None,
    index: Place | None = None,
) -> Iterator[pa.Table]:
    """A table for each shard of users. With `parts`, the workers write them there, and these are empty."""
    if [request.names_someone, request.similar is not None, all_users].count(True) != 1:
        raise InputError(
            "Say whom to recommend for, with one of --user, --users, --history and --all; or give --similar."
        )
    if others := [key for key in parse_overrides(overrides) if not key.startswith(_SERVING_KEYS)]:
        raise InputError(
            f"{others[0]} has no bearing on recommending. These do: {', '.join(_SERVING_KEYS)}*."
        )
    folder, task = open_run(run, overrides, trust_code)
    if not isinstance(task.config, RecommenderConfig):
        raise InputError(f"{folder.root} is a {task.config.task}'s run. Use `lccf forecast` for it.")
    job = _Job(folder, task.config, request.k, str(Location.of(forecaster)) if forecaster else None, parts)
    job = replace(job, index=Location.of(index) if index else None)
    server = job.loaded.get(_Server, job)
    if not all_users:
        yield server.with_forecasts(*server.recommender.answer(request))
        return
    allowed, moment = server.recommender.allowed(request), server.recommender.moment(request)
    exploration = server.recommender.exploration(request)
    shards, scaling = range(server.recommender.log.log.shards), task.config.scaling
    with engine_for(
        scaling, stored_size(folder.prepared), [folder.model, *filter(None, [parts, job.index])]
    ) as engine:
        loaded = job.loaded if engine.device == job.device else PerProcess()
        job = replace(
            job, device=engine.device, allowed=allowed, moment=moment, exploration=exploration, loaded=loaded
        )
        yield from (lists.table for lists in engine.map(job, shards, "Recommending", on_device=True))


@dataclass(frozen=True)
class _Job:
    run: RunFolder
    config: RecommenderConfig
    k: int
    forecaster: str | None
    parts: Location | None
    index: Location | None = None
    device: str = "cpu"
    allowed: Mask | None = None
    moment: int | None = None
    exploration: Exploration | None = None
    loaded: PerProcess = field(default_factory=PerProcess)

    def __call__(self, shard: int) -> Noted:
        server = self.loaded.get(_Server, self)
        users = server.recommender.log.sequences(shard)
        table = server.with_forecasts(
            users, server.recommender.table(users, self.k, self.allowed, self.moment, self.exploration)
        )
        if self.parts is None:
            return Noted(table)
        write_table(table, self.parts / f"part-{shard:05d}.parquet")
        return Noted(table.schema.empty_table())


class _Server:
    def __init__(self, job: _Job) -> None:
        self.recommender = Recommender(job.run.model, job.run.prepared, job.config, job.device, job.index)
        self._forecaster: Any = load(job.forecaster) if job.forecaster else None
        if isinstance(self._forecaster, Recommender) or (
            self._forecaster and "ratings" not in self.recommender.saved.catalogue.table.column_names
        ):
            raise InputError(
                f"{job.forecaster} is no forecaster of this recommender's ratings. "
                f"Train one with `lccf train forecaster data.recommender={job.run.root}`."
            )

    def with_forecasts(self, users: Sequences, table: pa.Table) -> pa.Table:
        if self._forecaster is not None:
            features = features_of(self.recommender, users, table)
            forecasts = self._forecaster.forecast_ratings(features, self.recommender.saved.fingerprint)
            for name in forecasts.column_names:
                table = table.append_column(name, forecasts[name])
        return table
