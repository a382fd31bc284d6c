"""A long list of draws, ordered so that neighbours are alike, and samples that spread over it.

Draws are cut into bands by their score, and ordered within a band by the columns that tell most
about the score. A sample cuts each band into strata of equal weight, and takes two draws of each.
The order changes only the variance, so it may be a rough guess.
"""

import numpy as np

from apportion.estimators.replicates.base import starts_of
from apportion.estimators.variance import ratio
from apportion.game import DrawTable, Floats, Ints

# So many columns order a band. Each is cut into this many bins, whose effects get this many bits.
_COLUMNS, _BINS, _BITS = 12, 16, 5
# The effects are read from at most this many rows and cells.
_SURVEY_ROWS, _SURVEY_CELLS = 1 << 11, 1 << 20


class DrawStrata:
    def __init__(self, table: DrawTable, bands: int | None) -> None:
        """With `bands=None`, each draw is one."""
        scores = table.scores[:, table.scores.var(0).argmax()]
        order = (_likeness_keys(table.cells, scores) if bands else scores).argsort(kind="stable")
        order = order[table.weights[order] > 0]
        band = np.zeros(len(scores), dtype=np.uint8 if bands else np.intp)
        weights = table.weights[order]
        band[order] = _bands(scores[order], weights, bands) if bands else np.arange(len(order))
        self._draws = order[band[order].argsort(kind="stable")]
        self._ends = table.weights[self._draws].cumsum()
        self._firsts = np.flatnonzero(np.diff(band[self._draws].astype(np.intp), prepend=-1))
        self.weights: Floats = np.add.reduceat(table.weights[self._draws], self._firsts)

    def cut(self, counts: Ints) -> tuple[Ints, Ints, Floats]:
        """Two lines for each stratum, where each row cuts each band into `counts` (rows, bands).

        They hold its position in `counts`, its number within its band, and half its weight.
        """
        cell = np.arange(counts.size).repeat(2 * counts.ravel())
        number = np.arange(len(cell)) // 2 - starts_of(counts.ravel())[cell]
        return cell, number, (self.weights / (2 * counts)).ravel()[cell]

    def draws_at(self, band: Ints, offset: Floats) -> Ints:
        """The draws that lie so much weight into their bands."""
        start = self.weights.cumsum() - self.weights
        found = self._ends.searchsorted(start[band] + offset, "right")
        return self._draws[found.clip(max=len(self._draws) - 1)]


def _bands(scores: Floats, weights: Floats, count: int) -> Ints:
    """Cut halfway between equal weights and equal ranges, so that rare scores get their own."""
    order, place = scores.argsort(kind="stable"), np.empty(len(scores))
    place[order] = weights[order].cumsum() - weights[order] / 2
    place += ratio(scores - scores.min(), np.ptp(scores))
    return (place * count / 2).astype(np.intp).clip(max=count - 1)


def _likeness_keys(cells: Floats, scores: Floats) -> Ints:
    """The bits of the columns' effects, interleaved, so that large effects are sorted by first."""
    keys = np.zeros(len(cells), dtype=np.intp)
    surveyed = int(np.clip(_SURVEY_CELLS // max(cells.shape[1], 1), 2 * _BINS, _SURVEY_ROWS))
    step = max(1, len(cells) // surveyed)
    survey, centred = cells[::step], scores[::step] - scores[::step].mean()
    strength = np.abs(centred[survey.argsort(0, kind="stable")].cumsum(0)).max(0)
    coded = []
    for column in np.argsort(-strength, kind="stable")[:_COLUMNS]:
        levels, counts = np.unique(survey[:, column], return_counts=True)
        # A common level takes less than its share of the bins, which leaves some to rare ones.
        reach = np.sqrt(counts).cumsum()
        cuts = np.unique(levels[reach.searchsorted(reach[-1] * np.arange(1, _BINS) / _BINS)])
        bins = cuts.searchsorted(cells[:, column])
        sums, sizes = (np.bincount(bins[::step], by, _BINS) for by in (centred, None))
        effects = sums / (sizes + _BINS)
        coded.append((bins, effects - effects.min()))
    largest = max((effects.max() for _, effects in coded), default=0)
    for place, (bins, effects) in enumerate(reversed(coded)):
        level = np.rint(ratio(effects, largest) * ((1 << _BITS) - 1)).astype(np.intp)
        keys |= sum((level >> bit & 1) << bit * _COLUMNS + place for bit in range(_BITS))[bins]  # type: ignore[index]
    return keys
