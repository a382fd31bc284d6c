"""One output's trees with their players, and which kernel takes which of them."""

from functools import cached_property, partial

import numpy as np

from apportion.estimands import Diagonal
from apportion.exact.checks import check_forest
from apportion.exact.references import References
from apportion.exact.trees.any_order import AnyOrder
from apportion.exact.trees.by_code import CodedForest
from apportion.exact.trees.by_cover import explain_by_cover
from apportion.exact.trees.by_pair import explain_by_pair, moment_table
from apportion.exact.trees.by_pattern import explain_by_pattern
from apportion.exact.trees.forest import BLOCK, Forest, by_feature, predict, write_by_row
from apportion.exact.trees.leaves import LeafVectors
from apportion.exact.trees.paths import trace_paths
from apportion.exact.trees.patterns import MOST_SLOTS, pattern_type
from apportion.exact.trees.subsets import TermRanks
from apportion.exact.trees.summaries import PIECE_PATTERNS, LeafRange, Summaries, Tiles
from apportion.exact.trees.tasks import Task, batches, chunks, for_each_chunk, sum_in_threads
from apportion.game import Flags, Floats, Ints
from apportion.parallel.progress import Advance, scaled

# Pairs of a row and a reference that are listed at once.
_MOST_MATCHES = 1 << 18
# The rows at which the path game's two kernels cost about the same.
_LEAST_TABLED_ROWS, _ROWS_PER_PATTERN = 400, 16


