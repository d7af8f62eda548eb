"""Exploration on simulated users, whose true chances of a like are known."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import lightning_ccf
from benchmarks.ccf_arms import QUICK, SEEDS, Settings, shared_out, with_interval
from benchmarks.markdown import header, row
from lightning_ccf.data.simulator.truth import Truth

SHARE, WORLDS, ROUNDS = 0.05, 100, 10
RANKERS = {"model": "auto", "popularity": "popularity", "item_knn": "item_knn", "network": "network"}
BRIEF = QUICK | {"evaluation.probe_users": 0, "evaluation.check_served": False, "data.test_path": None}
OF_LIKES = {"evaluation.candidates": "rated"}
SMALL = {"backbone.dim": 16, "train.max_epochs": 3, "train.catch_up_epochs": 0, "constraint.name": "none"}


class Shop:
    """Every listed item is shown, and is liked with its true chance."""

    def __init__(self, seed: int, folder: Path, **world: float) -> None:
        self.settings = lightning_ccf.simulate(**world, seed=seed, out=folder / "world")
        truth, self._random = Truth.open(self.settings.pop("data.truth_path")), np.random.default_rng(seed)
        ids = (
            [f"{kind}{number}" for number in range(count)]
            for kind, count in (("u", truth.users), ("i", truth.items))
        )
        self._chances = truth.like_probabilities(*ids)
        self.today = int(pd.read_parquet(self.settings["data.path"])["timestamp"].max())

    def chances(self, lists: pd.DataFrame) -> np.ndarray:
        return self._chances[tuple(lists[name].str[1:].astype(int) for name in ("user", "item"))]

    def lists(self, run: Path, settings: Settings | None = None, **options: float) -> pd.DataFrame:
        """With `explore=0`, any ranker takes the day."""
        at = pd.Timestamp(self.today, unit="s")
        return lightning_ccf.recommend(
            run, settings or {}, all_users=True, at=at, **{"explore": 0.0} | options
        )

    def feedback(self, lists: pd.DataFrame) -> pd.DataFrame:
        liked = self._random.random(len(lists)) < self.chances(lists)
        return lists.assign(rating=np.where(liked, 5, 1), timestamp=self.today)


def coverage(work: Path) -> None:
    worlds = shared_out(work / "coverage", {str(seed): partial(_one_day, seed) for seed in range(WORLDS)})
    header(
        "Ranker",
        "Worlds with overlap",
        "Interval holds the truth",
        "Mean width",
        "Mean error",
        "Lead's holds it",
    )
    for name in RANKERS:
        found = pd.DataFrame([world[name] for world in worlds.values() if "low" in world[name]])
        holds = found["true"].between(found["low"], found["high"])
        leads = found.dropna(subset="lead") if "lead" in found else found[:0]
        held = sum(each.lead["low"] <= each.true_lead <= each.lead["high"] for each in leads.itertuples())
        widths, errors = found["high"] - found["low"], found["like_rate"] - found["true"]
        row(
            name,
            len(found),
            holds.sum(),
            f"{widths.mean():.3f}",
            f"{errors.mean():+.4f}",
            f"{held} of {len(leads)}",
        )


def _one_day(seed: int, folder: Path) -> dict[str, Settings]:
    """Even worlds serve the ranker of likes, and odd ones that of next likes."""
    shop = Shop(seed, folder, rows=8000, users=800, items=100, selection=1.0)
    settings = shop.settings | BRIEF | SMALL | {"seed": seed, "evaluation.sample_users": 200}
    settings |= {} if seed % 2 else OF_LIKES
    lightning_ccf.train("recommender", settings, out=folder / "run")
    shop.today += 86_400
    new = shop.feedback(shop.lists(folder / "run", explore=SHARE))
    updated = lightning_ccf.update(
        folder / "run",
        {"train.catch_up_epochs": 1, "evaluation.check_served": False},
        data=new,
        out=folder / "next",
    )
    estimates = updated.attrs["details"]["test"]["traffic"]["estimates"]
    true = {
        name: float(shop.chances(shop.lists(folder / "run", {"ranker.name": key})).mean())
        for name, key in RANKERS.items()
    }
    shutil.rmtree(folder)
    return {
        name: (estimates[name] or {}) | {"true": true[name], "true_lead": true["model"] - true[name]}
        for name in RANKERS
    }


def cost_and_gain(work: Path) -> None:
    jobs = {
        f"{share}-{seed}": partial(_rounds, share, seed) for seed in range(SEEDS) for share in (0.0, SHARE)
    }
    found = shared_out(work / "exploration", jobs)
    plain, explored = (
        pd.concat({seed: pd.DataFrame(found[f"{share}-{seed}"]) for seed in range(SEEDS)})
        for share in (0.0, SHARE)
    )
    header("Measure", "Round", "Without", "With", "Difference")
    for measure in plain.columns:
        without, with_ = (
            each[measure].unstack().assign(all=lambda t: t.mean(axis=1)) for each in (plain, explored)
        )
        for label, at in ((1, 0), (ROUNDS, ROUNDS - 1), ("all", "all")):
            means = (f"{each[at].mean():.4f}" for each in (without, with_))
            row(measure, label, *means, with_interval(with_[at] - without[at]))


def _rounds(share: float, seed: int, folder: Path) -> list[dict[str, float]]:
    shop, found = Shop(seed, folder, rows=12_000, users=400, items=400, mood=1.0), []
    lightning_ccf.train("recommender", shop.settings | BRIEF | OF_LIKES | {"seed": seed}, out=folder / "0")
    for day in range(ROUNDS):
        shop.today += 86_400
        run, shown = folder / str(day), shop.lists(folder / str(day), explore=share)
        best, anything = shop.lists(run), shop.lists(run, explore=1.0)
        keys = {"evaluation.sample_users": 200, "evaluation.check_served": False}
        updated = lightning_ccf.update(run, keys, data=shop.feedback(shown), out=folder / str(day + 1))
        estimates = updated.attrs["details"]["test"]["traffic"]["estimates"]
        found.append(
            {
                "like rate of what was shown": float(shop.chances(shown).mean()),
                "like rate of the best ten": float(shop.chances(best).mean()),
                "squared error of the scores of random items": float(
                    ((anything["score"] - shop.chances(anything)) ** 2).mean()
                ),
                "share of the catalogue shown": shown["item"].nunique() / 400,
                "share of the baselines with an estimate": float(
                    np.mean([bool(estimates[name]) for name in updated.attrs["baselines"]])
                ),
            }
        )
    return found
