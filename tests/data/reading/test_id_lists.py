import pandas as pd
import pytest

from lightning_ccf import InputError
from lightning_ccf.data.reading.id_lists import read_id_list
from tests.data.saved_logs import save


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("ann\n007\n7\n7\n", ["ann", "007", "7", "7"]),
        ("Ann Lee\r\n\r\nBob Ray\r\n".encode("utf-16"), ["Ann Lee", "Bob Ray"]),
        ('Lee, Ann\nNA\n"x"\n', ["Lee, Ann", "NA", "x"]),
        ("User ID\na|1\nb|2\n", ["a|1", "b|2"]),
        ("item;customer_id\n1;007\n2;\n", ["007"]),
        ("Loyal customers\n\nuser\n1\n", ["1"]),
        ("1,\n2,\n", ["1", "2"]),
        (",0\n0,a\n1,b\n", ["a", "b"]),
        ('{"user": 7, "item": 1}\n', ["7"]),
        (pd.DataFrame({"who": [3, 4]}).to_parquet(), ["3", "4"]),
    ],
    ids=range(10),
)
def test_lists_and_tables(tmp_path, content, ids):
    assert read_id_list(str(save(tmp_path, content)), "user").to_pylist() == ids


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n3,4\n", "header `item`"),
        ("sku,item\n1,2\n", "sku, item"),
        ("item,price\n1,2\n3\n4,5\n", "Line 3"),
        ("item\n", "no item id"),
    ],
)
def test_what_is_no_list_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_id_list(str(save(tmp_path, content)), "item")
