"""The size and kind of a simulation."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from lightning_ccf.core.errors import InputError

LOGGERS = ("embedding", "mixed", "rules")
FORMATS = ("parquet", "csv")
_EVENTS_PER_USER = 40
_LEAST_ITEMS = 20
_GREATEST_STRENGTH = 10
_MOST_ITEMS = 100_000_000


@dataclass(frozen=True)
class Strengths:
    """The optional edges of the causal graph. A strength of 0 removes its edge."""

    mood: float = 0.0
    selection: float = 0.0
    accidents: float = 0.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            most = 1 if name == "accidents" else _GREATEST_STRENGTH
            if not isinstance(value, int | float) or not 0 <= value <= most:
                raise InputError(f"`{name}` must be a number from 0 to {most}, and is {value!r}.")

    def in_force(self) -> dict[str, float]:
        return {name: float(value) for name, value in asdict(self).items() if value}


ALL_ZERO = Strengths()


@dataclass(frozen=True)
class Simulation:
    rows: int
    users: int
    items: int
    seed: int
    logger: str
    format: str
    strengths: Strengths = ALL_ZERO

    @classmethod
    def of(
        cls,
        rows: int,
        users: int | None,
        items: int | None,
        seed: int,
        logger: str,
        format: str,
        strengths: Strengths = ALL_ZERO,
    ) -> "Simulation":
        _check_count("rows", rows, 1)
        users = math.ceil(rows / _EVENTS_PER_USER) if users is None else users
        items = max(_LEAST_ITEMS, round(2.5 * math.sqrt(rows))) if items is None else items
        _check_count("users", users, 1)
        _check_count("items", items, _LEAST_ITEMS)
        _check_count("seed", seed, 0)
        if users > rows:
            raise InputError(f"{rows:,} rows cannot give {users:,} users an event each. Ask for fewer users.")
        if items > _MOST_ITEMS:
            raise InputError(f"The catalogue is held in memory: ask for {_MOST_ITEMS:,} items or fewer.")
        for name, value, choices in (("logger", logger, LOGGERS), ("format", format, FORMATS)):
            if value not in choices:
                raise InputError(f"There is no {name} {value!r}. Choose one of {', '.join(choices)}.")
        return cls(rows, users, items, seed, logger, format, strengths)

    def options(self) -> dict[str, Any]:
        """As simulation.json holds them, without the strengths that are 0."""
        plain = {name: value for name, value in asdict(self).items() if name != "strengths"}
        return plain | self.strengths.in_force()


def _check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise InputError(f"`{name}` must be a whole number, {least} or more, and is {value!r}.")