class Ensemble:
    def __init__(
        self,
        forest: Forest,
        owners: Ints,
        memory_share: float = 1.0,
        vectors: LeafVectors | None = None,
    ) -> None:
        """`owners` holds each feature's player. The outputs share one limit on cached summaries.

        With `vectors` it stands for all outputs, but only in a game that it `solves_jointly`.
        """
        check_forest(forest, len(owners))
        self.forest, self._vectors = forest, vectors
        # One output may read few of a model's features. The kernels are given only those.
        reads = np.bincount(forest.feature, forest.right, max(1, len(owners))) > 0
        self._features = np.flatnonzero(reads)
        self._trees = forest
        if not reads.all():
            self._trees = forest._replace(feature=((reads.cumsum() - 1) * reads)[forest.feature])
        self.players, own_players = np.unique(owners[self._features], return_inverse=True)
        self.paths = trace_paths(self._trees, own_players, len(self.players))
        self._sizes = np.diff(forest.roots)
        self._patterns = 2.0 ** self.paths.most_slots.clip(0, 40)  # at most, at one leaf
        self._summaries = Summaries(self._trees, self.paths, memory_share)

    @cached_property
    def _coded(self) -> CodedForest | None:
        return CodedForest.of(self._trees, self.paths)

    def predict(self, rows: Floats) -> Floats:
        totals = np.empty(len(rows))

        def fill(span: slice) -> None:
            columns, count = by_feature(rows[span], self._features), span.stop - span.start
            if self._coded and self._coded.is_worthwhile(len(rows) // 8):
                tasks = self._coded.prediction_tasks(columns)
            else:
                trees = batches(np.arange(len(self._sizes)))
                tasks = [partial(predict, self._trees, batch, columns) for batch in trees]
            work = len(self._trees.right) * count // BLOCK
            totals[span] = sum_in_threads(tasks, columns.shape[1:], work, work)[:count]

        for_each_chunk(fill, chunks(len(rows), len(self._features)))
        return totals

    def explain(
        self,
        rows: Floats,
        references: References | None,
        estimand: Diagonal,
        out: Floats,
        n: int,
        advance: Advance,
    ) -> None:
        """Write the values to `out` (rows, terms of all `n` players).

        Without references it plays the path game. Those of all calls must hold the same rows.
        `advance` is told how many rows' worth of work has been done.
        """
        index = estimand.term_index(n)
        if index.order > 2 or index.kept is not None:
            ranks = TermRanks.of(index, self.players)
            subsets = AnyOrder(self._trees, self.paths, self._features, estimand, ranks)
            subsets.explain(rows, references, self._summaries, out, advance)
            return
        terms = estimand.terms_among(self.players, n)
        if self._vectors:
            outputs = self._vectors.outputs
            terms = (terms[:, None] * outputs + np.arange(outputs)).ravel()
        coded = self._coded_for(len(rows), references, estimand)
        tiles = references and Tiles(references, self._features, self.paths)

        def fill(span: slice) -> None:
            chunk = rows[span]
            columns = by_feature(chunk, self._features)
            if coded:
                tasks = coded.value_tasks(columns, estimand, len(self.players), tiles)
            elif references is None or tiles is None:
                tasks = self._path_tasks(columns, len(chunk), estimand)
            else:
                own = references.take(np.arange(span.start, span.stop))
                tasks = self._reference_tasks(chunk, columns, own, tiles, estimand)
            work = len(self._trees.right) * columns.shape[1] // BLOCK
            blocks = 1 + len(references.weights) // BLOCK if references else 1
            # Each slot of a path can meet every other one.
            most_work = work * blocks * (self.paths.levels if estimand.order == 2 else 1)
            if references and (references.matches or not self._summaries.kept):
                work *= blocks
            values = sum_in_threads(
                tasks, (len(terms), columns.shape[1]), work, most_work, scaled(advance, len(chunk))
            )
            write_by_row(values, terms, out[span])
            if tiles and self._summaries.keeps_all:
                tiles.release()

        if len(terms):
            for_each_chunk(fill, chunks(len(rows), max(len(terms), len(self._features))))

    def solves_jointly(
        self, rows: int, references: References | None, estimand: Diagonal, n: int
    ) -> bool:
        """Whether only kernels that take leaf vectors would play this game."""
        index = estimand.term_index(n)
        is_plain = references is not None and index.order <= 2 and index.kept is None
        return is_plain and self._coded_for(rows, references, estimand) is None

    def _coded_for(
        self, rows: int, references: References | None, estimand: Diagonal
    ) -> CodedForest | None:
        coded = self._coded
        if coded is None or (references and references.matches):
            return None
        rows += len(references.weights) if references else 0
        return coded if coded.is_worthwhile(rows, estimand.term_count(coded.width)) else None

    def _path_tasks(self, columns: Floats, count: int, estimand: Diagonal) -> list[Task]:
        """Where rows far outnumber a leaf's patterns, solving each pattern once is cheaper."""
        tabled = count >= _LEAST_TABLED_ROWS + _ROWS_PER_PATTERN * self._patterns
        tabled &= self._sizes * self._patterns <= PIECE_PATTERNS
        tasks = self._cover_tasks(~tabled, columns, estimand)
        if tabled.any():
            tasks += self._pattern_tasks(np.flatnonzero(tabled), columns, count, None, estimand)
        return tasks

    def _cover_tasks(self, chosen: Flags, columns: Floats, estimand: Diagonal) -> list[Task]:
        """Trees are batched by the number of points that their rule needs."""
        points, pairs = (self.paths.most_slots + 1) // 2 * chosen, estimand.order == 2
        by_cover = partial(explain_by_cover, self._trees, self.paths)
        tasks: list[Task] = []
        for count in np.unique(points[points > 0]).tolist():
            chances, weights = map(np.array, estimand.checked_rule(2 * count))
            tasks += [
                partial(by_cover, trees, columns, chances, weights, pairs)
                for trees in batches(np.flatnonzero(points == count))
            ]
        return tasks

    def _reference_tasks(
        self,
        rows: Floats,
        columns: Floats,
        references: References,
        tiles: Tiles,
        estimand: Diagonal,
    ) -> list[Task]:
        paths, count = self.paths, len(references.weights)
        # Measured nanoseconds per tree.
        solved = np.minimum(len(rows), self._patterns)
        pair_cost = 6 * paths.visits * len(rows) * count
        pattern_cost = self._sizes * (12 + 0.5 * count + 0.2 * len(rows) + 2.5 * solved)
        walked = (paths.most_slots > MOST_SLOTS) | (pair_cost < pattern_cost)
        walked |= references.matches is not None
        tasks: list[Task] = []
        if walked.any():
            tasks += self._pair_tasks(np.flatnonzero(walked), rows, references, estimand)
        if not walked.all():
            trees = np.flatnonzero(~walked)
            tasks += self._pattern_tasks(trees, columns, len(rows), tiles, estimand)
        return tasks

    def _pair_tasks(
        self, trees: Ints, rows: Floats, references: References, estimand: Diagonal
    ) -> list[Task]:
        moments, pairs = _moments(estimand, self.paths.most_slots[trees]), estimand.order == 2
        tables = np.ascontiguousarray(rows), np.ascontiguousarray(references.matrix)
        # Rows that have their own references are already listed, and go in one step.
        step = len(rows) if references.matches else max(1, _MOST_MATCHES // references.per_row)

        def by_pair(batch: Ints, out: Floats) -> None:
            for start in range(0, len(rows), step):
                row, reference, weight = references.paired(min(step, len(rows) - start))
                matches = row + start, reference, weight
                explain_by_pair(
                    self.forest,
                    self.paths,
                    batch,
                    *tables,
                    matches,
                    moments,
                    pairs,
                    out,
                    self._vectors,
                )

        return [partial(by_pair, batch) for batch in batches(trees)]

    def _pattern_tasks(
        self, trees: Ints, columns: Floats, count: int, tiles: Tiles | None, estimand: Diagonal
    ) -> list[Task]:
        slots = self.paths.most_slots[trees]
        moments, like = _moments(estimand, slots), pattern_type(int(slots.max()))

        def by_pattern(piece: LeafRange, out: Floats) -> None:
            solved = piece.trees, columns, count, self._summaries.of(piece, tiles, like), moments
            rest = estimand.order == 2, out, piece.first, piece.last, self._vectors
            explain_by_pattern(self._trees, self.paths, *(solved + rest))

        references = tiles.count if tiles else PIECE_PATTERNS
        return [partial(by_pattern, piece) for piece in self._summaries.pieces(trees, references)]


def _moments(estimand: Diagonal, slots: Ints) -> Floats:
    most = int(slots.max())
    return moment_table(*estimand.checked_rule(most), most)
