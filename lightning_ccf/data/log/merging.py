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
from lightning_ccf.core.seeds import mix
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, Rows
from lightning_ccf.data.events.config import CONTEXT_PREFIX, EVENT_TYPE, HOW_SHOWN, ORIGIN, UNDOES
from lightning_ccf.data.events.likes import verdicts
from lightning_ccf.data.events.reader import EventSource
from lightning_ccf.data.health import Census, Past, without_strays
from lightning_ccf.data.log.buckets import Bucket, BucketRange
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.counting import occurrences_before
from lightning_ccf.data.log.id_check import IdMatches, check_ids
from lightning_ccf.data.log.inputs import LogInputs
from lightning_ccf.data.log.layout import TEST, TRAIN, VALIDATION
from lightning_ccf.data.log.prepare import Preparation
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.data.log.scatter import Tally, by_bucket
from lightning_ccf.data.log.splits import SplitRule
from lightning_ccf.data.reading.config import NO_COLUMN
from lightning_ccf.data.reading.names import folded
from lightning_ccf.data.reading.rejections import GIVEN_TWICE, STRAY_TIME, rejected_rows
from lightning_ccf.data.reading.source import appended_since, open_source
from lightning_ccf.data.reading.values import canonical

# Where fewer of a log's distinct rows than this have a twin, two equal rows are one event given twice.
_TWIN_SHARE = 0.005
# A file that holds this share of the old log is a new export of all of it.
_EXPORTED_AGAIN = 0.95
# So many likes among random items, and nothing else, mean that the other rows were left out.
_LIKES_IN_A_ROW = 20


def checked_inputs(config: LogConfig, old: PreparedLog) -> LogInputs:
    """The new events and the side tables, which must be of the kind that the old log had."""
    inputs = LogInputs.open(config.model_copy(update={"split": "random", **_how_shown_today(config, old)}))
    inputs = replace(inputs, config=config, method=config.split or ("time" if old.has_time else "random"))
    new, before = inputs.main.columns, old.manifest["columns"]
    had = {"time": old.has_time, "rating": old.has_rating}
    for role, was_there in (had | ({"event": "event" in before} if before else {})).items():
        if was_there and role not in new:
            raise InputError(
                f"The run's log has a {role} column, and {config.path} has none. Add it, or name it with "
                f"data.{role}. {inputs.main.source.describe_columns()}"
            )
        if role in new and not was_there:
            keep = f" If a 0 there is no like, add data.outcomes={new[role]}." * (role == "rating")
            raise InputError(
                f"{config.path} has the {role} column {new[role]}, and the run's log has none. "
                f"Set data.{role}=none.{keep}"
            )
    for role, column in before.items():
        if role not in HOW_SHOWN and new.get(role) != column and getattr(config, role, "") is None:
            raise InputError(
                f"In the run's log the {role} is the column {column}, and in {config.path} it seems to be "
                f"{new[role]}. If that is right, set data.{role}={new[role]}."
            )
    for column in sorted(old.manifest["lost_likes"].keys() - before.keys()):
        if config.outcomes is None and not inputs.main.source.has_column(column):
            raise InputError(
                f"In the run's log the column {column} tells likes from other events, and {config.path} has "
                "none. Add it, or name what takes its place with data.outcomes (`none` if nothing does)."
            )
    if added := set(config.context) - set(old.context):
        raise InputError(f"The run's log has no context column {min(added)}. To use it, train a new run.")
    for key in ("item_features", "user_features"):
        if old.manifest[key] and getattr(config, key) is None:
            raise InputError(f"The run's model reads data.{key}. Give that table again, as it is today.")
    if config.user_features is not None and not old.manifest["user_features"]:
        raise InputError("The run's model reads no data.user_features. To use them, train a new run.")
    return inputs


