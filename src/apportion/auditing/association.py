"""How strongly columns depend on each other, whatever their types.

Each column is cut into a few bands. The mutual information I of two columns' bands, less what
chance gives, becomes Linfoot's sqrt(1 - exp(-2 I)), which is |r| for normal columns. It is divided
by the most that the two could reach, so that a copy of a flag scores 1 too.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from apportion.auditing.populations import effective_size
from apportion.data.background import Background
from apportion.data.columns import Column
from apportion.game import Floats, Ints
from apportion.parallel.compiled import kernel

MOST_BANDS = 16
MISSING = "(missing)"


class Bands(NamedTuple):
    codes: Ints  # (rows,)
    labels: list[str]


class Associations(NamedTuple):
    strength: Floats  # (columns, columns), from 0 to 1
    chance: Floats  # of so strong an association between independent columns


def entry_name(column: Column, value: float) -> str:
    if column.levels is not None:
        return str(column.levels[int(value)])
    return str(bool(value)) if column.is_category else _plain(value)


def _plain(value: float) -> str:
    """A number as it would stand in the table: with no exponent, and a code or a year unchanged."""
    digits = 0 if abs(value) >= 1e5 else 6
    return np.format_float_positional(value, digits, fractional=not digits, trim="-")


def bands_of(column: Column, values: Floats, most: int) -> Bands:
    """At most `most` levels or ranges, and one more for missing values. None is empty."""
    known = ~np.isnan(values)
    distinct, codes, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    if len(distinct) <= most:
        labels = [entry_name(column, value) for value in distinct]
    elif column.is_category:
        common = np.argsort(-counts, kind="stable")[: most - 1]
        places = np.full(len(distinct), most - 1)
        places[common] = range(most - 1)
        codes = places[codes]
        labels = [*(entry_name(column, value) for value in distinct[common]), "(all others)"]
    else:
        # By the middle of each value's ranks, so that a value which fills the column stands alone.
        middles = (counts.cumsum() - counts / 2) / counts.sum()
        _, firsts, places = np.unique(
            (middles * most).astype(int), return_index=True, return_inverse=True
        )
        codes, lasts = places[codes], np.append(firsts[1:], len(distinct)) - 1
        ends = zip(distinct[firsts], distinct[lasts], strict=True)
        labels = [" to ".join(dict.fromkeys(map(_plain, pair))) for pair in ends]
    bands = np.full(len(values), len(labels))
    bands[known] = codes
    return Bands(bands, labels + [MISSING] * (not known.all()))


def associations(population: Background) -> Associations:
    table, weights = population.table, population.weights
    size = effective_size(weights)
    most = int(np.clip(np.sqrt(size / 8), 2, MOST_BANDS))
    bands = [bands_of(*pair, most) for pair in zip(table.columns, table.matrix.T, strict=True)]
    counts = np.array([len(band.labels) for band in bands])
    joint = _joint_entropies(np.array([band.codes for band in bands], np.uint8), weights)
    own = joint.diagonal()
    information, freedom = own[:, None] + own - joint, np.outer(counts - 1, counts - 1)
    chance = np.where(freedom, stats.chi2.sf(2 * size * information, freedom.clip(1)), 1.0)
    found, possible = (
        -np.expm1(-2 * (amount - freedom / (2 * size)).clip(0))
        for amount in (information, np.minimum.outer(own, own))
    )
    return Associations(np.sqrt(found / possible.clip(1e-9)).clip(0, 1), chance)


@kernel
def _joint_entropies(codes: np.ndarray, weights: Floats) -> Floats:
    """(columns, columns), from the bands (columns, rows) of rows whose weights add up to 1."""
    entropies = np.zeros((len(codes), len(codes)))
    shares = np.empty((MOST_BANDS + 1, MOST_BANDS + 1))
    for first in range(len(codes)):
        for second in range(first + 1):
            shares[:] = 0
            for row in range(len(weights)):
                shares[codes[first, row], codes[second, row]] += weights[row]
            for share in shares.flat:
                if share > 0:
                    entropies[first, second] -= share * np.log(share)
            entropies[second, first] = entropies[first, second]
    return entropies
