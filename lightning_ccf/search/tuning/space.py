"""A search space: dotted keys with the values to try, and what makes one trial better than another."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, Self, get_args

from pydantic import Field, ValidationError, field_validator, model_validator

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import PRESETS, dotted_keys, flatten, read_yaml, with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.section import Section
from lightning_ccf.core.storage import Location
from lightning_ccf.tasks import config_from

Value = bool | int | float | str | None

_SHIPPED = PRESETS / "spaces"
_INHERITED = ("objective", "limit", "control")
# Scores are comparable only on the same rows, by the same measure.
_SAME_FOR_ALL = ("task", "seed", "data", "evaluation", "scaling", "logging", "tune", "compare")


class _Conditional(Section):
    when: dict[str, Value] = Field({})

    def applies(self, settings: Mapping[str, Any]) -> bool:
        return all(settings.get(key) == value for key, value in self.when.items())


class Setting(_Conditional):
    value: Value


class Dimension(_Conditional):
    """`choices`, or a range, which holds whole numbers if both its ends are written as such."""

    choices: tuple[Value, ...] = ()
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False

    @model_validator(mode="after")
    def _choices_or_a_range(self) -> Self:
        if self.choices and self.low is None and self.high is None and not self.log:
            return self
        if self.choices or self.low is None or self.high is None:
            raise ValueError("give either a list of choices, or low and high")
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log")
        return self


class Objective(Section):
    metric: str
    mode: Literal["min", "max"]


class Limit(Section):
    metric: str
    at_most: float


class HalvingRule(Section):
    """Trials meet at `first_epoch` and at each doubling of it, if they agree on the keys in `within`."""

    first_epoch: int = Field(ge=1)
    within: tuple[str, ...] = ()


class Space(Section):
    keys: dict[str, Dimension]
    control: dict[str, Setting] = Field({})
    objective: Objective | None = None
    limit: Limit | None = None
    halving: HalvingRule | None = HalvingRule(first_epoch=3)
    default_for: str | None = None

    @field_validator("keys", "control", mode="before")
    @classmethod
    def _short_forms(cls, entries: Any, info: Any) -> Any:
        if not isinstance(entries, Mapping):
            return entries
        field = "choices" if info.field_name == "keys" else "value"
        return {key: one if isinstance(one, Mapping) else {field: one} for key, one in entries.items()}

    def without(self, keys: Collection[str]) -> "Space":
        return self.model_copy(update={"keys": {k: v for k, v in self.keys.items() if k not in keys}})

    def control_settings(self, config: RunConfig) -> dict[str, Value]:
        given = flatten(config.plain())
        return {key: setting.value for key, setting in self.control.items() if setting.applies(given)}


def changed(config: RunConfig, settings: Mapping[str, Any]) -> RunConfig:
    return config_from(with_overrides(config.plain(), settings))


def is_shipped(source: str | Mapping[str, Any] | None) -> bool:
    """Whether this names one of the package's own spaces, which a later release may change."""
    return source is None or any(file.name == f"{source}.yaml" for file in _SHIPPED.iterdir())


def load_space(
    source: str | Mapping[str, Any] | None, config: RunConfig, fixed: Collection[str] = ()
) -> Space:
    """What it does not say of the objective, the limit and the control comes from the task's own space."""
    shipped = {
        file.name.removesuffix(".yaml"): read_yaml(file.read_bytes(), file.name)
        for file in _SHIPPED.iterdir()
    }
    default = next(space for space in shipped.values() if space.get("default_for") == config.task)
    given = _read(source, shipped) if isinstance(source, str) else default if source is None else source
    try:
        space = Space.model_validate(
            {key: default[key] for key in _INHERITED if key in default} | dict(given)
        )
    except ValidationError as error:
        first = error.errors()[0]
        where, what = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise InputError(f"The search space is wrong at {where}: {what}. See docs/tuning.md.") from None
    if space.default_for not in (None, config.task):
        raise InputError(f"That search space is for a {space.default_for}, and the task is {config.task}.")
    space = space.without(fixed)
    _check(space, config)
    return space


def _read(source: str, shipped: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    if source in shipped:
        return shipped[source]
    file = Location.of(source)
    if not file.exists() or file.is_folder():
        raise InputError(
            f"{source} is neither a search space nor a YAML file. The spaces: {', '.join(sorted(shipped))}."
        )
    return read_yaml(file.read_bytes(), file)


def _check(space: Space, config: RunConfig) -> None:
    for key in (*space.keys, *space.control):
        if key.partition(".")[0] in _SAME_FOR_ALL:
            raise InputError(f"{key} cannot be searched: all trials share it. Take it out of the space.")
    known, later = flatten(config.plain()), list(space.keys)
    for key in space.halving.within if space.halving else ():
        if key not in known:
            raise InputError(f"The search space's halving.within names {key}, which is not a key.")
    for key, dimension in space.keys.items():
        for condition, wanted in dimension.when.items():
            if condition in later or condition not in known:
                raise InputError(f"{key} depends on {condition}, which is not a key or is drawn after it.")
            is_unset = known[condition] is None and condition not in space.keys
            if is_unset and wanted is not None and _number_type(config, condition):
                raise InputError(f"{key} depends on {condition}, which is unset. Set it, or search it.")
        later.remove(key)
        ends = (dimension.low, dimension.high)
        if _number_type(config, key) is int and any(isinstance(end, float) for end in ends):
            raise InputError(f"{key} takes whole numbers. Write the ends of its range without a point.")
        if _number_type(config, key) is float and all(isinstance(end, int) for end in ends):
            raise InputError(f"That range of {key} holds whole numbers only. Write its ends with a point.")
    for settings in _probes(space, config):
        try:
            changed(config, settings)
        except InputError as error:
            tried = " ".join(f"{key}={value}" for key, value in settings.items())
            raise InputError(f"The search space would try {tried}, and cannot:\n{error}") from None


def _number_type(config: RunConfig, key: str) -> type | None:
    """By the key's declaration, since an unset key has no value to tell it."""
    field = dotted_keys(type(config)).get(key)
    declared = (field.annotation, *get_args(field.annotation)) if field else ()
    return next((kind for kind in (float, int) if kind in declared), None)


def _probes(space: Space, config: RunConfig) -> Iterator[dict[str, Any]]:
    """The control, and each choice and each end of a range that the search can come to."""
    yield space.control_settings(config)
    given = flatten(config.plain())
    constant = {
        key: one.choices[0] for key, one in space.keys.items() if len(one.choices) == 1 and not one.when
    }
    for key, dimension in space.keys.items():
        needed = {name: value for name, value in dimension.when.items() if name in space.keys}
        if dimension.applies(given | needed):
            values = dimension.choices or (dimension.low, dimension.high)
            yield from (constant | needed | {key: value} for value in values)
