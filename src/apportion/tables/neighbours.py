"""Each row's nearest background rows, by Gower distance."""

from typing import Self

import numpy as np

from apportion.data.cells import Cells, dense
from apportion.exact.references import Matches, References
from apportion.game import BATCH_CELLS, Flags, Floats, Ints
from apportion.parallel.compiled import kernel
from apportion.parallel.threads import in_threads


class Neighbours(References):
    """References of which each row takes its `k` nearest."""

    categories: Flags
    k: int

    @classmethod
    def among(cls, references: References, categories: Flags, k: int) -> Self:
        neighbours = cls(*references)
        neighbours.categories, neighbours.k = categories, k
        return neighbours

    @property
    def per_row(self) -> int:
        return self.k

    def chosen_for(self, rows: Cells) -> References:
        found = nearest(self.matrix, self.weights, self.categories, self.k, dense(rows))
        return References(self.matrix, self.weights, Matches(*found))


def nearest(
    background: Floats, weights: Floats, categories: Flags, k: int, rows: Floats
) -> tuple[Ints, Ints, Floats]:
    """(row, background row, weight) of each row's `k` nearest, and of any that tie with them."""
    finite = np.isfinite(background)
    spans = background.max(0, where=finite, initial=-np.inf) - background.min(
        0, where=finite, initial=np.inf
    )
    scales = np.divide(1, spans, out=np.zeros(len(spans)), where=(spans > 0) & ~categories)
    columns = np.ascontiguousarray(background.T)
    step = max(1, BATCH_CELLS // 4 // len(background))

    def search(start: int) -> tuple[Ints, Ints]:
        distances = _distances(rows[start : start + step], columns, scales)
        kth = np.partition(distances, k - 1, axis=1)[:, [k - 1]]
        row, neighbour = np.nonzero(distances <= kth * (1 + 1e-12))
        return row + start, neighbour

    row, neighbour = np.hstack(in_threads(search, range(0, len(rows), step)))
    return row, neighbour, weights[neighbour] / np.bincount(row, weights[neighbour])[row]


@kernel
def _distances(rows: Floats, columns: Floats, scales: Floats) -> Floats:
    """A column adds its scaled gap, or 1 for another category or a value missing on one side."""
    distances = np.zeros((len(rows), columns.shape[1]))
    for i in range(len(rows)):
        total = distances[i]
        for j in range(len(columns)):
            x, others, scale = rows[i, j], columns[j], scales[j]
            for b in range(len(others)):
                z = others[b]
                same = (x == z) | ((x != x) & (z != z))
                gap = abs(x - z) * scale
                total[b] += 0.0 if same else (gap if (scale > 0) & (gap < np.inf) else 1.0)
    return distances
