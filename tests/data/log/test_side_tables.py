import numpy as np
import pandas as pd
import pytest

from lightning_ccf import InputError
from tests.data.log.logs import START, prepared, random_log, saved

# Training sees a, b, c and d; `late` and `bare` come after the cuts.
LOG = pd.DataFrame({"user": "u", "item": [*"aaabbbcd", "late", "bare"], "timestamp": START + np.arange(10)})


def features_of(log):
    ids = log.items()["id"].to_pylist()[: log.featured_items]
    return pd.DataFrame(log.item_features(), index=ids, columns=log.manifest["item_features"])


def test_item_features_are_fitted_on_trained_items(tmp_path):
    table = pd.DataFrame(
        {
            "item": ["new", "c", "b", "a", "late"],
            "price": [1e9, None, 30, 10, 40],
            "genre": ["rock", "jazz", "pop|jazz", "pop", "rock|pop"],
            "title": list("vwxyz"),
        }
    )
    log = prepared(tmp_path, LOG, item_features=saved(table, tmp_path / "items.csv"))
    assert log.items()["id"].to_pylist() == ["a", "b", "c", "d", "late", "new", "bare"]
    assert (log.trained_items, log.featured_items, log.item_features().dtype) == (4, 6, np.float32)
    assert features_of(log).to_dict("list") == {
        "price": [-1, 1, 0, 0, 2, 10],
        "price (missing)": [0, 0, 1, 0, 0, 0],
        "genre=jazz": [0, 1, 1, 0, 0, 0],
        "genre=pop": [1, 1, 0, 0, 1, 0],
        "(not in the table)": [0, 0, 0, 1, 0, 0],
    }
    assert any("title read as a label" in guess for guess in log.manifest["guesses"])


def test_parquet_lists_are_vectors_or_tags(tmp_path):
    table = pd.DataFrame(
        {"item": ["a", "b"], "vector": [[0.0, 4.0], [2.0, 0.0]], "tags": [["x", "y"], ["x"]]}
    )
    table.to_parquet(tmp_path / "items.parquet")
    features = features_of(prepared(tmp_path, LOG, item_features=str(tmp_path / "items.parquet")))
    assert features.loc["a"].to_dict() == {
        "vector[0]": -1,
        "vector[1]": 1,
        "tags=x": 1,
        "(not in the table)": 0,
    }


def test_groups_follow_their_users_across_shards(tmp_path, tiny_pieces, capsys):
    frame = random_log()
    users = sorted(set(frame.user))
    table = pd.DataFrame({"user_id": [*users[1:], "stranger", users[1]]})
    table = table.assign(key=table.user_id.str[-1].map("k{}".format), user="all")
    (tmp_path / "users.tsv").write_text(table.to_csv(sep="\t", index=False))
    log = prepared(tmp_path, frame, separator="comma", user_groups=str(tmp_path / "users.tsv"))
    assert log.find(users).groups.to_pydict() == {
        "key": [None, *(f"k{user[-1]}" for user in users[1:])],
        "user": [None, *["all"] * (len(users) - 1)],
    }
    assert f"lacks 1 of the {len(users)} users" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("item_features", "item,price\na,1\na,2\n", "several rows for 'a'"),
        ("item_features", "item,price\nx,1\ny,2\n", "none of the items in training"),
        ("item_features", "item,price\na,1\nb,1\nc,1\n", "price read as nothing"),
        ("item_features", "item,price\na,1\n,2\nb,3\n", "line 3 .*no id"),
        ("item_features", "item\na\nb\n", "one column"),
        ("user_groups", "user,age\nu,1\nu,2\n", "several rows for 'u'"),
        ("user_groups", "user,age\nx,1\n", "none of the log's users"),
        ("user_groups", "", "empty.*Check data.user_groups"),
    ],
)
def test_a_wrong_table_is_refused_by_its_key(tmp_path, key, content, message):
    (tmp_path / "table.csv").write_text(content)
    with pytest.raises(InputError, match=f"data.{key}: .*{message}"):
        prepared(tmp_path, LOG, **{key: str(tmp_path / "table.csv")})
