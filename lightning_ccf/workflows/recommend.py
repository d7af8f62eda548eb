"""`lccf recommend`."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lightning_ccf.core.config_loading import Overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Noted
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.data.writing import check_suffix, table_writer, write_table
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.network.batching.per_process import PerProcess
from lightning_ccf.recommender.serving.candidates import Candidates
from lightning_ccf.recommender.serving.filters import Where
from lightning_ccf.recommender.serving.histories import Ids
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.recommender.serving.rating_features import features_of
from lightning_ccf.recommender.serving.request import Boosts, Caps, Request
from lightning_ccf.recommender.serving.rules import Rules
from lightning_ccf.running.opening import Place
from lightning_ccf.runtime.engines import engine_for
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.workflows.load import load, open_to_serve
from lightning_ccf.workflows.prepare import stored_size

if TYPE_CHECKING:
    import pandas as pd


def recommend(
    run: Place,
    overrides: Overrides = (),
    *,
    users: Ids | None = None,
    history: Ids | None = None,
    basket: Ids | None = None,
    all_users: bool = False,
    k: int = 10,
    candidates: Any = None,
    stock: Ids | None = None,
    items: Ids | None = None,
    exclude: Ids | None = None,
    where: Where | None = None,
    boost: Boosts | None = None,
    at_most: Caps | None = None,
    new_only: bool = False,
    features: Mapping[str, Any] | None = None,
    similar: str | int | None = None,
    at: Any = None,
    explore: float | None = None,
    reasons: bool = False,
    forecaster: Place | None = None,
    index: Place | None = None,
    out: Place | None = None,
    trust_code: bool = False,
) -> "pd.DataFrame | None":
    """Rows of `user, rank, item, score, fallback` for `users`, for a new user's `history`, or for all users.

    The further arguments are those of `load(run).recommend`, and `stock` and `index` are as in `load`. A
    `forecaster` run adds each rating's interval and the chance of a like.

    With `out` (a .csv or .parquet file; for all users also a folder of Parquet parts) nothing is returned.
    """
    request = Request.among(locals())
    target = Location.of(out) if out else None
    is_folder = target is not None and all_users and not os.path.splitext(target.name)[1]
    if target is not None and is_folder and target.children():
        raise InputError(f"{target} is not empty, and nothing is overwritten. Give --out a new folder.")
    if target is not None and not is_folder:
        check_suffix(target)
    parts = target if is_folder else None
    tables = recommendation_tables(
        run, overrides, request, all_users, stock, forecaster, index, trust_code, parts
    )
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
    stock: Ids | None,
    forecaster: Place | None,
    index: Place | None,
    trust_code: bool,
    parts: Location | None = None,
) -> Iterator[pa.Table]:
    """A table for each shard of users. With `parts`, the workers write them there, and these are empty."""
    if [request.names_someone, request.similar is not None, all_users].count(True) != 1:
        raise InputError(
            "Say whom to recommend for, with one of --user, --users, --history, --basket, --candidates and "
            "--all; or give --similar."
        )
    folder, task = open_to_serve(run, overrides, trust_code)
    if not isinstance(task.config, RecommenderConfig):
        raise InputError(f"{folder.root} is a {task.config.task}'s run. Use `lccf forecast` for it.")
    job = _Job(folder, task.config, str(Location.of(forecaster)) if forecaster else None, parts)
    job = replace(job, index=Location.of(index) if index else None)
    server = job.loaded.get(_Server, job)
    server.recommender.set_stock(stock)
    if not all_users:
        yield server.with_forecasts(*server.recommender.answer(request))
        return
    rules, given = server.recommender.rules(request), server.recommender.candidates(request)
    shards, scaling = range(server.recommender.log.log.shards), task.config.scaling
    with engine_for(
        scaling, stored_size(folder.prepared), [folder.model, *filter(None, [parts, job.index])]
    ) as engine:
        loaded = job.loaded if engine.device == job.device else PerProcess()
        job = replace(job, device=engine.device, rules=rules, given=given, loaded=loaded)
        yield from (lists.table for lists in engine.map(job, shards, "Recommending", on_device=True))


@dataclass(frozen=True)
class _Job:
    run: RunFolder
    config: RecommenderConfig
    forecaster: str | None
    parts: Location | None
    index: Location | None = None
    device: str = "cpu"
    rules: Rules = field(default_factory=Rules)
    given: Candidates | None = None
    loaded: PerProcess = field(default_factory=PerProcess)

    def __call__(self, shard: int) -> Noted:
        server = self.loaded.get(_Server, self)
        users = server.recommender.log.sequences(shard)
        table = server.with_forecasts(users, server.recommender.table(users, self.rules, self.given))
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
