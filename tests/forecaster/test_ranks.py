import pytest
import torch

from benchmarks.simulated_tables import loan_losses
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.store.tensor_file import read_tensors
from tests.forecasters import task_on
from tests.gloo import fit_on_these_ranks, on_ranks


@pytest.mark.exhaustive
def test_two_ranks_train_the_ensemble_that_one_does(tmp_path):
    """With weights and an atom. Dropout and the hiding of categories draw by rank, so both are left out."""
    table = loan_losses(4000).drop(columns="purpose")
    settings = {"data.weight": "amount", "forecaster.dropout": 0, "train.max_epochs": 2}
    task, prepared = task_on(table, tmp_path, settings)
    one, two = (FitJob(task.config, task.stages(prepared), Location.of(tmp_path / name)) for name in "12")
    LocalEngine().fit(one, lambda progress: None)
    on_ranks(2, fit_on_these_ranks, two)
    losses = [job.results()["base"]["best"]["validation/loss"] for job in (one, two)]
    assert losses[1] == pytest.approx(losses[0], abs=0.01)
    torch.testing.assert_close(*(read_tensors(job.weights()["base"])[0]["ridge"] for job in (one, two)))
