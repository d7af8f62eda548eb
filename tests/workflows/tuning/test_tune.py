import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.checkpoint_links import link, link_to_search, linked_run
from lightning_ccf.search.tuning.trials import TrialRunner
from tests.shops import visits

SMALL = ["backbone.name=pooled", "backbone.dim=8", "train.max_epochs=4", "logging.tensorboard=false"]
SPACE = {
    "keys": {"constraint.weight": {"low": 0.1, "high": 30.0, "log": True}, "constraint.rule": ["delete_one"]},
    "halving": {"first_epoch": 1},
}
REPEATABLE = ["trial", "status", "best", "constraint.weight", "auc", "epochs"]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    made = lightning_ccf.simulate(1500, users=60, items=40, out=tmp_path_factory.mktemp("log"))
    words = [f"{key}={made[key]}" for key in ("data.path", "data.test_path", "data.positive_from")]
    constraint = ["constraint.name=discrete", "constraint.start=base"]
    return [*words, *SMALL, *constraint, "tune.trials=5", f"tune.space={json.dumps(SPACE)}"]


@pytest.fixture(scope="module")
def searched(settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("search")
    return out, lightning_ccf.tune("recommender", settings, out=out)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 2))
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x.sum(1) + random.normal(size=600)})


def test_a_search_has_its_control_and_trains_the_base_once(searched):
    out, trials = searched
    assert trials["kind"].tolist() == ["control", "given", "drawn", "drawn", "drawn"]
    assert trials["constraint.name"][0] == "none"
    assert len(list(out.glob("stages/base-*"))) == 1
    assert [path.parts[-3] for path in out.glob("trials/*/logs/base")] == ["000"]
    assert trials.loc[trials["best"], "auc"].tolist() == [trials["auc"].max()]
    pd.testing.assert_frame_equal(pd.read_parquet(out / "trials.parquet"), trials)
    assert "data:image/svg+xml" in (out / "report.html").read_text()


def test_a_trial_that_falls_behind_is_stopped(searched):
    trials = searched[1]
    stopped = trials[trials["status"] == "stopped"]
    assert len(stopped)
    assert stopped["epochs"].max() < trials.loc[trials["status"] == "finished", "epochs"].min()


def test_beside_a_ranker_trials_are_stopped_by_the_score_of_the_served_lists(tmp_path):
    visits(4000, users=400, items=200).to_csv(tmp_path / "log.csv", index=False)
    space = {"keys": {"ranker.learning_rate": [1e-9]}, "halving": {"first_epoch": 1}, "control": {}}
    words = [f"data.path={tmp_path / 'log.csv'}", *SMALL, "constraint.name=none", "train.catch_up_epochs=0"]
    words += ["tune.trials=2", f"tune.space={json.dumps(space)}"]
    trials = lightning_ccf.tune("recommender", words, out=(out := tmp_path / "search"))
    firsts = [json.loads(file.read_text())["curve"][0] for file in out.glob("*/**/base*/result.json")]
    rungs = [json.loads(file.read_text())["trial"]["rungs"][0] for file in out.glob("trials/*/trial.json")]
    assert len({first["validation/ndcg@10"] for first in firsts}) == 1, "the networks are equal"
    assert {score for _, _, score in rungs} == {first["validation/served"] for first in firsts}
    assert trials["status"].tolist() == ["finished", "stopped"]
    assert trials["ndcg@10"][1] < trials["ndcg@10"][0]


def test_a_checkpoint_stands_for_the_search_that_it_lies_in_now(searched, tmp_path):
    moved = shutil.copytree(searched[0], tmp_path / "moved")
    chosen, other, torn = (
        moved / f"logs/ray-tune/trials/000/trial_00{n}/checkpoint_000000" for n in range(3)
    )
    for number, folder in enumerate((chosen, other, torn)):
        link(Location.of(folder), Location.of(searched[0] / f"trials/00{number}"))
    (torn / ".metadata.json").write_text("")
    link_to_search(Location.of(moved), Location.of(moved / "trials/000"))
    assert [linked_run(each) for each in (chosen, other, moved)] == [str(moved), f"{moved}/trials/001", moved]


