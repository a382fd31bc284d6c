"""Scoring mixtures in a parsed model, on a scale where its terms do not add up.

Mixing encoded features skips the user's pipeline, and trees are scored from masks of their leaves.
A link then turns the parsed scores into what the scale reads. The parsed scores are the model's own
only up to rounding, so a mixture that lies that close to a step is left to the model.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np

from apportion.data.table import Table
from apportion.exact.logistic import padded
from apportion.exact.references import References
from apportion.exact.trees.interleavings import (
    MOST_INTERLEAVED,
    Grids,
    Leaves,
    Work,
    failures_of,
)
from apportion.exact.trees.leaf_masks import mixture_scores
from apportion.exact.trees.model import TreeModel
from apportion.exact.trees.pair_tables import (
    FIRST_PLAYERS,
    MOST_PLAYERS,
    Failures,
    PairTables,
    failed_players,
    sum_subsets,
    table_lengths,
)
from apportion.exact.trees.simd import aligned
from apportion.exact.trees.walk_scores import scores_by_descent, scores_by_masks
from apportion.game import Batch, Flags, Floats, Ints, Pairs, WalkOutline, coalitions_at
from apportion.models.base import Adapter, Link, Unreadable
from apportion.tables.games import Mixable, ReferenceGame, ScoredRows, differing, through_model
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scales import Scale
from apportion.tables.scorer import Scorer

# Measured against one payoff of a sample: what it takes to begin a pair's table, and how many of
# its entries can be made (under any link, whose samples are also longer, and by `Link.chance`).
_PAIR_PAYOFFS, _ENTRIES_PER_PAYOFF = 16, (120, 240)
# The pairs that those are reckoned from.
_SURVEYED = 64
# From so many live players on, following a walk down the trees beats the masks of its steps.
_LEAST_DESCENDED = 80
# Tables are made for this many entries at a time, and from this many references x leaves.
_PART_ENTRIES, _MOST_FAILURES = 1 << 17, 1 << 22
# The same for grids.
_GRID_ENTRIES = 1 << 16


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
        self._has_steps = bool(link and (link.has_steps or _is_mostly_flat(route, link)))
        is_trees = isinstance(route.terms, TreeModel)
        self.offers_walks = is_trees and self.shares_draws and not self._has_steps
        self.is_thread_safe = not (link and (link.has_steps or link.calls_user))
        self._chance = None
        if link and link.members == len(route.intercept):
            self._chance = link.chance if self.scorer.scale.name == "probability" else None

    @cached_property
    def _usually_live(self) -> Flags:
        """(pairs, active) of pairs of references, so that it is the same for any rows."""
        _, theirs, owners, *_ = self._tables
        some, bits = np.arange(_SURVEYED) * len(theirs) // _SURVEYED, theirs.view(np.int64)
        live = differing(bits, bits, some, np.roll(some, _SURVEYED // 2), owners, self.n)
        return live[:, self.active]

    @cached_property
    def table_cost(self) -> float:  # type: ignore[override]
        if self._has_steps or not FIRST_PLAYERS <= self.active.sum() <= MOST_PLAYERS:
            return 0.0
        if self._route.leaf_masks is None:
            return 0.0
        entries = (2.0 ** self._usually_live.sum(1)).mean()
        return _PAIR_PAYOFFS + entries / _ENTRIES_PER_PAYOFF[self._chance is not None]

    def walks(self, row: Ints, draw: Ints, outline: WalkOutline) -> Floats:
        route, (ours, theirs, owners, *_) = self._route, self._tables
        assert isinstance(route.terms, TreeModel)
        ours, theirs = ours.take(row, axis=0), theirs.take(draw, axis=0)
        live = self._usually_live.sum(1).mean() if self.draws > 1 else self.active.sum()
        if live < _LEAST_DESCENDED and route.leaf_masks is not None:
            raw = scores_by_masks(route.leaf_masks, ours, theirs, outline)
        else:
            raw = scores_by_descent(route.terms.forests, owners, ours, theirs, outline)
        raw += route.intercept
        scores = _linked(route, self.scorer, raw)
        return self.scorer.payoffs(scores, row.repeat(np.diff(outline.starts)))

    @cached_property
    def _leaf_count(self) -> int:
        return sum(64 * len(table.leaves) for own in self._route.leaf_masks or () for table in own)

    @cached_property
    def interleaves(self) -> bool:  # type: ignore[override]
        is_walked = self.offers_walks and self.n <= MOST_INTERLEAVED
        return bool(is_walked and 0 < self.draws * self._leaf_count <= _MOST_FAILURES)

    @cached_property
    def _leaves(self) -> tuple[Leaves, np.ndarray]:
        """With the references' failures."""
        masks, theirs = self._route.leaf_masks, self._tables.theirs
        assert masks is not None
        return Leaves.of(masks, self._route.intercept), failures_of(masks, theirs, self.n)

    def interleaved_walks(
        self, row: Ints, draw: Ints, outline: WalkOutline
    ) -> tuple[Floats, Floats]:
        (leaves, theirs), masks = self._leaves, self._route.leaf_masks
        assert masks is not None
        rows, own_row = np.unique(row, return_inverse=True)
        ours, work = (
            failures_of(masks, self._tables.ours[rows], self.n),
            Work.of(leaves, _GRID_ENTRIES),
        )
        outputs = self.scorer.payoffs(self.scores[rows], rows).shape[1]
        walked = np.empty((outputs, outline.starts[-1]))
        gains = np.zeros((outputs, len(row), self.n))
        for lines, grids in Grids.in_parts(own_row, draw, outline, _GRID_ENTRIES):
            raw = grids.scores(leaves, ours, theirs, work)
            payoffs = self._payoffs_of(raw, row[lines], np.diff(grids.starts))
            for output, own in enumerate(payoffs):
                grids.read(own, outline.starts[lines], walked[output], gains[output, lines])
        return np.ascontiguousarray(walked.T), gains.transpose(1, 2, 0)

    @cached_property
    def _bits(self) -> tuple[Ints, Ints]:
        """Each player's bit in pairs' tables, the most live first, and each coalition's place."""
        rank = np.argsort(-self._usually_live.sum(0), kind="stable").argsort()
        bits = np.zeros(self.n, np.intp)
        bits[self.active] = 1 << rank
        return bits, coalitions_at(np.arange(1 << len(rank)), len(rank)) @ (1 << rank)

    def tables(self, rows: Ints) -> Floats:
        pairs, (bits, places) = self.pairs(rows), self._bits
        live, ends = pairs.live @ bits, self.ends(pairs)
        size, intercept = len(places), self._route.intercept
        empty, full = (np.ascontiguousarray(end.T) for end in ends)
        sums = aligned(len(empty) * 2 * size).reshape(-1, 2, size)
        room = aligned(len(intercept) * padded(_PART_ENTRIES + size))
        tables = np.zeros((len(rows), len(empty), size))
        for row, parts in groupby(self._parts(rows, pairs, live), itemgetter(0)):
            for _, own, draws, failures in parts:
                some = PairTables.of(draws, live[own])
                raw = some.scores(failures, intercept, row, room)
                for output, payoffs in enumerate(self._payoffs_of(raw, rows[row], some.starts[-1])):
                    if self._own:
                        some.set_ends(live[own], empty[output][own], full[output][own], payoffs)
                    some.add_to(sums[output], pairs.weight[own], payoffs)
            for table, (payoffs, coefficients) in zip(tables[row], sums, strict=True):
                sum_subsets(np.array([0, size]), 1.0, coefficients)
                table += (payoffs + coefficients)[places]
            sums.fill(0)
        return tables.transpose(0, 2, 1)

    def _parts(
        self, rows: Ints, pairs: Pairs, live: Ints
    ) -> Iterator[tuple[int, Ints, Ints, list[list[Failures]]]]:
        """Some of one row's pairs, whose tables stay in cache, with the positions of the row and
        of their draws among the failures. Rows that share references share those."""
        (ours, theirs, *_), masks, bits = self._tables, self._route.leaf_masks, self._bits[0]
        assert masks is not None
        row, step = rows.searchsorted(pairs.row), max(1, _MOST_FAILURES // max(self._leaf_count, 1))
        counted = pairs.draw if self.shares_draws else np.arange(len(row))
        failed = [[failed_players(table, ours[rows], bits) for table in own] for own in masks]
        for chunk in range(counted.max() // step + 1):
            chosen = np.flatnonzero(counted // step == chunk)
            draws, draw = np.unique(pairs.draw[chosen], return_inverse=True)
            failures = [
                [
                    Failures(table, of_rows, failed_players(table, theirs[draws], bits))
                    for table, of_rows in zip(*forest, strict=True)
                ]
                for forest in zip(masks, failed, strict=True)
            ]
            part = table_lengths(live[chosen]).cumsum() // _PART_ENTRIES + row[chosen]
            for first, last in pairwise(np.flatnonzero(np.diff(part, prepend=-1, append=-1))):
                yield row[chosen[first]], chosen[first:last], draw[first:last], failures

    def _payoffs_of(self, raw: Floats, rows: Ints, counts: Ints) -> Floats:
        """(outputs, places) from each forest's scores: so many of each row, and then padding."""
        route, scorer = self._route, self.scorer
        if self._chance:
            second, columns = self._chance(raw)[None], list(scorer.outputs.columns)
            return second if columns == [1] else np.vstack([1 - second, second])[columns]
        # The padding is no score, and may lie outside the link's domain.
        row = np.repeat(rows, counts)
        payoffs = scorer.payoffs(_linked(route, scorer, raw.T[: len(row)]), row)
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
    if route.link is None:
        return raw
    if not route.link.calls_user:
        return scorer.outputs.pick(route.link.apply(raw))
    with np.errstate(invalid="ignore"):  # rounding may leave the domain, as that of a root at 0
        scores = scorer.outputs.pick(route.link.apply(raw))
    if not np.isfinite(scores).all():
        raise Unreadable("its inverse transform is not finite at or near one of its scores")
    return scores


def _is_mostly_flat(route: ExactRoute, link: Link) -> bool:
    """Whether a user's function moves in steps, as one that rounds does."""
    if not link.calls_user:
        return False
    raw = route.reference_scores
    step = 1e-9 * (np.abs(raw).max(0) + 1e-100)
    with np.errstate(invalid="ignore"):
        return bool((link.apply(raw + step) == link.apply(raw + 2 * step)).mean(0).max() > 0.5)


def _shifts(rounding: Floats) -> Floats:
    """Moves of the scores that change each of them, and each difference, by more than rounding."""
    return rounding.max(-1, keepdims=True) * np.arange(1, 2 * rounding.shape[-1], 2)


def _confirm_link(
    route: ExactRoute, scorer: Scorer, raw: Floats, rounding: Floats, own: Floats
) -> None:
    scores, *moved = (_linked(route, scorer, raw + s * _shifts(rounding)) for s in (0, -1, 1))
    slack = np.abs(np.array(moved) - scores).sum(0) + 1e-4 * np.abs(own) + 1e-7
    if not (np.abs(scores - own) <= slack).all():
        method = scorer.model.raw_name if scorer.scale.method == "raw" else scorer.scale.method
        raise Unreadable(f"its {method} is not the usual function of its raw score")
