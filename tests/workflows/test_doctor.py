import json

import torch

import lightning_ccf


def test_it_shows_this_machine(tmp_path):
    table = lightning_ccf.doctor([tmp_path / "new" / "run"])
    (row,) = table.to_dict("records")
    assert (row["torch"], row["lightning_ccf"]) == (torch.__version__, lightning_ccf.__version__)
    assert row["cpus"] >= 1
    assert row[str(tmp_path / "new" / "run")] == "seen"
    assert table.attrs["problems"] == []
    assert list(tmp_path.iterdir()) == []


def test_a_place_that_cannot_be_made_is_a_problem(lccf, tmp_path):
    (tmp_path / "file").write_text("in the way")
    done = lccf("doctor", "--json", tmp_path / "file" / "run")
    assert done.status == 2
    (problem,) = json.loads(done.out)["problems"]
    assert str(tmp_path / "file" / "run") in problem
