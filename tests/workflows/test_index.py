"""Serving a large catalogue: by an approximate index, and with the items kept off the device."""

import json
import shutil

import pandas as pd
import pytest
import torch

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.recommender.network import host_rows
from lightning_ccf.recommender.ranking import scorers
from tests.recommenders import TINY, module_and_batches


@pytest.fixture(scope="module", params=["learned", "mixture", "network"])
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexed")
    log = lightning_ccf.simulate(6000, users=200, items=2000, out=folder / "log")
    settings = TINY | {"data.path": log["data.path"], "train.max_epochs": 1, "train.catch_up_epochs": 0}
    settings |= {
        "ranker.name": request.param,
        "ranker.signals": request.param != "network",
        "ranker.ease_items": 50,
    }
    with pytest.MonkeyPatch.context() as patch:
        # As in a large catalogue, most items are then left to the index.
        patch.setattr("lightning_ccf.recommender.signals.neighbours.MOST_KNN_ITEMS", 50)
        patch.setattr("lightning_ccf.recommender.serving.index._MOST_COMMON_ITEMS", 10)
        # So short a training would not earn the network its place.
        patch.setattr("lightning_ccf.recommender.network.catch_up.adds", lambda scores: True)
        lightning_ccf.train("recommender", settings, out=folder / "run")
        if request.param == "mixture":
            # Release 0.2.0 stored such weights.
            manifest = json.loads((file := folder / "run/model/manifest.json").read_text())
            weights = {"network": [0, 0.5, 0.8], "popularity": [1, 0.5, 0.2], "ease": [0, 1, 1]}
            manifest["rankers"]["mixture"], manifest["learned"] = weights, None
            file.write_text(json.dumps(manifest))
        lightning_ccf.export(folder / "run", out=folder / "export", onnx=False, index=True)
    return folder / "run", folder / "export"


def compared(run, export, **request):
    exact, found = (
        lightning_ccf.recommend(run, index=each, all_users=True, **request) for each in (None, export)
    )
    assert found["rank"].tolist() == exact["rank"].tolist()
    assert not found.duplicated(["user", "item"]).any()
    both = exact.merge(found, on=["user", "item"])
    assert both["score_y"].tolist() == pytest.approx(both["score_x"].tolist(), abs=1e-4)
    return len(both) / len(exact), found


def test_the_index_has_the_recall_that_it_states_and_exact_scores(exported):
    stated = json.loads((exported[1] / "index/manifest.json").read_text())["measured"]["recall@10"]
    recall, found = compared(*exported)
    assert recall >= 0.95
    assert recall == pytest.approx(stated, abs=0.02)
    model = lightning_ccf.load(exported[0], index=exported[1])
    user = found["user"][0]
    assert model.recommend([user])["item"].tolist() == found["item"][:10].tolist()


def test_the_recall_holds_where_a_filter_leaves_only_what_the_index_proposes(exported):
    stated = json.loads((exported[1] / "index/manifest.json").read_text())["measured"]["rare_recall@10"]
    recall, _ = compared(
        *exported, exclude=lightning_ccf.load(exported[0]).saved.catalogue.ids.to_pylist()[:10]
    )
    assert recall >= 0.95
    assert recall == pytest.approx(stated, abs=0.02)


def test_items_too_alike_for_the_index_to_order_get_more_candidates(exported):
    model = lightning_ccf.load(exported[0])
    rows = model.scorer.rows
    # Compression spends its few bits on the far items, and blurs the differences among the 200 best.
    rows.normal_(generator=torch.Generator().manual_seed(0))
    rows[:-200, -1] -= 100
    rows[-200:] *= 0.02
    index, measured = model.measured_index()
    # The learned ranker asks the index for 50 items and not 10, which reaches all 200 as it is.
    assert index.candidates > 4 or model.rankers.name == "learned"
    assert min(measured["recall@10"], measured["rare_recall@10"]) >= 0.95


