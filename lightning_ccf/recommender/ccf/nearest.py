"""Each item's nearest other item by cosine, in bounded memory."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.recommender.network.products import dot_rows

# The exact search is quadratic in time. Past this size it looks only within cells of similar items.
EXACT_UP_TO = 50_000
_PARTITIONS = 4
_BLOCK_FLOATS = 2**22


@torch.no_grad()
def nearest_others(vectors: Tensor, exact_up_to: int = EXACT_UP_TO) -> NDArray[np.int64]:
    unit = torch.nn.functional.normalize(vectors.float(), dim=1)
    count = len(unit)
    if count <= exact_up_to:
        return _most_similar(unit, unit, skip_self=True)[1].cpu().numpy()
    nearest = (torch.arange(count, device=unit.device) + 1) % count
    similarity = torch.full((count,), -math.inf, device=unit.device)
    for partition in range(_PARTITIONS):
        centres = np.random.default_rng(partition).choice(count, math.isqrt(count), replace=False)
        cells = _most_similar(unit, unit[centres], skip_self=False)[1]
        for cell in cells.argsort(stable=True).split(cells.bincount().tolist()):
            # Many equal vectors would make one huge cell.
            for members in cell.split(exact_up_to):
                if len(members) > 1:
                    found, index = _most_similar(unit[members], unit[members], skip_self=True)
                    better = found > similarity[members]
                    similarity[members[better]], nearest[members[better]] = (
                        found[better],
                        members[index[better]],
                    )
    return nearest.cpu().numpy()


def _most_similar(queries: Tensor, pool: Tensor, skip_self: bool) -> tuple[Tensor, Tensor]:
    values = queries.new_empty(len(queries))
    indices = torch.empty(len(queries), dtype=torch.int64, device=queries.device)
    rows = max(1, _BLOCK_FLOATS // len(pool))
    for start in range(0, len(queries), rows):
        block = dot_rows(queries[start : start + rows], pool)
        if skip_self:
            block.diagonal(start).fill_(-math.inf)
        torch.max(block, dim=1, out=(values[start : start + rows], indices[start : start + rows]))
    return values, indices
