from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.ray.node_survey import obstacle, problems, surveyor, witnesses_of


def report(node, **versions):
    return {"node": node, "versions": {"torch": "2.13.0+cpu", "pyarrow": "27.0.0", **versions}, "storage": {}}


def test_builds_may_differ_but_releases_may_not():
    assert problems([report("head"), report("a", torch="2.13.0+cu130")]) == []
    older, missing = problems([report("head"), report("a", torch="2.12.1"), report("b", pyarrow=None)])
    assert older.startswith("torch is 2.12.1 on a and 2.13.0+cpu here.")
    assert missing.startswith("pyarrow is not installed on b.")


def test_a_folder_is_vouched_for_by_a_fresh_file_that_is_then_removed(tmp_path):
    places = [Location.of(tmp_path / name) for name in ("new/run", "logs-*.csv")]
    with witnesses_of(places) as witnesses:
        survey = surveyor(witnesses)
        assert problems([survey()]) == []
        assert Location.of(tmp_path).children() == []
    # Now the folder looks as it does on a node that has its own.
    assert [
        f"cannot see {place}" in line for place, line in zip(places, problems([survey()]), strict=True)
    ] == [True] * 2
    assert list(tmp_path.iterdir()) == []


def test_a_file_of_the_same_name_is_not_the_same_file(tmp_path):
    file = tmp_path / "log.csv"
    file.write_text("user,item\n")
    with witnesses_of([Location.of(file)]) as witnesses:
        assert obstacle(*witnesses[str(file)]) is None
        file.write_text("another\n")
        assert obstacle(*witnesses[str(file)]) == "another file is there"
