"""The `data.*` keys of reading that both tasks share."""

import codecs
from typing import Literal

from pydantic import Field, field_validator

from lightning_ccf.core.config import DataConfig

NO_COLUMN = "none"
WHITESPACE = "whitespace"
SEPARATOR_NAMES = {"comma": ",", "tab": "\t", "semicolon": ";", "pipe": "|"}
MOST_LINE_BYTES, _MOST_COLUMNS = 2**20, 4096
_COLUMN_KEYS = ("user", "item", "rating", "time", "event", "propensity", "randomized", "target", "id")


class SourceConfig(DataConfig):
    dataset: Literal["ml-100k", "coat", "crime"] | None = Field(
        None, description="A public data set, found in `LCCF_DATA_DIR` or downloaded, if `path` is unset."
    )
    separator: str | None = Field(
        None,
        description="`comma`, `tab`, `semicolon`, `pipe`, `whitespace` or the text itself. Unset: guessed.",
    )
    encoding: str | None = Field(None, description="Such as `utf-8` or `cp1251`. Unset: guessed.")
    header: bool | None = Field(None, description="Whether a row names the columns. Unset: guessed.")
    skip_rows: int | None = Field(None, ge=0, description="Title lines above the table. Unset: guessed.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark. Unset: guessed.")
    sheet: int | str | None = Field(None, description="A workbook's sheet, by name or 0-based position.")
    max_rejected_share: float = Field(
        0.05, ge=0, le=1, description="The run stops if a larger share of the rows cannot be read."
    )
    check_size: bool = Field(
        True,
        description="Refuse a line of over 1 MiB, over 4,096 columns, and a file that unpacks to over "
        "128 GiB, or to over 32 MiB and 200 times its size.",
    )

    @property
    def max_line_bytes(self) -> int:
        # Even unchecked, a line must fit an Arrow string with its neighbours.
        return MOST_LINE_BYTES if self.check_size else 2**28

    @property
    def max_columns(self) -> int:
        return _MOST_COLUMNS if self.check_size else 2**28

    def named_columns(self) -> list[str]:
        """The names and positions that keys give. They are looked for beyond a file's first lines."""
        given = (getattr(self, key, None) for key in _COLUMN_KEYS)
        return [str(value) for value in given if value not in (None, NO_COLUMN)]

    @field_validator("separator")
    @classmethod
    def _separator_by_name(cls, separator: str | None) -> str | None:
        if separator is None:
            return None
        if separator in (" ", "space", "spaces", r"\s+"):
            return WHITESPACE
        if not separator or set(separator) & set('"\r\n'):
            raise ValueError("a separator cannot be empty, a quote or a line break")
        return {**SEPARATOR_NAMES, r"\t": "\t"}.get(separator, separator)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        if encoding is None:
            return None
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding; try utf-8, utf-16 or cp1252") from None
        return codecs.lookup(encoding).name
