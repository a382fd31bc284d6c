"""The player that interacts most with a given one, to colour its dependence plot."""

from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from apportion.core.evidence import Evidence
from apportion.core.explanation import Explanation
from apportion.core.joined import JoinedEvidence
from apportion.errors import BudgetError
from apportion.exact.evidence import ParsedEvidence
from apportion.game import Floats, Ints
from apportion.plots.entries import as_numbers, entries_of, is_categorical, levels_of
from apportion.plots.rows import MOST_DOTS, sample
from apportion.plots.view import View, largest
from apportion.tables.result import TableExplanation

if TYPE_CHECKING:
    import pandas as pd

# Exact pairs are computed for this many rows, and only among this many players.
PAIR_ROWS, MOST_PAIRED_PLAYERS = 200, 64
LARGEST_MODEL = 2_000_000  # numbers in a parsed model, which is about 300,000 nodes of trees
MOST_CANDIDATES = 200
NEIGHBOURS, BINS, MOST_LEVELS = 8, 4, 12
FALSE_ALARMS = 0.01  # the chance of naming a partner where there is none
# A user draws the plots of many players in a row, and they all read the same pairs.
_PAIRS: WeakKeyDictionary[Explanation, Floats | None] = WeakKeyDictionary()


class Partner(NamedTuple):
    entries: "pd.Series"
    reason: str


def strongest_partner(
    table: TableExplanation, view: View, player: int, along: "pd.Series"
) -> Partner | None:
    """None if no player that has entries interacts. `along` holds the player's own entries."""
    if table not in _PAIRS:
        _PAIRS[table] = _pair_sizes(table)
    if (pairs := _PAIRS[table]) is None:
        return _by_scatter(table, view, player, along)
    sizes = pairs[view.column, player]
    for other in largest(sizes, MOST_CANDIDATES):
        if sizes[other] <= 1e-6 * view.scale:
            break
        entries = entries_of(table, table.players[other])
        if entries is not None and entries.nunique(dropna=False) > 1:
            return Partner(entries, "the strongest interaction, by mean |pair value|")
    return None


def _pair_sizes(table: TableExplanation) -> Floats | None:
    """(outputs, players, players), where the evidence gives exact pairs."""
    if not table.exact:
        return None
    if len(table.terms) == len(table.players):
        if (
            not 1 < len(table.players) <= MOST_PAIRED_PLAYERS
            or _size(table.evidence) > LARGEST_MODEL
        ):
            return None
        rows, _ = sample(len(table.index), PAIR_ROWS)
        try:
            table = table[np.sort(rows)].reanalyze(estimand="shapley-interactions")
        except BudgetError:
            return None
    if not table.exact:
        return None
    return table.as_pairs(np.abs(table.as_cube(table.values)).mean(0).T)


def _size(evidence: Evidence) -> int:
    if isinstance(evidence, JoinedEvidence):
        return sum(_size(part.evidence) for part in evidence.parts)
    arrays = evidence.model.arrays() if isinstance(evidence, ParsedEvidence) else []
    return sum(array.size for array in arrays)


def _by_scatter(
    table: TableExplanation, view: View, player: int, along: "pd.Series"
) -> Partner | None:
    """The player that explains most of how the values differ between rows with like entries.

    Only near neighbours are compared, so a column that merely tracks `along` explains nothing.
    """
    from scipy.special import chdtrc

    rows, _ = sample(view.rows, MOST_DOTS)
    along = along.iloc[rows]
    residuals = _scatter(view.values[rows, player], along, 1e-6 * view.scale)
    # An interaction may change sign along the axis, so it is measured in each part of it.
    parts = _bins(along, BINS, MOST_LEVELS)
    candidates = largest(view.heights[: len(table.players)], MOST_CANDIDATES)
    best, most = None, 0.0
    for other in candidates[candidates != player]:
        if (entries := entries_of(table, table.players[other])) is None:
            continue
        bins = _bins(entries.iloc[rows], BINS, MOST_LEVELS)
        _, cells = np.unique(parts * (bins.max() + 1) + bins, return_inverse=True)
        sums, squares = np.bincount(cells, residuals), np.bincount(cells, residuals**2)
        explained = ((sums**2 - squares) / np.bincount(cells)).sum()  # beyond chance
        # Each cell has its own variance, since the scatter widens along the axis.
        statistic = (sums[squares > 0] ** 2 / squares[squares > 0]).sum()
        freedom = max(1, (squares > 0).sum() - len(np.unique(parts[residuals != 0])))
        if explained > most and chdtrc(freedom, statistic) < FALSE_ALARMS / len(candidates):
            best, most = Partner(entries, "which explains most of the vertical scatter"), explained
    return best


def _scatter(values: Floats, along: "pd.Series", rounding: float) -> Floats:
    """What is left of `values` beside a straight line through each few neighbours on the axis."""
    near = _bins(along, max(1, len(values) // NEIGHBOURS), len(values))

    def mean(numbers: Floats) -> Floats:
        return (np.bincount(near, numbers) / np.bincount(near).clip(1))[near]

    residuals = values - mean(values)
    if not is_categorical(along):
        x = np.nan_to_num(as_numbers(along), posinf=0, neginf=0)
        x -= mean(x)
        residuals -= x * mean(x * residuals) / np.where(spread := mean(x**2), spread, 1)
    sizes = np.abs(residuals)
    if not (sizes > rounding).any():
        return np.zeros(len(values))
    # A step in the player's own effect leaves a few large residuals, which would drown the rest.
    limit = np.quantile(sizes[sizes > rounding], 0.9)
    residuals = np.where(sizes > rounding, residuals.clip(-limit, limit), 0)
    return residuals - mean(residuals)


def _bins(column: "pd.Series", count: int, most_levels: int) -> Ints:
    """Categories, or up to about `count` bins of like size. Equal entries share a bin."""
    if is_categorical(column):
        return levels_of(column, most_levels)[0]
    distinct, codes, sizes = np.unique(as_numbers(column), return_inverse=True, return_counts=True)
    middles = (sizes.cumsum() - sizes / 2) / len(column)
    return np.where(np.isnan(distinct), count, middles * count).astype(np.intp)[codes]