def test_the_folder_is_the_best_run_and_best_yaml_trains_it_again(searched, tmp_path):
    out, trials = searched
    again = lightning_ccf.train(out / "best.yaml", out=tmp_path)
    assert again.attrs["test"] == trials.attrs["metrics"]["test"]
    assert again.attrs["validation"]["auc"] == trials["auc"].max()
    for run in (out, out / "trials/001"):
        assert len(lightning_ccf.recommend(run, users=["u0"])) == 10


def test_the_test_rows_have_no_say(searched, settings, tmp_path):
    test = pd.read_parquet(settings[1].partition("=")[2])
    test.assign(rating=6 - test["rating"]).to_parquet(tmp_path / "flipped.parquet")
    words = [*settings, f"data.test_path={tmp_path / 'flipped.parquet'}"]
    flipped, trials = lightning_ccf.tune("recommender", words, out=tmp_path / "out"), searched[1]
    pd.testing.assert_frame_equal(flipped[REPEATABLE], trials[REPEATABLE])
    assert flipped.attrs["metrics"]["test"]["auc"] != trials.attrs["metrics"]["test"]["auc"]


def test_an_interrupted_search_ends_as_an_undisturbed_one(searched, settings, tmp_path, monkeypatch):
    class Interrupting:
        """Standard error, at which the user presses Ctrl-C on seeing the third trial end."""

        def write(self, text):
            if text.startswith("Trial 2"):
                raise KeyboardInterrupt

        def flush(self):
            pass

        def isatty(self):
            return False

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sys.stderr", Interrupting())
        lightning_ccf.tune("recommender", settings, out=tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.glob("trials/*/trial.json")}
    resumed = lightning_ccf.tune("recommender", settings, out=tmp_path)
    assert len(before) == 3
    assert before == {file: file.read_bytes() for file in before}
    pd.testing.assert_frame_equal(resumed[REPEATABLE], searched[1][REPEATABLE])


def test_the_folder_takes_only_the_same_search(searched, settings, lccf):
    out = searched[0]
    again = lccf("tune", "recommender", *settings, "constraint.weight=0.5", "--out", out)
    assert "tune.fixed=constraint.weight" in again.err
    again = lccf("tune", "recommender", *settings, "--out", out)
    assert (again.status, "Trial" in again.err) == (0, False)
    assert searched[1].attrs["summary"][0] in again.out
    wider = SPACE | {"keys": SPACE["keys"] | {"constraint.n": [1, 2]}}
    for verb, more in [("tune", [f"tune.space={json.dumps(wider)}"]), ("train", []), ("compare", [])]:
        refused = lccf(verb, "recommender", *settings, *more, "--out", out)
        assert (refused.status, "holds a different run" in refused.err) == (2, True)


