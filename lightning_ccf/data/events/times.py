"""A column of times, in any spelling, as whole nanoseconds. No float stands between the file and the order."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events.dates import LAST_SECOND, NANOSECONDS, from_local, parse_dates
from lightning_ccf.data.reading import values
from lightning_ccf.data.reading.values import Column

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_RECENT_SECONDS = (6e8, 4.1e9)  # 1989 to 2099: narrow enough that the unit follows from the size
_PROBED = 64  # a cast that fails is slow, so each is first tried on this many values

Parsed = tuple[np.ndarray, np.ndarray]  # nanoseconds, and where they are valid


@dataclass(frozen=True)
class TimeParser:
    unit: str | None = None  # of numbers; None if they are dates like 20240131
    unit_is_set: bool = False
    day_first: bool | None = None
    pattern: str | None = None
    zone: str = "UTC"
    decimal: str | None = None

    def parse(self, column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Nanoseconds since 1970 UTC; where the time is missing; where it is there but unreadable."""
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
        if self.unit and (whole := _cast(texts, pa.int64())) is not None:
            return self._numbers(_integers(whole), 0)
        for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
            if (stamps := _cast(texts, kind)) is not None:
                return self._typed(stamps)
        numbers = texts
        is_number = values.matches(texts, r"^-?\d{1,19}(\.\d{1,18})?$")
        if is_number.sum() + texts.null_count < len(texts):
            maybe = values.matches(texts, r"^[-+]?[\d.,' \x{a0}\x{202f}]+([eE][-+]?\d{1,2})?$")
            spelled = values.with_decimal_point(texts.filter(maybe), self.decimal or ".", False)
            numbers = pc.replace_with_mask(pa.nulls(len(texts), pa.string()), pa.array(maybe), spelled)
            is_number = numbers.is_valid().to_numpy(zero_copy_only=False)
        times, valid = np.zeros(len(texts), np.int64), np.zeros(len(texts), bool)
        if not self.unit:  # eight digits are a date here, but longer numbers may still be times
            is_number &= ~values.matches(texts, r"^(\d{8}|\d{12}|\d{14}|\d{1,7})(\.0+)?$")
            texts = values.to_ids(texts)
        times[is_number], valid[is_number] = self._decimals(numbers.filter(is_number))
        if not is_number.all():
            times[~is_number], valid[~is_number] = parse_dates(
                texts.filter(~is_number), self.day_first, self.zone
            )
        return times, valid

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
        """Unless the user set the unit, a number that is a recent date only in another unit is read in it."""
        step: np.ndarray | int = UNITS[self.unit or "s"]
        seconds = whole * (step / NANOSECONDS)
        strange = (seconds < 1e8) | (seconds >= LAST_SECOND)
        if not self.unit_is_set and strange.any():
            for other in UNITS.values():
                seconds = whole * (other / NANOSECONDS)
                step = np.where(
                    strange & (seconds > _RECENT_SECONDS[0]) & (seconds < _RECENT_SECONDS[1]), other, step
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


def _cast(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        texts[:_PROBED].cast(kind)
        return texts.cast(kind)
    return None


def _integers(array: pa.Array) -> np.ndarray:
    return array.cast(pa.int64()).fill_null(0).to_numpy()


def _scaled(whole: np.ndarray, billionths: np.ndarray | int, step: np.ndarray | int) -> Parsed:
    valid = np.abs(whole * (step / NANOSECONDS)) < LAST_SECOND
    return np.where(valid, whole, 0) * step + billionths * step // NANOSECONDS, valid
