"""With pieces and parts of a few bytes, so that every boundary falls everywhere."""

import csv
import json
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lightning_ccf import InputError
from lightning_ccf.data.reading import blocks, fingerprint, text
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.source import open_source
from tests.data.saved_logs import CLEAN, as_text, save

ROWS = [[f"ü{n}", ("plain", "two\nlines", 'a "b",\n\nc')[n % 3]] for n in range(30)]


@pytest.fixture(params=[7, 64])
def tiny_parts(monkeypatch, request):
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", request.param)
    monkeypatch.setattr(blocks, "PART_ROWS", 8)


def source_of(file):
    return open_source(SourceConfig(path=str(file)))


def rows_and_lines(file):
    source = pickle.loads(pickle.dumps(source_of(file)))
    found = [block for part in source.parts for block in source.read(part)]
    assert not any(len(block.rejected) for block in found)
    rows = [list(row.values()) for block in found for row in block.table.to_pylist()]
    return rows, [line for block in found for line in block.lines], len(source.parts)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_text_is_never_cut_inside_a_field(tmp_path, tiny_parts, end, encoding):
    content = ("Title\n" + as_text([["user", "note"], *ROWS])).replace("\n", end)
    rows, lines, parts = rows_and_lines(save(tmp_path, content.encode(encoding)))
    assert rows == ROWS
    assert lines == [3 + 6 * (n // 3) + (0, 1, 3)[n % 3] for n in range(30)]
    assert parts > 2


def test_line_feeds_inside_the_fields_of_a_file_with_carriage_returns(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 101)
    rows = [["ann", "two\nlines"], *([f"user{n}", "plain"] for n in range(30))]
    file = save(tmp_path, as_text([["user", "note"], *rows], end="\r", quoting=csv.QUOTE_ALL))
    monkeypatch.setattr("lightning_ccf.data.reading.config.MOST_LINE_BYTES", 30)
    sample = open_source(SourceConfig(path=str(file))).sample()
    assert [list(row.values()) for row in sample.to_pylist()] == rows


def test_json_lines_and_parquet_are_split_too(tmp_path, tiny_parts):
    records = [{"user": user, "note": note} for user, note in ROWS]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "typed", row_group_size=4)
    for file in (save(tmp_path, "\n".join(map(json.dumps, records))), tmp_path / "typed"):
        rows, lines, parts = rows_and_lines(file)
        assert (rows, lines) == (ROWS, list(range(1, 31)))
        assert parts > 2


def test_a_source_is_sent_without_rows(tmp_path):
    assert len(pickle.dumps(source_of(save(tmp_path, "user,item\n" + "1,2\n" * 50_000)))) < 3000


@pytest.mark.parametrize("whole_bytes", [10**6, 10])
def test_the_fingerprint_follows_content_and_not_names(tmp_path, monkeypatch, whole_bytes):
    monkeypatch.setattr(fingerprint, "WHOLE_BYTES", whole_bytes)
    contents = {"a": CLEAN, "b/c": CLEAN, "d": CLEAN.replace("4.5", "3.5")}
    first, moved, edited = (
        source_of(save(tmp_path, log, name)).fingerprint for name, log in contents.items()
    )
    assert first == moved != edited


def test_columns_by_any_spelling_or_position(tmp_path):
    source = source_of(save(tmp_path, "User ID,size,size,2020\nann,1,2,3\nbob,4,5,6\n"))
    assert source.columns == ["User ID", "size", "size (2)", "2020"]
    found = [source.column(name, "data.x") for name in ("user_id", 1, "2", 2020, -1)]
    assert found == ["User ID", "size", "size (2)", "2020", "2020"]
    with pytest.raises(InputError, match=r"data\.x is 4.*User ID, size"):
        source.column(4, "data.x")


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        ("user\nAnn Lee\nBob Ray\n", ["user"], 2),
        ("user id\n1\n2\n", ["user id"], 2),
        ("ann\nbob\n", ["0"], 2),
        ("17\n", ["0"], 1),
        ("u1\nu2\n", ["0"], 2),
        ("kind,genre,cost\nmovie,action,3\nbook,drama,1\n", ["kind", "genre", "cost"], 2),
        ("x1,x2,x3,y\nA12,14,B2,0.56\nA11,29,B1,-0.29\n", ["x1", "x2", "x3", "y"], 2),
        ("x1,x2,x3\nA12,B7,0.56\nA11,B1,-0.29\n", ["x1", "x2", "x3"], 2),
        ("A13,B7,0.5\nA12,B2,0.56\nA11,B1,-0.29\n", ["0", "1", "2"], 3),
        ("a9f3,b77e\n0c1d,e4a2\n", ["0", "1"], 2),
        ("height,weight\n1.5,60\n", ["height", "weight"], 1),
        ("Survey\nheight;weight\n1,5;60\n1,7;70\n", ["height", "weight"], 2),
        ("Made by,us\nheight,weight,age\n1.5,60,?\n1.7,70,30\n", ["height", "weight", "age"], 2),
    ],
)
def test_lists_and_tables_with_no_usual_names(tmp_path, content, columns, rows):
    sample = source_of(save(tmp_path, content)).sample()
    assert (sample.column_names, len(sample)) == (columns, rows)
