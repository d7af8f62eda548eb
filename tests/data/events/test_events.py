import pandas as pd
import pyarrow as pa
import pytest

from lightning_ccf import InputError
from tests.data.saved_logs import CLEAN, EVENTS, column, guesses, opened, read, save

SHOP = "visitorid,event,itemid\na,view,1\na,Cart,1\n,view,2\nguest,view,2\na,purchase,1\na,purchase,1\n"


@pytest.mark.parametrize(
    ("content", "roles"),
    [
        ("1,2\n3,4\n", "user item"),
        ("1,2,5\n3,4,1\n", "user item rating"),
        ("1,2,1700000000\n3,4,1700000001\n", "user item time"),
        ("1,2,1700000000,5\n3,4,1700000001,1\n", "user item time rating"),
        ("1,2,5,1\n3,4,1,2\n", "user item rating time"),
        ("2024-01-01,a1,b2\n2024-01-02,a2,b1\n", "time user item"),
        ("1,2,view,1700000000\n3,4,cart,1700000001\n", "user item event time"),
        ("20240101,1,4,1700000000\n20240102,2,3,1700000001\n", "user item rating time"),
        ("1,2,2520377,view,1700000000\n3,4,2520771,buy,1700000001\n", "user item - event time"),
        ("user item ts\n1 2 2024-01-01 10:00\n2 2 2024-01-01 11:00\n", "user item time clock"),
        ("session_id,user_id,product,product_id\n1,2,Hat,3\n", "- user - item"),
        ("household_id,basket_id,product_id,bought_timestamp\n1,2,3,1700000000\n", "user - item time"),
        ("household_key,customer_id,sku\n1,2,3\n", "- user item"),
        ("session_id,player_id,game_id\n1,2,3\n", "- user item"),
        ("guest,b1\nann,b2\n", "user item"),
        ("user,item,seen,price\n1,2,2024-01-01,1700000000\n", "user item time -"),
        ("user,item,date,ts\n1,2,2024-01-01,1700000000\n", "user item - time"),
    ],
)
def test_roles(tmp_path, content, roles):
    log = opened(save(tmp_path, content))
    assert log.columns == {
        r: name for r, name in zip(roles.split(), log.source.columns, strict=True) if r != "-"
    }
    assert {f"data.{role}" for role in log.columns if role != "clock"} <= {guess.key for guess in log.guesses}


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("user,sku,movie_id\n1,2,3\n", {}, r"sku, movie_id\. Set data\.item"),
        ("who,what\n1,2\n", {}, r"Set data\.user.*who, what"),
        ("user,item,ts,timestamp\n1,2,3,4\n", {}, r"Set data\.time"),
        ("0,1,2,4,1700000000\n", {}, r"Set data\.user.*positions 0 to 4"),
        ("".join(f"1,2,{n * 7}\n" for n in range(50)), {}, r"data\.rating=2 or data\.time=2"),
        (CLEAN, {"item": "sku"}, r"data\.item is 'sku'.*user, item, rating, time"),
        (CLEAN, {"user": 1, "item": "item"}, "both the column item"),
        (SHOP, {"positive_from": 4}, "no rating column"),
        (SHOP, {"positive_events": "buy"}, "buy.*cart, purchase, view"),
        ("sku,brand\n1,x\n", {}, r"describes items.*data\.item_features"),
        ("ann\nbob\n", {}, "has one column"),
        ("39, a, 7, b, 2, c\n50, d, 8, e, 3, f\n", {}, "first row is: 39, a, 7, b, 2, c"),
    ],
    ids=range(12),
)
def test_what_cannot_be_told_names_the_key(tmp_path, content, keys, message):
    with pytest.raises(InputError, match=message):
        opened(save(tmp_path, content), **keys)


def test_keys_settle_the_columns(tmp_path):
    file = save(tmp_path, "who,sku,movie,rating,time\n1,2,3,4,5\n")
    events, _ = read(file, user="WHO", item=2, rating="none", time=False)
    assert events == [{"user": "1", "item": "3", "liked": True}]


def test_likes_by_rating(tmp_path):
    file = save(tmp_path, CLEAN)
    assert "data.positive_from" in guesses(file)
    assert column(file, "liked", positive_from=4) == [event["rating"] >= 4 for event in EVENTS]
    gaps = save(tmp_path, "user,item,rating\na,1,0.7\na,2,\na,3,good\n")
    assert read(gaps)[1] == [(4, "unreadable rating")]
    events, rejected = read(gaps, positive_from=0.7)
    assert ([event["liked"] for event in events], rejected) == (
        [True],
        [(3, "no rating"), (4, "unreadable rating")],
    )


