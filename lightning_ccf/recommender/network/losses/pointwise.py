"""The `pointwise` and `graded` losses, for logs in which what matters is whether a shown item is liked."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from lightning_ccf.core.batches import Array, Arrays
from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.losses.base import Loss
from lightning_ccf.recommender.network.model import RecommenderModel, look_up

# A grade is a noisy and rounded score, so its mean rises more slowly than the score does.
GRADE_PER_SCORE = 0.7


@dataclass
class Grades(Arrays):
    grades: Array = None  # [T]


class Pointwise(Loss):
    """The cross-entropy of sigmoid(s_target) against liked (1) or disliked (0).

    As `graded`, it adds (0.7 s_target - grade)^2 / 2, and so learns from how high or low a rating was.
    """

    learns_from_dislikes = True

    def draw(self, batch: SequenceBatch, draws: Draws) -> Grades:
        is_graded = self.config.name == "graded"
        return Grades(draws.of_targets(draws.chunks.fields["grade"]) if is_graded else None)

    def total(self, model: RecommenderModel, states: Tensor, rows: Tensor, batch: SequenceBatch) -> Tensor:
        scores = model.score_pairs(states, look_up(rows, batch.targets.items))
        return errors(scores, batch.targets.liked, batch.negatives.grades) @ batch.targets.weights


def errors(scores: Tensor, liked: Tensor, grades: Tensor | None) -> Tensor:
    """Each score's loss. `liked` may be a probability. Without grades it is the cross-entropy alone."""
    entropy = functional.binary_cross_entropy_with_logits(scores, liked, reduction="none")
    return entropy if grades is None else entropy + (GRADE_PER_SCORE * scores - grades) ** 2 / 2
