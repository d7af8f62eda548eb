"""The pointwise loss, which also learns from how high or low a rating was."""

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
    grades: Array  # [T]


class Graded(Loss):
    """Cross-entropy of sigmoid(s) against the like, plus (0.7 s - grade)^2 / 2. See the `grade` field."""

    learns_from_dislikes = True

    def draw(self, batch: SequenceBatch, draws: Draws) -> Grades:
        return Grades(draws.of_targets(draws.chunks.fields["grade"]))

    def total(self, model: RecommenderModel, states: Tensor, rows: Tensor, batch: SequenceBatch) -> Tensor:
        scores = model.score_pairs(states, look_up(rows, batch.targets.items))
        return errors(scores, batch.targets.liked, batch.negatives.grades) @ batch.targets.weights


def errors(scores: Tensor, liked: Tensor, grades: Tensor | None) -> Tensor:
    """Each score's loss. `liked` may be a probability. Without grades it is the cross-entropy alone."""
    entropy = functional.binary_cross_entropy_with_logits(scores, liked, reduction="none")
    return entropy if grades is None else entropy + (GRADE_PER_SCORE * scores - grades) ** 2 / 2
