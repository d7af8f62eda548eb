"""Scoring a saved model and its baselines on a split, a shard at a time."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, Evaluation, Split
from lightning_ccf.data.log.layout import SPLIT_NAMES
from lightning_ccf.data.log.prepared import TEST, VALIDATION, PreparedLog, Sequences
from lightning_ccf.data.simulator.truth import Truth
from lightning_ccf.data.writing import write_table
from lightning_ccf.recommender.catalogue import IndexedLog, in_sample, sample_limits
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation import causal_measures, diagnostics, log_bias, simpson, traffic
from lightning_ccf.recommender.evaluation.batch import EvalBatch, eval_batches
from lightning_ccf.recommender.evaluation.breakdown import MODEL, Breakdown
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.evaluation.examples import examples
from lightning_ccf.recommender.evaluation.horizon import USERS_PER_BLOCK, Horizon
from lightning_ccf.recommender.evaluation.shown_days import FOLDER, ShownDay
from lightning_ccf.recommender.evaluation.tally import Sums, Tally, per_user_metrics
from lightning_ccf.recommender.network.batching.per_process import PerProcess
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.network.losses.config import LOSSES
from lightning_ccf.recommender.network.plan import candidates_of
from lightning_ccf.recommender.ranking.config import BOOSTING, LIKE_RATES, NETWORK, PARTS, POPULARITY
from lightning_ccf.recommender.ranking.lists import RankingResult, rank, seen_pairs
from lightning_ccf.recommender.ranking.rankers import Rankers, served_name
from lightning_ccf.recommender.ranking.scorers import (
    Scorer,
    item_blocks,
)
from lightning_ccf.recommender.ranking.sharing import sharing_results
from lightning_ccf.recommender.ranking.two_stages import TwoStages, gives_chances
from lightning_ccf.recommender.saved.model import SavedRecommender

_SPLITS = {"validation": VALIDATION, "test": TEST}


@dataclass
class _Totals:
    tallies: dict[str, Tally]
    counts: Counter[str] = field(default_factory=Counter)
    feedback: Sums = field(default_factory=Sums)
    item_scores: NDArray[np.float64] | int = 0
    breakdown: Breakdown = field(default_factory=Breakdown)
    examples: list[dict[str, Any]] = field(default_factory=list)
    bias: NDArray[np.int64] | int = 0
    explored: traffic.Traffic = field(default_factory=lambda: traffic.Traffic(MODEL))

    def merge(self, other: "_Totals") -> None:
        for name, tally in self.tallies.items():
            tally.merge(other.tallies[name])
        self.counts.update(other.counts)
        self.breakdown.merge(other.breakdown)
        self.feedback.add(other.feedback.items())
        self.item_scores = self.item_scores + other.item_scores
        self.bias = self.bias + other.bias
        self.explored.merge(other.explored)


def evaluate_split(
    config: RecommenderConfig,
    model: Location,
    log: PreparedLog,
    split: Split,
    engine: Engine,
    out: Location | None,
    probes: bool = True,
) -> Evaluation:
    """Without `probes`, no history is edited to see what follows, and an idle network is not scored."""
    candidates = candidates_of(config, log)
    if not log.manifest["splits"][split]["events"]:
        return Evaluation({}, 0, {}, {"candidates": candidates})
    horizon = Horizon.of(config, log)
    job = _ShardJob(config, model, log, split, candidates, horizon, engine.device, out, probes)
    sampled = _sampled_users(log, _SPLITS[split], config.evaluation.max_users)
    shards = list(sample_limits(log, sampled).items())
    results = engine.map(job, shards, f"Scoring the {split} rows", on_device=True)
    totals = next(results)
    for result in results:
        totals.merge(result)
    rows = totals.counts.pop("rows", 0)
    details: dict[str, Any] = {"candidates": candidates}
    details |= {"traffic": totals.explored.details()} if totals.explored.sums else {}
    if not rows:
        return Evaluation({}, 0, {}, details)
    metrics = {name: tally.metrics() for name, tally in totals.tallies.items()}
    details["liked_share"] = totals.counts.pop("likes") / rows
    details |= {**totals.counts, **totals.tallies[MODEL].details()}
    is_appended = split == "test" and log.randomized_test
    details["at_random"] = candidates == "rated" and (is_appended or _SPLITS[split] in horizon.randomized)
    details |= {"bias": log_bias.bias_details(totals.bias)} if isinstance(totals.bias, np.ndarray) else {}
    details["share_of_users"] = sampled / log.users
    details["popularity"] = totals.tallies["popularity"].details()
    details |= totals.breakdown.details() | {"examples": totals.examples} | _about(config, model, log)
    if totals.feedback and isinstance(totals.item_scores, np.ndarray):
        details["simpson"] = simpson.paradoxes(totals.feedback, totals.item_scores)
    parts = {name: metrics.pop(name) for name in (NETWORK, *PARTS) if name in metrics}
    return Evaluation(metrics.pop(MODEL), rows, metrics, details, parts)


def _sampled_users(log: PreparedLog, split: int, most: int | None) -> int:
    """How many of the log's users to take, so that about `most` of them have rows in the split."""
    if most is None or log.users <= most:
        return log.users
    # Users are hashed to shards, so the first is a random sample of them.
    users = log.sequences(0)
    scored = np.count_nonzero(np.diff(users.only(users.split == split).offsets))
    return min(log.users, most * len(users) // int(scored)) if scored else log.users


def _about(config: RecommenderConfig, model: Location, log: PreparedLog) -> dict[str, Any]:
    """What a reader must know of the protocol and the model to judge the figures."""
    saved = SavedRecommender.open(model)
    manifest, name = saved.manifest, served_name(config, saved)
    return {
        "split": log.manifest["split"],
        "events": {split: counts["events"] for split, counts in log.manifest["splits"].items()},
        "trained_through": SPLIT_NAMES[manifest["through"]],
        "exclude_seen": config.evaluation.excludes_seen,
        "ranker": name,
        "weights": manifest["rankers"].get(name),
        "learned": saved.learned and {key: each for key, each in saved.learned.items() if key != "features"},
        "horizon": config.ranker.horizon,
        "auto": saved.tried_by_auto,
    }


@dataclass(frozen=True)
class _ShardJob:
    config: RecommenderConfig
    model: Location
    log: PreparedLog
    split: Split
    candidates: str
    horizon: Horizon
    device: str
    out: Location | None
    probes: bool
    loaded: PerProcess = field(default_factory=PerProcess)

    def __call__(self, shard_and_limit: tuple[int, int | None]) -> _Totals:
        return self.loaded.get(_Evaluator, self).score_shard(*shard_and_limit)


def _folder_of(scorer: str) -> str:
    return "" if scorer == MODEL else f"baselines/{scorer}/"


class _Evaluator:
    def __init__(self, job: _ShardJob) -> None:
        saved = SavedRecommender.open(job.model)
        self._job, self._config, self._catalogue = job, job.config.evaluation, saved.catalogue
        self._log = IndexedLog(job.log, saved.catalogue)
        rankers = Rankers.of(saved, job.config, job.device)
        self._network = rankers.network
        self._scorers: dict[str, Scorer] = {MODEL: rankers.served, POPULARITY: rankers.baselines[POPULARITY]}
        # The others are reported on one split only: the test, where there is one.
        if "signals" in saved.manifest and (
            job.split == "test" or not job.log.manifest["splits"]["test"]["likes"]
        ):
            self._scorers |= {NETWORK: rankers.network, **rankers.parts, **rankers.baselines}
        if not (job.probes or saved.serves_network):
            self._scorers.pop(NETWORK, None)
        self._truth = Truth.open(job.config.data.truth_path) if job.config.data.truth_path else None
        self._sample = sample_limits(job.log, self._config.sample_users)
        self._probed = sample_limits(job.log, self._config.probe_users or None)
        self._learned_likes = LOSSES.load(saved.manifest["loss"]).learns_from_dislikes

    def score_shard(self, shard: int, user_limit: int | None) -> _Totals:
        job, users = self._job, self._log.sequences(shard, user_limit)
        totals = _Totals(
            {name: Tally(self._config, job.candidates, self._catalogue) for name in self._scorers}
        )
        sampled_keys = users.keys[in_sample(users, self._sample.get(shard, 0))]
        tables: dict[str, list[pa.Table]] = defaultdict(list)
        for block, batch in enumerate(
            eval_batches(users, _SPLITS[job.split], job.candidates, self._catalogue, job.horizon)
        ):
            # Users are in the order of their hashes, so the first blocks are a random sample.
            probed = shard in self._probed and block * USERS_PER_BLOCK < (self._probed[shard] or len(users))
            sampled = np.flatnonzero(np.isin(batch.history.keys, sampled_keys))
            with sharing_results():
                results = {name: rank(scorer, batch, self._config) for name, scorer in self._scorers.items()}
            totals.breakdown.add(batch, results, ~self._network.falls_back(batch.history), self._config)
            if not shard and not block:
                totals.examples = examples(batch, results[MODEL], self._log, self._config.name_users)
            for name, tally in totals.tallies.items():
                result = results[name]
                prefix = _folder_of(name)
                tables[f"{prefix}per_user"].append(self._record(name, tally, batch, result, sampled, probed))
                if job.candidates == "rated":
                    tables[f"{prefix}per_rating"].append(self._ratings(batch.held_out, result))
                if name == MODEL:
                    totals.counts.update(self._counts(batch, result))
            if job.split == "test" and users.groups is not None and len(sampled):
                totals.item_scores = totals.item_scores + self._summed_scores(batch.history.take(sampled))
        # The other splits hold out a part of each list.
        has_whole_lists = job.log.manifest["split"]["method"] in ("time", "update")
        if job.split == "test" and job.log.has_propensity and has_whole_lists:
            for day in ShownDay.among(users, job.horizon):
                by_user = day.scored(self._scorers, self._scorers[MODEL], self._config.excludes_seen)
                totals.explored.add_rows(day)
                totals.explored.add(by_user)
                for name, sums in by_user.items():
                    tables[_folder_of(name) + FOLDER].append(day.table(sums))
        if job.split == "test" and job.log.has_dislikes and (job.log.randomized or job.log.randomized_test):
            at_random = users.at_random | ((users.split == TEST) & job.log.randomized_test)
            totals.bias = log_bias.like_counts(users, at_random, self._catalogue)
        if job.split == "test":
            logged = users.only(users.split < TEST) if job.log.randomized_test else users
            totals.feedback.add(simpson.feedback_sums(logged, self._simpson_items).items())
        for folder, parts in tables.items() if job.out else ():
            write_table(pa.concat_tables(parts), job.out / f"{folder}/{job.split}/part-{shard:05d}.parquet")  # type: ignore[operator]
        return totals

    def _counts(self, batch: EvalBatch, result: RankingResult) -> dict[str, int]:
        return {
            "rows": batch.events,
            "likes": int(result.held_out_liked.sum()),
            "users": int((result.positives > 0).sum()),
            "users_without_likes": int((result.positives == 0).sum()),
            "fallback_users": int(self._network.falls_back(batch.history).sum()),
            "unreachable_targets": int((np.isneginf(result.held_out_scores) & result.held_out_liked).sum()),
        }

    def _record(
        self,
        name: str,
        tally: Tally,
        batch: EvalBatch,
        result: RankingResult,
        sampled: NDArray[np.int64],
        probed: bool,
    ) -> pa.Table:
        """Add a block's result to the tally, and return them a row a user."""
        history, likes = batch.history, batch.held_out.only(result.held_out_liked)
        columns = per_user_metrics(result, self._config)
        tally.add_lists(result)
        found = result.held_out_ranks[result.held_out_liked] <= LIST_LENGTH
        tally.add_targets(likes.items, found, self._catalogue)
        if history.groups is not None:
            tally.add_groups(history.groups, columns)
        measured, scorer = self._diagnostics(name, batch, result, sampled), self._scorers[name]
        if batch.candidates == "rated" and gives_chances(scorer):
            measured |= causal_measures.log_loss(batch, result)
        # A probe ranks three more times, which is too much for each further ranker.
        if self._job.probes and self._config.probe_users and name not in (BOOSTING, LIKE_RATES, *PARTS):
            measured |= causal_measures.under_accidents(scorer, batch, result, self._config, probed)
            if self._truth and (self._learned_likes if scorer is self._network else gives_chances(scorer)):
                unprobed = np.full(len(history), np.nan)
                measured["do_error"] = (
                    causal_measures.do_error(scorer, history, self._truth) if probed else unprobed
                )
        tally.add_means(measured)
        table = {"user": history.users, "targets": result.positives}
        table |= {key: pa.array(values, from_pandas=True) for key, values in (columns | measured).items()}
        for column in history.groups.column_names if history.groups is not None else ():
            table[f"group:{column}"] = history.groups[column]  # type: ignore[index]
        return pa.table(table)

    def _diagnostics(
        self, name: str, batch: EvalBatch, result: RankingResult, sampled: NDArray[np.int64]
    ) -> dict[str, NDArray]:
        history = batch.history.take(sampled)
        seen = seen_pairs(replace(batch, history=history), self._config)
        measures = {}
        if name == MODEL and self._job.probes:
            # A ranker's lists are dear, and have no ties that a held-out item could have lost.
            is_made = batch.candidates == "catalogue" and isinstance(self._scorers[name], TwoStages)
            lists = result.items[sampled, :LIST_LENGTH] if is_made else None
            measures["stability"] = lambda: diagnostics.stability(
                self._network, history, seen, self._scorers[name], lists
            )
        if (truth := self._truth) is not None:
            measures["regret"] = lambda: diagnostics.regret(self._scorers[name], history, seen, truth)
        columns = {}
        for measure, compute in measures.items():
            columns[f"{measure}@{LIST_LENGTH}"] = values = np.full(len(batch.history), np.nan)
            if len(sampled):
                values[sampled] = compute()
        return columns

    def _ratings(self, held_out: Sequences, result: RankingResult) -> pa.Table:
        users, items = held_out.users.take(owners(held_out)), self._log.ids(held_out.items)
        return pa.table(
            {"user": users, "item": items, "liked": held_out.liked, "score": result.held_out_scores}
        )

    @property
    def _simpson_items(self) -> int:
        return min(simpson.MOST_ITEMS, self._catalogue.trained)

    def _summed_scores(self, history: Sequences) -> NDArray[np.float64]:
        scores = self._scorers[MODEL].scores(history)
        blocks = item_blocks(self._simpson_items, scores.block_items)
        return np.concatenate([scores.against(block).double().sum(0).cpu().numpy() for block in blocks])
