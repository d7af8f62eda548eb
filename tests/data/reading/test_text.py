import csv
import json

import pytest

from lightning_ccf import InputError
from lightning_ccf.data.reading import source
from tests.data.saved_logs import CLEAN, EVENTS, HEADER, ROWS, as_text, column, guesses, read, save

TABLE = [HEADER, *ROWS]
COMMAS = [[user, item, rating.replace(".", ","), time] for user, item, rating, time in ROWS]
NOTES = ['says "hi", twice', "two\nlines", "a;b|c\td", '"', "", "end\n\n"]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]

SAME_LOG = {
    "clean": CLEAN,
    **{
        f"separator {mark!r}": as_text(TABLE, mark)
        for mark in ("\t", ";", "|", "::", " ", "   ", ", ", " \t")
    },
    **{f"no header {mark!r}": as_text(ROWS, mark) for mark in (",", "\t", ";", "|", "::", " ")},
    "aligned": "".join("".join(f"{cell:>20}" for cell in row) + " \n" for row in TABLE),
    "decimal commas": as_text([HEADER, *COMMAS], ";"),
    "decimal commas, no header": as_text(COMMAS, ";"),
    "decimal commas, quoted": as_text([HEADER, *COMMAS]),
    "decimal commas, spaces": as_text(COMMAS, " "),
    "all quoted": as_text(TABLE, quoting=csv.QUOTE_ALL),
    "quoted and padded": as_text([[f'"{cell}"' for cell in row] for row in TABLE], ", "),
    "quoted with ::": as_text([[f'"{cell}"' for cell in row] for row in TABLE], "::"),
    "notes": as_text([["note", *HEADER], *([NOTES[n % 6], *row] for n, row in enumerate(ROWS))]),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{name: CLEAN.encode(name) for name in ("latin-1", "cp1252")},
    "CRLF": as_text(TABLE, end="\r\n"),
    "CR": as_text(TABLE, end="\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "titles": 'Ratings, by "shop\nExported,2024-01-01\n\n' + CLEAN,
    "padded titles": "Ratings;;;\n;;;\nExported;2024-01-01;;\n" + as_text(TABLE, ";"),
    "title, no header": "Ratings of last week\n" + as_text(ROWS),
    "Excel's hint": "sep=;\n" + as_text(TABLE, ";"),
    "NumPy header": "# " + as_text(TABLE, " "),
    "pandas index": as_text([["", *HEADER], *([str(n), *row] for n, row in enumerate(ROWS))]),
    "pandas index, no names": as_text([["", *"0123"], *([str(n), *row] for n, row in enumerate(ROWS))]),
    "R row names": as_text([HEADER, *([str(n + 1), *row] for n, row in enumerate(ROWS))], " "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": as_text([HEADER, *([*row, ""] for row in ROWS)]),
    "some trailing separators": as_text([HEADER, *(row + [""] * (n % 5 == 0) for n, row in enumerate(ROWS))]),
    "shouting": as_text([[" USER ", "Item ID", "Rating (1-5)", "TIMESTAMP\xa0"], *ROWS]),
    "RecBole": as_text([["user_id:token", "item_id:token", "rating:float", "timestamp:float"], *ROWS], "\t"),
    "MovieLens": as_text([["userId", "movieId", "rating", "timestamp"], *ROWS]),
    "a shop's order": as_text(row[::-1] for row in [["customer_id", "sku", "stars", "ts"], *ROWS]),
    "JSON Lines": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "JSON Lines, typed": "".join(
        json.dumps({**record, "rating": json.loads(record["rating"]), "time": int(record["time"])}) + "\r\n"
        for record in RECORDS
    ),
    "JSON Lines, nested": "".join(
        json.dumps({**record, "user": {"id": record["user"]}}) + "\n\n" for record in RECORDS
    ),
}


@pytest.mark.parametrize("way", SAME_LOG)
def test_every_way_of_saving_gives_the_same_events(tmp_path, way):
    assert read(save(tmp_path, SAME_LOG[way])) == (EVENTS, [])


def test_guesses_are_stated_and_keys_replace_them(tmp_path):
    file = save(tmp_path, ("Export\n" + as_text([HEADER, *COMMAS], ";")).encode("cp1252"))
    keys = {"encoding": "cp1252", "separator": "semicolon", "header": True, "skip_rows": 1, "decimal": ","}
    assert guesses(file).items() >= {f"data.{key}": value for key, value in keys.items()}.items()
    assert not guesses(file, **keys).keys() & {f"data.{key}" for key in keys}
    assert read(file, **keys) == (EVENTS, [])


def test_bad_rows_are_rejected_with_their_lines(tmp_path):
    start = 'user,item,note\n\na,1,"two\nlines"\nb,2\nc,3,x,y\nd,4,"open\ne,5,12" pizza,\nuser,item,note\n'
    content = start.replace(" pizza,", " pizza").encode() + "é,6,\n".encode() * 3 + b"g,8,\0\0\n"
    events, rejected = read(save(tmp_path, content))
    assert [event["user"] for event in events] == ["a", "e", "é", "é", "é"]
    assert rejected == [
        (5, "too few fields"),
        (6, "too many fields"),
        (7, "unclosed quote"),
        (9, "repeated header"),
        (13, "not text in the file's encoding"),
    ]


def test_a_bare_and_an_opening_quote_on_one_line_swallow_no_other_row(tmp_path):
    events, rejected = read(save(tmp_path, 'user,item,note\na,1,x\nb",2,"x\nc,3,x\nd,4,x\n'))
    assert {"a", "c", "d"} <= {event["user"] for event in events}
    assert len(events) + len(rejected) == 4


def test_a_bad_first_row_is_not_taken_for_a_header_or_title(tmp_path):
    assert read(save(tmp_path, "1,2,oops,1700000000\n" + as_text(ROWS))) == (
        EVENTS,
        [(1, "unreadable rating")],
    )
    assert read(save(tmp_path, "u1,2\n" + as_text(ROWS))) == (EVENTS, [(1, "too few fields")])


def test_a_last_row_of_totals_is_no_event(tmp_path):
    events, rejected = read(save(tmp_path, "user,item\nTotal,1\nann,2\nTotal,3\n\n"))
    assert ([event["item"] for event in events], rejected) == (["1", "2"], [(4, "row of totals")])


def test_json_below_a_title_is_not_taken_for_csv(tmp_path):
    assert read(save(tmp_path, "Export\n" + SAME_LOG["JSON Lines"])) == (EVENTS, [(1, "not a JSON object")])


def test_ids_from_a_column_with_gaps(tmp_path):
    for content in ("user,item\n123.0,1\n,2\n7.0,3\n", "user;item\n123,0;1\n;2\n7,0;3\n"):
        events, rejected = read(save(tmp_path, content))
        assert ([event["user"] for event in events], rejected) == (["123", "7"], [(3, "no user")])


def test_windows_text_far_below_an_ascii_start(tmp_path):
    file = save(tmp_path, ("user,item\n" + "a,1\n" * 70_000 + "Zoë €,2\n").encode("cp1252"))
    assert column(file, "user")[-1] == "Zoë €"


def test_utf8_far_below_what_is_looked_at(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_HEAD_BYTES", 0)
    file = save(tmp_path, "user,item\n" + "northwest smoker,female children\n" * 40_000 + "Zoë,2\n")
    assert column(file, "user")[-1] == "Zoë"
    assert "data.encoding" not in guesses(file)


def test_one_file_has_one_encoding(tmp_path):
    # In Windows-1252, the first line of events happens to be valid UTF-8 too, and the second is not.
    file = save(tmp_path, "user,item\nÉ™,hat\nÉ™,café\n".encode("cp1252"))
    assert column(file, "user") == ["É™"] * 2


def test_a_stray_byte_in_utf8_is_refused_and_shown(tmp_path):
    header, sound, stray = b"user,item\n", "Zoë,1\n".encode(), b"Zo\xeb,2\n"
    for rows in (sound * 30_000 + stray, sound + stray, stray + b"Al,1\n" * 30_000 + sound * 30_000):
        file = save(tmp_path, header + rows)
        with pytest.raises(InputError, match=r"mixes UTF-8.*data\.encoding=utf-8"):
            read(file)
        with pytest.raises(InputError, match=r"not utf-8 .*Zo\\xeb,2"):
            read(file, encoding="utf-8")


@pytest.mark.parametrize("name", ["Ștefan", "Thư", "Արամ", "Юля", "表示"])
def test_a_stray_byte_garbles_no_alphabet(tmp_path, name):
    with pytest.raises(InputError, match=r"data\.encoding"):
        read(save(tmp_path, ("user,item\n" + f"{name},1\n" * 50).encode() + b"Zo\xeb,2\n"))


def test_windows_text_below_what_is_looked_at_asks_for_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_HEAD_BYTES", 0)
    file = save(tmp_path, ("user,item\n" + "a,1\n" * 300_000 + "Zoë,2\n").encode("cp1252"))
    with pytest.raises(InputError, match=r"not utf-8 .*data\.encoding"):
        read(file)
    assert column(file, "user", encoding="cp1252")[-1] == "Zoë"


@pytest.mark.parametrize("mark", ["\x01", "¦", "~|~"])
def test_a_rare_separator_that_is_named(tmp_path, mark):
    rows = [*TABLE[:-1], [f'"{cell}"' for cell in TABLE[-1]]]
    assert read(save(tmp_path, "".join(mark.join(row) + "\n" for row in rows)), separator=mark) == (
        EVENTS,
        [],
    )


def test_two_stray_quotes_do_not_join_the_rows_between_them(tmp_path):
    events, rejected = read(save(tmp_path, 'user,item,note\n"a,1,x\nb,2,x\nc,3,x"\nd,4,x\n'))
    assert ([event["user"] for event in events], rejected) == (["b", "c", "d"], [(2, "unclosed quote")])


def test_an_encoding_that_is_named(tmp_path):
    for encoding, name in (("cp1251", "Юля"), ("shift_jis", "表示")):
        assert column(
            save(tmp_path, f"user,item\n{name},1\n".encode(encoding)), "user", encoding=encoding
        ) == [name]


def test_json_keeps_digits_when_types_drift_and_rejects_broken_lines(tmp_path):
    lines = [
        '{"user": 9007199254740993, "item": 1}',
        '{"user": "007", "item": 2.0}',
        "{oops",
        '{"Item": 3, "user": 7}',
    ]
    events, rejected = read(save(tmp_path, "\n".join([*lines, '{"item": 4}'])))
    assert [(event["user"], event["item"]) for event in events] == [
        ("9007199254740993", "1"),
        ("007", "2"),
        ("7", "3"),
    ]
    assert rejected == [(3, "not a JSON object"), (5, "no user")]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n", {}, "is empty"),
        ("x" * 3_000_000, {}, "Line 1 .* data.check_size"),
        (CLEAN + "x" * 2_000_000 + "\n", {}, "Line 42 .* data.check_size"),
        ("1," * 5000 + "1\n", {}, "5,001 columns.* data.check_size"),
        (CLEAN, {"skip_rows": 99}, "data.skip_rows"),
        (CLEAN.encode("utf-16")[:-1], {}, "truncated"),
        (bytes(range(256)) * 20, {}, "not text"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), {}, "Excel"),
        (json.dumps(RECORDS, indent=2), {}, "JSON Lines"),
        (json.dumps(RECORDS), {}, "one JSON array"),
        (json.dumps(RECORDS * 1000), {}, "one JSON array"),
    ],
    ids=range(12),
)
def test_what_is_refused_names_its_cause(tmp_path, content, keys, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, content), **keys)
