"""An approximate index of a large catalogue, with FAISS. It proposes candidates, which are scored exactly.

Under the learned ranker, it finds the network's candidates. A stored mixture's score is
`scale * (state . vector + bias) + prior[group]`, plus terms for the commonest items and for the user's own.
Its first part is one dot product, of `[scale * state, scale, group as 0s and a 1]` with
`[vector, bias, priors]`, and the index finds the rarer items for which that is largest. The commonest items
and the user's own are always candidates.
"""

import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.network.batching.ragged import places
from lightning_ccf.recommender.ranking.config import COUNTS, LEARNED, MIXTURE, NETWORK
from lightning_ccf.recommender.ranking.lists import score_pairs, top_items
from lightning_ccf.recommender.ranking.network_scorer import NetworkScores
from lightning_ccf.recommender.ranking.rankers import Rankers
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.ranking.two_stages import RankedScores
from lightning_ccf.recommender.serving.filters import Mask, filtered
from lightning_ccf.recommender.signals.weighted import WeightedScorer, WeightedScores
from lightning_ccf.store.formats import Format

INDEX = Format("item index", 1, "Make it with `lccf export RUN --index --out DIR`.")
FOLDER = "index"
_FILE = "items.faiss"
_FEWEST_ITEMS = 200
_MOST_COMMON_ITEMS = 4096
# The index's scores are rough, so it is asked for several candidates for each item that is wanted.
_FEWEST_CANDIDATES = 4
_TRAINING_ROWS_PER_CELL = 40
# A few more cells cost next to nothing, and a filter may leave more to them than the sampled users did.
_FEWEST_PROBES = 16
_STORED = ("common", "probes", "candidates")
_WIDTHS = (*_STORED, "first_probes")

Lists = tuple[NDArray[np.int64], NDArray[np.float32]]


