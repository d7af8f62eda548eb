"""The default command with `constraint.name=auto` and with `none`: what is kept, its gain and its cost."""

import os
from functools import partial
from pathlib import Path

import pandas as pd

import lightning_ccf
from benchmarks.accuracy import logs
from benchmarks.ccf_arms import DO, SEEDS, Settings, shared_out, timed_run, with_interval
from benchmarks.ccf_exposure import kuairand_settings
from benchmarks.markdown import header, row
from benchmarks.ranker import locked
from lightning_ccf.recommender.ccf.report import kept_parts

LOGS = ("moods", "coat", "lastfm", "movietweetings", "ml-100k-by-time", "groceries-sample", "kuairand")
LOGS += ("groceries-network",)
# KuaiRand takes minutes a run.
_SEEDS = {"kuairand": 2}


def auto_and_none(work: Path) -> None:
    header("Log", "Metric", "`none`", "`auto` less it", "Kept", "CPU ratio where nothing was kept")
    for name in LOGS:
        seeds = range(_SEEDS.get(name, SEEDS))
        runs = shared_out(
            work / "auto", {f"{name}-{seed}": partial(_both, name, seed, work) for seed in seeds}
        )
        metric = "auc" if "auc" in runs[f"{name}-0"]["none"]["test"] else "ndcg@10"
        scores, cpu = (
            pd.DataFrame([{arm: of(each) for arm, each in run.items()} for run in runs.values()])
            for of in (lambda each: each["test"][metric], lambda each: each["cpu"])  # noqa: B023
        )
        kept = pd.Series(
            [" and ".join(kept_parts(run["auto"]["details"]["test"]["auto"])) for run in runs.values()]
        )
        ratios = (cpu["auto"] / cpu["none"])[kept == ""]
        row(
            name,
            metric,
            f"{scores['none'].mean():.4f}",
            with_interval(scores["auto"] - scores["none"]),
            "; ".join(f"{part or 'nothing'} {count}" for part, count in kept.value_counts().items()),
            f"{ratios.mean():.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
        )


def network_alone(work: Path) -> None:
    """The do-expectation on the test rows of the study `auto`'s networks, whatever was kept."""
    runs = [work / f"auto/groceries-network-{seed}/none" for seed in range(SEEDS)]
    header("`evaluation.do_rule`", "Test NDCG@10", "Less the plain score's")
    scores = {
        rule: pd.Series(
            [
                lightning_ccf.evaluate(run, keys | {"evaluation.probe_users": 0}).loc["ndcg@10", "test"]
                for run in runs
            ]
        )
        for rule, keys in {
            "plain": {},
            "earlier": DO | {"evaluation.do_rule": "earlier"},
            "shuffle": DO,
        }.items()
    }
    for rule, each in scores.items():
        row(rule, f"{each.mean():.4f}", with_interval(each - scores["plain"]))


def _both(name: str, seed: int, work: Path, out: Path) -> dict[str, Settings]:
    """One process runs both, and they take turns to go first."""
    preset, settings = "coat" if name == "coat" else "recommender", _settings(name, seed, work, out)
    return {
        arm: timed_run(preset, settings | {"constraint.name": arm, "seed": seed}, out / arm)
        for arm in ("auto", "none")[:: -1 if seed % 2 else 1]
    }


def _settings(name: str, seed: int, work: Path, out: Path) -> Settings:
    if name == "moods":
        # Half of the simulator's randomized ratings join its log, and the others stay the test.
        made = lightning_ccf.simulate(40_000, mood=1.0, seed=seed, out=out / "world")
        log, random = (pd.read_parquet(made[f"data.{key}"]) for key in ("path", "test_path"))
        early = random.iloc[::2].assign(random=True, timestamp=log["timestamp"].max() + 1)
        pd.concat([log.assign(random=False), early]).to_parquet(out / "log.parquet")
        random.iloc[1::2].to_parquet(out / "test.parquet")
        files = {"data.path": str(out / "log.parquet"), "data.test_path": str(out / "test.parquet")}
        return made | files | {"data.randomized": "random", "data.truth_path": None}
    if name in ("coat", "kuairand"):
        return kuairand_settings() if name == "kuairand" else {}
    if name == "groceries-network":
        return _settings("groceries-sample", seed, work, out) | {"ranker.name": "network"}
    with locked(work / "logs.lock"):
        return logs(Path(os.environ["LCCF_DATA_DIR"]), work)[name]()
