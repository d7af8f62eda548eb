"""NCCL under Ray Train. It needs two GPUs in this machine."""

import pytest
import torch

import lightning_ccf
from tests.distributed.small_runs import RECOMMENDER, write_log

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.gpu,
    pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs"),
]


def test_two_gpu_workers_learn_what_one_cpu_process_does(tmp_path, capsys):
    settings = [f"data.path={write_log(tmp_path / 'log')}", *RECOMMENDER]
    on_gpus = [*settings, "scaling.workers=2", "scaling.use_gpu=true"]
    gpus = lightning_ccf.train("recommender", on_gpus, out=tmp_path / "gpus").attrs
    assert "Training with 2 GPU workers on 1 node." in capsys.readouterr().err
    cpu = lightning_ccf.train("recommender", settings, out=tmp_path / "cpu").attrs
    assert gpus["test_rows"] == cpu["test_rows"]
    # The ranks draw other batches than one process, in bf16.
    assert gpus["validation"]["ndcg@10"] == pytest.approx(cpu["validation"]["ndcg@10"], abs=0.08)
