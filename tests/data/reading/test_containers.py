import bz2
import datetime
import gzip
import io
import lzma
import random
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lightning_ccf import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.frames import stage_frame
from lightning_ccf.data.reading.source import open_source
from tests.data.saved_logs import CLEAN, EVENTS, HEADER, ROWS, as_text, column, guesses, opened, read, save


def zipped(content, **others):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for name, member in {"export/log.csv": content, "__MACOSX/._log.csv": b"\0\5", **others}.items():
            writer.writestr(name, member)
    return archive.getvalue()


def frame(rows=ROWS):
    return pd.DataFrame(rows, columns=HEADER).astype({"rating": float, "time": int})


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": zipped,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}


@pytest.mark.parametrize("packer", PACKERS)
def test_archives_are_known_by_their_content(tmp_path, packer):
    for content in (CLEAN.encode(), CLEAN.encode("utf-16"), frame().to_parquet()):
        assert read(save(tmp_path, PACKERS[packer](content), "misnamed.csv")) == (EVENTS, [])


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("kept", [0.5, 0.999])
def test_a_truncated_archive_is_an_error_and_not_a_shorter_log(tmp_path, packer, kept):
    draw = random.Random(0)
    packed = PACKERS[packer](b"user,item\n" + b"".join(b"%d,1\n" % draw.getrandbits(40) for _ in range(3000)))
    with pytest.raises(InputError, match="truncated or damaged"):
        read(save(tmp_path, packed[: int(len(packed) * kept)]))


def test_truncation_beyond_what_is_sniffed_is_found_when_reading(tmp_path):
    packed = gzip.compress(b"user,item\n" + (b"a" * 100 + b",1\n") * 400_000, 0)
    log = opened(save(tmp_path, packed[:-20]))
    with pytest.raises(InputError, match="truncated or damaged"):
        list(log.scan())


def test_truncated_parquet_and_xlsx_are_errors(tmp_path):
    for content in (frame().to_parquet(), workbook(log=[HEADER, *ROWS])):
        with pytest.raises(InputError, match="truncated or damaged"):
            read(save(tmp_path, content[:-30]))


@pytest.mark.parametrize("packer", ["zstd", "zip"])
def test_limits_on_the_unpacked_size(tmp_path, packer, monkeypatch):
    bomb = save(tmp_path, PACKERS[packer](b"user,item\n" + (b"a" * 1000 + b",1\n") * 40_000))
    with pytest.raises(InputError, match=r"unpacks from .* data\.check_size"):
        opened(bomb)
    assert opened(bomb, check_size=False)
    monkeypatch.setattr("lightning_ccf.data.reading.files._MOST_UNPACKED_BYTES", 500)
    with pytest.raises(InputError, match="to more than 500"):
        read(save(tmp_path, PACKERS[packer](CLEAN.encode())))


def test_a_folder_whose_files_drift(tmp_path):
    save(tmp_path, as_text([HEADER, *ROWS[:10]]), "part-1.csv")
    save(tmp_path, as_text(ROWS[10:15]), "part-2.csv")
    save(tmp_path, as_text((row[::-1] for row in [["USER", *HEADER[1:]], *ROWS[15:20]]), ";"), "part-3.csv")
    milliseconds = frame(ROWS[20:30]).assign(time=lambda table: table.time * 1000, extra=1)
    save(tmp_path, milliseconds.to_parquet(), "part-10.parquet")
    stamps = frame(ROWS[30:]).assign(time=lambda table: pd.to_datetime(table.time, unit="s"))
    save(tmp_path, stamps.astype({"user": "category"}).to_parquet(), "part-11.parquet")
    for name, content in {"_SUCCESS": "", ".part-1.crc": "x", "part-4.csv": "", "README.md": "# Log"}.items():
        save(tmp_path, content, name)
    save(tmp_path, as_text([HEADER]), "part-0.csv")
    save(tmp_path, gzip.compress(b""), "part-5.csv.gz")
    save(tmp_path, CLEAN, "_temporary/part-1.csv")
    assert read(tmp_path) == read(tmp_path / "part-*") == (EVENTS, [])
    assert read(tmp_path / "**/*.csv") == (EVENTS[:20], [])
    assert any("README.md" in guess.reason for guess in opened(tmp_path).guesses)


def test_hive_folders_give_columns(tmp_path):
    save(tmp_path, "item\n1\n", "date=2024-01-02/user=a%2Fb/part-0.csv")
    save(tmp_path, "item\n2\n", "date=2024-01-03/user=007/part-0.csv")
    for path in (tmp_path, tmp_path / "date=*"):
        assert column(path, "user") == ["a/b", "007"]
        assert column(path, "time") == [1_704_153_600 * 10**9, 1_704_240_000 * 10**9]


