"""What a bias for each user and each item reaches on Coat, fitted to likes and to stars."""

from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

import lightning_ccf
from lightning_ccf.data.log.prepared import TEST, TRAIN, VALIDATION, PreparedLog
from lightning_ccf.recommender.batching.ragged import owners


def coat_biases(work: Path) -> None:
    events = PreparedLog.open(lightning_ccf.prepare("coat", out=work / "coat-biases")).sequences(0)
    ids = (owners(events), events.items)
    flags = sparse.hstack([sparse.eye(each.max() + 1, format="csr")[each] for each in ids], format="csr")
    train = np.flatnonzero(events.split == TRAIN)
    scores = {
        "likes": LogisticRegression().fit(flags[train], events.liked[train]).decision_function(flags),
        "stars": Ridge(4).fit(flags[train], events.ratings[train]).predict(flags),
    }
    for name, score in scores.items():
        rows = (events.split == split for split in (VALIDATION, TEST))
        validation, test = (roc_auc_score(events.liked[own], score[own]) for own in rows)
        print(f"Fitted to {name}: AUC {validation:.4f} on validation rows, {test:.4f} on the test")
