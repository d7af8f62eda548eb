"""Whether a recommender's run may take the place of the current one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.findings import LEAST_CASES, Finding, against_current
from lightning_ccf.core.seeds import mix
from lightning_ccf.data.log.keys import user_keys
from lightning_ccf.data.log.prepared import TEST, VALIDATION, PreparedLog, Sequences
from lightning_ccf.recommender.catalogue import IndexedLog, sample_limits
from lightning_ccf.recommender.evaluation.batch import eval_batches
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.evaluation.tally import per_user_metrics
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.network.plan import candidates_of
from lightning_ccf.recommender.ranking.config import BOOSTING, LEARNED, LIKE_RATES
from lightning_ccf.recommender.ranking.lists import rank
from lightning_ccf.recommender.ranking.rankers import Rankers, served_name
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.saved.served_check import check_served
from lightning_ccf.recommender.serving.filters import AttributeFilter
from lightning_ccf.recommender.serving.predictor import Recommender
from lightning_ccf.store.formats import MODEL
from lightning_ccf.store.run_folder import RunFolder

_NDCG = f"ndcg@{LIST_LENGTH}"
_LISTED_USERS, _SCORED_USERS, _MOST_SHARDS = 200, 2000, 16
# A run is refused below these shares of the current model's recent users, events and items, and of its lists.
_LEAST_KNOWN, _LEAST_OVERLAP = 0.5, 0.1
# It is also refused below these shares of the current log's events, and of the values of an item attribute.
_LEAST_EVENTS, _LEAST_FILLED = 0.7, 0.8
# A ranker leans on the newest counts, and so ages this much faster than a baseline, as on MovieTweetings.
_AGEING = 1.5
_SERVED = "served"


@dataclass(frozen=True)
class _Run:
    folder: RunFolder

    @cached_property
    def saved(self) -> SavedRecommender:
        return SavedRecommender.open(self.folder.model)

    @cached_property
    def log(self) -> PreparedLog:
        return PreparedLog.open(self.folder.prepared)

    @cached_property
    def tested(self) -> SavedRecommender | None:
        """The model that has not learned the test rows, unless it has been removed."""
        name = self.saved.manifest["before"].get("test")
        return None if name and not MODEL.is_at(self.folder.model / name) else self.saved.before("test")

    def through(self, model: SavedRecommender) -> int:
        """The last split that this model has learned. An update's earlier model had another log."""
        is_earlier = model is not self.saved and self.log.manifest["split"]["method"] == "update"
        return VALIDATION if is_earlier else int(model.manifest["through"])

    @cached_property
    def recommender(self) -> Recommender:
        return Recommender(self.folder.model, self.folder.prepared, self.saved.config)

    @property
    def serving(self) -> Any:
        """The settings that change what the same weights serve."""
        config = self.saved.config
        keys = {"exclude_seen", "do_alpha", "do_n", "do_rule"}
        return served_name(config, self.saved), config.evaluation.model_dump(include=keys)


def findings(run: RunFolder, current: RunFolder | None) -> list[Finding]:
    new = _Run(run)
    found = _health(new)
    if current is None:
        return found
    old = _Run(current)
    found += _attributes(new, old)
    # Its own health check has compared such a run's lists with the current ones, and knows of daily change.
    if (
        new.tested
        and run.updates
        and new.tested.fingerprint == old.saved.fingerprint
        and new.serving == old.serving
    ):
        return [*found, _addition(new, old)]
    return [*found, *_size(new, old), *_age(new, old), *_likeness(new, old), _scores(new, old)]


def _addition(new: _Run, old: _Run) -> Finding:
    """For an update of the current model. One with no events may still bring today's items or users."""
    own, other = new.log.manifest, old.log.manifest
    is_same = all(own.get(key) == other.get(key) for key in ("rows", "settings", "side_fingerprint"))
    if is_same and own["splits"]["train"]["events"] == own["rows"]:
        return Finding("It adds no event and no table to the current model, which stays.", is_repeat=True)
    return Finding("It is an update of the current model, and adds to all that this has learned.")


def _health(run: _Run) -> list[Finding]:
    """Training has made this check, unless it was waived."""
    log, saved = run.log, run.saved
    if not saved.config.evaluation.check_served and saved.manifest["before"]:
        split = saved.manifest["through"]
        earlier = run.tested if split == TEST else saved.before("validation")
        try:
            check_served(earlier or saved, saved, log, split)
        except InputError as error:
            return [
                Finding(f"It fails the health check that was waived. {str(error).split(', so no')[0]}.", True)
            ]
    return []


