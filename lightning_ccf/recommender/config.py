"""The recommender's settings."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from lightning_ccf.core.config import RunConfig, TrainConfig
from lightning_ccf.core.section import Section
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.recommender.backbones.registry import BACKBONES, is_custom
from lightning_ccf.recommender.compare_config import CompareConfig

# The length of the list that exposure, stability and regret are measured on.
LIST_LENGTH = 10


class BackboneConfig(Section):
    name: str = Field(
        "gru4rec", description=f"One of {', '.join(BACKBONES.names)}; or your own, as `package.module:Class`."
    )
    dim: int = Field(64, ge=2, description="The size of item vectors and states.")
    max_history: int = Field(50, ge=1, description="The latest events that a score reads; a chunk's length.")
    dropout: float = Field(0.2, ge=0, lt=1, description="Dropout on embedded events and on states.")
    layers: int = Field(1, ge=1, description="Layers of `gru4rec` and `sasrec`.")
    heads: int = Field(2, ge=1, description="Attention heads of `sasrec`.")
    options: dict[str, Any] = Field({}, description="Any settings of your own backbone.")

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in BACKBONES.names and not is_custom(name):
            raise ValueError(f"{name!r} is unknown; use {', '.join(BACKBONES.names)} or package.module:Class")
        return name

    @model_validator(mode="after")
    def _settings_fit_the_backbone(self) -> Self:
        if self.name == "sasrec" and self.dim % self.heads:
            raise ValueError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")
        if self.options and not is_custom(self.name):
            raise ValueError(f"{self.name} takes no options; they are for a backbone of your own")
        if self.layers > 1 and self.name not in ("gru4rec", "sasrec") and not is_custom(self.name):
            raise ValueError(f"{self.name} has no layers to stack; leave layers at 1")
        return self


class LossConfig(Section):
    name: Literal["auto", "softmax", "sampled_softmax", "pairwise", "pointwise"] = Field(
        "auto",
        description="`auto`: `pointwise` where rated items are ranked; else `pairwise` for a backbone whose "
        "score is no dot product; else `softmax` up to 1,000 items and `sampled_softmax` above.",
    )
    negatives: int = Field(256, ge=1, description="Items that `sampled_softmax` draws at each step.")
    ips: bool = Field(False, description="Weight each target by its inverse propensity, self-normalised.")
    propensity_power: float = Field(
        0.5, ge=0, description="Without `data.propensity`, it is (item's events / the most) to this power."
    )
    propensity_floor: float = Field(0.01, gt=0, le=1, description="Lower propensities are raised to this.")


class ConstraintConfig(Section):
    name: Literal["none", "discrete", "continuous"] = Field("none", description="The kind of constraint.")
    rule: Literal["keep_one", "delete_one", "replace_random", "replace_nearest"] = Field(
        "replace_random", description="How a discrete counterfactual history is made."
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
    tries: int = Field(2, ge=1, description="Edits tried for a chunk in which no target survives selection.")
    radius: float = Field(1.0, gt=0, description="The ball that continuous perturbations stay in.")
    adaptive: bool = Field(
        False, description="Move the weight by dual ascent, until the mean gap is epsilon."
    )
    adaptive_rate: float = Field(0.01, gt=0, description="The step size of that ascent.")
    start: Literal["auto", "base", "scratch"] = Field(
        "auto",
        description="Go on from the trained base model, or constrain from the first epoch. `auto`: "
        "`base` for `discrete`, `scratch` for `continuous`.",
    )

    @property
    def reads_base(self) -> bool:
        return self.name == "discrete" and (self.select or self.rule == "replace_nearest")

    @property
    def starts_from_base(self) -> bool:
        return self.start == "base" or (self.start == "auto" and self.name == "discrete")

    @property
    def has_force(self) -> bool:
        return self.name != "none" and (self.weight > 0 or self.adaptive)


class RecommenderTrainConfig(TrainConfig):
    extra_stage: bool = Field(
        False,
        description="Give an unconstrained model the second stage too: the control trained equally long.",
    )
    sparse_items: bool | None = Field(
        None,
        description="Update and exchange only the item rows that a step touches. Unset: above 5,000 items.",
    )
    warm_start: str | None = Field(None, description="A run whose model gives the first weights.")


class EvaluationConfig(Section):
    candidates: Literal["auto", "catalogue", "sampled", "rated"] = Field(
        "auto",
        description="Rank the whole catalogue, the targets against 100 items the user never met, or "
        "the user's held-out rated items. `auto`: `rated` with `data.test_path` and dislikes, else "
        "`catalogue`.",
    )
    k: tuple[PositiveInt, ...] = Field((1, 5, 10), description="Cut-offs of the metrics; 10 is always one.")
    goal: str | None = Field(
        None,
        description="The validation metric that picks the best epoch. "
        "Unset: `auc` for `rated`, else `ndcg@10`.",
    )
    exclude_seen: bool = Field(
        True, description="Leave a user's earlier items out of the catalogue's ranking."
    )
    sample_users: int = Field(
        20_000, ge=1, description="About this many users serve early stopping, stability and regret."
    )
    max_users: int | None = Field(
        None, ge=1, description="Score about this many users at the end. Unset: all."
    )
    baselines: tuple[Literal["item_knn", "user_knn"], ...] = Field(
        (), description="Scored beside the model, as popularity always is."
    )
    do_alpha: float = Field(
        1.0,
        ge=0,
        le=1,
        description="The observed history's share in the do-expectation; 1 is the plain score.",
    )
    do_n: int = Field(4, ge=1, description="Counterfactual histories in the do-expectation.")
    simpson_min_feedback: int = Field(
        10, ge=1, description="Events that an item needs in every group to count for Simpson's paradox."
    )

    @field_validator("k", "baselines", mode="before")
    @classmethod
    def _commas_make_a_list(cls, value: Any) -> Any:
        return str(value).split(",") if isinstance(value, str | int) else value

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


class RecommenderConfig(RunConfig):
    task: Literal["recommender"] = Field("recommender", description="`recommender` or `forecaster`.")
    data: LogConfig = LogConfig()
    train: RecommenderTrainConfig = RecommenderTrainConfig()
    backbone: BackboneConfig = BackboneConfig()
    loss: LossConfig = LossConfig()
    constraint: ConstraintConfig = ConstraintConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    compare: CompareConfig = CompareConfig()

    @model_validator(mode="after")
    def _full_softmax_touches_every_row(self) -> Self:
        if self.train.sparse_items and self.loss.name == "softmax":
            raise ValueError(
                "loss.name=softmax touches every item; use sampled_softmax with train.sparse_items"
            )
        return self
