"""The base of every config class."""

from typing import Any

from pydantic import BaseModel, ConfigDict

_OTHER_PLACE_KEYS = ("item_features", "user_features", "user_groups", "recommender", "warm_start")


def is_place_key(name: str) -> bool:
    """Whether the value of a key with this last name is a path or an address."""
    return name.endswith("path") or name in _OTHER_PLACE_KEYS


class Section(BaseModel):
    """Immutable, and unknown keys are refused. Each field's description goes into the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def place_keys(cls) -> list[str]:
        """The keys whose values are paths or addresses."""
        return [key for key in cls.model_fields if is_place_key(key)]


def as_list(value: Any) -> list[Any]:
    """A list key's value as the command line may give it: `a,b`, a single value, or nothing."""
    if isinstance(value, str | int):
        return [part.strip() for part in str(value).split(",") if part.strip()]
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
