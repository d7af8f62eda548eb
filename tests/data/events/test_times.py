import datetime as dt
import zoneinfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_ccf import InputError
from lightning_ccf.data.events.times import UNITS, TimeParser
from tests.data.saved_logs import as_text, column, guesses, read, save

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
MOMENT = 1_710_513_000 * 10**9  # Friday 15 March 2024, 14:30 UTC
MIDNIGHT = MOMENT - 52_200 * 10**9


def log_of(folder, times):
    return save(folder, as_text([["user", "item", "time"], *(["u", "i", time] for time in times)]))


def nanoseconds(moment):
    return (moment - EPOCH) // dt.timedelta(microseconds=1) * 1000


def parsed(parser, values):
    times, missing, bad = parser.parse(pa.array(values))
    return [
        None if gap or fault else time for time, gap, fault in zip(times.tolist(), missing, bad, strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "time"),
    [
        *((text, MOMENT) for text in (
            "1710513000", "1710513000.000", "1710513000000", "1710513000000000", "1710513000000000000",
            "1.710513E+09", "1710513000,0", "1,710,513,000", "2024-03-15T14:30:00", "2024-03-15 14:30Z",
            "2024-03-15T16:30:00+02:00", "2024-03-15 09:30:00 -0500", "2024-03-15 14:30:00 UTC",
            "2024/3/15 14:30", "15/03/2024 14:30", "3/15/24 2:30 PM", "3/15/2024, 2:30:00\u202fpm",
            "15.03.2024 14:30:00", "15-Mar-2024 14:30", "March 15th, 2024 at 2:30 p.m.",
            "Fri, 15 Mar 2024 14:30:00 GMT", "Fri Mar 15 14:30:00 +0000 2024", "15/Mar/2024:15:30:00 +0100",
            "Mar 15, 2024 7:30 AM PDT", "20240315143000", "20240315T143000Z", "2024年3月15日 14:30",
        )),
        *((text, MIDNIGHT) for text in ("2024-03-15", "20240315", "15 March 2024", "3/15/2024 12:00 AM")),
    ],
)  # fmt: skip
def test_spellings(tmp_path, text, time):
    assert column(log_of(tmp_path, [text]), "time") == [time]


def test_events_a_millisecond_apart_keep_their_order(tmp_path):
    expected = [MOMENT + step * 10**6 for step in range(3)]
    for spelling in (
        "1710513000.00{}",
        "171051300000{}",
        "2024-03-15T14:30:00.00{}Z",
        "15/03/2024 14:30:00,00{}",
    ):
        assert column(log_of(tmp_path, map(spelling.format, range(3))), "time") == expected
    assert parsed(TimeParser("s"), [1710513000.0, 1710513000.001, 1710513000.002]) == expected


def test_counters_keep_their_order(tmp_path):
    file = log_of(tmp_path, ["-1", "0", "0.5", "2", "1000000"])
    assert column(file, "time") == [-(10**9), 0, 5 * 10**8, 2 * 10**9, 10**15]
    assert guesses(file)["data.time_unit"] is None


def test_milliseconds_since_a_start_are_not_taken_for_dates(tmp_path):
    times = [10**9, 2 * 10**10, 3 * 10**10]
    assert column(log_of(tmp_path, times), "time") == [time * 10**6 for time in times]


def test_day_and_month_are_settled_by_a_later_date_or_by_the_key(tmp_path):
    file = log_of(tmp_path, ["01/02/2024", "03/02/2024"])
    with pytest.raises(InputError, match=r"01/02/2024 .*data\.day_first"):
        read(file)
    february, january = (column(file, "time", day_first=way)[0] for way in (True, False))
    assert february - january == 30 * 86_400 * 10**9
    save(tmp_path, "user,item,time\n" + "u,i,01/02/2024\n" * 11_000, "days/1.csv")
    save(tmp_path, "user,item,time\nu,i,01/13/2024\n", "days/2.csv")
    assert guesses(tmp_path / "days")["data.day_first"] is False
    with pytest.raises(InputError, match=r"13/01/2024.*01/13/2024"):
        read(log_of(tmp_path, ["13/01/2024", "01/13/2024"]))


