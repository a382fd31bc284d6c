"""Scoring mixtures in a parsed model, on a scale where its terms do not add up.

Mixing encoded features skips the user's pipeline, and trees are scored from masks of their leaves.
A link then turns the parsed scores into what the scale reads. The parsed scores are the model's own
only up to rounding, so a mixture that lies that close to a step is left to the model.
"""

from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from apportion.data.table import Table
from apportion.exact.logistic import logistic_in_place
from apportion.exact.references import References
from apportion.exact.trees.leaf_masks import mixture_scores
from apportion.exact.trees.pair_tables import FIRST_PLAYERS, MOST_PLAYERS, PairTables, table_lengths
from apportion.game import Batch, Floats, Ints
from apportion.models.base import Adapter, Link, Unreadable
from apportion.tables.games import Mixable, ReferenceGame, ScoredRows, differing, through_model
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scales import Scale
from apportion.tables.scorer import Scorer

# Measured against one payoff of a sample: what it takes to begin a pair's table, how many of its
# entries can be made (under any link, and a logistic one), and how many added to the row's table.
_PAIR_PAYOFFS, _ENTRIES_PER_PAYOFF, _SUMS_PER_PAYOFF = 20, (30, 250), 2000
_SURVEYED, _PART_ENTRIES = 64, 1 << 16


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
        self._has_steps = bool(link and link.has_steps)
        self.is_thread_safe = not (link and (link.has_steps or link.calls_user))
        self._is_logistic = (
            bool(link and link.is_logistic) and self.scorer.scale.name == "probability"
        )
        self._is_logistic &= len(self.scorer.outputs.columns) == len(route.intercept) == 1

    @cached_property
    def table_cost(self) -> float:  # type: ignore[override]
        """Reckoned from pairs of references, so that it is the same for any rows."""
        count, (_, theirs, owners, *_) = int(self.active.sum()), self._tables
        if self._has_steps or not FIRST_PLAYERS <= count <= MOST_PLAYERS:
            return 0.0
        if self._route.leaf_masks is None:
            return 0.0
        some = np.arange(_SURVEYED) * len(theirs) // _SURVEYED
        bits = theirs.view(np.int64)
        live = differing(bits, bits, some, np.roll(some, _SURVEYED // 2), owners, self.n)
        entries = (2.0 ** live.sum(1)).mean() / _ENTRIES_PER_PAYOFF[self._is_logistic]
        return _PAIR_PAYOFFS + entries + 2**count / _SUMS_PER_PAYOFF

    def tables(self, rows: Ints) -> Floats:
        pairs, active = self.pairs(rows), self.active
        bits = active << (active.cumsum() - active)
        live, ends = pairs.live @ bits, self.ends(pairs)
        tables = np.zeros((len(rows), ends[0].shape[1], 1 << active.sum()))
        # A row's pairs are taken in parts whose tables stay in cache.
        part = table_lengths(live).cumsum() // _PART_ENTRIES + pairs.row
        for first, last in pairwise(np.flatnonzero(np.diff(part, prepend=-1, append=-1))):
            own, row = slice(first, last), pairs.row[first]
            some = PairTables.of(pairs.row[own], pairs.draw[own], live[own])
            payoffs = self._table_payoffs(some, bits)
            if self._own:
                payoffs[:, some.starts[:-1]] = ends[0][own].T
                payoffs[:, some.starts[:-1] + (1 << pairs.live[own].sum(1)) - 1] = ends[1][own].T
            for table, of_output in zip(tables[rows.searchsorted(row)], payoffs, strict=True):
                some.add_to(table, pairs.weight[own], of_output)
        return tables.transpose(0, 2, 1)

    def _table_payoffs(self, pairs: PairTables, bits: Ints) -> Floats:
        """(outputs, places) of one row's pairs."""
        route, scorer, (ours, theirs, *_) = self._route, self.scorer, self._tables
        assert route.leaf_masks is not None
        raw = pairs.scores(route.leaf_masks, route.intercept, (ours, theirs), bits)
        if self._is_logistic:
            logistic_in_place(raw[0], 1.0 if scorer.outputs.columns[0] else -1.0)
            return raw
        # The padding is no score, and may lie outside the link's domain.
        raw = raw.T[: pairs.starts[-1]]
        payoffs = scorer.payoffs(_linked(route, scorer, raw), np.full(len(raw), pairs.row[0]))
        return np.ascontiguousarray(payoffs.T)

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

        def payoffs_of(raw: Floats) -> Floats:
            return self.scorer.payoffs(_linked(route, self.scorer, raw), batch.row)

        if not (self._own and self._has_steps):
            return payoffs_of(raw)
        payoffs, above = (payoffs_of(raw + sign * _shifts(self._rounding)) for sign in (-1, 1))
        if len(near := np.flatnonzero((payoffs != above).any(1))):
            payoffs[near] = self._own.payoffs(batch.take(near))
        return payoffs


def _linked(route: ExactRoute, scorer: Scorer, raw: Floats) -> Floats:
    """A route without a link has picked its outputs."""
    return raw if route.link is None else scorer.outputs.pick(route.link.apply(raw))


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
