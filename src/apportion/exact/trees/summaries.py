"""Summarising a background of any size against trees of any size, in bounded memory."""

from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from apportion.exact.references import References
from apportion.exact.trees.forest import Forest, by_feature
from apportion.exact.trees.paths import Paths
from apportion.exact.trees.patterns import (
    NO_END,
    PatternSummary,
    merged,
    most_patterns,
    summarise,
    summarise_covers,
)
from apportion.exact.trees.tasks import batches, chunks
from apportion.game import Floats, Ints
from apportion.parallel.threads import Lock

# Patterns in the summary of one piece, and in all the summaries kept between calls.
PIECE_PATTERNS = 1 << 21
_KEPT_PATTERNS = 1 << 24

Tile = tuple[Floats, Floats]


class Tiles:
    """References as columns and weights, in parts that fit the cache. They are made if needed."""

    def __init__(self, references: References, features: Ints, paths: Paths) -> None:
        self.count = len(references.weights)
        self._references, self._features = references, features
        self._slots = paths.most_slots
        self._tiles: list[Tile] = []
        self._making = Lock()

    def made(self) -> list[Tile]:
        matrix, weights = self._references[:2]
        with self._making:
            if not self._tiles:
                # Merging is costly unless a tile has many more rows than a leaf has patterns.
                rows = 64 << int(np.clip(self._slots.max(initial=0), 8, 11))
                spans = chunks(self.count, len(self._features), rows)
                self._tiles = [(by_feature(matrix[s], self._features), weights[s]) for s in spans]
            return self._tiles

    def release(self) -> None:
        with self._making:
            self._tiles = []


class LeafRange(NamedTuple):
    """The leaves of some trees that lie from node `first` up to node `last`."""

    trees: Ints
    first: int = 0
    last: int = NO_END


class Summaries:
    """The summaries of one background, cached up to a limit on their size."""

    def __init__(self, forest: Forest, paths: Paths, memory_share: float) -> None:
        self.kept: dict[tuple[object, ...], PatternSummary] = {}
        self._forest, self._paths, self._capacity = forest, paths, memory_share * _KEPT_PATTERNS
        self._leaves = np.diff(forest.roots) / 2
        self._pieces: dict[bytes, list[LeafRange]] = {}
        self.keeps_all = True

    def pieces(self, trees: Ints, references: int) -> list[LeafRange]:
        """The same for any later number of threads, so that their summaries serve again."""
        if (pieces := self._pieces.get(trees.tobytes())) is None:
            pieces = self._cut(trees, references)
            if self.keeps_all:
                self._pieces[trees.tobytes()] = pieces
        return pieces

    def _cut(self, trees: Ints, references: int) -> list[LeafRange]:
        """Small trees go in batches, and a tree whose summary may be too large is cut."""
        patterns = self._leaves[trees] * most_patterns(self._paths.most_slots[trees], references)
        small = patterns <= PIECE_PATTERNS
        count = ceil(patterns[small].sum() / PIECE_PATTERNS)
        pieces = [LeafRange(batch) for batch in batches(trees[small], count)]
        for tree in trees[~small].tolist():
            root, end = self._forest.roots[tree : tree + 2]
            sizes = most_patterns(self._paths.slots[root:end], references)
            places = (sizes * (self._forest.value[root:end] != 0)).cumsum() // PIECE_PATTERNS
            cuts = (root + 1 + np.flatnonzero(np.diff(places))).tolist()
            pieces += [LeafRange(np.array([tree]), *ends) for ends in pairwise([0, *cuts, NO_END])]
        return pieces

    def of(self, piece: LeafRange, tiles: Tiles | None, like: np.ndarray) -> PatternSummary:
        """Without tiles, the summary of the path game."""
        key = piece.trees.tobytes(), piece.first, like.dtype
        if (summary := self.kept.get(key)) is None:
            if tiles is None:
                summary = summarise_covers(self._forest, self._paths, piece.trees, like)
            else:
                summary = self._summarise(piece, tiles.made(), like)
            if len(summary.masses) <= self._capacity:
                self.kept[key], self._capacity = summary, self._capacity - len(summary.masses)
            else:
                self.keeps_all = False
        return summary

    def _summarise(self, piece: LeafRange, tiles: list[Tile], like: np.ndarray) -> PatternSummary:
        if len(tiles) == 1:
            return summarise(self._forest, self._paths, piece.trees, *tiles[0], like, *piece[1:])
        half = len(tiles) // 2
        return merged(
            *(self._summarise(piece, part, like) for part in (tiles[:half], tiles[half:]))
        )
