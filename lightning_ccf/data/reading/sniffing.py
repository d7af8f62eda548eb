"""Which format a file has, by its content and never by its name."""

import re
from collections.abc import Sequence

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading import encodings
from lightning_ccf.data.reading.blocks import Layout
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.delimited import sniff_delimited
from lightning_ccf.data.reading.files import ZIP_MAGIC, InputFile, check_width
from lightning_ccf.data.reading.json_lines import sniff_json_lines
from lightning_ccf.data.reading.parquet import sniff_parquet
from lightning_ccf.data.reading.streams import Head, read_head
from lightning_ccf.data.reading.text_file import Lines, TextFile, normalised
from lightning_ccf.data.reading.workbook import sniff_workbook

_UNREAD = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel file",
    rb"ARROW1|FEA1": "an Arrow or Feather file",
    rb"SQLite format 3": "an SQLite database",
    rb"\x80[\x02-\x05]": "a pickle, which could run code",
    rb"%PDF-": "a PDF",
    rb"(?s).{257}ustar[ \0]": "a tar archive; unpack it",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML",
    rb"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}
_JSON = re.compile(rb'[\s\x1e]*(?:\[\s*)?\{\s*["}]')
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def sniff(file: InputFile, config: SourceConfig, known_names: Sequence[str] = ()) -> Layout | None:
    """None for a file that holds nothing. `known_names` are the columns of the files before it."""
    head = read_head(file, config)
    layout: Layout | None
    if head.content.startswith(b"PAR1") and not head.content[4:5].isalnum():
        layout = sniff_parquet(file, config)
    elif head.content.startswith(ZIP_MAGIC):
        layout = sniff_workbook(file, config, known_names)
    else:
        layout = _sniff_text(file, config, head, known_names)
    if layout:
        check_width(file, config, layout.width)
    return layout


def _not_a_table(file: InputFile, what: str) -> InputError:
    return InputError(
        f"{file} is {what}. The formats read are CSV and the like, JSON Lines, xlsx and Parquet."
    )


def _sniff_text(
    file: InputFile, config: SourceConfig, head: Head, known_names: Sequence[str]
) -> Layout | None:
    for start, what in _UNREAD.items():
        if re.match(start, head.content):
            raise _not_a_table(file, what)
    encoding, guess = encodings.guess_encoding(head.content)
    guesses = [] if config.encoding else [guess]
    text = TextFile(file, config, config.encoding or encoding, head.is_packed)
    content = _head_lines(text, head)
    if not content.strip():
        return None
    if len(_CONTROL.findall(content[:4096].replace(b"\x01", b""))) > len(content[:4096]) / 25:
        raise _not_a_table(file, "not text (if it is, set data.encoding)")
    lines = Lines.of(content, 1)
    first_lines = content.split(b"\n", 20)[:20]
    if _JSON.match(content) or 2 * sum(bool(_JSON.match(line)) for line in first_lines) >= len(first_lines):
        return sniff_json_lines(text, lines, head.size, guesses)
    return sniff_delimited(text, lines, head.size, guesses, known_names)


def _head_lines(text: TextFile, head: Head) -> bytes:
    """The first whole lines, as UTF-8."""
    if encodings.keeps_line_breaks(text.encoding):
        content = normalised(head.content, text.encoding)
        if not head.is_whole:
            content = content[: content.rfind(b"\n", 0, -1) + 1]
        enough = len(content.strip().splitlines()) > 50 + (text.config.skip_rows or 0)
        if enough or (head.is_whole and len(content) <= text.config.max_line_bytes):
            return content
    content = b""
    for lines, _ in text.chunks():
        content += lines.content
        if content.strip() and lines.first + len(lines) > 2 + (text.config.skip_rows or 0):
            break
    return content