def test_files_that_do_not_belong_together_are_named(tmp_path):
    save(tmp_path, CLEAN, "a/1.csv")
    save(tmp_path, "user,item\n1,2\n", "a/2.csv")
    with pytest.raises(InputError, match=r"2\.csv has no column rating"):
        opened(tmp_path / "a")
    with pytest.raises(InputError, match=r"log\.csv .*shops\.csv .* different tables"):
        opened(save(tmp_path, zipped(CLEAN, **{"shops.csv": "shop,size\nx,1\n"})))


def test_paths_that_name_nothing(tmp_path):
    for path, message in (
        (tmp_path / "no.csv", "no file"),
        (tmp_path / "*.csv", "No file"),
        (tmp_path, "empty"),
    ):
        with pytest.raises(InputError, match=message):
            opened(path)
    with pytest.raises(InputError, match=r"data\.path is not set"):
        open_source(SourceConfig())


def test_a_workbook_with_titles_dates_and_a_sheet_of_notes(tmp_path):
    start = datetime.datetime(1970, 1, 1)
    rows = [[None, u, i, float(r), start + datetime.timedelta(seconds=int(t))] for u, i, r, t in ROWS]
    log = [["Ratings"], [], [None, *HEADER], *rows, [], [None, "x", None, 1, start], [None, "Total", 1]]
    file = save(tmp_path, workbook(notes=[["Made by", "us"], ["When", "today"]], log=log))
    assert read(file) == (EVENTS, [(45, "no item"), (46, "row of totals")])
    assert guesses(file)["data.sheet"] == "log"


def test_formatting_makes_no_cell(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(workbook(log=[HEADER, *ROWS])))
    for place in ("XFD1", "A900000", *(f"H{row}" for row in range(1, 2000))):
        book["log"][place].number_format = "0.0"
    book.save(tmp_path / "log.xlsx")
    assert read(tmp_path / "log.xlsx") == (EVENTS, [])


def test_ids_are_read_as_the_sheet_shows_them(tmp_path):
    ids = [7, 7, "007", 2**53 - 1, 1.5]
    rows = [[None, "user", "item"], *([None, user, 1] for user in ids)]
    book = openpyxl.load_workbook(io.BytesIO(workbook(notes=[["Ours"]], log=[[], *rows])))
    book["log"]["B3"].number_format = book["notes"]["B4"].number_format = "00000"
    book.save(tmp_path / "log.xlsx")
    assert column(tmp_path / "log.xlsx", "user") == ["00007", "7", "007", str(2**53 - 1), "1.5"]


def test_a_value_in_a_sheets_far_corner_is_refused_by_its_cause(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(workbook(log=[HEADER, *ROWS])))
    book["log"]["XFD900000"] = "stray"
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(InputError, match="far outside the table"):
        opened(tmp_path / "log.xlsx")


def test_two_sheets_of_events_need_the_key(tmp_path):
    file = save(tmp_path, workbook(March=[HEADER, *ROWS[:5]], April=[HEADER, *ROWS[5:]]))
    with pytest.raises(InputError, match=r"March, April.*data\.sheet"):
        opened(file)
    assert read(file, sheet="april") == read(file, sheet=2) == (EVENTS[5:], [])


def test_parquet_leaves_out_the_pandas_index(tmp_path):
    file = save(tmp_path, frame().set_axis(range(0, 80, 2)).iloc[[0, 1, 5]].to_parquet())
    assert "__index_level_0__" in pq.read_schema(file).names
    assert opened(file).source.columns == HEADER


@pytest.mark.parametrize(
    "table", [frame(), frame().set_index("user"), frame().set_axis(range(4), axis=1), pa.table(frame())]
)
def test_frames(tmp_path, table):
    assert read(stage_frame(table, Location.of(tmp_path))) == (EVENTS, [])


def test_a_frame_with_mixed_ids_and_gaps(tmp_path):
    table = pd.DataFrame({"user": [7, "007", 2**70, None], "item": [123, 5, 6, None]})
    events, rejected = read(stage_frame(table, Location.of(tmp_path)))
    assert [(event["user"], event["item"]) for event in events] == [
        ("7", "123"),
        ("007", "5"),
        (str(2**70), "6"),
    ]
    assert rejected == [(4, "no user")]
    with pytest.raises(InputError, match="Cannot read a list"):
        stage_frame([1, 2], Location.of(tmp_path))
