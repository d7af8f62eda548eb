"""Which encoding a file has, and its text as UTF-8."""

import codecs
from collections.abc import Iterable, Iterator

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.guess import Guess

# For a file that starts as plain ASCII: each later line is UTF-8 if it can be, and Windows-1252 if not.
UNDECIDED = "undecided"

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Windows-1252 leaves five bytes undefined; Latin-1 fills them.
_WESTERN = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))


def guess_encoding(head: bytes) -> tuple[str, Guess]:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name, Guess("data.encoding", name, "the file starts with its byte-order mark")
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 and min(even, odd) < max(even, odd) / 8:
        name = "utf-16-le" if odd > even else "utf-16-be"
        return name, Guess("data.encoding", name, "every other byte is zero")
    if head.isascii():
        reason = "the file starts as ASCII; later lines are read as UTF-8, or failing that as Windows-1252"
        return UNDECIDED, Guess("data.encoding", None, reason)
    lines = [line for line in head.splitlines() if not line.isascii()]
    if 2 * sum(map(is_utf8, lines)) >= len(lines):
        return "utf-8", Guess("data.encoding", "utf-8", "the text is valid UTF-8")
    return "cp1252", Guess("data.encoding", "cp1252", "not UTF-8, so taken as Windows-1252 or Latin-1")


def is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def keeps_line_breaks(encoding: str) -> bool:
    """Whether the raw bytes can be cut at any line feed, and each side decoded alone."""
    return encoding in (UNDECIDED, "utf-8", "utf-8-sig", "ascii") or encoding.startswith(("cp125", "iso8859"))


def lines_as_utf8(lines: bytes, encoding: str) -> bytes:
    """For the encodings that keep line breaks. A line that cannot be decoded stays invalid UTF-8."""
    if lines.isascii() or encoding.startswith("utf-8"):
        return lines
    if encoding == "cp1252":
        return _from_western(lines)
    if encoding != UNDECIDED:
        return lines.decode(encoding, "surrogateescape").encode("utf-8", "surrogateescape")
    if is_utf8(lines):
        return lines
    return b"".join(line if is_utf8(line) else _from_western(line) for line in lines.splitlines(True))


def _from_western(content: bytes) -> bytes:
    return codecs.charmap_decode(content, "strict", _WESTERN)[0].encode()


def stream_as_utf8(pieces: Iterable[bytes], encoding: str, file: InputFile) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for piece in pieces:
            yield decoder.decode(piece).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise InputError(
            f"{file} is truncated, or is not {encoding} ({error}). Set data.encoding."
        ) from error
