"""Whether a run that goes from 2 workers to 3 to 1 ends as undisturbed ones do:  python -m benchmarks.elastic

The nodes are real Ray nodes on this machine. One joins while the run trains, and then the first is killed.
"""

import json
import os
import re
import secrets
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import mean, stdev

from benchmarks.markdown import header, row
from tests.distributed.clusters import LCCF, Cluster, kill_tree, wait_until

_SEEDS = range(5)
_SETTINGS = (
    *("constraint.name=none", "ranker.signals=false", "train.catch_up_epochs=0", "train.batch_size=64"),
    *("train.max_epochs=20", "train.patience=20", "train.checkpoint_seconds=0.5"),
)
_MEASURES = {"validation/ndcg@10": "Validation NDCG@10", "train/ranking_loss": "Training loss"}


class Run:
    def __init__(self, cluster: Cluster, out: Path, *settings: str) -> None:
        self._out, self._log = out, out.with_suffix(".log")
        command = [*LCCF, "train", "ml-100k", *_SETTINGS, f"scaling.address={cluster.address}", *settings]
        with self._log.open("w") as log:
            self._process = subprocess.Popen([*command, "--out", out], stdout=log, stderr=log)

    def launches(self) -> list[int]:
        assert not self._process.poll(), self._log.read_text()
        return [int(workers) for workers in re.findall(r"Training with (\d+)", self._log.read_text())]

    def saved_step(self) -> int:
        files = self._out.glob("checkpoints/base/step-*.safetensors")
        return max((int(file.stem.removeprefix("step-")) for file in files), default=0)

    def last_epoch(self) -> dict[str, float]:
        assert self._process.wait(900) == 0, self._log.read_text()
        return json.loads((self._out / "checkpoints/base/result.json").read_text())["curve"][-1]

    def close(self) -> None:
        kill_tree(self._process.pid)


def main() -> None:
    os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex(16), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    with tempfile.TemporaryDirectory() as folder, closing(Cluster()) as cluster:
        cluster.add_node(cpus=0)
        spot, calm = cluster.add_node(2), []
        for seed in _SEEDS:
            with closing(
                Run(cluster, Path(folder, f"calm-{seed}"), "scaling.workers=2", f"seed={seed}")
            ) as run:
                calm.append(run.last_epoch())
        with closing(Run(cluster, Path(folder, "elastic"), "scaling.workers=[1,3]", "seed=0")) as run:
            wait_until(run.saved_step, "a checkpoint")
            cluster.add_node(1)
            wait_until(lambda: run.launches() == [2, 3], "three workers")
            grown_at = run.saved_step()
            wait_until(lambda: run.saved_step() > grown_at + 100, "three workers to train a while")
            spot.kill()
            shrunk_at, last = run.saved_step(), run.last_epoch()
            assert run.launches() == [2, 3, 1]
    print(f"3 workers from step {grown_at}, and 1 from step {shrunk_at}, of {last['step']}.\n")
    header("After the last epoch", "2, 3, then 1 worker", "2 workers, the same seed", f"{len(calm)} seeds")
    for key, name in _MEASURES.items():
        values = [each[key] for each in calm]
        row(name, f"{last[key]:.4f}", f"{values[0]:.4f}", f"{mean(values):.4f} ± {stdev(values):.4f}")


if __name__ == "__main__":
    main()