@pytest.mark.parametrize("exported", ["network"], indirect=True)
def test_a_search_begins_narrowly_only_where_lists_lose_nothing_by_it(exported, monkeypatch):
    monkeypatch.setattr("lightning_ccf.recommender.serving.index._MOST_COMMON_ITEMS", 100)
    monkeypatch.setattr("lightning_ccf.recommender.serving.index._FEWEST_PROBES", 1)
    model = lightning_ccf.load(exported[0])
    model.scorer.rows.normal_(generator=torch.Generator().manual_seed(0))
    found = []
    # The commonest items take more and more of the lists. A narrow search misses a list's only rarer item.
    for lead in (0, 2, 4, 8, 100):
        model.scorer.rows[:100, -1] = lead
        index, measured = model.measured_index()
        assert min(measured["recall@10"], measured["rare_recall@10"]) >= 0.95
        found.append(index.first_probes or index.probes)
    assert found[-1] == 1 < min(max(found), index.probes)


def test_long_lists_reach_the_items_that_only_the_index_proposes(exported):
    # Only the 50 commonest items are scored without it.
    assert compared(*exported, k=100)[0] >= 0.7


def test_seen_and_excluded_items_stay_out(exported):
    run, export = exported
    model = lightning_ccf.load(run, index=export)
    excluded = model.saved.catalogue.ids.to_pylist()[::2]
    recall, found = compared(run, export, exclude=excluded)
    assert recall > 0.9
    assert not found["item"].isin(excluded).any()
    history = model.recommend(history=excluded[:3], k=300)["item"].tolist()
    later = model.recommend(history=history, k=len(excluded))["item"]
    assert len(later) == len(excluded)
    assert not later.isin(history).any()


def test_the_commands_print_the_recall(lccf, exported, tmp_path):
    assert "of the exact top 10" in lccf("export", exported[0], "--no-onnx", "--index", "--out", tmp_path).err
    done = lccf("recommend", exported[0], "--user", "u1", "--index", tmp_path)
    assert "of the exact top 10" in done.err
    assert len(done.out.splitlines()) == 11


def test_an_index_that_does_not_fit_is_refused(exported, recommender_run, tmp_path):
    run, export = exported
    with pytest.raises(InputError, match="built for another model"):
        lightning_ccf.load(recommender_run, index=export)
    with pytest.raises(InputError, match=r"no item index.*lccf export RUN --index"):
        lightning_ccf.load(run, index=tmp_path)
    with pytest.raises(InputError, match=r"ranker\.name=popularity does not use item vectors"):
        lightning_ccf.recommend(run, {"ranker.name": "popularity"}, users=["u1"], index=export)
    with pytest.raises(InputError, match="exact ranking is quicker"):
        lightning_ccf.export(recommender_run, out=tmp_path / "small", onnx=False, index=True)
    assert not (tmp_path / "small").exists()
    file = shutil.copytree(export, tmp_path / "copy") / "index/items.faiss"
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(InputError, match="damaged"):
        lightning_ccf.load(run, index=tmp_path / "copy")


def test_items_kept_on_the_host_rank_as_the_whole_table_does(recommender_run, monkeypatch):
    whole = lightning_ccf.recommend(recommender_run, all_users=True)
    monkeypatch.setattr(host_rows, "_crowds", lambda *_: True)
    monkeypatch.setitem(scorers._BLOCK_FLOATS, "cpu", 2000)
    assert isinstance(lightning_ccf.load(recommender_run).scorer.rows, host_rows.RowsOnHost)
    pd.testing.assert_frame_equal(lightning_ccf.recommend(recommender_run, all_users=True), whole, atol=1e-4)


def test_edits_are_selected_alike_with_the_base_models_items_on_the_host(prepared_log, tmp_path, monkeypatch):
    settings = {"constraint.name": "discrete", "constraint.rule": "replace_nearest"}
    _, (whole, *_) = module_and_batches(prepared_log, tmp_path, settings)
    monkeypatch.setattr(host_rows, "_crowds", lambda *_: True)
    _, (in_blocks, *_) = module_and_batches(prepared_log, tmp_path, settings)
    assert in_blocks.counterfactuals.counted.equal(whole.counterfactuals.counted)
    assert whole.counterfactuals.counted.any()
