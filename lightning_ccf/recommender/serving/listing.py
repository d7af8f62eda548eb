"""The rows of an answer: a block of users' lists, with their draws and their reasons."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lightning_ccf.core.progress import say
from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.ranking.lists import score_pairs
from lightning_ccf.recommender.ranking.rankers import Rankers
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.serving.candidates import Candidates
from lightning_ccf.recommender.serving.choosing import Chooser
from lightning_ccf.recommender.serving.index import Lists
from lightning_ccf.recommender.serving.reasons import BOOST, RANDOM, causes, model_reasons
from lightning_ccf.recommender.serving.rules import Rules


@dataclass(frozen=True)
class Lister:
    """`reason` is that of every item, where the scores are not the served ranker's."""

    saved: SavedRecommender
    rankers: Rankers
    chooser: Chooser
    excludes_seen: bool
    reason: str | None = None

    def table(
        self, scores: Scores, users: Sequences, hidden: Pairs, rules: Rules, given: Candidates | None
    ) -> pa.Table:
        catalogue, allowed, chooser = self.saved.catalogue, rules.allowed, self.chooser

        def chosen(rules: Rules) -> Lists:
            if given is not None:
                return chooser.among(scores, len(users), given.pairs(users.users, allowed, hidden), rules)
            return chooser.best(
                scores, hidden, rules, lambda row: self.rankers.served.scores(users.take([row]))
            )

        items, values = chosen(rules)
        rows, places = np.nonzero(items >= 0)
        further, is_drawn = {}, np.zeros(items.shape, bool)
        if rules.exploration is not None:
            pool = np.arange(len(catalogue)) if allowed is None else np.flatnonzero(allowed)
            items, ranks, chances, is_drawn = rules.exploration.of(items, users.keys, hidden, pool)
            values = np.take_along_axis(values, ranks * ~is_drawn, axis=1)
            values[is_drawn] = score_pairs(
                scores, len(catalogue), Pairs(np.nonzero(is_drawn)[0], items[is_drawn])
            )
            further = {"propensity": chances[rows, places], "randomized": is_drawn[rows, places]}
        falls_back, listed = self.rankers.network.falls_back(users), items[rows, places]
        if rules.reasons:
            is_boosted = np.zeros(items.shape, bool)
            if rules.lifts is not None:
                unboosted = chosen(replace(rules, lifts=None))[0]
                is_boosted = (rules.lifts[items] > 0) & ~(items[:, :, None] == unboosted[:, None]).any(axis=2)
            usual = self.reason or model_reasons(self.rankers, scores, items, falls_back)
            why = np.select([is_drawn, is_boosted], [RANDOM, BOOST], usual)[rows, places]
            further |= {"reason": pa.array(why, pa.string())}
            further |= {"because_of": causes(self.saved.signals, users, rows, listed, why)}
        if not (items >= 0).any(axis=1).all():
            advice = " To rank items that users have had, set evaluation.exclude_seen=false."
            say(
                "Warning: some lists are empty, since no item is left for their user."
                + advice * (self.excludes_seen and given is None),
                once="empty lists",
            )
        return pa.table(
            {
                "user": users.users.take(rows),
                "rank": places + 1,
                "item": catalogue.ids.take(listed),
                "score": values[rows, places],
                "fallback": falls_back[rows],
                **further,
            }
        )
