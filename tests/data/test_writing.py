import csv
import io

import pandas as pd
import pyarrow as pa
import pytest

from lightning_ccf import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.writing import csv_text, table_writer, write_table


def cells(table):
    return list(csv.reader(io.StringIO(csv_text(table))))


def test_no_cell_or_name_runs_as_a_formula():
    formulas = ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\t=1", " =1", '=HYPERLINK("x","y")']
    table = pa.table({"=id": pa.array(formulas).dictionary_encode()})
    assert cells(table) == [["'" + text] for text in ["=id", *formulas]]
    assert csv_text(pa.table({"id": ["a;=1"]}), header=False) == '"a;=1"\n'


def test_numbers_and_ordinary_text_are_left_alone():
    table = pa.table(
        {"id": ["007", "-5", 'a,"b"\nc'], "score": [-0.5, float("nan"), 2.0], "n": [-1, None, 3]}
    )
    assert cells(table)[1:] == [["007", "-0.5", "-1"], ["-5", "", ""], ['a,"b"\nc', "2", "3"]]


@pytest.mark.parametrize(("name", "load"), [("out.csv", pd.read_csv), ("out.PARQUET", pd.read_parquet)])
def test_tables_are_streamed_into_one_file(tmp_path, name, load):
    table = pa.table({"id": ["a", "b", "c"], "score": [1.5, -2.0, 3.0]})
    with table_writer(Location.of(tmp_path / name)) as write:
        for piece in (table[:0], table[:1], table[1:]):
            write(piece)
    assert load(tmp_path / name).to_dict("list") == table.to_pydict()


def test_a_failure_or_an_unknown_suffix_leaves_no_file(tmp_path):
    table = pa.table({"id": ["a"]})
    with pytest.raises(KeyError), table_writer(Location.of(tmp_path / "out.parquet")) as write:
        write(table)
        raise KeyError
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        write_table(table, Location.of(tmp_path / "out.xlsx"))
    assert not list(tmp_path.iterdir())
