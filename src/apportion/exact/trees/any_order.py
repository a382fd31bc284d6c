"""Preparing the kernels of `by_subset`, which take the orders and terms that the others do not."""

from functools import partial

import numpy as np

from apportion.estimands import Diagonal
from apportion.exact.references import References
from apportion.exact.trees.by_pair import moment_table
from apportion.exact.trees.by_subset import (
    TABLED_SLOTS,
    VECTOR,
    Descent,
    LeafProducts,
    PatternLines,
    explain_by_subset,
    explain_products,
)
from apportion.exact.trees.forest import BLOCK, Forest, by_feature, write_by_row, zeros
from apportion.exact.trees.paths import Paths
from apportion.exact.trees.patterns import HASH_SIZE, pattern_type
from apportion.exact.trees.simd import aligned
from apportion.exact.trees.subsets import TermRanks, subsets_of
from apportion.exact.trees.summaries import LeafRange, Summaries, Tiles
from apportion.exact.trees.tasks import Task, batches, chunks, for_each_chunk, sum_in_threads
from apportion.game import Floats, Ints
from apportion.parallel.progress import Advance, scaled

# Rows per pass: few enough that the terms of a path stay in cache.
_CHUNK_ROWS = 1024


class AnyOrder:
    def __init__(
        self, trees: Forest, paths: Paths, features: Ints, estimand: Diagonal, ranks: TermRanks
    ) -> None:
        """The `trees` read these `features` of the rows."""
        self._trees, self._paths, self._features, self._ranks = trees, paths, features, ranks
        self._estimand, self._slots = estimand, int(paths.most_slots.max(initial=0))
        self._order = len(ranks.last_ranks) - 1
        self._subsets, self._like = subsets_of(self._slots, self._order), pattern_type(self._slots)
        self._numbers = np.arange(len(paths.most_slots))

    def explain(
        self,
        rows: Floats,
        references: References | None,
        summaries: Summaries,
        out: Floats,
        advance: Advance,
    ) -> None:
        """As `Ensemble.explain`. `summaries` are those of the references."""
        shared = references and Tiles(references, self._features, self._paths)
        matches = references and references.matches

        def fill(span: slice) -> None:
            columns, count = by_feature(rows[span], self._features), span.stop - span.start
            if references and matches:
                _, own, weights = references.take(np.array([span.start])).paired(1)
                neighbours = References(references.cells[own], weights)
                tiles = Tiles(neighbours, self._features, self._paths)
                tasks = self._line_tasks(columns, 1, Summaries(self._trees, self._paths, 0), tiles)
            elif shared:
                tasks = self._line_tasks(columns, count, summaries, shared)
            else:
                tasks = self._product_tasks(columns)
            work = len(self._trees.right) * columns.shape[1] // BLOCK * len(self._subsets.size) // 4
            most_work = work * (1 + shared.count // BLOCK if shared else 1)
            shape = out.shape[1], columns.shape[1]
            values = sum_in_threads(tasks, shape, work, most_work, scaled(advance, count))
            write_by_row(values, np.arange(len(values)), out[span])

        if self._slots:
            width = max(out.shape[1], len(self._features))
            for_each_chunk(fill, chunks(len(rows), width, 1 if matches else _CHUNK_ROWS))

    def _descent(self, size: int) -> Descent:
        count, levels = len(self._subsets.size), self._paths.levels + 1
        members, positions = np.zeros((count, self._order), np.intp), np.zeros(count, np.intp)
        stack = aligned(levels * size, self._like.dtype).reshape(levels, size)
        return Descent(self._subsets, self._ranks, members, positions, stack)

    def _line_tasks(
        self, columns: Floats, count: int, summaries: Summaries, tiles: Tiles
    ) -> list[Task]:
        sources = map(self._estimand.source, range(1, self._order + 1))
        rules = (source.checked_rule(self._slots) for source in sources)
        moments = np.array([moment_table(*rule, self._slots) for rule in rules])
        size, tabled = columns.shape[1], min(self._slots, TABLED_SLOTS)
        widths = -(-self._subsets.starts // VECTOR) * VECTOR
        ternary = np.array([int(f"{pattern:b}", 3) for pattern in range(1 << tabled)])

        def add(piece: LeafRange, out: Floats) -> None:
            work = PatternLines(
                seen=np.zeros(HASH_SIZE, np.uint32),
                distinct=np.empty(size, self._like.dtype),
                line_of_row=np.zeros(size, np.uint32),
                lines=zeros((min(count, 1 << self._slots) * widths[-1],)),
                table=zeros((3**tabled, widths[tabled])),
                ternary=ternary,
                steps=np.empty((widths[-1], 3), np.intp),
            )
            solved = columns, count, summaries.of(piece, tiles, self._like), moments
            leaves = self._trees, self._paths, piece.trees, piece.first, piece.last
            explain_by_subset(*leaves, *solved, self._descent(size), work, out)

        return [partial(add, piece) for piece in summaries.pieces(self._numbers, tiles.count)]

    def _product_tasks(self, columns: Floats) -> list[Task]:
        each = [np.array(self._estimand.checked_rule(slots)) for slots in range(self._slots + 1)]
        points = np.array([rule.shape[1] for rule in each])
        most = int(points.max())
        rules = np.zeros((len(each), 2, most))
        for padded, rule in zip(rules, each, strict=True):
            padded[:, : rule.shape[1]] = rule

        def add(trees: Ints, out: Floats) -> None:
            products = zeros((int(self._subsets.place.max()) + 1, most, BLOCK))
            of_slots = np.empty(self._slots), np.empty((self._slots, most, 4)), zeros((most, BLOCK))
            work = LeafProducts(points, rules, *of_slots, products)
            descent = self._descent(columns.shape[1])
            explain_products(self._trees, self._paths, trees, columns, descent, work, out)

        return [partial(add, trees) for trees in batches(self._numbers)]
