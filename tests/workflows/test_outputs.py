"""No verb writes over anything that it or its run reads."""

import inspect
import os
import pickle
import shutil
from pathlib import Path

import pytest

import lightning_ccf
from lightning_ccf.cli.main import lccf as commands
from lightning_ccf.core.storage import Location
from lightning_ccf.store.overwriting import steps_within, would_join, would_replace
from tests.released.curves import INPUTS, ITEM_FEATURES, SMALL

WRITING = sorted(
    name for name, command in commands.commands.items() if any(each.name == "out" for each in command.params)
)
# These make their data themselves.
READING_NOTHING = ("demo", "simulate")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A run of each task, with its inputs beside it."""
    folder = tmp_path_factory.mktemp("outputs")
    (folder / "logs").mkdir()
    for source, name in zip(
        (*INPUTS.values(), ITEM_FEATURES), ("logs/a.csv", "table.csv", "items.csv"), strict=True
    ):
        shutil.copy(source, folder / name)
    (folder / "users.csv").write_text("user\nu1\n")
    (folder / "link.csv").symlink_to(folder / "logs/a.csv")
    (folder / "linked").symlink_to(folder / "logs")
    os.link(folder / "logs/a.csv", folder / "hard.csv")
    (folder / "links").mkdir()
    (folder / "links/t.csv").symlink_to(folder / "table.csv")
    shutil.copy(folder / "table.csv", folder / "audit.json")
    log = {"data.path": folder / "logs/*.csv", "data.item_features": folder / "items.csv"}
    lightning_ccf.train("recommender", SMALL["recommender"] | log, out=folder / "r")
    lightning_ccf.train(
        "forecaster", SMALL["forecaster"] | {"data.path": folder / "table.csv"}, out=folder / "f"
    )
    shutil.copy(folder / "logs/a.csv", folder / "raw.csv")
    lightning_ccf.prepare("recommender", {"data.path": folder / "raw.csv"}, out=folder / "p")
    return folder


@pytest.fixture
def here(made, monkeypatch):
    """Works in that folder, and checks that no file in it changes."""

    def content():
        return {file: file.read_bytes() for file in made.rglob("*") if file.is_file()}

    monkeypatch.chdir(made)
    monkeypatch.setenv("HOME", str(made))
    before = content()
    yield made
    assert content() == before


@pytest.mark.parametrize(
    "command",
    [
        "recommend r --all --out logs/a.csv",
        "recommend r --all --out ./r/../logs//a.csv",
        "recommend r --all --out ~/logs/a.csv",
        "recommend r --all --out link.csv",
        "recommend r --all --out linked/a.csv",
        "recommend r --all --out hard.csv",
        "recommend r --all --out logs/would-match.csv",
        "recommend r --all --out items.csv",
        "recommend r --all --out r/model/items.parquet",
        "recommend r --all --out r/prepared/shards/more.parquet",
        "recommend r/model --history i1 --out r/model/items.parquet",
        "recommend r/model --history i1 --out logs/a.csv",
        "recommend r --users users.csv --out users.csv",
        "recommend r --all --items users.csv --out users.csv",
        "recommend r --all --forecaster f --out table.csv",
        "forecast f --input logs/a.csv --out table.csv",
        "forecast f --input links --out links/forecasts.csv",
        "forecast f --input **/*.parquet --out parts",
        "forecast --predictions links --out table.csv",
        "forecast --predictions lin*/*.csv --out table.csv",
        "audit --predictions audit.json",
        "audit f --input links --out links",
        "audit f --out f/model",
        "recommend r data.path=p --all --out raw.csv",
        "export r --out r/model",
        "evaluate r --out r/prepared/scores",
        "evaluate r data.test_path=links --out links/scores",
        "init table.csv --out links/t.csv",
        "prepare recommender data.path=logs/a.csv --out logs",
        "train recommender data.path=logs --out linked/run",
        "train recommender data.path=.",
        "train recommender data.path=r/prepared --out r",
        "train r/config.yaml train.warm_start=r --out r",
        "train forecaster data.recommender=r --out r/model/f",
        "tune recommender data.path=logs --out logs/search",
        "compare recommender data.path=logs --out logs/comparison",
    ],
)
def test_an_output_that_would_harm_an_input_is_refused(command, here, lccf):
    outcome = lccf(*command.split())
    assert outcome.status == 2
    assert " the input " in outcome.err and "Give --out another place" in outcome.err


@pytest.mark.parametrize("verb", [verb for verb in WRITING if verb not in READING_NOTHING])
def test_every_verb_is_checked_from_python_and_the_command_line(verb, here, lccf):
    """A new verb is among these by itself."""
    first, *_ = parameters = inspect.signature(getattr(lightning_ccf, verb)).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty and each.name != "out"]
    arguments = dict.fromkeys(required or [first.name], "r/config.yaml" if first.name == "config" else "r")
    with pytest.raises(lightning_ccf.InputError, match="the input"):
        getattr(lightning_ccf, verb)(
            **arguments, out="logs" if verb not in ("audit", "export") else "r/model"
        )
    words = []
    for index, each in enumerate(commands.commands[verb].params):
        if each.name != "out" and (each.required or (index == 0 and each.name != "overrides")):
            value = "r/config.yaml" if each.name == "config" else "r"
            words += [each.opts[0], value] if each.opts[0].startswith("-") else [value]
    assert (
        "the input"
        in lccf(verb, *words, "--out", "logs" if verb not in ("audit", "export") else "r/model").err
    )


def test_outputs_beside_the_inputs_are_written_and_replaced(made, lccf, tmp_path, monkeypatch):
    shutil.copytree(made / "r", tmp_path / "r")
    shutil.copytree(made / "f", tmp_path / "f")
    shutil.copy(made / "table.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    for command in (
        "recommend r --user u1 --out r/lists.csv",
        "recommend r --user u1 --out r/lists.csv",
        "train r/config.yaml --out r",
        "audit f --input table.csv",
        "audit f --out f",
    ):
        outcome = lccf(*command.split())
        assert outcome.status == 0, outcome.err
    assert all(Path(name).exists() for name in ("r/lists.csv", "audit.json", "f/audit.json"))


@pytest.mark.parametrize(
    ("out", "read", "harm"),
    [
        ("s3://b/logs/a.csv", "s3://b/logs/./a.csv", True),
        ("s3://b/logs//a.csv", "s3://b/logs/", True),
        ("s3://b/logs/2024/a.csv", "s3://b/logs/**/*.csv", True),
        ("s3://b/logs", "s3://b/logs/a.csv", True),
        ("s3://b/logs/a.csv", "s3://b/logs/*.parquet", False),
        ("s3://b/logs-2/a.csv", "s3://b/logs", False),
        ("s3://b/logs/_runs/a.csv", "s3://b/logs", False),
        ("/b/logs/a.csv", "s3://b/logs", False),
    ],
)
def test_addresses_are_compared_without_asking_the_store(out, read, harm):
    places = Location.of(out), Location.of(read)
    assert bool(would_replace(*places) or would_join(*places) or steps_within(*places)) is harm


@pytest.mark.cluster
def test_a_run_on_s3_keeps_its_log(lccf, monkeypatch):
    from moto.server import ThreadedMotoServer
    from pyarrow.fs import S3FileSystem

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    settings = {"ENDPOINT_URL": endpoint, "REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    for name, value in (settings | {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    try:
        S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True).create_dir(
            "shop"
        )
        log = Location.of("s3://shop/logs/a.csv")
        log.write_bytes(INPUTS["recommender"].read_bytes())
        lightning_ccf.train(
            "recommender", SMALL["recommender"] | {"data.path": "s3://shop/logs"}, out="s3://shop/r"
        )
        for out in (log, "s3://shop/logs/b.csv", "s3://shop/r/model/items.parquet"):
            assert "the input" in lccf("recommend", "s3://shop/r", "--all", "--out", out).err
        assert lccf("recommend", "s3://shop/r", "--all", "--out", "s3://shop/lists.csv").status == 0
        assert log.read_bytes() == INPUTS["recommender"].read_bytes()
    finally:
        server.stop()


def test_a_verb_can_still_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(lightning_ccf.train)) is lightning_ccf.train
