"""How a forecaster takes its features from a trained recommender without importing it."""

from collections.abc import Sequence
from typing import Protocol

import pyarrow as pa


class RatingFeatures(Protocol):
    """Picklable. Its tables have the text columns `user` and `item`, and float32 feature columns."""

    @property
    def feature_names(self) -> Sequence[str]: ...

    @property
    def fingerprint(self) -> str:
        """Changes when the recommender's weights do."""

    @property
    def like_from(self) -> float:
        """The least rating that is a like."""

    @property
    def shards(self) -> int: ...

    def held_out_ratings(self, shard: int) -> pa.Table:
        """Rated events that the recommender did not train on, each described from earlier history only.

        Further columns: `rating`, and `split` (`validation` or `test`, as the recommender had them).
        A user's rows are all in one shard.
        """
