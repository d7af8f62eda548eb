import pytest

from lightning_ccf import InputError
from lightning_ccf.core.config_loading import preset_names, to_yaml
from lightning_ccf.tasks import load_config


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_loads_and_survives_being_written(name, tmp_path):
    config = load_config(name)
    (tmp_path / "again.yaml").write_bytes(to_yaml(config.plain()))
    assert load_config(tmp_path / "again.yaml") == config
    assert config.task == "forecaster" or config.constraint.has_force


def test_overrides_take_each_fields_type_and_text_stays_text():
    overrides = [
        "train.learning_rate=1e-3",
        "constraint.select=false",
        "data.user=007",
        "data.item=no",
        "data.path=2024",
    ]
    config = load_config(
        "ml-100k", [*overrides, "evaluation.k=[3, 20]", "data.split=null", "constraint.name=none"]
    )
    assert (config.train.learning_rate, config.constraint.select, config.constraint.name) == (
        0.001,
        False,
        "none",
    )
    assert (config.data.user, config.data.item, config.data.path, config.data.split) == (
        "007",
        "no",
        "2024",
        None,
    )
    assert config.evaluation.cutoffs == [3, 10, 20]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("constraint.wieght=1", "Unknown key constraint.wieght. Did you mean constraint.weight"),
        ("contraint.weight=1", "Did you mean constraint.weight"),
        ("epsilon=1", "constraint.epsilon"),
        ("constraint.weight=-1", "constraint.weight is '-1'"),
        ("constraint.weight=nan", "finite"),
        ("constraint.rule=swap", "'replace_nearest'"),
        ("backbone.name=bert", "gru4rec"),
        ("seed.x=1", "seed"),
        ("task=ranker", "recommender, forecaster"),
        ("max_epochs", "key=value"),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(override, message):
    with pytest.raises(InputError) as mistake:
        load_config("recommender", [override])
    assert message in str(mistake.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: recommender\nseed: 1\nseed: 2", "seed is set twice"),
        ("task: [", "not valid YAML"),
        ("user,item\n1,2", "data.path="),
        ("seed: 1", "names no task"),
        ("task: !!python/object/apply:os.getcwd []", "not valid YAML"),
        pytest.param("user,item\n" + "1,2\n" * 10**5, "past the 256 KiB.*data.path=", id="a log"),
        pytest.param("a: " + "[" * 900 + "]" * 900, "32 levels", id="deep"),
        pytest.param("a: &a {b: *a}", "32 levels", id="holds itself"),
        pytest.param(
            "l0: &l0 [1]\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n},' * 9}]\n" for n in range(9)),
            "20,000 values",
            id="aliases",
        ),
    ],
)
def test_a_bad_file_is_explained(text, message, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "config.yaml")


def test_a_file_may_use_dotted_keys_and_empty_sections(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "task: recommender\ntrain.patience: 2\ntrain:\n  max_epochs: 3\nloss:\n"
    )
    train = load_config(tmp_path / "config.yaml").train
    assert (train.patience, train.max_epochs) == (2, 3)