@dataclass
class ItemIndex:
    """`cells` groups the items from `common` on by their vectors, and a search visits `probes` of them.

    A first search visits `first_probes`, or else as many. A user whose list then takes a rarer item is
    searched again, with `candidates` for each item of the list.
    """

    cells: Any
    common: int
    size: int
    probes: int
    candidates: int = _FEWEST_CANDIDATES
    first_probes: int | None = None

    @classmethod
    def built(cls, rankers: Rankers) -> "ItemIndex":
        _require_dot_product(rankers)
        faiss, size = _faiss(), len(rankers.network.catalogue)
        if size < _FEWEST_ITEMS:
            raise InputError(f"With {size} items, exact ranking is quicker than an index. Leave --index out.")
        if rankers.name == LEARNED and COUNTS not in rankers.parts:
            say("This run's network is not served, so the index will not make its lists any quicker.")
        common = min(_MOST_COMMON_ITEMS, size // 4)
        priors = [rankers.served.priors.T[common:]] if isinstance(rankers.served, WeightedScorer) else []
        vectors = _joined(rankers.network.rows[common:].cpu(), *priors)
        count = max(1, min(math.isqrt(len(vectors)), len(vectors) // _TRAINING_ROWS_PER_CELL))
        width, centres = vectors.shape[1], faiss.IndexFlatL2(vectors.shape[1])
        cells = faiss.IndexIVFPQFastScan(centres, width, count, width // 2, 4, faiss.METRIC_INNER_PRODUCT)
        cells.by_residual, cells.cp.spherical, cells.cp.min_points_per_centroid = True, False, 1
        cells.cp.max_points_per_centroid = _TRAINING_ROWS_PER_CELL
        cells.pq.cp.min_points_per_centroid = 1
        cells.train(vectors)
        cells.add(vectors)
        # An item belongs to the centre nearest to it, and a user visits the centres that score highest.
        centres.metric_type = faiss.METRIC_INNER_PRODUCT
        return cls(cells, common, size, min(_FEWEST_PROBES, count))

    def top_items(self, scores: Scores, k: int, hidden: Pairs, allowed: Mask | None = None) -> Lists:
        """Each user's best `k` items, -1 where there are too few, and their exact scores: [users, <= k]."""
        if isinstance(scores, RankedScores):
            items, values = scores.ranked(k, lambda source, n: self.top_items(source, n, hidden, allowed)[0])
            return items[:, :k], values[:, :k]
        ranked = filtered(scores, allowed)
        exact_below, own = self.common, Pairs(*np.zeros((2, 0), np.int64))
        if isinstance(scores, WeightedScores):
            if scores.network is None:
                # The signals alone have an exact shortcut of their own.
                return top_items(ranked, self.size, k, hidden)[:2]
            exact_below, own = max(self.common, scores.head.shape[1]), scores.own.pairs
        items, values, _ = top_items(ranked, exact_below, k, hidden)
        # A filter may leave few of the first cells' items, and those would not show who needs more.
        queries, first = _queries(scores), self.first_probes if allowed is None else None
        wanted = k / (1 if allowed is None else max(allowed[self.common :].mean(), 0.01))
        users, passed = np.arange(len(items)), hidden.codes()
        for probes, candidates in sorted(
            {(first or self.probes, _FEWEST_CANDIDATES), (self.probes, self.candidates)}
        ):
            visits = _faiss().SearchParametersIVF(nprobe=probes)
            _, found = self.cells.search(queries[users], math.ceil(candidates * wanted), params=visits)
            rows, columns = np.nonzero(found >= 0)
            codes = np.append(own.codes(), Pairs(users[rows], found[rows, columns] + self.common).codes())
            codes = _others(codes[codes & 0xFFFFFFFF >= exact_below], passed)
            rare, passed = Pairs(codes >> 32, codes & 0xFFFFFFFF), np.append(passed, codes)
            items, values = _merged(items, values, rare, score_pairs(ranked, self.size, rare), k)
            users = np.flatnonzero(((items >= exact_below) | (items < 0)).any(1))
            if not len(users):
                break
        # Where filters or a long history leave too few candidates, no shortcut will do.
        return top_items(ranked, self.size, k, hidden)[:2] if (items < 0).any() else (items, values)

    def write(self, folder: Location, model: str, ranker: str, measured: dict[str, float]) -> None:
        """`model` is the fingerprint of the saved model."""
        content = _faiss().serialize_index(self.cells).tobytes()
        (folder / _FILE).write_bytes(content)
        about = {"model": model, "ranker": ranker} | {key: getattr(self, key) for key in _WIDTHS}
        INDEX.write_manifest(folder, about | {"measured": measured, "checksum": zlib.crc32(content)})
        say(f"The index {_described(measured)}")

    @classmethod
    def read(cls, export: Location, model: str, rankers: Rankers) -> "ItemIndex":
        """`export` is the folder that `lccf export` wrote, or the index's own within it."""
        folder = export if INDEX.is_at(export) else export / FOLDER
        manifest = INDEX.read_manifest(folder)
        _require_dot_product(rankers)
        if missing := {"model", "ranker", *_STORED, "measured", "checksum"} - manifest.keys():
            raise INDEX.damaged(folder, f"its manifest has no `{min(missing)}`")
        if manifest["model"] != model:
            raise InputError(f"The index at {folder} was built for another model. {INDEX.remedy}")
        if manifest["ranker"] != rankers.name:
            raise InputError(
                f"The index at {folder} is for ranker.name={manifest['ranker']}, not {rankers.name}. "
                "Leave out the index or that setting."
            )
        content = (folder / _FILE).read_bytes() if (folder / _FILE).exists() else b""
        if zlib.crc32(content) != manifest["checksum"]:
            raise INDEX.damaged(folder, f"{_FILE} is missing or changed")
        say(f"Ranking with an index, which {_described(manifest['measured'])}", once=f"index {folder}")
        cells = _faiss().deserialize_index(np.frombuffer(content, np.uint8))
        widths = {key: manifest[key] for key in _WIDTHS if key in manifest}
        return cls(cells, size=len(rankers.network.catalogue), **widths)


def _queries(scores: Scores) -> NDArray[np.float32]:
    if isinstance(scores, NetworkScores):
        return _joined(scores.states.cpu(), torch.ones(len(scores.states), 1))
    assert isinstance(scores, WeightedScores) and isinstance(scores.network, NetworkScores)
    groups, scale = torch.eye(len(scores.priors))[scores.groups], scores.scale[:, None]
    return _joined(scale * scores.network.states.cpu(), scale, groups)


def _others(codes: NDArray[np.int64], unwanted: NDArray[np.int64]) -> NDArray[np.int64]:
    """`np.setdiff1d`, whose hashing takes longer than the search itself."""
    codes, unwanted = np.sort(codes), np.append(np.sort(unwanted), np.iinfo(np.int64).max)
    return codes[(np.diff(codes, prepend=-1) > 0) & (unwanted[np.searchsorted(unwanted, codes)] != codes)]


def _joined(*columns: torch.Tensor) -> NDArray[np.float32]:
    """Side by side, and of even width, since entries are compressed in pairs."""
    odd = sum(part.shape[1] for part in columns) % 2
    return torch.cat([*columns, torch.zeros(len(columns[0]), odd)], 1).float().numpy()


def _merged(items: NDArray[np.int64], values: NDArray[np.float32], more: Pairs, scores: Any, k: int) -> Lists:
    """The best `k` of each user's list and of their further pairs."""
    better = scores > (values[more.rows, -1] if values.shape[1] == k else -math.inf)
    rows = np.concatenate([np.repeat(np.arange(len(items)), items.shape[1]), more.rows[better]])
    every, scored = np.append(items, more.items[better]), np.append(values, scores[better])
    order = np.lexsort((-scored, rows))
    ranks = places(rows[order])
    kept, cells = order[ranks < k], (rows[order][ranks < k], ranks[ranks < k])
    best, top = np.full((len(items), k), -1), np.full((len(items), k), -math.inf, np.float32)
    best[cells], top[cells] = every[kept], scored[kept]
    return best, top


def _described(measured: dict[str, float]) -> str:
    return (
        f"found {measured['recall@10']:.1%} of the exact top 10 of {measured['users']:,} users, "
        f"at {measured['speed_up']:.1f} times the speed of exact ranking. "
        f"With the commonest items filtered out, it found {measured['rare_recall@10']:.1%}."
    )


def _require_dot_product(rankers: Rankers) -> None:
    network = rankers.network
    if rankers.name not in (NETWORK, LEARNED, MIXTURE):
        raise InputError(
            f"ranker.name={rankers.name} does not use item vectors, so it has no use for an index."
        )
    if network.do is not None or not network.model.backbone.scores_by_dot_product():
        cause = "evaluation.do_alpha" if network.do else f"the backbone {network.model.backbone.config.name}"
        raise InputError(f"With {cause} a score is no dot product, and an index cannot search it.")


def _faiss() -> Any:
    try:
        import faiss
    except ImportError as error:
        raise InputError("An index needs the extra: pip install 'lightning-ccf[index]'.") from error
    return faiss
