"""The forecaster's settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lightning_ccf.core.config import RunConfig, TrainConfig
from lightning_ccf.core.section import Section
from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.reading.config import SourceConfig

DEFAULT_A = 0.5
WORST_SHARE = 0.2
# These take effect after training, so a trained model can be given others.
REPAIR_KEYS = ("repair", "repair_groups", "repair_depth", "repair_rate")
APPLIED_LATER = ("a", "worst_group", "recalibration", "group", *REPAIR_KEYS)
_NOT_OF_PREPARATION = {"path", "test_path", "recommender", "dataset", "fill_missing"}

# What a key is unless it is set. `paic` has its authors' values.
_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "dial": {
        "forecaster": {},
        "train": {"max_epochs": 60, "learning_rate": 0.01},
    },
    "paic": {
        "forecaster": {"width": 100, "depth": 3, "dropout": 0.5},
        "train": {"max_epochs": 2000, "patience": 100, "batch_size": 128, "learning_rate": 0.0001},
    },
}


def _as_names(value: Any) -> Any:
    if isinstance(value, str | int):
        value = [name.strip() for name in str(value).split(",") if name.strip()]
    return [str(name) for name in value] if isinstance(value, list | tuple) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
_DIRECTIONS = {
    **dict.fromkeys(("up", "increasing", "rising", "+", "+1", "1"), "up"),
    **dict.fromkeys(("down", "decreasing", "falling", "-", "-1"), "down"),
}


def _as_directions(value: Any) -> Any:
    """A mapping, or names that each have a direction, as `COLUMN:up` and `COLUMN:down`."""
    entries = (
        [f"{name}:{way}" for name, way in value.items()] if isinstance(value, Mapping) else _as_names(value)
    )
    if not isinstance(entries, list):
        return entries
    pairs = [
        (name.strip(), way.strip().lower()) for name, _, way in (each.rpartition(":") for each in entries)
    ]
    for entry, (name, way) in zip(entries, pairs, strict=True):
        if not name or way not in _DIRECTIONS:
            raise ValueError(f"{entry!r} is neither COLUMN:up nor COLUMN:down")
    return [f"{name}:{_DIRECTIONS[way]}" for name, way in pairs]


class TableConfig(SourceConfig):
    test_path: str | None = Field(None, description="A table to test on, in place of a share of `path`.")
    recommender: str | None = Field(
        None, description="A recommender's run, in place of `path`: forecast its users' ratings."
    )
    target: int | str | None = Field(
        None, description="The column to forecast, by name or position. Unset: `target`, `y` or `label`."
    )
    id: int | str | None = Field(
        None, description="The column that names a row and decides its `r`. Unset: `id`, if there is one."
    )
    user: int | str | None = Field(
        None, description="Rows that share this column's value are not independent, and stay in one split."
    )
    positive: str | None = Field(
        None, description="Of a target with two values, the one that means yes. Unset: the later when sorted."
    )
    time: int | str | None = Field(None, description="The column of dates or numbers that orders the rows.")
    split: Literal["auto", "random", "time"] = Field(
        "auto", description="`time` tests on the latest rows. `auto` is `time` if `data.time` is set."
    )
    weight: int | str | None = Field(
        None, description="The column with each row's weight in training, repair and the audit."
    )
    exposure: int | str | None = Field(
        None, description="The column with each row's time at risk, to which its mean is proportional."
    )
    bounds: Literal["auto", "none"] | tuple[float | None, float | None] = Field(
        "auto",
        description="`[LOW, HIGH]` of the target; `null` or `auto` finds them. `none`: no limits at all.",
    )
    day_first: bool | None = Field(
        None, description="Whether 01/02/2024 is in February. Unset: found from the other dates."
    )
    time_zone: str | None = Field(
        None, description="The zone whose clocks times are read on. Unset: the one that they name, if any."
    )
    match_case: bool = Field(False, description="Whether `Yes` and `yes` are different categories.")
    hidden: Names = Field((), description="Columns that the audit sees and the model does not.")
    ignore: Names = Field((), description="Columns that nothing reads.")
    categorical: Names = Field((), description="Columns of numbers that are labels, such as postal codes.")
    legitimate: Names = Field(
        (), description="Real features that look like a serial number, or seem to give the target away."
    )
    target_kind: Literal["auto", "continuous", "discrete"] = Field(
        "auto", description="`discrete` is for stars and counts; `auto` picks it for few or tied values."
    )
    validation_share: float = Field(0.15, gt=0, lt=1, description="The share of rows that make choices.")
    test_share: float = Field(0.2, gt=0, lt=1, description="The share of rows that are scored and audited.")
    fill_missing: bool = Field(
        False, description="At forecast time, take the median for a gap in a column that never had one."
    )

    @field_validator("positive", mode="before")
    @classmethod
    def _as_word(cls, value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool) else value

    @field_validator("bounds", mode="before")
    @classmethod
    def _as_pair(cls, value: Any) -> Any:
        if isinstance(value, str) and "," in value:
            return [None if end.strip() in ("", "null") else end for end in value.split(",")]
        return value

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        return zone and EventConfig(time_zone=zone).time_zone

    @property
    def splits_by_time(self) -> bool:
        return self.time is not None and self.split != "random"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.split == "time" and self.time is None:
            raise ValueError("split=time needs a column; add data.time=COLUMN")
        low, high = self.bounds if isinstance(self.bounds, tuple) else (None, None)
        if low is not None and high is not None and low >= high:
            raise ValueError("bounds are [LOW, HIGH], and LOW must be the smaller")
        if self.validation_share + (0 if self.test_path else self.test_share) >= 1:
            raise ValueError("validation_share and test_share leave no rows to train on; lower them")
        if self.recommender:
            unused: tuple[str, ...] = (
                "path",
                "test_path",
                "dataset",
                "target",
                "id",
                "user",
                "ignore",
                "categorical",
            )
            unused += ("positive", "time", "weight", "exposure", "legitimate")
            if given := [key for key in unused if getattr(self, key) not in (None, ())]:
                raise ValueError(f"data.recommender makes the table itself; leave data.{given[0]} out")
        return self


class ModelConfig(Section):
    name: Literal["dial", "paic"] = Field(
        "dial", description="`paic` is the paper's forecaster; `dial` randomizes a likelihood model."
    )
    alpha: float = Field(0.1, gt=0, le=1, description="`paic`: the weight of NLL. 1 does not randomize.")
    a: float | None = Field(
        None, gt=0, le=1, description=f"`dial`: 1 does not randomize, less is wider. Unset: {DEFAULT_A}."
    )
    worst_group: float | None = Field(
        None, gt=0, lt=0.5, description="`dial`: choose `a` for this error of the worst 20% of the rows."
    )
    recalibration: Literal["none", "global", "group"] = Field(
        "none", description="Isotonic recalibration on validation rows: of all, or within each `group`."
    )
    group: str | None = Field(None, description="The column for `recalibration=group`.")
    repair: bool = Field(True, description="`dial`: correct groups that are off on the validation rows.")
    repair_groups: Names = Field(
        (), description="More columns whose groups are repaired. A hidden one is then needed to forecast."
    )
    repair_depth: int = Field(
        4, ge=0, le=8, description="The most conditions in a group that repair searches for. 0: no search."
    )
    repair_rate: float = Field(
        0.15, gt=0, le=1, description="The share of a searched group's error that one round corrects."
    )
    monotone: Annotated[tuple[str, ...], BeforeValidator(_as_directions)] = Field(
        (), description="`dial`: features that move the forecast only one way, such as `debt:up,income:down`."
    )
    refit: bool = Field(
        True,
        description="Serve a second model that learns the test rows too. Otherwise serve the tested one.",
    )
    # Only a stored model's config names a network, if its own has been retired since.
    network: str | None = Field(None, exclude_if=lambda name: name is None)
    members: int = Field(4, ge=1, description="`dial`: the networks in the ensemble.")
    width: int = Field(64, ge=1, description="Units in a hidden layer; 100 for `paic` unless set.")
    depth: int = Field(3, ge=1, description="Hidden layers.")
    dropout: float = Field(0.1, ge=0, lt=1, description="The dropout rate; 0.5 for `paic` unless set.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.a is not None and self.worst_group is not None:
            raise ValueError("a and worst_group both set the dial; set one of them to null")
        if self.recalibration == "group" and not self.group:
            raise ValueError("recalibration=group needs a column; add forecaster.group=COLUMN")
        if self.name == "paic" and self.monotone:
            raise ValueError("paic cannot keep a feature monotone; use name=dial")
        if self.name == "paic" and self.depth < 2:
            raise ValueError("paic joins r to its second layer, so depth must be 2 or more")
        return self

    def trained_settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={*APPLIED_LATER, "refit", *["alpha"] * (self.name == "dial")})

    @property
    def is_ensemble(self) -> bool:
        return self.name == "dial" and self.network is None

    @property
    def repairs(self) -> bool:
        return self.repair and self.name == "dial"

    def ignored(self) -> list[str]:
        """A line for each key that is set and has no effect."""
        others = {"alpha"} if self.name == "dial" else {"a", "worst_group", "repair_groups"}
        keys = self.model_dump(include=others, exclude_defaults=True)
        lines = [f"forecaster.{key} has no effect with forecaster.name={self.name}." for key in keys]
        if self.group and self.recalibration != "group":
            lines.append("forecaster.group has no effect without forecaster.recalibration=group.")
        if self.repair_groups and not self.repair:
            lines.append("forecaster.repair_groups has no effect without forecaster.repair=true.")
        return lines


class AuditConfig(Section):
    groups: Names = Field(
        (), description="Columns audited by name. Unset: `data.hidden`, and features with few values."
    )
    epsilon: float = Field(
        0.1, gt=0, lt=0.5, description="The certificate's tolerance. Fix it before seeing the test rows."
    )
    confidence: float = Field(
        0.95, ge=0.5, lt=1, description="Of the certificate, and that a perfect forecaster raises no alarm."
    )
    threshold: float | None = Field(
        None, description="For decisions: a target above this is bad. Unset: yes, or the top quarter."
    )
    tolerated_chance: float = Field(
        0.25, gt=0, lt=1, description="For decisions: approve a row up to this chance of a bad target."
    )


class ForecasterTrainConfig(TrainConfig):
    batch_size: int | None = Field(  # type: ignore[assignment]
        None, ge=1, description="Rows in a step, over all workers. Unset: from 256 up, by the table's size."
    )
    patience: int | None = Field(  # type: ignore[assignment]
        None,
        ge=1,
        description="A stage stops after this many epochs without progress. Unset: from 10 down to 3, by the "
        "table's size.",
    )


class ForecasterConfig(RunConfig):
    task: Literal["forecaster"] = Field("forecaster", description="`recommender` or `forecaster`.")
    data: TableConfig = TableConfig()
    train: ForecasterTrainConfig = ForecasterTrainConfig()
    forecaster: ModelConfig = ModelConfig()
    evaluation: AuditConfig = AuditConfig()

    @model_validator(mode="before")
    @classmethod
    def _defaults_by_name(cls, settings: Any) -> Any:
        forecaster = settings.get("forecaster", {}) if isinstance(settings, Mapping) else None
        if not isinstance(forecaster, Mapping):
            return settings
        filled = dict(settings)
        for section, defaults in _DEFAULTS.get(str(forecaster.get("name", "dial")), {}).items():
            if isinstance(given := filled.get(section, {}), Mapping):
                filled[section] = {**defaults, **given}
        return filled

    @model_validator(mode="after")
    def _exposure_needs_the_dial(self) -> Self:
        if self.data.exposure is not None and self.forecaster.name == "paic":
            raise ValueError("paic takes no data.exposure; use forecaster.name=dial")
        return self

    def preparation_settings(self) -> dict[str, Any]:
        settings = self.data.model_dump(mode="json", exclude=_NOT_OF_PREPARATION)
        settings["test_path"] = self.data.test_path and "given"
        return {"seed": self.seed} | {f"data.{key}": value for key, value in settings.items()}

    def named_columns(self) -> list[tuple[str, str]]:
        """Each key that names a column to group by, with that name."""
        recalibrated = [self.forecaster.group or ""] if self.forecaster.recalibration == "group" else []
        return [
            *(("forecaster.group", name) for name in recalibrated),
            *(("forecaster.repair_groups", name) for name in self.forecaster.repair_groups),
            *(("evaluation.groups", name) for name in self.evaluation.groups),
        ]