def _how_shown_today(config: LogConfig, old: PreparedLog) -> dict[str, str]:
    """Exploration may begin and end on any day, so its columns may come and go."""
    source, before = open_source(config), old.manifest["settings"]
    inherited = (
        role for role in HOW_SHOWN if getattr(config, role) == before.get(f"data.{role}") is not None
    )
    keys = {role: NO_COLUMN for role in inherited if not source.has_column(getattr(config, role))}
    if config.randomized is None and HOW_SHOWN.keys() <= set(source.columns):
        keys["randomized"] = "randomized"
    return keys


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
        # A log has a `table` only while it holds nothing but that table's rows.
        main, before = self.inputs.main, old.manifest.get("table")
        now = main.source.snapshot
        self._is_same_table = bool(before and now and before["id"] == now["id"])
        appended = appended_since(main.source, before) if before and self._is_same_table else None
        self._mirrors = self._is_same_table and appended is None
        if appended is not None:
            self.inputs = replace(self.inputs, main=replace(main, source=appended))

    def _run(self) -> dict[str, Any]:
        if self.config.min_user_events > 1 or self.config.min_item_events > 1:
            self._note(
                ["data.min_user_events and data.min_item_events do not filter the events of an update."]
            )
        if self._old.randomized_test:
            self._note(["The run's separate test log is left out of the updated run."])
        manifest, before = super()._run(), self._old.manifest
        return manifest | {
            "context": self._old.context,
            "table": manifest["table"] if self._is_same_table else None,
            "deliveries": sorted({*manifest["deliveries"], *before["deliveries"]}),
            "lost_likes": dict.fromkeys(before["lost_likes"], 0) | manifest["lost_likes"],
        }

    @property
    def _how_shown(self) -> set[str]:
        had = {"propensity": self._old.has_propensity, "randomized": self._old.randomized}
        return super()._how_shown | {name for name in had if had[name]}

    def _without_strays(self, log: EventSource, census: Census) -> EventSource:
        old, new = self._old, {role: list(sample.values()) for role, sample in census.ids.items()}
        ids = pa.array([*new["user"], *new["item"]], pa.string())
        days, users = Census(), IdMatches()
        for found in self.engine.map(partial(_survey, old, ids), self._spans(0), "Checking the new events"):
            days.merge(found[0])
            users.merge(found[1])
        if self.config.check_ids:
            items = IdMatches.of(ids, old.items()["id"].combine_chunks())
            check_ids(log.source.path, new, {"user": users, "item": items})
        # The files that a mirrored table still has must be read, or their events would seem deleted.
        past = Past(days, [] if self._mirrors else old.manifest["deliveries"])
        self._sound = without_strays(log, census, past)
        return self._sound

    def _spans(self, rows: int) -> list[BucketRange]:
        return BucketRange.of_shards(self._old.shards)

    def _gather(
        self, rows: Rows, test: Rows | None, events: int, spans: Sequence[BucketRange]
    ) -> tuple[Location, Any]:
        buckets, old = self.scratch / "buckets", self._old
        merge = _Merge(old, self._through, self._sound, self.inputs.baskets, buckets, self._how_shown)
        if not self._mirrors:
            self._reject(Tally.total(by_bucket(rows, spans, merge.add, "Merging")))
            return buckets, _AsMarked()
        deleted = by_bucket(rows, spans, merge.mirror, "Merging")
        gone = (
            f"{self.config.path} no longer has {sum(deleted):,} of the run's {old.manifest['rows']:,} events"
        )
        if 2 * sum(deleted) > old.manifest["rows"]:
            raise InputError(
                f"{gone}. To keep those, give the new rows as a file or a frame. To do without them, train "
                "a new run."
            )
        self._note([f"{gone}, so they leave the log."] if any(deleted) else [])
        return buckets, _AsMarked()

    def _check_targets(self, totals: Counter[str], rule: SplitRule) -> None:
        if totals["test random likes"] >= _LIKES_IN_A_ROW and not totals["test random others"]:
            raise InputError(
                f"All {totals['test random likes']:,} new rows that were shown at random are likes. Give "
                "every row of each list, liked or not, and name the column that tells which with "
                "data.outcomes. To learn from likes alone, set data.randomized=none."
            )
        if not totals["test events"]:
            self._note([f"Warning: the run's log has every event of {self.config.path} already."])


def _survey(old: PreparedLog, new_ids: pa.Array, span: BucketRange) -> tuple[Census, IdMatches]:
    """The days of these shards of the old log, and how their users compare with the update's ids."""
    census, matches = Census(), IdMatches()
    for users in map(old.sequences, span.shards):
        matches.merge(IdMatches.of(new_ids, users.users))
        users = users.only(users.split < TEST) if old.randomized_test else users
        if users.times is not None:
            census.add_times(np.repeat(users.keys, np.diff(users.offsets)), users.times)
    return census, matches


