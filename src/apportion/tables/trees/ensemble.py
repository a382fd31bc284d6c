"""One output's trees with their players, and which kernel takes which of them."""

from functools import cached_property, partial
from math import ceil
from typing import NamedTuple

import numpy as np

from apportion.estimands import Diagonal
from apportion.game import Floats, Ints
from apportion.tables.trees.by_code import CodedForest
from apportion.tables.trees.by_cover import explain_by_cover
from apportion.tables.trees.by_pair import explain_by_pair, moment_table
from apportion.tables.trees.by_pattern import explain_by_pattern
from apportion.tables.trees.forest import BLOCK, Forest, by_feature, predict
from apportion.tables.trees.paths import trace_paths
from apportion.tables.trees.patterns import MOST_SLOTS, Summary, pattern_type, summarise
from apportion.tables.trees.tasks import Task, batches, sum_in_threads

# Rows per pass: enough to repay solving each leaf's patterns, few enough to stay in cache.
_CHUNK_ROWS = 1 << 14
_CHUNK_CELLS = 1 << 23
# Patterns in the summary of one batch of trees, and in all the summaries kept between calls.
_BATCH_PATTERNS = 1 << 21
_KEPT_PATTERNS = 1 << 25


class Replacements(NamedTuple):
    """Encoded reference rows, and either one weight for each or each row's own matches."""

    matrix: Floats  # (references, features)
    weights: Floats
    matches: tuple[Ints, Ints, Floats] | None = None  # row, reference, weight


