"""Scoring mixtures in a parsed model, on a scale where its terms do not add up.

Mixing encoded features skips the user's pipeline, and the mixtures of one pair share most of their
way through each tree.
"""

import numpy as np

from apportion.data.table import Table
from apportion.game import Floats
from apportion.models.base import Adapter, Unreadable
from apportion.tables.games import Mixable
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scales import Scale
from apportion.tables.scorer import Scorer


def is_linked(scale: Scale, model: Adapter) -> bool:
    """Whether what the scale reads is a known, smooth function of the raw scores."""
    # A step in the scale would turn a difference in rounding into a different payoff.
    has_steps = scale.name in ("rank", "decision", "function")
    return not has_steps and scale.method in ("raw", model.linked_method)


def through_parsed(route: ExactRoute, rows: Table, scorer: Scorer, own_scores: Floats) -> Mixable:
    """`own_scores` are the model's on the rows, which the link must reproduce."""

    def linked(raw: Floats) -> Floats:
        if scorer.scale.is_raw:  # the route has picked its outputs
            return raw
        return scorer.outputs.pick(scorer.model.from_raw(scorer.scale.method, raw))

    features, raw = route.check(rows)
    scores = linked(raw)
    if not np.allclose(scores, own_scores, rtol=1e-4, atol=1e-7):
        raise Unreadable(f"its {scorer.scale.method} is not the usual function of its raw score")
    read = np.ones(len(route.owners), dtype=bool)
    return Mixable(
        features,
        route.reference_features,
        route.owners,
        read,
        scores,
        lambda m: linked(route.scores(m)),
    )
