"""The `evaluation.*` keys."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from lightning_ccf.core.section import Section, as_list

# The length of the list that exposure, stability and regret are measured on.
LIST_LENGTH = 10
# A per-user column `weight:NAME` weights the column `NAME` in its mean over users.
WEIGHT_PREFIX = "weight:"


class EvaluationConfig(Section):
    candidates: Literal["auto", "catalogue", "sampled", "rated"] = Field(
        "auto",
        description="Rank the whole catalogue, the targets against 100 items the user never met, or "
        "the user's held-out rated items. `auto`: `rated` with dislikes and `data.test_path` or "
        "`data.randomized`, else `catalogue`.",
    )
    k: tuple[PositiveInt, ...] = Field((1, 5, 10), description="Cut-offs of the metrics; 10 is always one.")
    goal: str | None = Field(
        None,
        description="The validation metric that picks the best epoch. "
        "Unset: `auc` for `rated`, else `ndcg@10`.",
    )
    exclude_seen: bool | None = Field(
        None,
        description="Leave a user's earlier items out of the ranking. Unset: yes, unless a twentieth of the "
        "log's likes are repeats.",
    )
    sample_users: int = Field(
        20_000, ge=1, description="About this many users serve early stopping, stability and regret."
    )
    max_users: int | None = Field(
        100_000, ge=1, description="Score about this many users of each held-out split. `null`: all."
    )
    do_alpha: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The observed history's share in the do-expectation; 1 is the plain score. "
        "Unset: 1, unless `constraint.name=auto` kept the do-expectation.",
    )
    do_n: int = Field(4, ge=1, description="Counterfactual histories in the do-expectation.")
    do_rule: Literal["earlier", "shuffle"] | None = Field(
        None,
        description="`earlier` takes the user's own earlier histories, in one pass. `shuffle` reorders the "
        "events. Unset: `constraint.rule`.",
    )
    probe_users: int = Field(
        1000,
        ge=0,
        description="About this many users are probed with accidental events. 0: none.",
    )
    check_served: bool = Field(
        True, description="Fail a run whose newest events make the lists collapse, or change without cause."
    )
    name_users: bool = Field(False, description="Give the ids of the report's example users.")

    @field_validator("k", mode="before")
    @classmethod
    def _commas_make_a_list(cls, value: Any) -> Any:
        return as_list(value)

    @property
    def excludes_seen(self) -> bool:
        return self.exclude_seen is not False

    def what_validation_reads(self) -> dict[str, Any]:
        return self.model_dump(include={"candidates", "k", "goal", "exclude_seen", "sample_users"})

    @property
    def cutoffs(self) -> list[int]:
        return sorted({LIST_LENGTH, *self.k})

    @property
    def ranking_metrics(self) -> list[tuple[str, int]]:
        """(name, cut-off) pairs. At 1 the others would only repeat the hit rate."""
        names = ("ndcg", "hit", "recall", "mrr")
        return [(name, k) for name in names for k in self.cutoffs if k > 1 or name == "hit"]

    @model_validator(mode="after")
    def _goal_is_measured(self) -> Self:
        measured = ["auc", *(f"{name}@{k}" for name, k in self.ranking_metrics)]
        if self.goal not in (None, *measured):
            raise ValueError(f"goal {self.goal!r} is not measured; use one of {', '.join(measured)}")
        return self
