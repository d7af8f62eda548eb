import pytest

from lightning_ccf import InputError
from lightning_ccf.core.config_loading import flatten
from lightning_ccf.recommender.ccf.compare_config import STANDARD_ARMS
from lightning_ccf.search.comparison.arms import checked_space
from lightning_ccf.search.tuning.choosing import propose
from lightning_ccf.search.tuning.space import changed, load_space
from lightning_ccf.tasks import load_config

RECOMMENDER = load_config("recommender")


def draws(space, config, count=25):
    return [propose(space, flatten(config.plain()), [], seed) for seed in range(count)]


@pytest.mark.parametrize(
    ("name", "preset", "overrides"),
    [
        (None, "recommender", []),
        ("training", "recommender", []),
        ("propensity", "recommender", []),
        (None, "forecaster", []),
        (None, "forecaster", ["forecaster.name=paic"]),
    ],
)
def test_every_draw_from_a_shipped_space_is_a_valid_config(name, preset, overrides):
    config = load_config(preset, overrides)
    for drawn in draws(load_space(name, config), config):
        assert drawn
        assert flatten(changed(config, drawn).plain()).items() >= drawn.items()


def test_a_key_is_drawn_only_where_it_has_an_effect():
    found = draws(load_space("constraint", RECOMMENDER), RECOMMENDER)
    assert {drawn["constraint.name"] for drawn in found} == {"discrete", "continuous"}
    for drawn in found:
        assert ("constraint.rule" in drawn) == (drawn["constraint.name"] == "discrete")
        assert ("constraint.radius" in drawn) == (drawn["constraint.name"] == "continuous")
        assert {"ranker.learning_rate", "ranker.weight_decay"} <= set(drawn)
        assert ("constraint.top_k" in drawn) == drawn.get("constraint.select", False)


def test_a_condition_on_a_fixed_key_reads_the_config():
    config = changed(RECOMMENDER, {"constraint.name": "continuous"})
    for drawn in draws(load_space("constraint", config, ["constraint.name"]), config, 5):
        assert "constraint.radius" in drawn
        assert not {"constraint.name", "constraint.rule"} & set(drawn)


def test_a_space_of_your_own_takes_the_control_and_the_limit_from_the_task(tmp_path):
    file = tmp_path / "space.yaml"
    file.write_text("keys:\n  train.learning_rate: {low: 1e-4, high: 1e-2, log: true}\n")
    config = load_config("forecaster")
    space = load_space(str(file), config)
    assert space.control_settings(config)["forecaster.a"] == 1
    assert (space.objective.metric, space.limit.metric) == ("nll", "worst_group@0.2")
    assert all(1e-4 <= drawn["train.learning_rate"] <= 1e-2 for drawn in draws(space, config, 5))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("nowhere", "The spaces: augmentation, calibration, constraint"),
        ("calibration", "is for a forecaster"),
        ({"constraint.weight": [1]}, "wrong at keys"),
        ({"keys": {"constraint.wieght": [1, 2]}}, "Did you mean constraint.weight"),
        ({"keys": {"constraint.rule": ["keep_one", "keep_two"]}}, "would try constraint.rule=keep_two"),
        ({"keys": {"constraint.weight": {"low": -1.0, "high": 1.0}}}, "constraint.weight=-1.0"),
        ({"keys": {"constraint.weight": {"low": 2.0, "high": 1.0}}}, "low must be below high"),
        ({"keys": {"constraint.weight": {"low": 0.0, "high": 1.0, "log": True}}}, "above 0 with log"),
        ({"keys": {"constraint.weight": []}}, "either a list of choices"),
        ({"keys": {"constraint.n": {"low": 1.0, "high": 4.0}}}, "whole numbers"),
        ({"keys": {"backbone.dim": {"low": 16.0, "high": 128.0}}}, "takes whole numbers"),
        ({"keys": {"train.learning_rate": {"low": 1, "high": 2}}}, "whole numbers only"),
        ({"keys": {"constraint.n": {"choices": [1], "when": {"backbone.layers": 2}}}}, "which is unset"),
        ({"keys": {"backbone.dropout": {"low": 0, "high": 1}}}, "backbone.dropout"),
        ({"keys": {"data.test_share": [0.1, 0.2]}}, "cannot be searched"),
        ({"keys": {"constraint.n": {"choices": [1], "when": {"constraint.nam": "x"}}}}, "not a key"),
        ({"keys": {"constraint.n": [1]}, "halving": {"first_epoch": 1, "within": ["x"]}}, "not a key"),
    ],
)
def test_a_mistake_in_a_space_is_told_before_any_training(space, message):
    with pytest.raises(InputError, match=message):
        load_space(space, RECOMMENDER)


def test_a_comparison_gives_no_standard_arm_a_ranker_of_its_own():
    searched = checked_space("discrete", STANDARD_ARMS["discrete"], RECOMMENDER).keys
    assert {key.partition(".")[0] for key in searched} == {"constraint"}
