"""The `constraint.*` keys, and the constraints, rules and gaps by name."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from lightning_ccf.core.registry import Registry, is_custom
from lightning_ccf.core.section import Section

AUTO = "auto"
_HERE = "lightning_ccf.recommender.ccf"
CONSTRAINTS = Registry(
    "constraint.name",
    {
        "discrete": f"{_HERE}.discrete:Discrete",
        "continuous": f"{_HERE}.continuous:Continuous",
        "augmentation": f"{_HERE}.rivals:Augmentation",
        "dropout": f"{_HERE}.rivals:DropoutConsistency",
    },
    base=f"{_HERE}.constraint:Constraint",
)
RULES = Registry(
    "constraint.rule",
    {
        "keep_one": f"{_HERE}.rules:KeepOne",
        "delete_one": f"{_HERE}.rules:DeleteOne",
        "replace_random": f"{_HERE}.rules:ReplaceRandom",
        "replace_nearest": f"{_HERE}.rules:ReplaceNearest",
        "replace_earlier": f"{_HERE}.rules:ReplaceEarlier",
    },
    base=f"{_HERE}.rules:Rule",
)


class ConstraintConfig(Section):
    name: str = Field(
        "none",
        description="`none`; `auto`, which keeps each part of CCF only if it gains on validation rows; "
        f"or a kind of constraint. {CONSTRAINTS.choices}",
    )
    rule: str = Field(
        "replace_random", description=f"How a discrete counterfactual history is made. {RULES.choices}"
    )
    weight: float = Field(0.5, ge=0, description="The penalty's weight; with `adaptive`, its first value.")
    epsilon: float = Field(0.1, ge=0, description="The gap that goes unpunished.")
    n: int = Field(1, ge=1, description="Counterfactual histories for each target.")
    gap: Literal["margin", "score", "probability"] = Field("margin", description="What must hold still.")
    edit_rate: float = Field(
        0.1,
        ge=0,
        le=1,
        description="Each event's chance of an edit. A chunk gets at least one; at 0, just one.",
    )
    select: bool = Field(
        True, description="Count an edit only if the base model still recommends the target."
    )
    top_k: int = Field(
        50, ge=1, le=100, description="The rank among 100 sampled items that selection asks for."
    )
    radius: float = Field(1.0, gt=0, description="The ball that continuous perturbations stay in.")
    adaptive: bool = Field(
        False, description="Move the weight by dual ascent, until the mean gap is epsilon."
    )
    start: Literal["auto", "base", "scratch"] = Field(
        "auto",
        description="Go on from the trained base model, or constrain from the first epoch. `auto`: "
        "`scratch` for `continuous`, and otherwise `base`.",
    )
    options: dict[str, Any] = Field({}, description="Any settings of your own constraint or rule.")

    @field_validator("name")
    @classmethod
    def _known_constraint(cls, name: str) -> str:
        return CONSTRAINTS.checked(name, "none", AUTO)

    @field_validator("rule")
    @classmethod
    def _known_rule(cls, name: str) -> str:
        return RULES.checked(name)

    @model_validator(mode="after")
    def _options_have_a_reader(self) -> Self:
        if self.options and not is_custom(self.name) and not is_custom(self.rule):
            raise ValueError("options are for a constraint or rule of your own")
        return self

    @property
    def has_force(self) -> bool:
        return self.name != "none" and (self.weight > 0 or self.adaptive)
