"""Trees that repeat a few tests, as symmetric trees do: one table serves a whole tree.

A row's code has a bit for each of a tree's distinct tests. The other kernels explain every possible
code once, in a copy of the forest that reads codes, and each row then looks its own up.
"""

from collections.abc import Callable
from functools import partial, reduce
from math import ceil
from typing import Self

import numpy as np

from apportion.estimands import Diagonal
from apportion.estimands.base import pair_position
from apportion.exact.trees.by_cover import explain_by_cover
from apportion.exact.trees.by_pair import moment_table
from apportion.exact.trees.by_pattern import explain_by_pattern
from apportion.exact.trees.forest import (
    BLOCK,
    Forest,
    block_goes_left,
    by_feature,
    predict,
    tile_step,
    tile_steps,
)
from apportion.exact.trees.paths import Paths, trace_paths
from apportion.exact.trees.patterns import NO_END, pattern_type, summarise
from apportion.exact.trees.simd import at, load, store, where
from apportion.exact.trees.summaries import PIECE_PATTERNS, Tiles
from apportion.exact.trees.tasks import Task, batches
from apportion.game import Flags, Floats, Ints, coalitions_at
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import inner, kernel
from apportion.parallel.threads import in_threads, thread_count

_MOST_TESTS = 10
# Tables save time from this many nodes for each test, and this many rows for each code.
_NODES_PER_TEST, _ROWS_PER_CODE = 4, 4
_MOST_CELLS = 1 << 25


