"""The `data.*` keys that say what a log's columns mean."""

import math
import re
import zoneinfo
from typing import Any, Literal

from pydantic import Field, field_validator

from lightning_ccf.data.reading.config import NO_COLUMN, SourceConfig

# Keeps the names of a log's further columns apart from ours.
CONTEXT_PREFIX = "context:"
EVENT_TYPE = "event"
# Beside an event's own columns: a hash of the rest of its source row, and whether it takes a like back.
ORIGIN, UNDOES = "origin", "undoes"
# The columns that say how an item came to be shown, each with its value for a row that does not say.
HOW_SHOWN = {"propensity": math.nan, "randomized": False}
_COLUMN = "column, by name or 0-based position. Unset: guessed."


class EventConfig(SourceConfig):
    user: int | str | None = Field(None, description=f"The user's {_COLUMN}")
    item: int | str | None = Field(None, description=f"The item's {_COLUMN}")
    rating: int | str | None = Field(None, description=f"The rating's {_COLUMN} `none`: there is none.")
    time: int | str | None = Field(None, description=f"The time's {_COLUMN} `none`: there is none.")
    event: int | str | None = Field(None, description=f"The event type's {_COLUMN} `none`: there is none.")
    propensity: int | str | None = Field(
        None,
        description="The column with the chance that the item was shown, or a gap where that is unknown. "
        "Unset: `propensity`, if it holds chances. `none`: there is none.",
    )
    randomized: int | str | None = Field(
        None,
        description="The column that says yes for the rows that were shown at random. Unset: none, "
        "but for an update, `randomized` beside `propensity`.",
    )
    context: list[str] = Field(
        [],
        description="Further columns that describe an event, such as `device,price`, for the model to read.",
    )
    positive_from: float | None = Field(
        None, description="The least rating that is a like. Unset: any rating above 0."
    )
    positive_events: list[str] | None = Field(
        None,
        description="The event types that are likes, such as `cart,purchase`. Unset: all but such as "
        "`refund` and `skip`.",
    )
    outcomes: list[str] | None = Field(
        None,
        description="Further columns in which a negative number, a 0 or a no makes an event no like, such as "
        "`quantity`. Unset: guessed from their names. `none`: there are none.",
    )
    ignored_events: list[str] = Field([], description="Event types to leave out.")
    anonymous_users: list[str] = Field(
        [], description='Ids that mean no user, such as `guest,NULL`. `""` stands for an empty cell.'
    )
    check_times: bool = Field(True, description="Reject the few rows whose times lie far from all others.")
    time_unit: Literal["s", "ms", "us", "ns"] | None = Field(
        None, description="The unit of times that are numbers. Unset: guessed from their size."
    )
    day_first: bool | None = Field(
        None, description="Whether 01/02/2024 is in February. Unset: found from the other dates."
    )
    time_format: str | None = Field(None, description="A `strptime` pattern, for times in a rare spelling.")
    time_zone: str = Field("UTC", description="The zone of times that name none, such as `Europe/Paris`.")

    @field_validator("user", "item", "rating", "time", "event", "propensity", "randomized", mode="before")
    @classmethod
    def _false_is_no_column(cls, column: Any) -> Any:
        # As an int, YAML's `time: no` would be the first column.
        if column is True:
            raise ValueError("give a column's name or position")
        return NO_COLUMN if column is False else column

    @field_validator(
        "positive_events", "ignored_events", "anonymous_users", "context", "outcomes", mode="before"
    )
    @classmethod
    def _list_of_texts(cls, values: Any) -> Any:
        if isinstance(values, str | int):
            values = str(values).split(",")
        return (
            [str(value).strip().replace('""', "") for value in values]
            if isinstance(values, list | tuple)
            else values
        )

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            return zone if re.fullmatch(r"UTC|[-+][01]\d:[0-5]\d", zone) else zoneinfo.ZoneInfo(zone).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{zone!r} is not a time zone; write one such as Europe/Paris") from None
