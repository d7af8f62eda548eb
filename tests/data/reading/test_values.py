import decimal
import uuid

import numpy as np
import pyarrow as pa
import pytest

from lightning_ccf import InputError
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.rejections import ANONYMOUS, IGNORED_EVENT, NO_USER, check_rejected_share
from lightning_ccf.data.reading.source import open_source
from lightning_ccf.data.reading.values import to_ids, to_numbers
from tests.data.saved_logs import as_text, save

UUID = uuid.UUID(int=2**127 + 5)


def test_ids_keep_their_spelling():
    ids = ["007", "7", "NA", "null", "0", str(UUID), "用户", "9007199254740993", "1.10", "007.0", "1e3"]
    assert to_ids(pa.array(ids)).to_pylist() == ids


@pytest.mark.parametrize(
    ("column", "ids"),
    [
        (pa.array(["123.0", " a\xa0", "", None]), ["123", "a", None, None]),
        (pa.array([123.0, float("nan"), 1e15, 0.5]), ["123", None, "1000000000000000", "0.5"]),
        (pa.array([2**64 - 1, None], pa.uint64()), [str(2**64 - 1), None]),
        (pa.array([decimal.Decimal("12.00")]), ["12"]),
        (pa.array([UUID.bytes], pa.uuid()), [str(UUID)]),
        (
            pa.chunked_array([pa.array(["a"]).dictionary_encode(), pa.array(["b"]).dictionary_encode()]),
            ["a", "b"],
        ),
        (pa.chunked_array([], pa.large_string()), []),
        (pa.nulls(1), [None]),
    ],
)
def test_ids_of_any_type(column, ids):
    assert to_ids(column).equals(pa.array(ids, pa.string()))


@pytest.mark.parametrize("column", [pa.array([2.0**53]), pa.array([2.0**24], pa.float32())])
def test_float_ids_that_lost_digits_are_refused(column):
    with pytest.raises(InputError, match="last digits are lost"):
        to_ids(column)


def numbers(folder, texts, separator="\t", **keys):
    file = save(folder, as_text([["id", "x"], *([f"r{n}", text] for n, text in enumerate(texts))], separator))
    source = open_source(SourceConfig(path=str(file), **keys))
    return to_numbers(source.sample()["x"], source)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1.5", " -2e3 ", "+.5", "1,234", "1,234,567.5"], [1.5, -2000, 0.5, 1234, 1234567.5]),
        (["1,5", "1.234", "1.234,5", "1 234,5", "0,125"], [1.5, 1234, 1234.5, 1234.5, 0.125]),
        (["$3.50", "4 €", "(7)", "\u22128", "50%", "1'000", "TRUE"], [3.5, 4, -7, -8, 0.5, 1000, 1]),
        (["1", "", "?", "NA", "nan", "NULL"], [1] + [np.nan] * 5),
    ],
)
def test_numbers_as_people_write_them(tmp_path, texts, expected):
    found, bad = numbers(tmp_path, texts)
    np.testing.assert_array_equal(found, expected)
    assert not bad.any()


def test_text_and_infinity_are_told_from_gaps(tmp_path):
    found, bad = numbers(tmp_path, ["1", "2", "3", "4", "5", "", "five", "inf", "1e999", "1.2.3"])
    assert np.isnan(found[5:]).all()
    assert bad.tolist() == [False] * 6 + [True] * 4


def test_a_comma_before_three_digits_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match=r"1,234 .*data\.decimal"):
        numbers(tmp_path, ["1,234", "7"])
    assert numbers(tmp_path, ["1,234", "7"], decimal=",")[0][0] == 1.234
    assert numbers(tmp_path, ["1,234", "7"], decimal=".")[0][0] == 1234


def test_a_column_of_lists_does_not_decide_the_decimal_mark(tmp_path):
    source = open_source(SourceConfig(path=str(save(tmp_path, 'tags,x\n"1,2",1.250\n"3,4",0.5\n'))))
    assert to_numbers(source.sample()["x"], source)[0].tolist() == [1.25, 0.5]


def test_the_share_of_bad_rows():
    config = SourceConfig(path="log.csv")
    check_rejected_share(config, 95, {"too few fields": 5, ANONYMOUS: 90, IGNORED_EVENT: 5000}, None)
    for kept, rejected, message in [
        (94, {"too few fields": 6}, r"(?s)6\.0%.*6 too few fields.*data\.max_rejected_share"),
        (51, {NO_USER: 49}, r"49\.0%.*data\.anonymous_users"),
        (0, {"no item": 3}, "no usable row"),
        (0, {}, "empty"),
    ]:
        with pytest.raises(InputError, match=message):
            check_rejected_share(config, kept, rejected, None)
