"""What the framework and the constraints add to a step, and how near a step comes to the hardware's rate."""

import subprocess
import sys
import time
from itertools import product
from statistics import median

import torch

from benchmarks.markdown import row
from benchmarks.speed_clock import BareLoop, now, ratio_row, spread, steady, timed_epochs
from lightning_ccf.recommender.network.products import dot_rows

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
    target = f"at most {1.2 if bare.on_gpu else 1.15}"
    ratio_row("An epoch through Lightning and the data path, against a bare loop", ours, plain, target)
    for name, constraint, target in _CONSTRAINTS:
        stages = timed_epochs(prepared, settings | _ONE_EDIT | constraint | {"train.max_epochs": 5})
        measure = f"An epoch with a {name} counterfactual, against unconstrained"
        ratio_row(measure, steady(stages["constrained"]), steady(stages["base"]), f"at most {target}")


def matrix_rates(prepared, settings, models, modes, steps):
    """For each of the `models`, which are settings, and each value of `train.compile`: the first `steps`."""
    for model, mode in product(models, modes):
        # The full softmax of a small catalogue would be one large product, and flatter the step.
        own = settings | model | {"loss.name": "sampled_softmax", "train.compile": mode}
        bare = BareLoop(prepared, own)
        warming_up = bare.epoch(steps)
        # In turns, so that a slow spell of the machine meets both.
        times, peaks = zip(*((bare.epoch(steps), product_rate(bare.on_gpu)) for _ in range(5)), strict=True)
        backbone, peak = bare.module.model.backbone.config, median(peaks)
        reached = sum(_operations(bare.module, batch) for batch in bare.batches[:steps]) / median(times)
        compiled = f", train.compile={mode} ({warming_up:.0f} s to warm up)" if mode else ""
        row(
            f"A `{backbone.name}` step at dimension {backbone.dim}{compiled}, against one large product",
            f"{reached / 1e9:,.0f} GFLOP/s",
            f"{peak / 1e9:,.0f} GFLOP/s",
            f"{reached / peak:.0%}",
            "30% or more" if bare.on_gpu else "45% or more",
        )


def _operations(module, batch):
    """Those of the layers' and the softmax's products, forward and backward. Attention is left out."""
    config = module.config
    matrices = [each for name, each in module.model.backbone.named_parameters() if "weight" in name]
    for_a_position = sum(each.numel() for each in matrices if each.dim() == 2)
    for_a_target = (config.backbone.dim + 1) * config.loss.negatives
    return 6 * (for_a_position * batch.events.items.numel() + for_a_target * len(batch.targets.items))


def product_rate(on_gpu):
    """In float32 on a CPU and in bf16 on a GPU, as a step computes."""
    size, options = (8192, {"device": "cuda", "dtype": torch.bfloat16}) if on_gpu else (1024, {})
    matrix, times = torch.randn(size, size, **options), []
    for _ in range(5):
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
