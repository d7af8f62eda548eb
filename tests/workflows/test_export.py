import numpy as np
import onnxruntime
import pandas as pd
import pytest

import lightning_ccf
from tests.recommenders import TINY


@pytest.mark.parametrize("backbone", ["gru4rec", "mf", "pooled", "sasrec", "stamp"])
def test_onnxruntime_gives_the_models_own_scores(backbone, simulated, tmp_path):
    settings = TINY | simulated | {"backbone.name": backbone, "train.max_epochs": 1}
    lightning_ccf.train("recommender", settings, out=tmp_path / "run")
    table, encoder = lightning_ccf.export(tmp_path / "run", out=tmp_path / "out")
    items, recommender = pd.read_parquet(table).set_index("item"), lightning_ccf.load(tmp_path / "run")
    histories = [(["i1"], [1]), (["i5", "i2", "i9"], [1, -1, 1]), ([f"i{n}" for n in range(10)], [1, -1] * 5)]
    vectors, signs = np.zeros((3, 10, 8), np.float32), np.ones((3, 10), np.float32)
    for row, (ids, own_signs) in enumerate(histories):
        vectors[row, : len(ids)], signs[row, : len(ids)] = np.stack(items.loc[ids, "vector"]), own_signs
    inputs = {"vectors": vectors, "signs": signs, "lengths": np.array([1, 3, 10])}
    (states,) = onnxruntime.InferenceSession(encoder).run(None, inputs)
    for state, (ids, own_signs) in zip(states, histories, strict=True):
        own = recommender.recommend(history=ids, liked=[sign > 0 for sign in own_signs], k=50)
        listed = items.loc[own["item"]]
        np.testing.assert_allclose(
            np.stack(listed["vector"]) @ state + listed["bias"], own["score"], atol=1e-4
        )


def test_a_score_that_is_no_dot_product_exports_vectors_only(lccf, released, tmp_path):
    command = ["export", "ncr", "--out", tmp_path / "out"]
    refused, vectors, again = lccf(*command), lccf(*command, "--no-onnx"), lccf(*command, "--no-onnx")
    assert (refused.status, vectors.status, again.status) == (2, 0, 2)
    assert "--no-onnx" in refused.err
