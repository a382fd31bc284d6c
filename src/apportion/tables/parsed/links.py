"""Scoring mixtures in a parsed model, on a scale where its terms do not add up.

Mixing encoded features skips the user's pipeline, and the mixtures of one pair share most of their
way through each tree.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, softmax

from apportion.data.table import Table
from apportion.game import Floats
from apportion.models.base import Model, Unreadable
from apportion.tables.games import Mixable
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scales import Scale
from apportion.tables.scorer import Scorer

_LINKS: dict[tuple[str, str], Callable[[Floats], Floats]] = {
    ("log-odds", "probability"): expit,
    ("logit", "probability"): lambda raw: softmax(raw, axis=1),
    ("log-prediction", "prediction"): np.exp,
}


def link_to(scale: Scale, model: Model) -> Callable[[Floats], Floats] | None:
    """The function from raw scores to what the scale reads, if it is known."""
    # A step in the scale would turn a difference in rounding into a different payoff.
    if scale.name in ("rank", "decision", "function"):
        return None
    if scale.method == "prediction" and model.classes:
        return None
    if scale.method in ("raw", model.raw_name):
        return np.asarray
    return _LINKS.get((model.raw_name, scale.method))


def through_parsed(route: ExactRoute, rows: Table, scorer: Scorer, own_scores: Floats) -> Mixable:
    """`own_scores` are the model's on the rows, which the link must reproduce."""
    link = link_to(scorer.scale, scorer.model)
    assert link is not None

    def linked(raw: Floats) -> Floats:
        if scorer.scale.is_raw:  # the route has picked its outputs
            return raw
        result = link(raw)
        return scorer.outputs.pick(
            np.hstack([1 - result, result]) if scorer.width > raw.shape[1] else result
        )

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
