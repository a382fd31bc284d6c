"""Scoring mixtures in a parsed model, on a scale where its terms do not add up.

Mixing encoded features skips the user's pipeline, and trees are scored from masks of their leaves.
A link then turns the parsed scores into what the scale reads. The parsed scores are the model's own
only up to rounding, so a mixture that lies that close to a step is left to the model.
"""

from functools import partial

import numpy as np

from apportion.data.table import Table
from apportion.exact.references import References
from apportion.exact.trees.leaf_masks import mixture_scores
from apportion.game import Batch, Floats
from apportion.models.base import Adapter, Link, Unreadable
from apportion.tables.games import Mixable, ReferenceGame, ScoredRows, through_model
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scales import Scale
from apportion.tables.scorer import Scorer


def link_for(scale: Scale, model: Adapter) -> Link | None:
    """How what the scale reads follows from scores that may be parsed."""
    # A rank has a step at every reference, and nothing is known of a user's function.
    link = None if scale.name in ("rank", "function") else model.link(scale.method)
    return link and link._replace(has_steps=link.has_steps or scale.name == "decision")


def through_parsed(route: ExactRoute, rows: Table, scorer: Scorer, own_scores: Floats) -> Mixable:
    """`own_scores` are the model's on the rows, which the link must reproduce."""
    features, raw = route.check(rows)
    _confirm_link(route, scorer, raw, route.rounding(features), own_scores)
    read, linked = np.ones(len(route.owners), dtype=bool), partial(_linked, route, scorer)
    tables = features, route.reference_features, route.owners, read
    return Mixable(*tables, linked(raw), lambda mixed: linked(route.scores(mixed)))


class LinkedGame(ReferenceGame):
    def __init__(self, rows: ScoredRows, references: References, route: ExactRoute) -> None:
        tables, link = through_parsed(route, rows.table, rows.scorer, rows.scores), route.link
        super().__init__(rows, references, tables)
        self._route, self._own = route, None
        self._rounding = route.rounding(tables.theirs).max(0) + route.rounding(tables.ours).max(0)
        if link and (link.has_steps or link.scores is not rows.scorer.model):
            # A calibration is steepest at the rows that it was fitted on, so the ends are its own.
            self._own = ReferenceGame(rows, references, through_model(rows, references))
            self.scores = rows.scores

    def _scored_background(self) -> Floats:
        route, scorer = self._route, self.scorer
        if self.background_scores is None:
            if self._own is None:
                self.background_scores = _linked(route, scorer, route.reference_scores)
            else:
                self.background_scores = own = self._own._scored_background()
                _confirm_link(route, scorer, route.reference_scores, self._rounding, own)
        return self.background_scores

    def payoffs(self, batch: Batch) -> Floats:
        route, (ours, theirs, *_) = self._route, self._tables
        if route.leaf_masks is None:
            raw = self.over_mixtures(batch, route.scores)
        else:
            raw = mixture_scores(route.leaf_masks, ours, theirs, batch)
            raw += route.intercept

        def payoffs_at(shift: Floats | float) -> Floats:
            return self.scorer.payoffs(_linked(route, self.scorer, raw + shift), batch.row)

        if not (self._own and route.link and route.link.has_steps):
            return payoffs_at(0.0)
        payoffs, above = (payoffs_at(sign * _shifts(self._rounding)) for sign in (-1, 1))
        if len(near := np.flatnonzero((payoffs != above).any(1))):
            payoffs[near] = self._own.payoffs(batch.take(near))
        return payoffs


def _linked(route: ExactRoute, scorer: Scorer, raw: Floats) -> Floats:
    """A route without a link has picked its outputs."""
    return raw if route.link is None else scorer.outputs.pick(route.link.function(raw))


def _shifts(rounding: Floats) -> Floats:
    """Moves of the scores that change each of them, and each difference, by more than rounding."""
    return rounding.max(-1, keepdims=True) * np.arange(1, 2 * rounding.shape[-1], 2)


def _confirm_link(
    route: ExactRoute, scorer: Scorer, raw: Floats, rounding: Floats, own: Floats
) -> None:
    with np.errstate(invalid="ignore"):  # a shift may leave the domain of a user's function
        scores, *moved = (_linked(route, scorer, raw + s * _shifts(rounding)) for s in (0, -1, 1))
    slack = np.nansum(np.abs(np.array(moved) - scores), axis=0) + 1e-4 * np.abs(own) + 1e-7
    if not (np.abs(scores - own) <= slack).all():
        method = scorer.model.raw_name if scorer.scale.method == "raw" else scorer.scale.method
        raise Unreadable(f"its {method} is not the usual function of its raw score")
