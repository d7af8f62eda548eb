"""What the framework and the constraints add to a step, and how near a step comes to the hardware's rate."""

import subprocess
import sys
import time
from statistics import median

import torch

from benchmarks.markdown import row
from benchmarks.speed_clock import BareLoop, now, ratio_row, spread, steady, timed_epochs
from lightning_ccf.recommender.nn.products import dot_rows

_ROUNDS = 3
_ONE_EDIT = {"constraint.n": 1, "constraint.start": "base", "constraint.weight": 0.5}
_CONSTRAINTS = (
    ("continuous", {"constraint.name": "continuous"}, 1.7),
    (
        "discrete",
        {"constraint.name": "discrete", "constraint.rule": "replace_random", "constraint.select": True},
        2.2,
    ),
)


def steps(prepared, settings):
    bare = BareLoop(prepared, settings)
    bare.epoch()
    ours, plain = [], []
    # In turns, so that a slow spell of the machine meets both.
    for _ in range(_ROUNDS):
        ours += steady(timed_epochs(prepared, settings | {"train.max_epochs": 3})["base"])
        plain += [bare.epoch(), bare.epoch()]
    ratio_row(
        "An epoch through Lightning and the data path, against a bare loop", ours, plain, "at most 1.15"
    )
    for name, constraint, target in _CONSTRAINTS:
        stages = timed_epochs(prepared, settings | _ONE_EDIT | constraint | {"train.max_epochs": 5})
        measure = f"An epoch with a {name} counterfactual, against unconstrained"
        ratio_row(measure, steady(stages["constrained"]), steady(stages["base"]), f"at most {target}")
    config = bare.module.config
    # Forward and backward: the GRU's two products of 3 gates each, and the softmax's product.
    per_target = 3 * (12 * config.backbone.dim**2 + 2 * (config.backbone.dim + 1) * config.loss.negatives)
    reached, peak = per_target * bare.targets / median(ours), product_rate(bare.on_gpu)
    ours_text = f"{reached / 1e9:,.0f} GFLOP/s, {bare.targets / median(ours):,.0f} targets/s"
    row(
        "A `gru4rec` step, against the float32 product's rate",
        ours_text,
        f"{peak / 1e9:,.0f} GFLOP/s",
        f"{reached / peak:.0%}",
        "",
    )


def product_rate(on_gpu):
    size = 8192 if on_gpu else 1024
    matrix, times = torch.randn(size, size, device="cuda" if on_gpu else "cpu"), []
    for _ in range(9):
        started = now(on_gpu)
        dot_rows(matrix, matrix)
        times.append(now(on_gpu) - started)
    return 2 * size**3 / median(times)


def start_up():
    for measure, arguments, target in (
        ("`lccf --help`", ["--help"], "under 0.5 s"),
        ("A config mistake reported", ["train", "ml-100k", "constraint.wieght=1"], "under 2 s"),
    ):
        times = []
        for _ in range(5):
            started = time.monotonic()
            subprocess.run(
                [sys.executable, "-m", "lightning_ccf", *arguments], capture_output=True, check=False
            )
            times.append(time.monotonic() - started)
        row(measure, spread(times), "", "", target)
