"""Ray against one process. These are wall times, so the machine must be otherwise idle."""

import subprocess
import sys
import time

from benchmarks.markdown import row
from benchmarks.speed_clock import ratio_row, spread, steady, timed_epochs

_OUR_LAUNCH = """
import json, sys
from benchmarks.speed_clock import timed_epochs
print(timed_epochs(sys.argv[1], {"scaling.workers": 2, "train.max_epochs": 1})["base"][0]["first_step"])
"""


def one_ray_worker(prepared):
    settings = {"constraint.name": "discrete", "constraint.start": "base", "train.max_epochs": 9}
    local, on_ray = (
        timed_epochs(prepared, settings | {"scaling.engine": engine}) for engine in ("local", "ray")
    )
    for stage in local:
        ours, other = steady(on_ray[stage], "wall"), steady(local[stage], "wall")
        share = f"{sum(other) / sum(ours):.0%}"
        row(
            f"An epoch of stage `{stage}` on one Ray worker, against in-process",
            spread(ours),
            spread(other),
            share,
            "90% or more",
        )


def launch(prepared):
    def seconds(*arguments):
        started = time.time()
        return float(subprocess.check_output([sys.executable, *arguments], text=True).split()[-1]) - started

    ours, bare = [seconds("-c", _OUR_LAUNCH, prepared)], [seconds("-m", "benchmarks.bare_ray_train")]
    ratio_row(
        "Launch to the first DDP step, against bare Ray Train and Lightning", ours, bare, "at most 1.15"
    )