def _attributes(new: _Run, old: _Run) -> list[Finding]:
    """Requests filter by these, so a table that was cut short would empty their lists."""

    def filled(saved: SavedRecommender, column: str) -> float:
        if saved.attributes is None or column not in saved.attributes.column_names:
            return 0.0
        return float(np.average(saved.attributes[column].is_valid(), weights=saved.catalogue.events))

    filters = [AttributeFilter(each.saved.attributes) for each in (new, old)]
    for column in () if old.saved.attributes is None else old.saved.attributes.column_names:
        own, other = (filled(each.saved, column) for each in (new, old))
        if own < _LEAST_FILLED * other:
            words = f"{own:.0%} of its events are of items with a value in {column}, against {other:.0%}"
            return [Finding(f"Its item table has lost rows or columns: {words} in the current model.", True)]
        if not filters[0].has_ranges(column) and filters[1].has_ranges(column):
            words = "no longer holds numbers or ISO dates, so requests with a range would fail"
            return [Finding(f"Its item table's column {column} {words}.", True)]
    return []


def _size(new: _Run, old: _Run) -> list[Finding]:
    own, other = (each.log.manifest["rows"] for each in (new, old))
    words = f"Its log has {own:,} events and the current one {other:,}, so it may be cut short."
    return [Finding(words, True)] if own < _LEAST_EVENTS * other else []


def _age(new: _Run, old: _Run) -> list[Finding]:
    own, other = (each.saved.signals.trend for each in (new, old))
    if (
        own is None
        or other is None
        or own.now >= other.now - other.half_lives[-1]
        or _reaches(new, other.now)
    ):
        return []
    ends = np.datetime_as_string(np.array([own.now, other.now], "datetime64[ns]"), "m")
    return [
        Finding(f"Its log ends at {ends[0]} UTC, and the current one at {ends[1]}, so it lacks events.", True)
    ]


def _reaches(run: _Run, moment: int) -> bool:
    times = run.log.sequences(0).times
    return times is not None and bool((times >= moment).any())


def _likeness(new: _Run, old: _Run) -> list[Finding]:
    """Both models answer for the users whom the current one saw last, as they would in service."""
    users = old.log.sequences(0)
    latest = np.arange(len(users)) if users.times is None else -users.times[users.offsets[1:] - 1]
    ids = users.users.take(np.argsort(latest, kind="stable")[:_LISTED_USERS])
    own, other = (each.recommender.recommend(ids) for each in (new, old))
    if other.empty:
        return []
    shares = {
        "it knows {:.0%} of the latest users": (len(new.log.find(ids)) / len(ids), _LEAST_KNOWN),
        "its log has {:.0%} of their events in the time that it covers": (
            _past_kept(new, old, ids),
            _LEAST_KNOWN,
        ),
        "it knows {:.0%} of the items in the current lists": (
            (new.saved.catalogue.indices(other["item"].tolist()) >= 0).mean(),
            _LEAST_KNOWN,
        ),
        "their lists keep {:.0%} of their items": (
            len(own.merge(other, on=["user", "item"])) / len(other),
            _LEAST_OVERLAP,
        ),
    }
    is_unlike = any(share < least for share, least in shares.values())
    said = ", ".join(words.format(share) for words, (share, _) in shares.items())
    return [
        Finding(
            f"It has {'little' if is_unlike else 'enough'} in common with the current model: {said}.",
            is_unlike,
        )
    ]


def _past_kept(new: _Run, old: _Run, ids: pa.Array) -> float:
    """A broken join leaves every id known, and is best on its own test rows. But it tells of another past."""
    own, theirs, start = new.log.find(ids), old.log.find(ids), new.log.sequences(0).times
    if start is not None and theirs.times is not None:
        theirs = theirs.only(theirs.times >= np.quantile(start, 0.01))
    is_kept = np.isin(_events(theirs, old.log, new.log), _events(own, new.log, old.log))
    return float(is_kept.mean()) if len(is_kept) else 1.0


