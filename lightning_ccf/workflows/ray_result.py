"""`ray_result`: a run or a search as Ray's own result object."""

from typing import Any

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.running.opening import Place
from lightning_ccf.runtime.job import CHECKPOINTS, TUNE_EXPERIMENTS
from lightning_ccf.runtime.ray.results import result_grid, train_result


def ray_result(run: Place) -> Any:
    """A `ray.train.Result` for a training that ran on Ray, or a `ray.tune.ResultGrid` for such a search.

    No cluster is needed. Tune's records hold pickles, so open only searches that you trust.
    """
    root = Location.of(run)
    experiments = (root / TUNE_EXPERIMENTS / "trials").children()
    result = result_grid(experiments) if experiments else train_result(root / CHECKPOINTS)
    if result is None:
        raise InputError(
            f"Ray has no record of {root}. Only a training or a search that ran on Ray leaves one, as with "
            "scaling.engine=ray. The curves of every run are in its `logs` folder."
        )
    return result
