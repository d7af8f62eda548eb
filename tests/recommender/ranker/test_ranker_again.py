"""A run with a ranker that is updated, asked in another order, or given its command again."""

from dataclasses import replace

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.running.mending import mend
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.tasks import load_config, task_for
from tests.shops import SMALL, shop_log


def test_an_update_may_cease_to_rank_own_items(shop_run, shop_events, tmp_path):
    day = shop_events.tail(30).assign(time=lambda rows: rows["time"].max().ceil("D"))
    lightning_ccf.update(shop_run, ["evaluation.exclude_seen=true"], data=day, out=tmp_path)
    listed = set(lightning_ccf.load(tmp_path).recommend("h3")["item"])
    assert len(listed) == 10 and not listed & set(shop_events.query("user == 'h3'")["item"])


def test_a_history_without_times_keeps_its_order(shop_run):
    recommender = lightning_ccf.load(shop_run)
    recommender.rankers = replace(recommender.rankers, served=recommender.rankers.parts["counts"])
    items = ["p0", "p3", "p6", "p1", "p4", "p7"]
    first, second = (recommender.recommend(history=each)["score"] for each in (items, items[::-1]))
    assert (first - second).abs().max() > 1e-3


def test_counting_is_kept_on_resuming_and_made_again_if_a_file_is_lost(tmp_path):
    prepared = Location.of(lightning_ccf.prepare("recommender", data=shop_log(), out=tmp_path / "prepared"))
    task, run = task_for(load_config("recommender", SMALL | {"data.path": str(prepared)})), tmp_path / "run"
    job, lists = (
        FitJob.of(task, prepared, Location.of(run)),
        run / "checkpoints/counts/files/lists-0.safetensors",
    )
    job.lay_groundwork(LocalEngine())
    content, written = lists.read_bytes(), lists.stat().st_mtime_ns
    mend(RunFolder(Location.of(run)), task)
    job.lay_groundwork(LocalEngine())
    assert lists.stat().st_mtime_ns == written
    lists.unlink()
    job.lay_groundwork(LocalEngine())
    assert lists.read_bytes() == content