def test_a_search_ends_although_its_trials_skip_their_last_stages(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_ccf.recommender.stages.adds", lambda scores: False)
    space = json.dumps({"keys": {"train.learning_rate": [0.02]}, "control": {}})
    words = [settings[0], *SMALL, "train.max_epochs=1", "tune.trials=2", f"tune.space={space}"]
    trials = lightning_ccf.tune("recommender", words, out=tmp_path)
    assert trials["status"].tolist() == ["finished", "finished"]
    assert "candidate" not in trials.attrs["metrics"]["stages"]
    assert lightning_ccf.load(tmp_path).rankers.name == "learned"


def test_a_trial_that_cannot_train_is_noted_and_the_search_goes_on(settings, tmp_path):
    space = {"keys": {"train.learning_rate": [1e30]}}
    words = [*settings, "constraint.name=none", "tune.trials=3", f"tune.space={json.dumps(space)}"]
    trials = lightning_ccf.tune("recommender", words, out=tmp_path)
    assert trials["status"].tolist() == ["finished", "failed", "failed"]
    assert "not finite" in trials["error"][1]
    assert "2 failed" in trials.attrs["summary"][-1]


@pytest.fixture
def greedy(settings, tmp_path, monkeypatch):
    """A search whose second trial asks for more memory than there is."""
    (tmp_path / "greedy.py").write_text(
        "import torch\n"
        "from lightning_ccf.recommender.backbones.pooled import Pooled\n"
        "class Greedy(Pooled):\n"
        "    def encode(self, events):\n"
        "        torch.empty(2**60 * (events.shape[-1] == 16), dtype=torch.uint8)\n"
        "        return super().encode(events)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    space = json.dumps({"keys": {"backbone.dim": [16]}})
    words = ["backbone.name=greedy:Greedy", "constraint.name=none", "train.max_epochs=1", "tune.trials=2"]
    return [*settings, *words, f"tune.space={space}"]


def test_a_trial_that_runs_out_of_memory_fails_alone(greedy, tmp_path):
    trials = lightning_ccf.tune("recommender", greedy, out=tmp_path / "search")
    assert trials["status"].tolist() == ["finished", "failed"]
    assert "allocate" in trials["error"][1]


def test_a_trial_whose_process_keeps_being_killed_is_given_up(greedy, tmp_path, monkeypatch):
    def killed(runner, trial, folder, *rest):
        if trial.number == 0:
            return run(runner, trial, folder, *rest)
        # All that a kill leaves is the disk as it is now.
        shutil.copytree(folder.path, tmp_path / "at the kill", dirs_exist_ok=True)
        raise KeyboardInterrupt

    run, out = TrialRunner._run, tmp_path / "search"
    monkeypatch.setattr(TrialRunner, "_run", killed)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            lightning_ccf.tune("recommender", [*greedy, "scaling.max_failures=1"], out=out)
        shutil.copytree(tmp_path / "at the kill", out / "trials/001", dirs_exist_ok=True)
    trials = lightning_ccf.tune("recommender", [*greedy, "scaling.max_failures=1"], out=out)
    assert trials["status"].tolist() == ["finished", "failed"]
    assert "died 2 times" in trials["error"][1]


@pytest.mark.parametrize(("limit", "reachable"), [(0.3, True), (0.001, False)])
def test_the_calibration_search_picks_the_sharpest_within_the_limit(table, limit, reachable, tmp_path):
    fixed = "tune.fixed=forecaster.width,forecaster.depth,forecaster.dropout"
    words = [
        "train.max_epochs=5",
        "tune.trials=6",
        f"tune.limit={limit}",
        "forecaster.worst_group=0.2",
        fixed,
    ]
    trials = lightning_ccf.tune("forecaster", words, out=tmp_path, data=table)
    within = trials[trials["worst_group@0.2"] <= limit]
    wanted = within["nll"].idxmin() if reachable else trials["worst_group@0.2"].idxmin()
    assert trials.index[trials["best"] & trials["front"]].tolist() == [wanted]
    assert trials["nll"].idxmin() != wanted
    assert any("No trial kept" in line for line in trials.attrs["summary"]) != reachable
    price = f"the pinball loss by {trials['pinball'][wanted] / trials['pinball'][0] - 1:+.0%} and"
    assert any(price in line for line in trials.attrs["summary"])
    assert (trials["epochs"] > 0).sum() == 1, "what is applied after training needs no more of it"
    assert yaml.safe_load((tmp_path / "best.yaml").read_text())["forecaster"].items() >= {
        (key.partition(".")[2], value) for key, value in trials.attrs["best"].items()
    }
    assert lightning_ccf.load(tmp_path).a == trials.attrs["best"]["forecaster.a"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tune.limit=0.2"], "limits no metric"),
        (["tune.fixed=constraint.wieght"], "not a key"),
        (["tune.fixed=constraint.weight,constraint.rule"], "No key is left"),
        (["tune.space={keys: {constraint.n: [2]}, objective: {metric: f1, mode: max}}"], "measures only auc"),
    ],
)
def test_mistakes(settings, words, message, tmp_path):
    with pytest.raises(InputError, match=message):
        lightning_ccf.tune("recommender", [*settings, *words], out=tmp_path)
