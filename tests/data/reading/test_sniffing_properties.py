import csv
import gzip
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from lightning_ccf import InputError
from tests.data.saved_logs import CLEAN, as_text, read, save

ids = st.text("0123456789abcNAéÖß-_", min_size=1, max_size=6)
notes = st.text('ab ,;|\t:"\n', max_size=8)
rows = st.lists(
    st.tuples(ids, ids, st.integers(1, 10), st.integers(10**9, 2 * 10**9), notes), min_size=1, max_size=12
)
separators = st.sampled_from([",", "\t", ";", "|", " "])
ends = st.sampled_from(["\n", "\r\n", "\r"])
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])


def read_content(content):
    with tempfile.TemporaryDirectory() as folder:
        return read(save(Path(folder), content))


def expected(rows):
    events = [(user, item, halves / 2, time * 10**9) for user, item, halves, time, _ in rows]
    return [
        dict(zip(["user", "item", "rating", "time"], event, strict=True), liked=True) for event in events
    ], []


def cells(rows, decimal):
    return [
        [user, item, str(halves / 2).replace(".", decimal), str(time), note]
        for user, item, halves, time, note in rows
    ]


@given(rows, separators, ends, encodings, st.sampled_from(".,"), st.permutations(range(5)), st.data())
def test_a_log_with_a_header_is_read_back(rows, separator, end, encoding, decimal, order, data):
    table = [["userId", "SKU", "Rating", "ts", "note"], *cells(rows, decimal)]
    quoting = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    # Between spaces, only quotes can show an empty field or one with a tab.
    text = as_text(
        ([row[at] for at in order] for row in table), separator, quoting=quoting or int(separator == " ")
    )
    text = data.draw(st.sampled_from(["", "Export\n", "\nRatings, week 3\n\n"])) + text
    pack = data.draw(st.sampled_from([bytes, gzip.compress]))
    assert read_content(pack(text.replace("\n", end).encode(encoding))) == expected(rows)


@given(rows, separators | st.just("::"), ends, encodings, st.sampled_from(".,"))
def test_a_log_without_a_header_is_read_back(rows, separator, end, encoding, decimal):
    text = as_text((row[:4] for row in cells(rows, decimal)), separator, end)
    assert read_content(text.encode(encoding)) == expected(rows)


@given(
    st.lists(st.text('1a ,;"\t', max_size=12).filter(lambda line: line.strip(' ,"\t')), max_size=5), st.data()
)
def test_every_line_is_kept_or_rejected(junk, data):
    lines = CLEAN.splitlines()
    for line in junk:
        # Two odd quotes would make one field of the lines between them.
        balanced = line + '"' * (line.count('"') % 2)
        lines.insert(data.draw(st.integers(1, len(lines))), balanced)
    events, rejected = read_content("\n".join(lines))
    assert len(events) + len(rejected) == len(lines) - 1
    assert len(events) >= 40


@given(
    st.binary(max_size=40) | st.text('1a.,;: "\t\n\r{}[#', max_size=40), st.sampled_from(["", "user,item\n"])
)
def test_any_content_is_read_or_refused_with_a_message(content, start):
    content = start.encode() + (content.encode() if isinstance(content, str) else content)
    with suppress(InputError):
        events, rejected = read_content(content)
        assert len(events) + len(rejected) <= len(content.splitlines())
