"""What a one-worker trial on Ray Tune costs beyond its training.

python -m benchmarks.results_trial_cost --work DIR
"""

import argparse
from pathlib import Path

import lightning_ccf

SETTINGS = {"backbone.dim": 8, "train.max_epochs": 7, "scaling.engine": "ray", "tune.parallel": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    work = parser.parse_args().work
    log = lightning_ccf.simulate(3000, out=work / "log")["data.path"]
    trials = lightning_ccf.tune("recommender", SETTINGS | {"data.path": log}, out=work / "search")
    # From one start to the next in the same actor, so that Tune's own time between trials counts.
    by_actor = trials.sort_values("started").groupby("process")
    between = (by_actor["started"].shift(-1) - trials["started"]).dt.total_seconds()
    beyond = (between - trials["training_seconds"])[by_actor.cumcount() > 0].dropna()
    print(f"{len(trials)} trials in {by_actor.ngroups} actors. Beyond its training, a later trial")
    print(f"took {beyond.median():.2f} s at the median and {beyond.max():.2f} s at most.")


if __name__ == "__main__":
    main()