@dataclass(frozen=True)
class _Merge:
    old: PreparedLog
    through: int
    reader: EventSource
    baskets: bool
    parent: Location
    how_shown: set[str]

    def add(self, span: BucketRange, new: pa.Table) -> Tally:
        bucket, reader = self._together(span, new), self.reader
        faults = {(reader.source.path, GIVEN_TWICE): _copies(bucket)}
        if reader.usual_times is not None:
            faults[str(self.old.location), STRAY_TIME] = reader.is_stray(bucket.column("time"))
        bucket.only(~np.logical_or.reduce(list(faults.values()))).weighed().save(span.folder(self.parent))
        tally = Tally()
        for (file, reason), is_faulty in faults.items():
            events = bucket.events.filter(is_faulty)
            text = pc.binary_join_element_wise(
                bucket.users["user"].take(events["user"]), bucket.items["id"].take(events["item"]), ","
            )
            rejected = rejected_rows(file, pa.nulls(len(events), pa.int64()), reason, text.combine_chunks())
            tally.reject(rejected, span.folder(self.parent) / reason)
        return tally

    def mirror(self, span: BucketRange, new: pa.Table) -> int:
        """The new events are a whole table. Old ones that it lacks are dropped and counted.

        They are not listed anywhere, since they may be of a user who asked to be forgotten.
        """
        bucket, deleted = _mirrored(self._together(span, new))
        bucket.weighed().save(span.folder(self.parent))
        return deleted

    def _together(self, span: BucketRange, new: pa.Table) -> Bucket:
        tables = [_rows_of(self.old, shard, self.through, self.reader) for shard in span.shards]
        tables = list(map(self._with_how_shown, tables))
        if len(new):
            new = self._with_how_shown(new).append_column(
                "split", pa.repeat(pa.scalar(TEST, pa.int8()), len(new))
            )
            tables.append(new.select(tables[0].column_names).cast(tables[0].schema))
        # An event that arrives late still takes its place in time.
        bucket = Bucket.gather(pa.concat_tables(tables), None)
        return bucket.with_baskets_in_order() if self.baskets else bucket

    def _with_how_shown(self, events: pa.Table) -> pa.Table:
        for name in sorted(self.how_shown - set(events.column_names)):
            kind = np.float32 if name == "propensity" else bool
            events = events.append_column(name, [np.full(len(events), HOW_SHOWN[name], kind)])
        return events


def _mirrored(bucket: Bucket) -> tuple[Bucket, int]:
    """The new events, each in the split of its old equal, and how many old ones are left over."""
    splits, rows = bucket.column("split").copy(), bucket.contents(without=["liked", *HOW_SHOWN])
    is_new = splits == TEST
    new, old = np.flatnonzero(is_new), np.flatnonzero(~is_new)
    # Of equal rows, the first old one pairs with the first new one, and so on.
    new_keys, old_keys = (mix(rows[side], occurrences_before(rows[side])) for side in (new, old))
    _, among_new, among_old = np.intersect1d(new_keys, old_keys, return_indices=True)
    splits[new[among_new]] = splits[old[among_old]]
    events = bucket.events.set_column(bucket.events.column_names.index("split"), "split", [splits])
    return replace(bucket, events=events).only(is_new), len(old) - len(among_old)


def _copies(bucket: Bucket) -> NDArray[np.bool_]:
    """The new events whose source rows were delivered before."""
    is_new, rows = bucket.column("split") == TEST, bucket.contents(without=["liked", *HOW_SHOWN])
    if ORIGIN in bucket.events.column_names:
        # Against an old event whose other columns are unknown, only the stored ones can be compared.
        origins = bucket.column(ORIGIN)
        rows = np.where(np.isin(rows, rows[origins == 0]), rows, mix(rows, origins))
    distinct, places = np.unique(rows, return_inverse=True)
    had = np.bincount(places[~is_new], minlength=len(distinct))
    had_before, given_before = had[places[is_new]], occurrences_before(places[is_new])
    copies = np.zeros(len(rows), bool)
    if np.count_nonzero(had > 1) <= _TWIN_SHARE * np.count_nonzero(had):
        copies[is_new] = had_before + given_before > 0
        return copies
    # Equal rows are true repeats in this log, so each old one accounts for one copy at most.
    copies[is_new] = given_before < had_before
    return copies & ("time" in bucket.events.column_names or copies.sum() >= _EXPORTED_AGAIN * had.sum())


def _rows_of(log: PreparedLog, shard: int, through: int, reader: EventSource) -> pa.Table:
    """A shard's events as the `reader` would give them, each with its new split."""
    users = log.sequences(shard)
    rows = len(users.items)
    context = {name: users.context[name] for name in log.context if users.context is not None}
    types = context.get(EVENT_TYPE)
    columns = {
        "user": users.users.take(np.repeat(np.arange(len(users)), np.diff(users.offsets))),
        "item": canonical(log.items()["id"].combine_chunks()).take(users.items),
        "liked": verdicts(reader.config, users.liked, users.ratings, types, {}).liked,
        "time": users.times,
        "rating": users.ratings,
        "propensity": users.propensities,
        "randomized": users.randomized,
        **{CONTEXT_PREFIX + name: cells for name, cells in context.items()},
        "split": np.where(users.split <= through, TRAIN, VALIDATION).astype(np.int8),
    }
    if reader.outcomes or "event" in reader.columns:
        columns[UNDOES] = np.zeros(rows, bool)
    if reader.other_columns:
        before = log.manifest["other_columns"]
        is_comparable = set(map(folded, before)) == set(map(folded, reader.other_columns))
        columns[ORIGIN] = log.origins(shard) if is_comparable else np.zeros(rows, np.uint32)
    table = pa.table({name: values for name, values in columns.items() if values is not None})
    return table.filter(users.split < TEST) if log.randomized_test else table
