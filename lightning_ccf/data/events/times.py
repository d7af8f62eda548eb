"""Parses a column of times of any type to whole nanoseconds. Text never passes through a float."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events.dates import LAST_SECOND, NANOSECONDS, from_local, parse_dates
from lightning_ccf.data.reading import values
from lightning_ccf.data.reading.values import Column

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
RECENT_SECONDS = (6e8, 4.1e9)  # 1989 to 2099: narrow enough that the unit follows from the size
_PROBED = 64  # a cast that fails is slow, so each is first tried on this many values
_ISO = r"^(19|20)\d\d-[01]\d-[0-3]\d[T ][0-2]\d:[0-5]\d:[0-5]\d(\.\d{1,9})?"
_CASTS = {
    pa.int64(): r"^\d{1,18}$",
    pa.timestamp("ns"): _ISO + "$",
    pa.timestamp("ns", "UTC"): _ISO + r"(Z|[-+][01]\d:[0-5]\d)$",
}

Parsed = tuple[np.ndarray, np.ndarray]  # nanoseconds, and where they are valid


@dataclass(frozen=True)
class TimeParser:
    unit: str | None = None  # of numbers; None if they are dates like 20240131
    unit_is_fixed: bool = False
    day_first: bool | None = None
    pattern: str | None = None
    zone: str = "UTC"
    decimal: str | None = None
    label: str = "date"  # for people: a unit, `date` or `counter`

    def parse(self, column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns nanoseconds since 1970 UTC, a mask of the missing times, and one of the unreadable."""
        array = values.plain(column)
        if pa.types.is_floating(array.type):
            array = pc.if_else(pc.is_nan(array), None, array)
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            times, valid = self._typed(array)
        elif pa.types.is_duration(array.type):
            times, valid = _scaled(_integers(array.cast(pa.int64())), 0, UNITS[array.type.unit])
        elif self.unit and pa.types.is_signed_integer(array.type):
            times, valid = self._numbers(_integers(array), 0)
        elif self.unit and pa.types.is_floating(array.type):
            times, valid = self._floats(array.cast(pa.float64()).fill_null(0).to_numpy())
        else:
            is_float = pa.types.is_floating(array.type)
            array = values.to_ids(array) if is_float else values.without_missing_words(values.to_text(array))
            times, valid = self._texts(array)
        missing = array.is_null().to_numpy(zero_copy_only=False)
        return times, missing, ~valid & ~missing

    def _typed(self, array: pa.Array) -> Parsed:
        if pa.types.is_date(array.type):
            array = array.cast(pa.timestamp("ms"))
        times, valid = _scaled(_integers(array.cast(pa.int64())), 0, UNITS[array.type.unit])
        return (times if array.type.tz else from_local(times, self.zone)), valid

    def _texts(self, texts: pa.Array) -> Parsed:
        if self.pattern:
            return self._by_pattern(texts)
        casts = {kind: shape for kind, shape in _CASTS.items() if self.unit or kind != pa.int64()}
        for kind in casts:
            if parsed := self._by_cast(texts, kind):
                return parsed
        # A few odd values should not send the others down the slow road.
        for kind, shape in casts.items():
            if values.matches(texts[:_PROBED], shape).mean() > 0.5:
                usual = values.matches(texts, shape)
                if parsed := self._by_cast(texts.filter(usual), kind):
                    return _joined(usual, parsed, self._by_shape(texts.filter(~usual)))
        return self._by_shape(texts)

    def _by_cast(self, texts: pa.Array, kind: pa.DataType) -> Parsed | None:
        try:
            texts[:_PROBED].cast(kind)
            array = texts.cast(kind)
        except pa.ArrowInvalid:
            return None
        return self._numbers(_integers(array), 0) if kind == pa.int64() else self._typed(array)

    def _by_shape(self, texts: pa.Array) -> Parsed:
        numbers = texts
        is_number = values.matches(texts, r"^-?\d{1,19}(\.\d{1,18})?$")
        if is_number.sum() + texts.null_count < len(texts):
            maybe = values.matches(texts, r"^[-+]?[\d.,' \x{a0}\x{202f}]+([eE][-+]?\d{1,2})?$")
            spelled = values.with_decimal_point(texts.filter(maybe), self.decimal or ".", False)
            numbers = pc.replace_with_mask(pa.nulls(len(texts), pa.string()), pa.array(maybe), spelled)
            is_number = numbers.is_valid().to_numpy(zero_copy_only=False)
        if not self.unit:  # eight digits are a date here, but longer numbers may still be times
            is_number &= ~values.matches(texts, r"^(\d{8}|\d{12}|\d{14}|\d{1,7})(\.0+)?$")
            texts = values.to_ids(texts)
        dated = parse_dates(texts.filter(~is_number), self.day_first, self.zone)
        return _joined(is_number, self._decimals(numbers.filter(is_number)), dated)

    def _decimals(self, texts: pa.Array) -> Parsed:
        rough = texts.cast(pa.float64()).to_numpy()
        fits = (np.abs(rough) < 9.2e18) & (pc.binary_length(texts).to_numpy() < 38)
        exact = pc.if_else(fits & (np.abs(rough) > 1e-10), texts, "0").cast(pa.decimal128(38, 9), safe=False)
        whole = exact.cast(pa.int64(), safe=False).to_numpy()
        # The low word of the decimal and the product both wrap, so their difference is exact.
        low_words = np.frombuffer(exact.buffers()[1] or b"", np.int64)[: 2 * len(exact) : 2]
        times, valid = self._numbers(whole, low_words - whole * NANOSECONDS)
        return times, valid & fits

    def _floats(self, numbers: np.ndarray) -> Parsed:
        fits = np.abs(numbers) < 9.2e18
        fraction, whole = np.modf(np.where(fits, numbers, 0))
        # A float64 holds 16 digits: beside a date in seconds, those past the microsecond are noise.
        digits = 10.0 ** np.clip(15 - np.floor(np.log10(np.maximum(np.abs(whole), 1))), 0, 9)
        billionths = np.rint(np.rint(fraction * digits) / digits * NANOSECONDS).astype(np.int64)
        times, valid = self._numbers(whole.astype(np.int64), billionths)
        return times, valid & fits

    def _numbers(self, whole: np.ndarray, billionths: np.ndarray | int) -> Parsed:
        """Unless the unit is fixed, a number that is a recent date only in another unit is read in it."""
        step: np.ndarray | int = UNITS[self.unit or "s"]
        seconds = whole * (step / NANOSECONDS)
        strange = (seconds < 1e8) | (seconds >= LAST_SECOND)
        if not self.unit_is_fixed and strange.any():
            for other in UNITS.values():
                seconds = whole * (other / NANOSECONDS)
                step = np.where(
                    strange & (seconds > RECENT_SECONDS[0]) & (seconds < RECENT_SECONDS[1]), other, step
                )
        return _scaled(whole, billionths, step)

    def _by_pattern(self, texts: pa.Array) -> Parsed:
        import pandas as pd

        try:
            stamps = pd.to_datetime(texts.to_pandas(), format=self.pattern, errors="coerce", utc=True)
        except ValueError as error:
            raise InputError(f"data.time_format is not a strptime pattern: {error}") from error
        array = pa.array(stamps)
        names_zone = "%z" in str(self.pattern).lower()
        times, valid = self._typed(array if names_zone else array.cast(pa.timestamp(array.type.unit)))
        return times, valid & stamps.notna().to_numpy()


def _joined(is_first: np.ndarray, first: Parsed, second: Parsed) -> Parsed:
    times, valid = np.zeros(len(is_first), np.int64), np.zeros(len(is_first), bool)
    times[is_first], valid[is_first] = first
    times[~is_first], valid[~is_first] = second
    return times, valid


def _integers(array: pa.Array) -> np.ndarray:
    return array.cast(pa.int64()).fill_null(0).to_numpy()


def _scaled(whole: np.ndarray, billionths: np.ndarray | int, step: np.ndarray | int) -> Parsed:
    valid = np.abs(whole * (step / NANOSECONDS)) < LAST_SECOND
    return np.where(valid, whole, 0) * step + billionths * step // NANOSECONDS, valid