def test_event_types_repeats_and_rows_without_a_user(tmp_path):
    file = save(tmp_path, SHOP)
    events, rejected = read(file)
    assert ([event["liked"] for event in events], rejected) == ([True] * 5, [(4, "no user")])
    assert "data.positive_events" in guesses(file)
    assert any(g.reason.endswith(": purchse") for g in opened(file, positive_events="cart,purchse").guesses)
    events, rejected = read(file, positive_events="cart,purchase", anonymous_users="guest")
    assert [event["liked"] for event in events] == [False, True, True, True]
    assert rejected == [(4, "no user"), (5, "anonymous user")]
    assert read(file, anonymous_users="")[1] == [(4, "anonymous user")]
    assert [line for line, reason in read(file, ignored_events="view")[1] if "ignored" in reason] == [2, 4, 5]


def test_doubtful_ids_are_kept_and_pointed_out(tmp_path):
    file = save(tmp_path, "user,item\nNULL,1.23457E+15\n")
    assert column(file, "user") == ["NULL"]
    reasons = " ".join(guess.reason for guess in opened(file).guesses)
    assert "NULL" in reasons and "1.23457E+15" in reasons


def test_propensities_are_read_by_their_name_and_a_gap_is_an_unknown_one(tmp_path):
    file = save(tmp_path, "user,item,propensity\na,1,0.25\na,2,0\na,3,1.5\na,4,\na,5,high\n")
    assert not opened(file).has_propensity
    assert opened(save(tmp_path, "user,item,propensity\na,1,0.25\na,4,\n", "sound")).has_propensity
    events, rejected = read(file, propensity="propensity")
    assert [event["propensity"] for event in events] == pytest.approx([0.25, float("nan")], nan_ok=True)
    assert len(rejected) == 3


def test_a_rejected_row_shows_its_file_and_values(tmp_path):
    file = save(tmp_path, CLEAN + "ann,7,4,soon\n")
    (block,) = opened(file).scan()
    assert block.rejected.to_pylist() == [
        {"file": str(file), "line": 42, "reason": "unreadable time", "text": "ann,7,4,soon"}
    ]
    assert block.events.schema.types == [pa.string(), pa.string(), pa.bool_(), pa.int64(), pa.float32()]


@pytest.mark.parametrize(
    ("name", "items"),
    [("ml-100k/u.data", 1682), ("ml-100k/ml-100k.inter", 1682), ("movietweetings/ratings.dat", 10_506)],
)
def test_public_logs_need_no_setting(data_dir, name, items):
    log = opened(data_dir / name)
    events = pa.concat_tables(block.events for block in log.scan())
    assert (len(events), len(events["item"].unique())) == (100_000, items)
    assert [log.columns[role] for role in ("user", "item", "rating", "time")] == log.source.columns


def test_a_no_break_space_in_an_id_is_a_space(tmp_path):
    file = save(tmp_path, "user,item\nann,red hat\nann,red\xa0hat\nann,red\u202fhat\xa0\n")
    assert column(file, "item") == ["red hat"] * 3


def test_ids_that_differ_in_case_or_width_stay_apart_and_are_counted(tmp_path, lccf):
    file = save(tmp_path, "user,item\nann,a1\nAnn,A1\nbob,\uff21\uff11\nann,b\nann,a1\n")
    shown = " ".join(lccf("inspect", file).out.split())
    assert "users 3 (1 kept apart" in shown and "items 4 (2 kept apart" in shown


@pytest.mark.parametrize("corner", ["user", ""])
@pytest.mark.parametrize("items", ["hat,map,pen,cup,mug", "101,102,103,104,105"])
def test_a_matrix_is_named_and_the_advice_gives_a_log(tmp_path, monkeypatch, corner, items):
    file = save(tmp_path, f"{corner},{items}\nann,5,,,0,\nbob,,1,,,4\ncy,,,2,,\n")
    with pytest.raises(InputError, match="a column for each item") as refusal:
        opened(file)
    monkeypatch.chdir(tmp_path)
    exec(str(refusal.value).splitlines()[1].strip(), {"matrix": pd.read_csv(file, index_col=0)})
    assert column(tmp_path / "log.csv", "rating") == [5, 1, 4, 2]