def test_missing_and_impossible_times_are_rejected(tmp_path):
    times = ["2024-03-15", "", "NaT", "2023-02-29", "2024-03-15 25:00", "9999-12-31", "soon", "1e30"]
    events, rejected = read(log_of(tmp_path, times))
    assert [event["time"] for event in events] == [MIDNIGHT]
    assert [reason for _, reason in rejected] == ["no time"] * 2 + ["unreadable time"] * 5


def test_the_keys_for_unit_zone_and_pattern(tmp_path):
    assert column(log_of(tmp_path, ["1500"]), "time", time_unit="ms") == [15 * 10**8]
    assert column(log_of(tmp_path, ["075-24 14h30"]), "time", time_format="%j-%y %Hh%M") == [MOMENT]
    file = log_of(tmp_path, ["2024-03-15 15:30", "2024-03-15 14:30Z"])
    assert column(file, "time", time_zone="Europe/Paris") == [MOMENT, MOMENT]
    assert guesses(file)["data.time_zone"] == "UTC"


def test_a_date_and_a_time_of_day_are_joined(tmp_path):
    assert column(save(tmp_path, "Date,Time,user,item\n15/03/2024,14:30:00,u,i\n"), "time") == [MOMENT]


def test_typed_columns():
    moment = EPOCH + dt.timedelta(seconds=MOMENT // 10**9)
    assert parsed(TimeParser("s"), [moment.astimezone(zoneinfo.ZoneInfo("Asia/Tokyo")), None]) == [
        MOMENT,
        None,
    ]
    assert parsed(TimeParser("s"), [moment.date(), dt.date(9999, 1, 1)]) == [MIDNIGHT, None]
    assert parsed(TimeParser("s"), [float("nan"), float("inf"), MOMENT / 1e9]) == [None, None, MOMENT]
    assert (
        parsed(TimeParser(None), [20240315, None])
        == parsed(TimeParser(None), [20240315.0, None])
        == [MIDNIGHT, None]
    )


zones = st.integers(-48, 56).map(lambda quarters: dt.timezone(dt.timedelta(minutes=15 * quarters)))
moments = st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2200, 1, 1), timezones=zones)
PATTERNS = [
    "%Y-%m-%dT%H:%M:%S.%f%z",
    "%d/%m/%Y %H:%M:%S.%f %z",
    "%d %B %Y, %I:%M:%S.%f %p %z",
    "%a %b %d %H:%M:%S.%f %z %Y",
    "%b %d, %Y %H:%M:%S,%f GMT%z",
]


@given(st.lists(st.tuples(moments, st.sampled_from(PATTERNS)), min_size=1, max_size=6))
def test_any_mix_of_spellings_agrees_with_datetime(spelled):
    texts = [moment.strftime(pattern) for moment, pattern in spelled]
    assert parsed(TimeParser("s", day_first=True), texts) == [nanoseconds(moment) for moment, _ in spelled]


@given(
    st.lists(st.integers(7 * 10**17, 4 * 10**18), min_size=1),
    st.sampled_from(list(UNITS)),
    st.sampled_from(list(UNITS)),
)
def test_fractional_epochs_are_exact_whichever_unit_was_guessed(times, written, guessed):
    step = UNITS[written]
    texts = [f"{time // step}.{time % step:0{len(str(step)) - 1}}" for time in times]
    assert parsed(TimeParser(guessed), texts) == times


@given(
    st.lists(st.text("0123456789-/:. TZ+e,", max_size=24), min_size=1, max_size=5),
    st.sampled_from(["s", None]),
)
def test_a_value_is_read_the_same_whatever_its_neighbours(texts, unit):
    parser = TimeParser(unit, day_first=True)
    assert (
        parsed(parser, texts)
        == [parsed(parser, [text])[0] for text in texts]
        == parsed(parser, ["?!", *texts])[1:]
    )