class Ensemble:
    def __init__(self, forest: Forest, owners: Ints, room: float = 1.0) -> None:
        """`owners` holds each feature's player; `room` is its share of the summaries' memory."""
        self.forest = forest
        self.players, own_players = np.unique(owners, return_inverse=True)
        self.paths = trace_paths(forest, own_players, len(self.players))
        self._sizes = np.diff(forest.roots)
        self._reference_columns = np.empty((0, 0))
        self._summaries: dict[bytes, Summary] = {}
        self._room = room * _KEPT_PATTERNS

    @cached_property
    def _coded(self) -> CodedForest | None:
        return CodedForest.of(self.forest, self.paths)

    def predict(self, rows: Floats) -> Floats:
        totals = []
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            columns = by_feature(chunk)
            if self._coded and self._coded.pays_for(len(rows) // 8):
                tasks = self._coded.prediction_tasks(columns)
            else:
                trees = batches(np.arange(len(self._sizes)))
                tasks = [partial(predict, self.forest, batch, columns) for batch in trees]
            work = len(self.forest.right) * len(chunk) // BLOCK
            totals.append(sum_in_threads(tasks, columns.shape[1:], work)[: len(chunk)])
        return np.concatenate(totals)

    def explain(
        self,
        rows: Floats,
        replacements: Replacements | None,
        estimand: Diagonal,
        out: Floats,
        n: int,
    ) -> None:
        """Write the values to `out` (rows, terms of all `n` players).

        Without replacements it plays the path game. Those of all calls must hold the same rows.
        """
        terms = estimand.terms_among(self.players, n)
        most = int(np.clip(_CHUNK_CELLS // max(1, len(terms)), BLOCK, _CHUNK_ROWS))
        step = ceil(len(rows) / ceil(len(rows) / most))
        coded = self._coded_for(len(rows), replacements, estimand)
        for start in range(0, len(rows), step) if len(terms) else ():
            chunk = rows[start : start + step]
            columns = by_feature(chunk)
            if coded:
                references = (
                    (self._columns_of(replacements), replacements.weights) if replacements else None
                )
                tasks = coded.value_tasks(columns, estimand, len(self.players), references)
            elif replacements is None:
                tasks = self._cover_tasks(columns, estimand)
            else:
                tasks = self._reference_tasks(chunk, columns, start, replacements, estimand)
            work = len(self.forest.right) * columns.shape[1] // BLOCK
            if replacements is not None and (replacements.matches or not self._summaries):
                work *= 1 + len(replacements.weights) // BLOCK
            values = sum_in_threads(tasks, (len(terms), columns.shape[1]), work)
            out[start : start + step, terms] = values[:, : len(chunk)].T

    def _coded_for(
        self, rows: int, replacements: Replacements | None, estimand: Diagonal
    ) -> CodedForest | None:
        coded = self._coded
        if coded is None or (replacements and replacements.matches):
            return None
        rows += len(replacements.weights) if replacements else 0
        return coded if coded.pays_for(rows, estimand.term_count(coded.width)) else None

    def _columns_of(self, replacements: Replacements) -> Floats:
        if not self._reference_columns.size:
            self._reference_columns = by_feature(replacements.matrix)
        return self._reference_columns

    def _cover_tasks(self, columns: Floats, estimand: Diagonal) -> list[Task]:
        """Trees are batched by the number of points that their rule needs."""
        points, pairs = (self.paths.most_slots + 1) // 2, estimand.order == 2
        tasks: list[Task] = []
        for count in np.unique(points[points > 0]).tolist():
            chances, weights = map(np.array, estimand.checked_rule(2 * count))
            tasks += [
                partial(
                    explain_by_cover,
                    self.forest,
                    self.paths,
                    trees,
                    columns,
                    chances,
                    weights,
                    pairs,
                )
                for trees in batches(np.flatnonzero(points == count))
            ]
        return tasks

    def _reference_tasks(
        self,
        rows: Floats,
        columns: Floats,
        start: int,
        replacements: Replacements,
        estimand: Diagonal,
    ) -> list[Task]:
        paths, pairs, references = self.paths, estimand.order == 2, len(replacements.weights)
        # Estimated cycles per tree, with constants from the tree benchmark.
        pair_cost = 25 * paths.visits * len(rows) * references
        pattern_cost = self._sizes * (50 + 2 * references + len(rows) * (2 + paths.most_slots / 2))
        walked = (paths.most_slots > MOST_SLOTS) | (pair_cost < pattern_cost)
        walked |= replacements.matches is not None
        tasks: list[Task] = []
        if walked.any():
            matches = _matches_of(replacements, start, len(rows))
            tables = np.array(rows, order="C"), np.array(replacements.matrix, order="C")
            moments = _moments(estimand, paths.most_slots[walked])
            tasks += [
                partial(
                    explain_by_pair, self.forest, paths, trees, *tables, matches, moments, pairs
                )
                for trees in batches(np.flatnonzero(walked))
            ]
        if not walked.all():
            moments = _moments(estimand, paths.most_slots[~walked])
            like = pattern_type(paths.most_slots[~walked].max())

            def by_pattern(trees: Ints, out: Floats) -> None:
                summary = self._summary(trees, replacements, like)
                explain_by_pattern(
                    self.forest, paths, trees, columns, len(rows), summary, moments, pairs, out
                )

            patterns = np.minimum(references, 2.0 ** paths.most_slots.clip(0, 40)) * self._sizes / 2
            count = ceil(patterns.sum() / _BATCH_PATTERNS)
            tasks += [partial(by_pattern, t) for t in batches(np.flatnonzero(~walked), count)]
        return tasks

    def _summary(self, trees: Ints, replacements: Replacements, like: np.ndarray) -> Summary:
        key = trees.tobytes() + like.dtype.char.encode()
        if (summary := self._summaries.get(key)) is None:
            summary = summarise(
                self.forest,
                self.paths,
                trees,
                self._columns_of(replacements),
                replacements.weights,
                like,
            )
            if len(summary.masses) <= self._room:
                self._summaries[key], self._room = summary, self._room - len(summary.masses)
        return summary


def _moments(estimand: Diagonal, slots: Ints) -> Floats:
    most = int(slots.max())
    return moment_table(*estimand.checked_rule(most), most)


def _matches_of(replacements: Replacements, start: int, count: int) -> tuple[Ints, Ints, Floats]:
    """The matches of `count` rows from `start` on, numbered from there."""
    if replacements.matches is None:
        row, reference = np.indices((count, len(replacements.weights))).reshape(2, -1)
        return row, reference, replacements.weights[reference]
    row, reference, weight = replacements.matches
    span = slice(*row.searchsorted([start, start + count]))
    return row[span] - start, reference[span].copy(), weight[span].copy()
