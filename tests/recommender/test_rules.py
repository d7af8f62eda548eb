import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from lightning_ccf.core.seeds import mix
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.ccf.config import RULES, ConstraintConfig
from lightning_ccf.recommender.ccf.nearest import nearest_others
from lightning_ccf.recommender.ccf.selection import Selector, edit_and_select
from lightning_ccf.recommender.network.batching.chunks import cut_chunks
from lightning_ccf.recommender.network.batching.draws import other_items
from lightning_ccf.recommender.network.fields.field_set import FieldSet
from lightning_ccf.recommender.network.model import RecommenderModel
from tests.recommenders import sequences

ITEMS = 12
NEAREST = np.roll(np.arange(ITEMS), 1)
chunk_lists = st.lists(st.lists(st.integers(0, ITEMS - 1), min_size=1, max_size=8), min_size=1, max_size=5)


def rule(name, rate, items=ITEMS):
    return RULES.load(name)(rate, items, lambda: NEAREST, {})


def edits(name, rate, chunks, seed):
    """For each history: the original, its edit (None if unreached), and the positions that the edit kept."""
    lengths = np.array([len(chunk) for chunk in chunks])
    items = np.array([chunk + [0] * (lengths.max() - len(chunk)) for chunk in chunks])
    edit = rule(name, rate)(items, lengths, mix(seed, np.arange(len(chunks))))
    for row, chunk in enumerate(chunks):
        assert not edit.reached[row, len(chunk) :].any()
        for position in range(len(chunk)):
            end = edit.ends[row, position]
            kept = slice(end if name == "keep_one" else 0, end + 1)
            edited = edit.items[row, kept].tolist() if edit.reached[row, position] else None
            yield chunk[: position + 1], edited, edit.sources[row, kept].tolist()


@pytest.mark.parametrize("name", ["keep_one", "delete_one", "replace_random", "replace_nearest"])
@given(chunks=chunk_lists, rate=st.sampled_from([0, 0.3, 1]), seed=st.integers(0, 99))
def test_an_edit_is_a_real_and_different_history_made_of_earlier_events(name, chunks, rate, seed):
    for history, edited, sources in edits(name, rate, chunks, seed):
        if edited is None:
            assert name != "keep_one" or len(history) == 1
            continue
        assert edited
        assert edited != history
        assert sources == sorted(set(sources))
        assert max(sources) < len(history)
        changed = [
            (history[source], item)
            for source, item in zip(sources, edited, strict=True)
            if history[source] != item
        ]
        if name.startswith("replace"):
            assert len(edited) == len(history)
            assert len(changed) == 1 or rate > 0
            assert all(
                new == NEAREST[old] if name == "replace_nearest" else 0 <= new < ITEMS for old, new in changed
            )
        else:
            assert not changed
            assert len(edited) == 1 if name == "keep_one" else (len(edited) == len(history) - 1 or rate > 0)


def test_the_edit_rate_is_each_events_chance():
    items = np.zeros((400, 50), np.int64)
    edit = rule("replace_random", 0.2)(items, np.full(400, 50), mix(np.arange(400)))
    assert (edit.items != 0).mean() == pytest.approx(0.2, abs=0.01)


def test_a_random_replacement_is_any_other_item_equally():
    assert np.bincount(other_items(np.full(300, 2), 4, (np.arange(300) + 0.5) / 300)).tolist() == [
        100,
        100,
        0,
        100,
    ]


def test_the_nearest_item_is_another_one_by_cosine():
    vectors = np.random.default_rng(0).normal(size=(300, 6))
    vectors[1] = vectors[0]
    distances = cdist(vectors, vectors, "cosine") + 9 * np.eye(300)
    exact = nearest_others(torch.tensor(vectors))
    np.testing.assert_allclose(distances[np.arange(300), exact], distances.min(axis=1), atol=1e-6)
    by_cells = nearest_others(torch.tensor(vectors), exact_up_to=100)
    assert (by_cells != np.arange(300)).all()
    assert (by_cells == exact).mean() > 0.85


@pytest.mark.parametrize(("biases", "survivors"), [(torch.arange(400.0), {399}), (torch.zeros(400), set())])
def test_selection_keeps_what_the_base_model_ranks_high_and_no_tie(biases, survivors):
    base = RecommenderModel(BackboneConfig(name="pooled", dim=4), 400, sparse=True)
    base.table[:, -1] = biases
    users = sequences(*[[5, 399, 0, 399, 20]] * 6, [5, 0, 1])
    chunks = cut_chunks(FieldSet().added_to(users), np.arange(7), 4, 0, True, FieldSet())
    config = ConstraintConfig(name="discrete")
    targets = chunks.targets(dislikes_too=False)
    made = edit_and_select(chunks, targets, rule("replace_random", 1, 400), Selector(base, 400), config, 0)
    assert set(chunks.items[:, 1:][made.counted]) == survivors
    assert made.survived.sum() == 12 * len(survivors)
    # The last chunk has two targets, neither ever selected: it is tried twice, masked and kept.
    assert (made.tried[-1], len(made.counted)) == (4, 7)
