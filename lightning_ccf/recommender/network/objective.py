"""What a stage minimises: a ranking loss and, if it has one, a constraint's penalty."""

from dataclasses import dataclass

from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.ccf.constraint import Constraint, constraint_class
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.losses.base import Loss
from lightning_ccf.recommender.network.losses.config import LOSSES
from lightning_ccf.recommender.network.plan import Plan


@dataclass(frozen=True)
class Objective:
    """A loss and a constraint. The batch source and the module each build one, from the same settings."""

    loss: Loss
    constraint: Constraint | None

    @classmethod
    def of(cls, data: TrainingData, plan: Plan, constraint: ConstraintConfig) -> "Objective":
        config, kind = data.config, constraint_class(constraint)
        # A class may serve several names, so it is told the one that `auto` stands for.
        settings = config.loss.model_copy(update={"name": plan.loss})
        loss = LOSSES.load(plan.loss)(settings, data.catalogue, config.evaluation.excludes_seen)
        return cls(
            loss, kind(constraint, data.catalogue, data.fields, data.backbone.dim, loss) if kind else None
        )
