"""Tells a file's format and encoding from its content, never from its name."""

import codecs
import re
from collections.abc import Sequence

import chardet

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.blocks import Layout
from lightning_ccf.data.reading.delimited import sniff_delimited
from lightning_ccf.data.reading.files import ZIP_MAGIC, InputFile, Unpacking
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.json_lines import sniff_json_lines
from lightning_ccf.data.reading.parquet import sniff_parquet
from lightning_ccf.data.reading.text import TextFile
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
# A table has too little prose to tell one code page from another, so any other has to be named.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_CONTROL_SEPARATORS = bytes.maketrans(b"\x01\x1a\x1b\x1e\x1f", b"     ")  # text, though they look binary
_JSON = re.compile(r'[\s\x1e]*(?:\[\s*)?\{\s*["}]')


def sniff(file: InputFile, head_bytes: int, known_names: Sequence[str] = ()) -> Layout | None:
    """The file's layout, told from its first `head_bytes`, or None if the file holds nothing.

    `known_names` are the columns of the files before it.
    """
    with file.open() as stream:
        head = stream.read(512)
        if re.match(rb"PAR1[^0-9A-Za-z]", head):
            return sniff_parquet(file)
        if head.startswith(ZIP_MAGIC):
            return sniff_workbook(file, known_names)
        for start, what in _UNREAD.items():
            if re.match(start, head):
                raise _not_a_table(file, what)
        head += stream.read(head_bytes)
        size, raw = file.stored_size, stream.raw
        if isinstance(raw, Unpacking):
            size = size * raw.unpacked // max(raw.consumed, 1) if stream.peek(1) else raw.unpacked
    encoding = file.config.encoding or _encoding_of(head)
    if encoding is None:
        raise _not_a_table(file, "not text (if it is, set data.encoding)")
    text = TextFile(file, "utf-8" if encoding == "ascii" else codecs.lookup(encoding).name)
    guess = Guess("data.encoding", text.encoding, "the file's bytes read best so")
    guesses = [] if encoding in (file.config.encoding, "ascii") else [guess]
    if not (lines := text.head()):
        return None
    is_json = [bool(_JSON.match(line)) for line in lines[:20]]
    if _JSON.match("".join(lines)) or 2 * sum(is_json) > len(is_json):
        return sniff_json_lines(text, lines, size, guesses)
    return sniff_delimited(text, lines, size, guesses, known_names)


def _encoding_of(head: bytes) -> str | None:
    head = head.translate(_CONTROL_SEPARATORS)
    return chardet.detect(head, max_bytes=len(head) or 1, include_encodings=_ENCODINGS)["encoding"]


def _not_a_table(file: InputFile, what: str) -> InputError:
    return InputError(
        f"{file} is {what}. The formats read are CSV and the like, JSON Lines, xlsx and Parquet."
    )
