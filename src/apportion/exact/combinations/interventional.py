"""The interventional game over the original columns: a mixed row gets its own statistics."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from apportion.estimands import Diagonal, Estimand
from apportion.exact.checks import MOST_LEVELS
from apportion.exact.combinations.by_coalition import (
    EncodedRows,
    ModelWithPlayers,
    explain_by_coalition,
)
from apportion.exact.combinations.by_match import explain_by_match
from apportion.exact.combinations.symmetric import SymmetricModel
from apportion.exact.references import References
from apportion.exact.trees.tasks import Task, batches, sum_in_threads
from apportion.game import Floats, Ints, coalitions_at
from apportion.parallel.progress import progress, scaled

# The leaves and columns of the rows in one pass, and those of its references.
_CHUNK_BYTES = 1 << 27
# Coalitions of a tree's players, on average, up to which playing them all beats sampling.
_CHEAP_COALITIONS = 1 << 13


class InterventionalGame:
    def __init__(self, model: SymmetricModel, owners: Ints, n: int) -> None:
        """`owners` holds the player, among `n`, of each encoded column."""
        self.model, self.owners, self.n = model, owners, n
        features = model.splits.feature.tolist()
        reads = {f: set(owners[model.columns_of(f)].tolist()) for f in set(features)}
        starts = model.trees.split_starts.tolist()
        self._reads = [[reads[f] for f in features[a:b]] for a, b in pairwise(starts)]
        self._players = [sorted(set().union(*splits)) for splits in self._reads]
        self.sizes = np.array(list(map(len, self._players)), dtype=np.intp)

    def supports(self, estimand: Estimand) -> bool:
        return isinstance(estimand, Diagonal) and int(self.sizes.max(initial=0)) <= MOST_LEVELS

    @property
    def is_cheap(self) -> bool:
        """Whether sampling would cost more. Both grow with rows x references at the worst."""
        return bool((2.0**self.sizes).mean() <= _CHEAP_COALITIONS)

    def values(self, rows: Floats, references: References, estimand: Diagonal) -> Floats:
        """(rows, terms, outputs)."""
        used, outputs = np.unique(self.owners), len(self.model.trees.values)
        terms, plans = estimand.terms_among(used, self.n), list(self._plans(estimand, used))
        values = np.zeros((len(rows), estimand.term_count(self.n), outputs))
        step = self._most_rows(32 * len(terms) * outputs)  # each thread has its own values
        kernel = explain_by_coalition if references.matches is None else explain_by_match
        with progress(len(rows), "rows") as bar:
            for chunk, theirs, weights in self._passes(len(rows), references, step):
                ours = self._encoded(rows[chunk])
                tasks: list[Task] = [
                    partial(kernel, self._game, *plan, ours, theirs, weights) for plan in plans
                ]
                count = ours.leaves.shape[1]
                work = int((1 << self.sizes).sum()) * (count + theirs.leaves.shape[1])
                most_work = work * min(count, theirs.leaves.shape[1])
                # A row's weights add up to 1 over all the passes.
                worth = (
                    weights[-1].sum() if references.matches else len(rows[chunk]) * weights.sum()
                )
                advance = scaled(bar.update, worth)
                total = sum_in_threads(
                    tasks, (len(terms), outputs, count), work, most_work, advance
                )
                values[chunk, terms] += total.transpose(2, 0, 1)
        return values

    def _most_rows(self, extra_bytes: int = 0) -> int:
        return max(1, _CHUNK_BYTES // (2 * len(self.sizes) + 8 * len(self.owners) + extra_bytes))

    def _passes(self, rows: int, references: References, step: int) -> Iterator[tuple]:
        """Some rows, some references, and their weights or matches. All the passes add up."""
        if references.matches is None:
            most = self._most_rows()
            for first in range(0, len(references.weights), most):
                chunk = slice(first, first + most)
                theirs = self._encoded(references.matrix[chunk]), references.weights[chunk].copy()
                yield from ((slice(row, row + step), *theirs) for row in range(0, rows, step))
            return
        row, reference, weight = references.matches
        for first in range(0, len(row), step):
            own = slice(first, first + step)
            low, high = row[own].min(), row[own].max() + 1
            distinct, position = np.unique(reference[own], return_inverse=True)
            matches = row[own].searchsorted(np.arange(low, high + 1)), position, weight[own].copy()
            yield slice(low, high), self._encoded(references.matrix[distinct]), matches

    def _plans(self, estimand: Diagonal, used: Ints) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Batches of trees with as many players, their terms, and each coalition's weights.

        The players that a tree lacks are dummies in it, which no semivalue or interaction notices.
        """
        for size in np.unique(self.sizes[self.sizes > 0]).tolist():
            coefficients = estimand.coefficients(coalitions_at(np.arange(1 << size), size))
            for trees in batches(np.flatnonzero(self.sizes == size)):
                players = used.searchsorted(self._game.players[trees, :size])
                places = np.array([estimand.terms_among(own, len(used)) for own in players])
                yield trees, places, np.ascontiguousarray(coefficients)

    @cached_property
    def _game(self) -> ModelWithPlayers:
        players, player_masks = np.zeros((len(self.sizes), MOST_LEVELS), np.intp), []
        for tree, (own, splits) in enumerate(zip(self._players, self._reads, strict=True)):
            players[tree, : len(own)] = own
            player_masks += [sum(1 << own.index(player) for player in read) for read in splits]
        model = self.model
        parts = model.trees, model.splits, model.statistics, model.index
        return ModelWithPlayers(*parts, self.owners, players, np.array(player_masks, dtype=np.intp))

    def _encoded(self, rows: Floats) -> EncodedRows:
        return EncodedRows(np.array(rows.T, order="C"), self.model.leaves(rows))
