"""The recommender's settings. Each section's class lives beside the code that reads it."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from lightning_ccf.core.config import RunConfig, TrainConfig
from lightning_ccf.core.registry import Registry, is_custom
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.recommender.backbones.config import BackboneKeys
from lightning_ccf.recommender.backbones.registry import BACKBONES
from lightning_ccf.recommender.ccf.compare_config import CompareConfig
from lightning_ccf.recommender.ccf.config import CONSTRAINTS, RULES, ConstraintConfig
from lightning_ccf.recommender.evaluation.config import EvaluationConfig
from lightning_ccf.recommender.network.fields.registry import FIELDS
from lightning_ccf.recommender.network.losses.config import LOSSES, LossConfig
from lightning_ccf.recommender.ranking.config import RankerConfig


class RecommenderTrainConfig(TrainConfig):
    max_epochs: int | None = Field(  # type: ignore[assignment]
        None,
        ge=1,
        description="The most epochs of each stage, at a flat rate. Unset: from the log's size for `gated`, "
        "else 50; and the rate falls to 0 over their last third.",
    )
    learning_rate: float | None = Field(  # type: ignore[assignment]
        None, gt=0, description="AdamW's step size. Unset: from the log's size for `gated`, else 0.005."
    )
    batch_size: int | None = Field(  # type: ignore[assignment]
        None,
        ge=1,
        description="Chunks in a step, over all workers. Unset: sized from the data, the workers and the "
        "device, with the learning rate raised and warmed up for a large step.",
    )
    weight_decay: float = Field(0.1, ge=0, description="AdamW's decoupled weight decay.")
    extra_stage: bool = Field(
        False,
        description="Give an unconstrained model the second stage too: the control trained equally long.",
    )
    catch_up_epochs: int = Field(
        4,
        ge=0,
        description="Epochs over the newer events that bring the chosen model up to the test's start, then "
        "to the log's end, and in `lccf update`; a quarter as many under a loss that reads dislikes. "
        "At 0 the model knows only the training rows.",
    )
    sparse_items: bool | None = Field(
        None,
        description="Update and exchange only the item rows that a step touches. Unset: above 5,000 items.",
    )
    shard_items: bool | None = Field(
        None,
        description="Divide the item table among the workers. Unset: when there are several workers, and "
        "the table is sparse and has over 4 million numbers.",
    )
    compile: bool | Literal["graphs"] = Field(
        False,
        description="`true` compiles the heavy parts of a step with `torch.compile`, "
        "which needs a C++ compiler. `graphs` also replays the encoder as CUDA graphs.",
    )
    warm_start: str | None = Field(None, description="A run whose model gives the first weights.")


class RecommenderConfig(RunConfig):
    task: Literal["recommender"] = Field("recommender", description="`recommender` or `forecaster`.")
    data: LogConfig = LogConfig()
    train: RecommenderTrainConfig = RecommenderTrainConfig()
    backbone: BackboneKeys = BackboneKeys()
    loss: LossConfig = LossConfig()
    constraint: ConstraintConfig = ConstraintConfig()
    ranker: RankerConfig = RankerConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    compare: CompareConfig = CompareConfig()

    @model_validator(mode="after")
    def _full_softmax_touches_every_row(self) -> Self:
        if self.train.sparse_items and self.loss.name == "softmax":
            raise ValueError(
                "loss.name=softmax touches every item; use sampled_softmax with train.sparse_items"
            )
        if self.train.shard_items and (self.train.sparse_items is False or self.loss.name == "softmax"):
            raise ValueError(
                "train.shard_items needs a sparse table: unset train.sparse_items, and use a loss other "
                "than softmax"
            )
        return self

    def results_depend_on(self) -> dict[str, Any]:
        settings = super().results_depend_on()
        del settings["train"]["compile"], settings["evaluation"]["check_served"]
        return settings

    def custom_classes(self) -> dict[str, Registry]:
        """The import paths of the user's own components, each with the registry that loads it."""
        named = {
            self.backbone.name: BACKBONES,
            self.loss.name: LOSSES,
            self.constraint.name: CONSTRAINTS,
            self.constraint.rule: RULES,
            **dict.fromkeys(self.backbone.fields, FIELDS),
        }
        return {name: registry for name, registry in named.items() if is_custom(name)}
