"""The rival: candidates from repeats, trend and item neighbours, re-ranked by LightGBM on count features.

It runs in its own environment: python ranker_peer.py PAST USERS OUT SEED. The first three are Parquet files,
of events (user, item, time), of the users to serve (user), and for their lists (user, item), the best first.

It reads only `past`. Training labels are the last `folds` windows of `past`, each with features from strictly
before that window. Rounds are chosen by early stopping on the last window, then it is refitted on all. One
thread, not tuned. Seen items are left out if under 5% of events are repeats (override with exclude_seen=).
"""

import sys

import lightgbm as lgb
import numpy as np
import pandas as pd
import scipy.sparse as sp


def _days(time):
    if pd.api.types.is_numeric_dtype(time):
        t = time.to_numpy(float)
        top = np.abs(t).max()
        return t / (86400 * (1e9 if top > 1e17 else 1e6 if top > 1e14 else 1e3 if top > 1e11 else 1))
    return ((pd.to_datetime(time, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(
        float
    )


def _encode(past):
    u, users = pd.factorize(past["user"], sort=True)
    i, items = pd.factorize(past["item"], sort=True)
    return (
        pd.DataFrame({"u": u, "i": i, "t": _days(past["time"])}).drop_duplicates(),
        pd.Index(users),
        pd.Index(items),
    )


def _top(m, k):
    """The k largest entries of each row of a sparse matrix."""
    m = m.tocsr()
    for r in np.flatnonzero(np.diff(m.indptr) > k):
        row = m.data[m.indptr[r] : m.indptr[r + 1]]
        row[np.argpartition(-row, k)[k:]] = 0
    m.eliminate_zeros()
    return m


def _features(e, us, nu, ni, unit, exclude_seen):
    """Candidates and features for users `us` (the code nu stands for an unknown user).

    `unit` is a seventh of a window.
    """
    u, i, t = e.u.to_numpy(), e.i.to_numpy(), e.t.to_numpy()
    age = (t.max() - t) / unit

    def mat(w):
        return sp.csr_matrix((w.astype(np.float32), (u, i)), shape=(nu + 1, ni))

    count, fast, slow = mat(np.ones(len(e))), mat(0.5 ** (age / 7) + 1e-12), mat(0.5 ** (age / 30) + 1e-12)
    seen = (count > 0).astype(np.float32)
    buyers, total = np.asarray(seen.sum(0)).ravel(), np.bincount(i, minlength=ni)
    item = {
        f"trend{h}": np.bincount(i, 0.5 ** (age / h), ni) / (0.5 ** (age / h)).sum()
        for h in (0.5, 1, 3, 7, 21)
    }
    item["share"] = total / len(e)
    for a, b in (("trend1", "trend7"), ("trend3", "trend21"), ("trend7", "share")):
        item[f"{a}/{b}"] = (item[a] + 1e-5) / (item[b] + 1e-5)
    item["rebuy"] = (total - buyers + 0.5) / (total + 10)
    span = pd.Series(age).groupby(i).agg(["min", "max"]).reindex(range(ni))
    item["idle"], item["age"] = span["min"].to_numpy(), span["max"].to_numpy() / max(age.max(), 1e-9)
    g = (
        pd.DataFrame({"u": u, "a": age})
        .groupby("u")
        .a.agg(["size", "nunique", "min", "max"])
        .reindex(range(nu + 1))
    )
    distinct = np.diff(seen.indptr)
    user = {
        "u_events": g["size"].to_numpy(),
        "u_visits": g["nunique"].to_numpy(),
        "u_idle": g["min"].to_numpy(),
        "u_age": g["max"].to_numpy(),
        "u_rebuy": 1 - distinct / g["size"].to_numpy(),
    }
    p = pd.DataFrame({"u": u, "i": i, "a": age + 1}).groupby(["u", "i"]).a.agg(["min", "max"]).reset_index()
    last, first = (sp.csr_matrix((p[c], (p.u, p.i)), shape=(nu + 1, ni)) for c in ("min", "max"))
    # Shrunk cosine neighbours, 50 for each item.
    blocks, by_item = [], seen.T.tocsr()
    for s in range(0, ni, 2000):
        c = (by_item[s : s + 2000] @ seen).tocoo()
        w = c.data / (np.sqrt(buyers[c.row + s] * buyers[c.col]) + 20) * (c.row + s != c.col)
        blocks.append(_top(sp.csr_matrix((w.astype(np.float32), (c.row, c.col)), shape=c.shape), 50))
    sim = sp.vstack(blocks).tocsr()
    knn, knn_fast = (seen[us] @ sim).tocsr(), (fast[us] @ sim).tocsr()
    hot = np.unique(
        np.concatenate(
            [
                np.argsort(-item[k], kind="stable")[:n]
                for k, n in (("trend1", 25), ("trend7", 40), ("share", 25))
            ]
        )
    )
    trend = sp.csr_matrix(
        (np.ones(len(us) * len(hot)), np.tile(hot, len(us)), np.arange(len(us) + 1) * len(hot)),
        shape=(len(us), ni),
    )

    def unseen(m):
        return m - m.multiply(seen[us])

    c = trend + _top(unseen(knn), 25) + _top(unseen(knn_fast), 15) + _top(slow[us], 80)
    c = (unseen(c) if exclude_seen else c).tocsr()
    c.eliminate_zeros()
    c = c.tocoo()
    r, ci, cu = c.row, c.col, us[c.row]

    def at(m, rows):
        m.sort_indices()
        return np.asarray(m[rows, ci]).ravel()

    x = {k: v[ci] for k, v in item.items()} | {k: v[cu] for k, v in user.items()}
    x |= {
        "n": at(count, cu),
        "fast": at(fast, cu),
        "slow": at(slow, cu),
        "knn": at(knn, r),
        "knn_fast": at(knn_fast, r),
    }
    since = np.where(x["n"] > 0, at(last, cu) - 1, np.nan)
    cycle = (at(first, cu) - 1 - since) / np.where(x["n"] > 1, x["n"] - 1, np.nan)
    x |= {
        "since": since,
        "cycle": cycle,
        "due": since / (cycle + 1),
        "per_visit": x["n"] / x["u_visits"],
        "since_visit": since - x["u_idle"],
        "knn_mean": x["knn"] / np.maximum(distinct[cu], 1),
    }
    return r, ci, pd.DataFrame(x).astype(np.float32)


class Rival:
    def __init__(self, window_days=None, folds=4, exclude_seen=None, seed=0, max_users=4000):
        self.window, self.folds, self.exclude_seen, self.seed, self.max_users = (
            window_days,
            folds,
            exclude_seen,
            seed,
            max_users,
        )

    def fit(self, past):
        e, users, items = _encode(past)
        span, rng = e.t.max() - e.t.min(), np.random.default_rng(self.seed)
        self.window = self.window or (7 if 56 <= span <= 400 else span / 14)
        if self.exclude_seen is None:
            self.exclude_seen = e.duplicated(["u", "i"]).mean() < 0.05
        parts = []
        for f in range(self.folds):
            end = e.t.max() - f * self.window
            before, after = e[e.t <= end - self.window], e[(e.t > end - self.window) & (e.t <= end)]
            if before.empty or after.empty:
                continue
            us = np.sort(rng.permutation(after.u.unique())[: self.max_users])
            r, ci, x = _features(before, us, len(users), len(items), self.window / 7, self.exclude_seen)
            y = np.isin(
                us[r].astype(np.int64) * len(items) + ci,
                after.u.to_numpy(np.int64) * len(items) + after.i.to_numpy(),
            )
            keep = (np.bincount(r, y) > 0)[r]
            parts.append((x[keep], y[keep].astype(int), np.unique(r[keep], return_counts=True)[1]))

        def data(ps, **k):
            return lgb.Dataset(
                pd.concat([p[0] for p in ps]),
                np.concatenate([p[1] for p in ps]),
                group=np.concatenate([p[2] for p in ps]),
                **k,
            )

        params = {
            "objective": "lambdarank",
            "metric": "ndcg",
            "eval_at": [10],
            "learning_rate": 0.05,
            "num_leaves": 31,
            "min_data_in_leaf": 200,
            "feature_fraction": 0.7,
            "lambda_l2": 10,
            "max_bin": 63,
            "num_threads": 1,
            "seed": self.seed,
            "verbose": -1,
        }
        self.rounds = 100
        if len(parts) > 1:
            train = data(parts[1:])
            probe = lgb.train(
                params,
                train,
                300,
                valid_sets=[data(parts[:1], reference=train)],
                callbacks=[lgb.early_stopping(40, verbose=False)],
            )
            self.rounds = max(50, int(probe.best_iteration * 1.2))
        self.model = lgb.train(params, data(parts), self.rounds)
        return self

    def recommend(self, past, users, k=10):
        e, known, items = _encode(past)
        users = list(users)
        codes = known.get_indexer(users)
        us, back = np.unique(np.where(codes < 0, len(known), codes), return_inverse=True)
        r, ci, x = _features(e, us, len(known), len(items), self.window / 7, self.exclude_seen)
        order = np.lexsort((-self.model.predict(x, num_threads=1), r))
        ranked, starts = ci[order], np.searchsorted(r[order], np.arange(len(us) + 1))
        return {
            user: list(items[ranked[starts[b] : starts[b + 1]][:k]])
            for user, b in zip(users, back, strict=True)
        }


def recommend(past, users, k=10, **settings):
    """From `past` (user, item, time) to {user: its top k items}. Unknown users are served too."""
    return Rival(**settings).fit(past).recommend(past, users, k)


def main(past, users, out, seed):
    lists = recommend(pd.read_parquet(past), pd.read_parquet(users)["user"], seed=int(seed))
    rows = [(user, item) for user, items in lists.items() for item in items]
    pd.DataFrame(rows, columns=["user", "item"]).to_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
