"""From a raw interaction log to a prepared data set. This process sees only counts and the catalogue."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, InputSummary, Rows
from lightning_ccf.data.events.config import HOW_SHOWN
from lightning_ccf.data.events.reader import EventSource, open_events
from lightning_ccf.data.health import Census, doubt_about_likes, without_strays
from lightning_ccf.data.log import layout, spill, steps
from lightning_ccf.data.log.buckets import BucketRange
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.filtering import CoreFilter
from lightning_ccf.data.log.inputs import LogInputs, shaping_settings
from lightning_ccf.data.log.item_features import ItemTable
from lightning_ccf.data.log.layout import SPLIT_NAMES, TRAIN, VALIDATION
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.data.log.scatter import Tally, by_bucket, read_events, save_by_bucket
from lightning_ccf.data.log.splits import RandomizedHeldOut, SplitRule, split_method, split_rule
from lightning_ccf.data.log.user_tables import UserTable
from lightning_ccf.data.log.vocabulary import Vocabulary, total_item_counts
from lightning_ccf.data.reading.rejections import STRAY_TIME, check_rejected_share
from lightning_ccf.data.writing import table_writer
from lightning_ccf.store.formats import PREPARED

_SCRATCH = "_spill"


def summarize_input(config: LogConfig) -> InputSummary:
    return LogInputs.open(config).summary()


def preparation_settings(config: LogConfig, seed: int) -> dict[str, Any]:
    """`config.path` may be a prepared data set; it is opened only if the split depends on it."""
    return shaping_settings(config, config.split or split_method(config, _has_time(config)), seed)


def _has_time(config: LogConfig) -> bool:
    if config.path and PREPARED.is_at(Location.of(config.path)):
        return PreparedLog.open(Location.of(config.path)).has_time
    return open_events(config).has_time


def prepare_log(config: LogConfig, seed: int, out: Location, engine: Engine) -> None:
    Preparation(LogInputs.open(config), seed, out, engine).write()


class Preparation:
    def __init__(self, inputs: LogInputs, seed: int, out: Location, engine: Engine) -> None:
        self.inputs, self.config, self.seed, self.out, self.engine = inputs, inputs.config, seed, out, engine
        self.scratch = out / _SCRATCH
        self.guesses: list[str] = []
        self.rejections: list[Tally] = []

    def write(self) -> None:
        out = self.out
        for leftover in (
            _SCRATCH,
            layout.SHARDS,
            layout.ITEM_FEATURES,
            layout.ITEM_CODES,
            layout.ITEM_ATTRIBUTES,
            layout.REJECTED,
        ):
            (out / leftover).delete()
        try:
            manifest = self._run()
        except BaseException:
            # Workers may still be writing there, and a failure to tidy up must not hide the cause.
            with suppress(LccfError):
                (out / _SCRATCH).delete()
            raise
        (out / _SCRATCH).delete()
        PREPARED.write_manifest(out, manifest)
        _announce(manifest, out, self.inputs.baskets)

    def _run(self) -> dict[str, Any]:
        inputs, engine = self.inputs, self.engine
        self._note(inputs.guesses())
        item_table = None if inputs.item_features is None else ItemTable.read(inputs.item_features)
        with ExitStack() as held:
            rows, main = self._read(inputs.main, "log", held)
            test_rows, test = self._read(inputs.test, "test log", held) if inputs.test else (None, Tally())
            self._check_rejections(main, test)
            spans = self._spans(main.rows + test.rows)
            buckets, rule = self._gather(rows, test_rows, main.rows, spans)

        folders = [span.folder(buckets) for span in spans]
        totals = sum(engine.map(partial(steps.count, rule), folders, "Counting items"), Counter[str]())
        self._check_targets(totals, rule)
        counts = total_item_counts(folder / steps.ITEM_COUNTS for folder in folders)
        vocabulary = Vocabulary.of(counts, None if item_table is None else item_table.ids)
        about_items = self._write_items(vocabulary, item_table)
        about_users = self._write_shards(rule, buckets, spans, totals["users"])

        at_random = [
            [totals[f"{name} random {kind}"] for kind in ("others", "likes")] for name in SPLIT_NAMES
        ]
        return {
            "task": "recommender",
            "fingerprint": inputs.summary().fingerprint,
            "side_fingerprint": inputs.side_fingerprint,
            "table": inputs.main.source.snapshot,
            **({"side_tables": inputs.side_snapshots} if inputs.side_snapshots else {}),
            "settings": shaping_settings(self.config, inputs.method, self.seed),
            "rows": sum(totals[f"{name} events"] for name in SPLIT_NAMES),
            "rejected": dict(sorted(Tally.total(self.rejections).rejected.items())),
            "guesses": self.guesses,
            "ties": totals["ties"],
            "uncounted": totals["uncounted"],
            "split": rule.described(),
            "splits": {
                name: {what: totals[f"{name} {what}"] for what in ("events", "likes", "users")}
                for name in SPLIT_NAMES
            },
            "users": totals["users"],
            "shards": spans[0].total_shards,
            "items": len(vocabulary.items),
            "trained_items": vocabulary.trained,
            "featured_items": vocabulary.featured,
            **about_items,
            **about_users,
            "columns": inputs.main.columns,
            "other_columns": inputs.main.other_columns,
            "day_first": inputs.main.times.day_first,
            "times": asdict(inputs.main.times) | {"zone": inputs.main.zone},
            "deliveries": sorted(set(main.census.deliveries.values())),
            "lost_likes": dict(sorted(main.census.lost.items())),
            "context": list(inputs.main.context),
            "has_time": inputs.main.has_time,
            "has_rating": inputs.main.has_rating,
            "has_propensity": "propensity" in self._how_shown,
            "randomized": at_random if "randomized" in self._how_shown else None,
            "has_dislikes": totals["train likes"] < totals["train events"],
            "randomized_test": inputs.test is not None,
        }

    @property
    def _how_shown(self) -> set[str]:
        """Which of the columns `HOW_SHOWN` the prepared log has."""
        return HOW_SHOWN.keys() & self.inputs.main.columns

    def _spans(self, rows: int) -> list[BucketRange]:
        return BucketRange.covering(rows)

    def _check_rejections(self, main: Tally, test: Tally) -> None:
        self._reject(main, test)
        check_rejected_share(self.config, main.rows, main.rejected, self.out / layout.REJECTED)
        if (test_path := self.config.test_path) is not None:
            if not test.rows and not test.rejected:
                raise InputError(f"{test_path} is empty: it has no rows. Check data.test_path.")
            about_test = self.config.model_copy(update={"path": test_path})
            check_rejected_share(about_test, test.rows, test.rejected, self.out / layout.REJECTED)

    def _read(self, log: EventSource, name: str, held: ExitStack) -> tuple[Rows, Tally]:
        """The tally has the census of all rows, so that a file is known again with its strays in it."""
        read = partial(
            read_events, scratch=self.scratch / name, engine=self.engine, label=f"Reading the {name}"
        )
        with ExitStack() as first:
            rows = first.enter_context(read(log))
            tally = Tally.total(rows.notes)
            if (sound := self._without_strays(log, tally.census)) is log:
                held.push(first.pop_all())
                return rows, tally
        rows = held.enter_context(read(sound))
        return rows, replace(Tally.total(rows.notes), census=tally.census)

    def _without_strays(self, log: EventSource, census: Census) -> EventSource:
        if doubt := doubt_about_likes(log, census):
            raise InputError(doubt)
        return without_strays(log, census)

    def _gather(
        self, rows: Rows, test: Rows | None, events: int, spans: Sequence[BucketRange]
    ) -> tuple[Location, SplitRule]:
        """Returns the folder of the filtered buckets, and the rule with its cuts found."""
        config, engine, buckets = self.config, self.engine, self.scratch / "buckets"
        rule = split_rule(config, self.inputs.main.has_time, self.seed)
        tests = save_by_bucket(test, spans, self.scratch / "tests", "Ordering test events") if test else None
        gather = partial(steps.gather, tests, rule, self.inputs.baskets, buckets)
        sketches = by_bucket(rows, spans, gather, "Ordering events")
        if config.min_user_events > 1 or config.min_item_events > 1:
            core = CoreFilter.settled(config, [span.folder(buckets) for span in spans], self.scratch, engine)
            unfiltered, buckets = buckets, self.scratch / "filtered"
            apply = partial(steps.apply_filter, core, rule, unfiltered, buckets)
            results = list(engine.map(apply, spans, "Filtering"))
            sketches, filtered = [sketch for sketch, _ in results], Tally.total(tally for _, tally in results)
            if filtered.rejected.total() == events:
                raise InputError(
                    f"No event of {config.path} is left after filtering. "
                    "Lower data.min_user_events or data.min_item_events."
                )
            self._reject(filtered)
        folders = [span.folder(buckets) for span in spans]
        rule = rule.settled(sketches, folders, engine)
        if "randomized" in self._how_shown:
            return buckets, RandomizedHeldOut.around(rule, config.test_path is None, folders, engine)
        return buckets, rule

    def _reject(self, *tallies: Tally) -> None:
        self.rejections += tallies
        if any(tally.rejected for tally in tallies):
            with table_writer(self.out / layout.REJECTED) as write:
                for file in Tally.total(self.rejections).rejected_files:
                    write(spill.load(file))

    def _check_targets(self, totals: Counter[str], rule: SplitRule) -> None:
        if not any(totals[f"{name} likes"] for name in SPLIT_NAMES):
            raise InputError(
                f"No event of {self.config.path} is a like. Lower data.positive_from, or check "
                "data.positive_events and data.outcomes."
            )
        for split, word in ((TRAIN, "training"), (VALIDATION, "validation")):
            if not totals[f"{SPLIT_NAMES[split]} likes"]:
                sizes = ", ".join(f"{totals[f'{name} events']:,} {name}" for name in SPLIT_NAMES)
                raise InputError(
                    f"The {rule.described()['method']} split leaves no {word} targets: no like falls there "
                    f"(events: {sizes}). {rule.remedy(split)}"
                )
        if not totals["test likes"]:
            self._note(["The test split has no likes, so nothing can be ranked on it."])

    def _write_items(self, vocabulary: Vocabulary, item_table: ItemTable | None) -> dict[str, Any]:
        layout.write_table(vocabulary.items, self.out / layout.ITEMS)
        spill.save(vocabulary.items.select(["id"]), self.scratch / "vocabulary")
        if item_table is None:
            return {"item_features": [], "item_attributes": [], "item_codes": 0}
        encoded = item_table.encoded(vocabulary)
        self._note(encoded.notes)
        layout.write_table(encoded.features, self.out / layout.ITEM_FEATURES)
        layout.write_table(encoded.attributes, self.out / layout.ITEM_ATTRIBUTES)
        if encoded.code_count:
            layout.write_table(encoded.codes, self.out / layout.ITEM_CODES)
        return {
            "item_features": encoded.features.column_names,
            "item_attributes": encoded.attributes.column_names[1:],
            "item_codes": encoded.code_count,
        }

    def _write_shards(
        self, rule: SplitRule, buckets: Location, spans: Sequence[BucketRange], users: int
    ) -> dict[str, Any]:
        groups, features = (
            UserTable.shuffled(table, spans, self.scratch / name, self.engine) if table else None
            for name, table in (("groups", self.inputs.user_groups), ("features", self.inputs.user_features))
        )
        write = steps.WriteShards(rule, groups, features, buckets, self.scratch / "vocabulary", self.out)
        found = sum(self.engine.map(write, spans, "Writing shards"), Counter[str]())
        if groups:
            self._note(groups.coverage(found["groups"], users, "are in no group"))
        if features:
            self._note(features.coverage(found["features"], users, "are served by their history alone"))
            if others := found["rows of features"] - found["features"]:
                self._note([f"{features.table.key} has {others:,} ids with no event: new users."])
        return {
            "user_groups": groups.table.names if groups else [],
            "user_features": features.table.names if features else [],
        }

    def _note(self, guesses: Sequence[str]) -> None:
        self.guesses += guesses
        for guess in guesses:
            say(guess)


def _announce(manifest: dict[str, Any], out: Location, baskets: bool) -> None:
    sizes = ", ".join(f"{split['events']:,} {name}" for name, split in manifest["splits"].items())
    say(
        f"Prepared {manifest['rows']:,} events of {manifest['users']:,} users and {manifest['items']:,} "
        f"items ({manifest['split']['method']} split: {sizes})."
    )
    if manifest["randomized"]:
        counts = zip(SPLIT_NAMES, map(sum, manifest["randomized"]), strict=True)
        say(f"Rows shown at random: {', '.join(f'{rows:,} {name}' for name, rows in counts)}.")
    if manifest["ties"]:
        then = "count as baskets, whose order has no effect" if baskets else "keep their file order"
        say(f"{manifest['ties']:,} events tie in time with another of their user, and {then}.")
    for column, lost in manifest["lost_likes"].items():
        if lost:
            say(f"Up to {lost:,} events are no likes, since `{column}` says no or takes them back.")
    if manifest["uncounted"]:
        say(
            f"{manifest['uncounted']:,} events of users who are far busier than any others stay in their "
            "histories, and are not counted or trained on."
        )
    if manifest["rejected"]:
        reasons = "; ".join(f"{rows:,}: {reason}" for reason, rows in manifest["rejected"].items())
        say(f"Rejected rows ({reasons}) are listed in {out / layout.REJECTED}.")
    if STRAY_TIME in manifest["rejected"]:
        say("If the stray times are right, set data.check_times=false.")
