"""A row that says no is no like, with no key set."""

import pandas as pd
import pytest

import lightning_ccf
from tests.data.log.logs import histories, prepared, random_log
from tests.data.saved_logs import column, save


def liked(tmp_path, name, cells, **keys):
    rows = "".join(f"ann;p{n};{cell}\n" for n, cell in enumerate(cells))
    return column(save(tmp_path, f"user;item;{name}\n{rows}"), "liked", **keys)


@pytest.mark.parametrize(
    ("name", "likes", "others"),
    [
        ("rating", ["1", "0.5", "5", ""], ["0", "-1"]),
        ("label", ["1", "true"], ["0", "false"]),
        ("liked", ["yes", "like", "Y"], ["no", "dislike", "N"]),
        ("is_click", ["1", "2", ""], ["0", "0.0"]),
        ("Quantity", ["1", "0,5", "10"], ["-1", "0", "(2)", "3-"]),
        ("amount", ["4,99", "0", "€ 1.000,00"], ["-4,99", "€ -3", "\u22127"]),
        ("returned", ["0", "no", "false", ""], ["1", "yes", "TRUE"]),
        ("order_status", ["Complete", "not returned", "N"], ["Cancelled", "Partially Refunded"]),
        ("type", ["sale", "0"], ["RETURN"]),
        ("sales_qty", ["1"], ["-1"]),
        ("Transaction Amount USD", ["0", "3"], ["-3"]),
        ("return_flag", ["N", "0"], ["Y", "1"]),
        ("financial_status", ["paid"], ["refunded"]),
        ("feedback", ["thumbs_up"], ["thumbs_down", "not_liked"]),
        ("discount_amount", ["-2", "0"], []),
        (
            "event",
            ["view", "add_to_cart", "return_visit", "unhide"],
            ["refund", "removeFromCart", "ORDER_CANCELED", "thumbs-down", "skip", "unlike"],
        ),
    ],
)
def test_what_says_no_is_no_like(tmp_path, name, likes, others):
    assert liked(tmp_path, name, likes + others) == [True] * len(likes) + [False] * len(others)


def test_any_of_several_responses_makes_a_like(tmp_path):
    assert liked(tmp_path, "clicked;purchased", ["1;0", "0;1", "0;0"]) == [True, True, False]
    assert liked(tmp_path, "rating;purchased", ["4;0"]) == [True]


def test_keys_overrule_what_a_row_seems_to_say(tmp_path):
    assert liked(tmp_path, "rating", ["0", "-1"], positive_from=0) == [True, False]
    assert liked(tmp_path, "event", ["return", "borrow"], positive_events="return") == [True, False]
    assert liked(tmp_path, "quantity", ["-1"], outcomes="none") == [True]
    assert liked(tmp_path, "Menge", ["2", "-1"], outcomes="Menge") == [True, False]


def test_typed_columns_say_the_same():
    frame = pd.DataFrame({"user": "a", "item": list("wxyz"), "qty": [1, -1, 2, 1], "refunded": [0, 0, 0, 1]})
    assert lightning_ccf.inspect(frame.astype({"qty": float, "refunded": bool}))["likes"] == 2


def test_a_return_takes_back_the_purchase_before_it_and_no_other(tmp_path):
    log = random_log().drop(columns="rating").assign(quantity=1)
    start = log["timestamp"].min()
    own = [
        ("hat", 0, 1),
        ("hat", 1, 1),
        ("hat", 2, -1),
        ("map", 3, -1),
        ("map", 4, 1),
        ("pen", 5, -1),
        ("pen", 5, 1),
    ]
    rows = pd.DataFrame([("ann", item, start + at, count) for item, at, count in own], columns=log.columns)
    events = histories(prepared(tmp_path, pd.concat([log, rows])))["ann"]
    assert [bool(event.liked) for event in events] == [True, False, False, False, True, False, False]


def test_leaving_the_cart_does_not_undo_a_purchase(tmp_path):
    log = random_log().drop(columns="rating").assign(event="purchase")
    emptied = log.assign(event="remove_from_cart", timestamp=log["timestamp"] + 1)
    splits = prepared(tmp_path, pd.concat([log, emptied]), positive_events="purchase").manifest["splits"]
    assert sum(split["likes"] for split in splits.values()) == len(log)


@pytest.mark.parametrize(
    ("column", "cells", "key", "likes"),
    [
        ("status", ["Returned"] * 4 + ["On loan"], {"data.outcomes": "none"}, 2000),
        ("status", ["Returned"] * 4 + ["Kept"], {"data.outcomes": "status"}, 400),
        ("amount", [-20.5] * 4 + [3], {"data.outcomes": "none"}, 2000),
        ("event", ["borrow", "return"], {"data.ignored_events": "return"}, 1000),
        ("rating", [0, 0, 3, 4, 5], {"data.rating": "none"}, 2000),
    ],
)
def test_a_guess_that_takes_most_likes_away_is_asked_about(column, cells, key, likes, tmp_path):
    log = random_log().drop(columns="rating").assign(**{column: cells * (2000 // len(cells))})
    with pytest.raises(lightning_ccf.InputError, match=f"column {column}.*{next(iter(key))}") as refusal:
        lightning_ccf.prepare("recommender", data=log, out=tmp_path)
    assert lightning_ccf.inspect(log)["problem"] == str(refusal.value)
    facts = lightning_ccf.inspect(log, key)
    assert (facts["likes"], facts["problem"]) == (likes, None)
