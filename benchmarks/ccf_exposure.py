"""The default on real ratings of randomly shown items: KuaiRand and Coat."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import lightning_ccf
from benchmarks.ccf_arms import SEEDS, Settings, shared_out, timed_run
from benchmarks.markdown import header, row
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import TEST
from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.ccf.do_expectation import IN_ONE_PASS
from lightning_ccf.recommender.evaluation.batch import Pairs, eval_batches
from lightning_ccf.recommender.ranking.lists import score_pairs
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.rankers import Rankers
from lightning_ccf.search.comparison import bootstrap
from lightning_ccf.store.tensor_file import read_tensors

BASELINES = ("popularity", "trending", "item_knn", "ease", "like_rates", "boosting")
# Each step of the served model, after the one that it adds to.
STEPS = {"counts": "like_rates", "as_logged": "counts", "model": "as_logged"}
_DISCOUNTS = 1 / np.log2(np.arange(5) + 2)


def kuairand_settings() -> Settings:
    folder = Path(os.environ["LCCF_DATA_DIR"]) / "kuairand"
    files = {"path": "log", "test_path": "random", "item_features": "items"}
    return {f"data.{key}": str(folder / f"{name}.parquet") for key, name in files.items()}


def kuairand(work: Path) -> None:
    settings, folder = kuairand_settings(), work / "kuairand"
    random = pd.read_parquet(settings["data.test_path"])
    first, second = (rows for _, rows in random.groupby("time"))

    def with_first_window(seed: int, out: Path) -> Settings:
        out.mkdir()
        log = pd.concat(
            [pd.read_parquet(settings["data.path"]).assign(random=False), first.assign(random=True)]
        )
        log.to_parquet(out / "log.parquet"), second.to_parquet(out / "second.parquet")
        own = {"data.path": str(out / "log.parquet"), "data.test_path": str(out / "second.parquet")}
        return timed_run(
            "recommender", settings | own | {"data.randomized": "random", "seed": seed}, out / "run"
        )

    jobs = {}
    for seed in range(SEEDS):
        jobs[f"default-{seed}"] = partial(timed_run, "recommender", settings | {"seed": seed})
        jobs[f"randomized-{seed}"] = partial(with_first_window, seed)
    results = shared_out(folder, jobs)
    default = [scores_of(folder / f"default-{seed}", with_variants=True) for seed in range(SEEDS)]
    windows = {"Both windows": random, "First window": first, "Second window": second}
    for title, window in windows.items():
        print_parts(title, [_among(each, window) for each in default])
    both = [
        _among(plain, second).merge(
            scores_of(folder / f"randomized-{seed}/run"), on=_PAIR, suffixes=("", "+")
        )
        for seed, plain in enumerate(default)
    ]
    both = [each.assign(constant=first["rating"].mean()) for each in both]
    header(
        "Second window", "Log loss", "Less the constant's", "AUC", "Less the default's", "NDCG@5", "Less it"
    )
    for name in ("model", "model+", "constant"):
        against = {"log_loss": "constant", "auc": "model", "ndcg@5": "model"}
        row(name, *(cell for metric, other in against.items() for cell in _cells(both, metric, name, other)))
    for name, metrics in results.items():
        details = metrics["details"]["test"]
        print(name, f"{metrics['cpu']:.0f} CPU s", details["auto"], details["learned"]["blend"])
    print(results["default-0"]["details"]["test"]["bias"])


def coat(work: Path) -> None:
    shared_out(
        work / "coat",
        {f"default-{seed}": partial(timed_run, "coat", {"seed": seed}) for seed in range(SEEDS)},
    )
    print_parts("Coat", [scores_of(work / f"coat/default-{seed}") for seed in range(SEEDS)])


_PAIR = ["user", "item", "liked", "repeat"]


def scores_of(run: Path, with_variants: bool = False) -> pd.DataFrame:
    """A row for each test rating, and a column for each scorer."""
    table = pd.read_parquet(run / "per_rating/test").rename(columns={"score": "model"})
    for folder in (run / "baselines").iterdir():
        table[folder.name] = pd.read_parquet(folder / "per_rating/test")["score"]
    table["repeat"] = table.groupby(["user", "item"]).cumcount()
    return table.assign(**_variants(run)) if with_variants else table


def _variants(run: Path) -> dict[str, np.ndarray]:
    """The validated model, with and without each part of CCF that `auto` tried, whatever it kept."""
    loaded = lightning_ccf.load(run)
    saved = loaded.saved.before("validation")
    served, log = Rankers.of(saved, loaded.config).learned, IndexedLog(loaded.log.log, saved.catalogue)
    batches = [
        batch
        for shard in range(log.log.shards)
        for batch in eval_batches(log.sequences(shard), TEST, "rated", log.catalogue)
    ]
    found = {}
    for name, stage, do in (
        ("plain", "base", None),
        ("do", "base", IN_ONE_PASS),
        ("constraint", "candidate", None),
    ):
        model = saved.model(loaded.config.backbone)
        model.load_state_dict(read_tensors(Location.of(run / f"checkpoints/{stage}/best.safetensors"))[0])
        scorer = replace(served, network=ModelScorer(model, saved.catalogue, do))
        with torch.no_grad():
            parts = [
                score_pairs(scorer.scores(b.history), len(log.catalogue), Pairs.of(b.held_out))
                for b in batches
            ]
        found[name] = np.concatenate(parts)
    return found


def _among(scores: pd.DataFrame, window: pd.DataFrame) -> pd.DataFrame:
    pairs = window[["user", "item"]].astype(str).drop_duplicates()
    return scores.merge(pairs, on=["user", "item"])


def print_parts(title: str, by_seed: list[pd.DataFrame]) -> None:
    header(title, "Against", "AUC", "Difference", "NDCG@5", "Difference")
    pairs = [(name, "model") for name in (*BASELINES, "network")]
    for name, other in [*pairs, *STEPS.items(), ("do", "plain"), ("constraint", "plain")]:
        if name in by_seed[0]:
            row(
                name,
                other,
                *(cell for metric in ("auc", "ndcg@5") for cell in _cells(by_seed, metric, name, other)),
            )


def _cells(by_seed: list[pd.DataFrame], metric: str, name: str, other: str) -> tuple[str, str]:
    """The scorer's mean, and its paired difference from the other, with an interval over users and seeds."""
    own, theirs = (
        np.stack([_resampled(each, metric, scorer) for each in by_seed]) for scorer in (name, other)
    )
    difference = bootstrap.Difference.of(own, theirs)
    return f"{own[:, 0].mean():.4f}", "{:+.4f} ({:+.4f}, {:+.4f})".format(
        difference.mean, *difference.interval()
    )


def _resampled(table: pd.DataFrame, metric: str, scorer: str) -> np.ndarray:
    table = table.sort_values(["user", scorer, "liked"], ascending=[True, False, True])
    groups, liked, scores = (
        bootstrap.groups_of(table["user"]),
        table["liked"].to_numpy(),
        table[scorer].to_numpy(),
    )
    weights = bootstrap.group_weights(np.bincount(groups, minlength=bootstrap.GROUPS) > 0)
    if metric == "auc":
        return bootstrap.resampled_auc(groups, liked, scores, weights)
    if metric == "log_loss":
        values, counts = -np.log(np.where(liked, scores, 1 - scores)), np.ones(len(table))
    else:
        by_user = table.groupby("user")["liked"]
        place, likes = by_user.cumcount().to_numpy(), by_user.transform("sum").to_numpy()
        values = (
            liked * np.append(_DISCOUNTS, 0)[place.clip(max=5)] / _DISCOUNTS.cumsum()[likes.clip(1, 5) - 1]
        )
        counts = (place == 0) & (likes > 0)
    return bootstrap.resampled_ratio(
        *(weights @ np.bincount(groups, each, bootstrap.GROUPS) for each in (values, counts))
    )
