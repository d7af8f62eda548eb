"""The settings of `lccf compare`."""

import re
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from lightning_ccf.core.section import Section

POPULARITY = "popularity"


class Arm(Section):
    settings: dict[str, Any] = Field({}, description="Dotted keys that make the arm. They are not searched.")
    space: str | dict[str, Any] | None = Field(None, description="What its trials search. Unset: nothing.")
    builds_on: str | None = Field(None, description="An earlier arm whose tuned values it starts from.")
    control: bool = Field(False, description="Whether the other arms may be measured against it.")


_PLAIN = {"constraint.name": "none", "loss.ips": False, "train.extra_stage": False}
# Every arm but `base` trains for two stages, so that none wins by training longer.
_LONGER = _PLAIN | {"train.extra_stage": True}


def _constrained(name: str, space: str | None, **more: Any) -> Arm:
    settings = {"constraint.name": name, "constraint.start": "base"} | {
        f"constraint.{k}": v for k, v in more.items()
    }
    return Arm(settings=_PLAIN | settings, space=space, builds_on="base")


STANDARD_ARMS = {
    "base": Arm(settings=_PLAIN, space="training", control=True),
    "longer": Arm(settings=_LONGER, space="training", builds_on="base", control=True),
    "ips": Arm(settings=_LONGER | {"loss.ips": True}, space="propensity", builds_on="base"),
    "augmentation": _constrained("augmentation", "augmentation", select=False),
    "dropout": _constrained("dropout", "dropout"),
    "discrete": _constrained("discrete", "constraint"),
    "continuous": _constrained("continuous", "constraint"),
}


class CompareConfig(Section):
    seeds: int = Field(3, ge=2, description="Training runs of each arm, from `seed` upwards.")
    trials: int = Field(6, ge=1, description="Each arm's trials on validation rows. 1 tunes nothing.")
    arms: tuple[str, ...] | dict[str, Arm] = Field(
        tuple(STANDARD_ARMS),
        description="Names of standard arms, or your own arms by name. Popularity is always scored too.",
    )

    @field_validator("arms", mode="before")
    @classmethod
    def _commas_make_a_list(cls, arms: Any) -> Any:
        return arms.split(",") if isinstance(arms, str) else arms

    @property
    def named_arms(self) -> dict[str, Arm]:
        if isinstance(self.arms, dict):
            return self.arms
        return {name: arm for name, arm in STANDARD_ARMS.items() if name in self.arms}

    @model_validator(mode="after")
    def _arms_fit_together(self) -> Self:
        if not isinstance(self.arms, dict) and (unknown := set(self.arms) - set(STANDARD_ARMS)):
            raise ValueError(f"{min(unknown)!r} is no standard arm; use {', '.join(STANDARD_ARMS)}")
        earlier: list[str] = []
        for name, arm in self.named_arms.items():
            if name == POPULARITY or not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
                raise ValueError(
                    f"an arm cannot be named {name!r}; use a-z, 0-9, - and _, and not {POPULARITY}"
                )
            if arm.builds_on not in (None, *earlier):
                raise ValueError(f"the arm {name} builds on {arm.builds_on}, which must come before it")
            earlier.append(name)
        if not any(arm.control for arm in self.named_arms.values()):
            raise ValueError("no arm is a control; give one `control: true`")
        return self