class CodedForest:
    def __init__(self, forest: Forest, tests: Ints, players: Ints, feature: Ints) -> None:
        self.forest, self.tests, self.players = forest, tests, players
        self.trees, self.width = np.arange(len(tests)), tests.shape[1]
        # Feature f of the copy is test f // width, which belongs to the tree's player f % width.
        self.copy = forest._replace(
            feature=feature, threshold=np.full(len(feature), 0.5), set_start=np.zeros_like(feature)
        )
        self.paths = trace_paths(self.copy, np.arange(self.width**2) % self.width, self.width)
        self.codes = 1 << self.width
        bits = coalitions_at(np.arange(self.codes), self.width)
        self.columns = by_feature(bits.repeat(self.width, axis=1).astype(np.float64))
        self._tables: dict[str, tuple[object, Floats]] = {}

    @classmethod
    def of(cls, forest: Forest, paths: Paths) -> Self | None:
        if _has_many_tests(forest):
            return None
        tests, players, feature = _find_tests(forest, paths)
        repeats = 0 < _NODES_PER_TEST * tests.size <= len(feature)
        return cls(forest, tests, players, feature) if repeats else None

    def is_worthwhile(self, rows: int, terms: int = 1) -> bool:
        return (
            rows >= _ROWS_PER_CODE * self.codes
            and len(self.trees) * terms * self.codes <= _MOST_CELLS
        )

    def prediction_tasks(self, columns: Floats) -> list[Task]:
        def fill(trees: Ints, tables: Floats) -> None:
            predict(self.copy, trees, self.columns, tables)

        tables = self._tables_of("prediction", None, 1, fill)
        return self._tasks(tables, np.zeros((len(self.trees), 1), np.intp), columns)

    def value_tasks(
        self, columns: Floats, estimand: Diagonal, n: int, references: Tiles | None
    ) -> list[Task]:
        """`references` are the same in all calls; None for the path game."""
        chances, weights = map(np.array, estimand.checked_rule(self.width))
        moments, pairs = moment_table(chances, weights, self.width), estimand.order == 2
        coded = self.copy, self.paths

        def masses(tests: Ints, tiles: Tiles) -> Floats:
            return reduce(np.add, (_masses(self.forest, tests, *tile) for tile in tiles.made()))

        def fill(trees: Ints, tables: Floats) -> None:
            if references is None:
                explain_by_cover(*coded, trees, self.columns, chances, weights, pairs, tables)
                return
            by_tree = np.array([masses(tests, references) for tests in self.tests[trees]])
            like, every_code = pattern_type(self.width), (self.columns, self.codes)
            summary = summarise(*coded, trees, self.columns, by_tree, like, 0, NO_END)
            explain_by_pattern(
                *coded, trees, *every_code, summary, moments, pairs, tables, 0, NO_END
            )

        key = pairs, moments.tobytes()
        tables = self._tables_of("values", key, estimand.term_count(self.width), fill)
        return self._tasks(tables, _terms(self.players, n, pairs), columns)

    def _tables_of(
        self, kind: str, key: object, terms: int, fill: Callable[[Ints, Floats], None]
    ) -> Floats:
        """(trees, terms, codes); the latest of each kind is kept."""
        kept = self._tables.get(kind)
        if kept is None or kept[0] != key:
            tables = np.zeros((len(self.trees), terms, self.columns.shape[1]))
            most = min(PIECE_PATTERNS // self.codes**2, ceil(len(tables) / thread_count()))
            spans = [slice(first, first + most) for first in range(0, len(tables), most)]
            in_threads(lambda span: fill(self.trees[span], tables[span]), spans, long=True)
            kept = self._tables[kind] = key, tables
        return kept[1]

    def _tasks(self, tables: Floats, terms: Ints, columns: Floats) -> list[Task]:
        return [
            partial(_look_up, self.forest, self.tests, tables, terms, trees, columns)
            for trees in batches(self.trees)
        ]


def _has_many_tests(forest: Forest) -> bool:
    """The start of the largest tree rules most forests out, which spares compiling a kernel."""
    sizes = np.diff(forest.roots)
    if not len(sizes):
        return False
    nodes = forest.roots[sizes.argmax()] + np.arange(min(sizes.max(), 16 * _MOST_TESTS))
    splits = nodes[forest.right[nodes] > 0]
    tests = np.c_[forest.feature[splits], forest.threshold[splits], forest.set_start[splits]]
    return len(set(map(bytes, tests))) > _MOST_TESTS


@kernel
def _find_tests(forest: Forest, paths: Paths) -> tuple[Ints, Ints, Ints]:
    """Per tree, a node with each distinct test and its distinct players, padded with -1.

    Also each node's feature in the copy. There are no tests if any tree has too many.
    """
    trees, width = len(forest.roots) - 1, 0
    tests, players = np.zeros((2, trees, _MOST_TESTS), np.intp) - 1
    test_of, player_of = np.zeros((2, len(forest.right)), np.intp)
    for tree in range(trees):
        for node in range(forest.roots[tree], forest.roots[tree + 1]):
            if forest.right[node]:
                test = player = 0
                while tests[tree, test] >= 0 and not _same_test(forest, tests[tree, test], node):
                    test += 1
                    if test == _MOST_TESTS:
                        return tests[:, :0].copy(), players, test_of
                while players[tree, player] >= 0 and players[tree, player] != paths.player[node]:
                    player += 1
                tests[tree, test], players[tree, player] = node, paths.player[node]
                test_of[node], player_of[node], width = test, player, max(width, test + 1)
    return tests[:, :width].copy(), players[:, :width].copy(), test_of * width + player_of


@inner
def _same_test(forest: Forest, a: int, b: int) -> bool:
    return (
        forest.feature[a] == forest.feature[b]
        and forest.threshold[a] == forest.threshold[b]
        and forest.missing_left[a] == forest.missing_left[b]
        and forest.set_start[a] == forest.set_start[b]
    )


def _terms(players: Ints, n: int, pairs: bool) -> Ints:
    """Where each tree's terms stand among those of all `n` players; -1 for padding."""
    if not pairs:
        return players
    first, second = (players[:, side] for side in np.triu_indices(players.shape[1], 1))
    positions = pair_position(np.minimum(first, second), np.maximum(first, second), n)
    return np.ascontiguousarray(np.hstack([players, np.where(second < 0, -1, positions)]))


@inner
def _block_codes(forest: Forest, tests: Ints, columns: Floats, row: int, codes: np.ndarray) -> None:
    block = where(0, load(codes, 0, BLOCK), 0)
    for bit, node in enumerate(tests):
        if node >= 0:
            block = where(block_goes_left(forest, node, columns, row), block, block | 1 << bit)
    store(codes, 0, block)


@kernel
def _masses(forest: Forest, tests: Ints, columns: Floats, weights: Floats) -> Floats:
    """The references' weight on each code."""
    masses, codes = np.zeros(1 << len(tests)), np.zeros(BLOCK, np.uint16)
    for row in range(0, len(weights), BLOCK):
        _block_codes(forest, tests, columns, row, codes)
        for j in range(min(BLOCK, len(weights) - row)):
            masses[codes[j]] += weights[row + j]
    return masses


@cancellable
def _look_up(
    cancel: Flags,
    forest: Forest,
    tests: Ints,
    tables: Floats,
    terms: Ints,
    trees: Ints,
    columns: Floats,
    out: Floats,
) -> None:
    codes, flat = np.zeros(BLOCK, np.uint16), out.reshape(-1)
    for step in range(tile_steps(trees, columns)):
        if is_set(cancel):
            return
        tree, start, stop = tile_step(trees, columns, step)
        own_tests = tests[tree]
        for row in range(start, stop, BLOCK):
            _block_codes(forest, own_tests, columns, row, codes)
            for i in range(terms.shape[1]):
                first = (tree * tables.shape[1] + i) * tables.shape[2]
                target = terms[tree, i] * columns.shape[1] + row
                for j in range(BLOCK if target >= 0 else 0):
                    flat[np.uintp(target + j)] += at(tables, first + at(codes, j))