def _scores(new: _Run, old: _Run) -> Finding:
    """The run's tested model against that model of the current run which knows most nearly as much."""
    if (tested := new.tested) is None:
        return _unscored(new, old)
    users = _users_with_test_rows(new.log)
    events, theirs = _events(users, new.log, old.log), old.log.find(users.users)
    had, learned = _events(theirs, old.log, new.log), events[users.split <= new.through(tested)]
    rivals = {model: had[theirs.split <= old.through(model)] for model in (old.saved, old.tested) if model}
    is_target = (users.split == TEST) & users.liked
    left = {model: owners(users)[is_target & ~np.isin(events, known)] for model, known in rivals.items()}
    if not (fair := [model for model in rivals if len(np.unique(left[model])) >= LEAST_CASES]):
        return _unscored(new, old)
    rival = min(fair, key=lambda model: len(np.setxor1d(rivals[model], learned)))
    # A test event that the rival has learned is history for both.
    is_known = (users.split == TEST) & np.isin(events, rivals[rival])
    users = replace(users, split=np.where(is_known, np.int8(VALIDATION), users.split))
    is_stale = len(np.setdiff1d(rivals[rival], learned)) > 0
    own, other = (_by_user(run, model, users, new, is_stale) for run, model in ((new, tested), (old, rival)))
    # What older counts cost the baselines shows what they may cost the run.
    names = [name for name in own.keys() & other.keys() - {_SERVED} if other[name].sum() > 0]
    allowance = _AGEING * max([0.0, *(1 - own[name].sum() / other[name].sum() for name in names)])
    return against_current(
        _NDCG, "users with events that neither model has learned", own[_SERVED], other[_SERVED], 1, allowance
    )


def _unscored(new: _Run, old: _Run) -> Finding:
    """Without evidence, only a model of the same kind takes the current one's place."""
    kinds = [
        (each.serving, each.saved.config.backbone.name, each.saved.manifest["loss"]) for each in (new, old)
    ]
    is_other = kinds[0] != kinds[1]
    how = "by other settings than" if is_other else "by the same settings as"
    return Finding(
        f"Too few events are new to both models to score them. It ranks {how} the current one.", is_other
    )


def _users_with_test_rows(log: PreparedLog) -> Sequences:
    """Users are hashed to shards and ordered by their hash, so the first ones are a random sample."""
    wanted = _SCORED_USERS * log.users // max(log.manifest["splits"]["test"]["users"], 1)
    shards = map(log.sequences, list(sample_limits(log, wanted))[:_MOST_SHARDS])
    users = Sequences.join([each.take(np.unique(owners(each)[each.split == TEST])) for each in shards])
    return users.take(np.arange(min(len(users), _SCORED_USERS)))


def _events(users: Sequences, log: PreparedLog, other: PreparedLog) -> NDArray[np.uint64]:
    """A hash of each event, which is the same in the `other` log."""
    times = users.times if other.has_time and users.times is not None else 0
    return mix(users.keys[owners(users)], user_keys(log.items()["id"])[users.items], times)


def _by_user(
    run: _Run, model: SavedRecommender, users: Sequences, new: _Run, with_baselines: bool
) -> dict[str, NDArray[np.float64]]:
    """Each user's mean score on the `new` run's test rows, by scorer. The `run` says how its model serves."""
    rankers, config = Rankers.of(model, run.saved.config), run.saved.config.evaluation
    scorers = {
        name: each for name, each in rankers.baselines.items() if name not in (BOOSTING, LEARNED, LIKE_RATES)
    }
    scorers = (scorers if with_baselines else {}) | {_SERVED: rankers.served}
    candidates = "rated" if candidates_of(new.saved.config, new.log) == "rated" else "catalogue"
    horizon, renumbered = (
        Horizon.of(new.saved.config, new.log),
        IndexedLog(new.log, model.catalogue).renumbered(users),
    )
    batches = list(eval_batches(renumbered, TEST, candidates, model.catalogue, replace(horizon, limit=None)))
    keys = np.concatenate([np.zeros(0, np.uint64), *(batch.history.keys for batch in batches)])
    scores = {}
    for name, scorer in scorers.items():
        parts = (per_user_metrics(rank(scorer, batch, config), config)[_NDCG] for batch in batches)
        is_scored = np.isfinite(values := np.concatenate([np.zeros(0), *parts]))
        whose = np.unique(keys[is_scored], return_inverse=True)[1]
        scores[name] = np.bincount(whose, values[is_scored]) / np.bincount(whose)
    return scores
