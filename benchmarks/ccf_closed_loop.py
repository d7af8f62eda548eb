"""Train, recommend, collect feedback and update, for ten rounds on simulated users."""

from pathlib import Path

import numpy as np
import pandas as pd

import lightning_ccf
from benchmarks.ccf_arms import QUICK, Settings, with_interval
from benchmarks.ccf_simulated import ARMS, NETWORK
from benchmarks.markdown import header, row
from lightning_ccf.data.simulator.audience import Audience, Graph
from lightning_ccf.data.simulator.truth import Truth

SEEDS, ROUNDS, USERS, RATED_A_ROUND = 3, 10, 400, 2
WORLD = {"rows": 20 * USERS, "users": USERS, "items": 150, "mood": 1.0}
MEASURES = ("satisfaction", "likes", "coverage", "narrowness")


def closed_loop(work: Path) -> None:
    plain, ccf = (
        pd.concat({seed: rounds(ARMS[arm], seed, work / f"loop/{arm}-{seed}") for seed in range(SEEDS)})
        for arm in ("base", "both")
    )
    header("Measure", "Round", "Without CCF", "With CCF", "Difference")
    for measure in MEASURES:
        without, with_ = plain[measure].unstack(), ccf[measure].unstack()
        without["all"], with_["all"] = without.mean(axis=1), with_.mean(axis=1)
        for at in (1, ROUNDS, "all"):
            means = (f"{each[at].mean():.3f}" for each in (without, with_))
            row(measure, at, *means, with_interval(with_[at] - without[at]))


def rounds(arm: Settings, seed: int, folder: Path) -> pd.DataFrame:
    """A row a round. Each user rates two items of their top 10, at random and in the mood of the moment."""
    if (file := folder / "rounds.csv").exists():
        return pd.read_csv(file, index_col=0)
    made = lightning_ccf.simulate(**WORLD, seed=seed, out=folder / "log")
    truth, log = Truth.open(made["data.truth_path"]), pd.read_parquet(made["data.path"])
    graph, random = Graph(seed, truth.items, truth.logger, truth.strengths), np.random.default_rng(seed)
    audience, users = Audience(graph, np.arange(USERS), random), [f"u{number}" for number in range(USERS)]
    chances = truth.like_probabilities(users, [f"i{number}" for number in range(truth.items)])
    settings = {key: made[key] for key in ("data.path", "data.positive_from", "data.item_features")}
    settings |= QUICK | NETWORK | {"constraint.name": "none", "seed": seed, "train.catch_up_epochs": 8}
    settings |= {"evaluation.candidates": "rated", "evaluation.probe_users": 0, "evaluation.max_users": 50}
    lightning_ccf.train("recommender", settings | arm, out=folder / "run-1")
    now, found = int(log["timestamp"].max()), {}
    for at in range(1, ROUNDS + 1):
        listed = lightning_ccf.recommend(folder / f"run-{at}", users=users, k=10)
        lists = listed["item"].str[1:].to_numpy(np.int32).reshape(USERS, 10)
        priorities, feedback = random.random(lists.shape), []
        for _ in range(RATED_A_ROUND):
            items, stars = audience.respond(lists, priorities)
            priorities[lists == items[:, None]], now = -np.inf, now + 86_400
            ids = [f"i{item}" for item in items]
            feedback.append(pd.DataFrame({"user": users, "item": ids, "rating": stars, "timestamp": now}))
        new, genres = pd.concat(feedback), graph.catalogue.genre[lists]
        found[at] = (
            np.take_along_axis(chances, lists, axis=1).mean(),
            (new["rating"] >= made["data.positive_from"]).mean(),
            len(np.unique(lists)) / truth.items,
            (genres[:, :, None] == genres[:, None, :]).sum(axis=2).max(axis=1).mean() / 10,
        )
        if at < ROUNDS:
            lightning_ccf.update(folder / f"run-{at}", data=new, out=folder / f"run-{at + 1}")
    table = pd.DataFrame.from_dict(found, orient="index", columns=MEASURES)
    table.to_csv(file)
    return table
