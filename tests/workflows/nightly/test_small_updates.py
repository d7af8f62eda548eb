"""What a finished run and an update keep, and what an update does again."""

import json
import shutil
from itertools import pairwise

import pandas as pd
import pytest
import torch

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.store.tensor_file import read_tensors, write_tensors
from tests.nights import EARLY, LATE, bytes_on_disk
from tests.shops import train_shop, visits


def ranker_of(run):
    tensors = read_tensors(Location.of(run / "model/ranker.safetensors"))[0]
    return {name: each.tolist() for name, each in tensors.items()}


def stages_of(run):
    return list(json.loads((run / "metrics.json").read_text())["stages"])


def test_a_finished_run_keeps_only_each_stages_best_weights(shop):
    assert {file.name for file in (shop / "checkpoints").glob("*/*")} == {"best.safetensors", "result.json"}


def test_an_update_adds_one_model_and_the_log_and_needs_nothing_of_the_earlier_run(shop, tmp_path):
    earlier = shutil.copytree(shop, tmp_path / "earlier")
    scores = lightning_ccf.update(earlier, data=LATE[:10], out=tmp_path / "next").attrs["test"]
    parts = [tmp_path / "next" / name for name in ("model", "checkpoints")]
    model = sum(file.stat().st_size for file in parts[0].iterdir() if file.is_file())
    assert bytes_on_disk(earlier, *parts) - bytes_on_disk(earlier) < 1.2 * model
    shutil.rmtree(earlier)
    assert scores and scores.items() <= lightning_ccf.evaluate(tmp_path / "next").attrs["test"].items()


def test_a_network_that_is_not_served_is_stored_once_and_its_items_keep_their_vectors(tmp_path):
    log = visits(3100)
    first = train_shop(
        tmp_path, log[:3000], {"data.context": [], "data.user_features": None, "train.max_epochs": 1}
    )
    items = pd.read_csv(tmp_path / "items.csv")
    pd.concat([items, items[7:9].assign(item=["as p7", "as p8"])]).to_csv(tmp_path / "items.csv", index=False)
    # The rarest item becomes a common one, so the catalogue's order changes.
    nights = [log[3000:3050].assign(item=["p89"] * 48 + ["unlisted", "as p8"]), log[3050:]]
    runs = [first, tmp_path / "second", tmp_path / "third"]
    for (earlier, later), events in zip(pairwise(runs), nights, strict=True):
        lightning_ccf.update(earlier, data=events, out=later)
    assert (first / "model/weights.safetensors").samefile(runs[-1] / "model/weights.safetensors")
    old, new = (lightning_ccf.load(run) for run in (first, runs[-1]))
    was, now = (
        dict(zip(each.saved.catalogue.ids.to_pylist(), each.scorer.rows, strict=True)) for each in (old, new)
    )
    assert list(was) != list(now)[: len(was)]
    assert all(torch.allclose(now[item], row, atol=1e-6) for item, row in was.items())
    assert all(torch.allclose(now[f"as {item}"], was[item], atol=1e-6) for item in ("p7", "p8"))
    assert not now["unlisted"].any()
    assert new.recommend(similar="as p7", k=1)["item"].tolist() == ["p7"]


@pytest.mark.parametrize("name", ["model/weights.safetensors", "report.html"])
def test_an_update_is_mended_without_its_checkpoints(shop, updated, name, tmp_path):
    run = shutil.copytree(updated, tmp_path / "run")
    (run / name).write_bytes((updated / name).read_bytes()[:100])
    lightning_ccf.update(shop, data=LATE, out=run)
    assert (run / name).stat().st_size == pytest.approx((updated / name).stat().st_size, rel=0.02)
    assert lightning_ccf.load(run).recommend("h1").equals(lightning_ccf.load(updated).recommend("h1"))


def test_the_ranker_is_kept_until_the_log_has_grown_by_a_tenth_since_it_was_trained(shop, updated, tmp_path):
    assert len(LATE) < len(EARLY) / 15 and ranker_of(updated) == ranker_of(shop)
    assert "ranker" not in stages_of(updated)
    lacking = len(EARLY) // 10 + 1 - len(LATE)
    later = EARLY[-lacking:].assign(time=lambda log: log["time"] + pd.Timedelta(days=10))
    lightning_ccf.update(updated, data=later, out=tmp_path / "grown")
    assert "ranker" in stages_of(tmp_path / "grown") and ranker_of(tmp_path / "grown") != ranker_of(shop)


def test_a_matrix_of_few_values_is_stored_small_and_read_back_bit_for_bit(tmp_path):
    flags = torch.eye(400)
    flags[0, 1], flags[5, 2] = -0.0, float("nan")
    tensors = {"flags": flags, "full": torch.rand(300, 300), "empty": torch.zeros(300, 300)}
    write_tensors(file := Location.of(tmp_path / "file"), tensors, compact=True)
    assert file.info().size < 1.1 * tensors["full"].nbytes
    read = read_tensors(file)[0]
    assert read.keys() == tensors.keys()
    assert all(torch.equal(read[name].view(torch.int32), tensors[name].view(torch.int32)) for name in read)
