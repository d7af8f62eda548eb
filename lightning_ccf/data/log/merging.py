"""A prepared log with newer events added. Only those are read from raw files; they become the test split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine
from lightning_ccf.data.events.config import CONTEXT_PREFIX
from lightning_ccf.data.log.buckets import Bucket, BucketRange
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.inputs import LogInputs
from lightning_ccf.data.log.layout import TEST, TRAIN, VALIDATION
from lightning_ccf.data.log.prepare import Preparation
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.data.log.scatter import Tally
from lightning_ccf.data.log.splits import SplitRule
from lightning_ccf.data.reading.rejections import rejected_rows

_GIVEN_TWICE = "given twice"


def checked_inputs(config: LogConfig, old: PreparedLog) -> LogInputs:
    """The new events and the side tables, which must be of the kind that the old log had."""
    inputs = LogInputs.open(config.model_copy(update={"split": "random"}))
    inputs = replace(inputs, config=config, method=config.split or ("time" if old.has_time else "random"))
    new, before = inputs.main.columns, old.manifest.get("columns", {})
    had = {"time": old.has_time, "rating": old.has_rating, "propensity": old.has_propensity}
    for role, was_there in (had | ({"event": "event" in before} if before else {})).items():
        if was_there and role not in new:
            raise InputError(
                f"The run's log has a {role} column, and {config.path} has none. Add it, or name it with "
                f"data.{role}. {inputs.main.source.describe_columns()}"
            )
        if role in new and not was_there:
            raise InputError(
                f"{config.path} has the {role} column {new[role]}, and the run's log has none. "
                f"Set data.{role}=none."
            )
    for role, column in before.items():
        if new.get(role) != column and getattr(config, role, "") is None:
            raise InputError(
                f"In the run's log the {role} is the column {column}, and in {config.path} it seems to be "
                f"{new[role]}. If that is right, set data.{role}={new[role]}."
            )
    if added := set(config.context) - set(old.context):
        raise InputError(f"The run's log has no context column {min(added)}. To use it, train a new run.")
    for key in ("item_features", "user_features"):
        if old.manifest.get(key) and getattr(config, key) is None:
            raise InputError(f"The run's model reads data.{key}. Give that table again, as it is today.")
    if config.user_features is not None and not old.manifest.get("user_features"):
        raise InputError("The run's model reads no data.user_features. To use them, train a new run.")
    return inputs


def merge_log(
    config: LogConfig, seed: int, old: PreparedLog, through: int, out: Location, engine: Engine
) -> None:
    """Old events up to the split `through` become training rows, and later ones validation rows."""
    _Merging(old, through, checked_inputs(config, old), seed, out, engine).write()


@dataclass(frozen=True)
class _AsMarked:
    """Each event has its split already."""

    def labels(self, bucket: Bucket) -> NDArray[np.int8]:
        return bucket.column("split")

    def described(self) -> dict[str, Any]:
        return {"method": "update"}


class _Merging(Preparation):
    def __init__(self, old: PreparedLog, through: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._old, self._through = old, through

    def _run(self) -> dict[str, Any]:
        if self.config.min_user_events > 1 or self.config.min_item_events > 1:
            self._note(
                ["data.min_user_events and data.min_item_events do not filter the events of an update."]
            )
        if self._old.randomized_test:
            self._note(["The run's separate test log is left out of the updated run."])
        return super()._run() | {"context": self._old.context}

    def _spans(self, rows: int) -> list[BucketRange]:
        return BucketRange.of_shards(self._old.shards)

    def _gather(self, main: Tally, test: Tally, spans: Sequence[BucketRange]) -> tuple[Location, Any]:
        buckets = self.scratch / "buckets"
        merge = partial(_merge, self._old, self._through, main.runs, self.inputs, buckets)
        self._reject(Tally.total(self.engine.map(merge, spans, "Merging")))
        return buckets, _AsMarked()

    def _check_targets(self, totals: Counter[str], rule: SplitRule) -> None:
        if not totals["test events"]:
            self._note([f"Warning: the run's log has every event of {self.config.path} already."])


def _merge(
    old: PreparedLog,
    through: int,
    runs: Sequence[Location],
    inputs: LogInputs,
    parent: Location,
    span: BucketRange,
) -> Tally:
    earlier = pa.concat_tables(_rows_of(old, shard, through) for shard in span.shards)
    new = span.rows_of(runs)
    new = new.append_column("split", pa.repeat(pa.scalar(TEST, pa.int8()), len(new)))
    # An event that arrives late still takes its place in time.
    bucket = Bucket.gather(
        pa.concat_tables([earlier, new.select(earlier.column_names).cast(earlier.schema)]), None
    )
    bucket = bucket.with_baskets_in_order() if inputs.baskets else bucket
    # Of equal events, the old one comes first.
    is_kept = bucket.column("split") != TEST
    is_kept[np.unique(bucket.contents(), return_index=True)[1]] = True
    bucket.only(is_kept).save(span.folder(parent))
    twice = bucket.events.filter(~is_kept)
    text = pc.binary_join_element_wise(
        bucket.users["user"].take(twice["user"]), bucket.items["id"].take(twice["item"]), ","
    )
    tally = Tally()
    rejected = rejected_rows(
        str(inputs.config.path), pa.nulls(len(twice), pa.int64()), _GIVEN_TWICE, text.combine_chunks()
    )
    tally.reject(rejected, span.folder(parent) / "rejected")
    return tally


def _rows_of(log: PreparedLog, shard: int, through: int) -> pa.Table:
    """A shard's events as the reader gives them, each with its new split."""
    users = log.sequences(shard)
    users = users.only(users.split < TEST) if log.randomized_test else users
    columns = {
        "user": users.users.take(np.repeat(np.arange(len(users)), np.diff(users.offsets))),
        "item": log.items()["id"].take(users.items),
        "liked": users.liked,
        "time": users.times,
        "rating": users.ratings,
        "propensity": users.propensities,
        **{CONTEXT_PREFIX + name: users.context[name] for name in log.context if users.context is not None},
        "split": np.where(users.split <= through, TRAIN, VALIDATION).astype(np.int8),
    }
    return pa.table({name: values for name, values in columns.items() if values is not None})
