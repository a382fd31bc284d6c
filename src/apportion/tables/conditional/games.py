"""The games of a conditional model, in the forms that estimators take."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from apportion.data.cells import batch_rows
from apportion.data.noise import normal_draws
from apportion.game import BATCH_CELLS, Batch, Flags, Floats, Ints, Outcome, Pairs
from apportion.parallel.compiled import kernel
from apportion.tables.conditional.base import ColumnSampler
from apportion.tables.games import ScoredRows, TableGame

# The payoffs of whole rows, given the explained row that each one is for.
DrawPayoffs = Callable[[Floats, Ints], Floats]
# The payoffs of some rows, given their positions and their known columns.
Formula = Callable[[Ints, Flags], Floats]


def drawn_means(
    sampler: ColumnSampler, rows: Floats, known: Flags, noise: Floats, payoffs_of: DrawPayoffs
) -> Floats:
    """Mean payoffs (rows, k, outputs) over `noise` (k, points, width), which all rows share."""
    (count, columns), points = rows.shape, noise.shape[1]
    at_once = max(1, batch_rows(columns) // points)
    row_step = 1 if sampler.one_row_at_a_time else min(count, at_once)
    step = max(
        1, min(at_once // row_step, at_once if sampler.is_banded else BATCH_CELLS // columns**2)
    )
    blocks = []
    for first in range(0, count, row_step):
        block, parts = rows[first : first + row_step], []
        for start in range(0, len(known), step):
            given = np.ascontiguousarray(known[start : start + step])
            repeated = np.broadcast_to(block, (len(given), *block.shape))
            drawn = sampler.draw(repeated, given, noise[start : start + step, None])
            owners = np.arange(first, first + len(block)).repeat(points * len(given))
            payoffs = payoffs_of(_merged(block, given, np.ascontiguousarray(drawn)), owners)
            parts.append(payoffs.reshape(len(block), points, len(given), -1).mean(1))
        blocks.append(np.concatenate(parts, axis=1))
    return np.concatenate(blocks)


class ConditionalGame(TableGame):
    def __init__(self, rows: ScoredRows, empty: Floats | None) -> None:
        """`empty` is each row's base value, or None where that must be drawn."""
        super().__init__(rows)
        self._full = self.scorer.payoffs(self.scores, np.arange(self.rows))
        self._empty = np.zeros_like(self._full) if empty is None else empty

    def ends(self, pairs: Pairs) -> tuple[Floats, Floats]:
        return self._empty[pairs.row], self._full[pairs.row]


class DrawnGame(ConditionalGame):
    """Each payoff is a mean over a sampler's draws. Unread columns count, as they steer these."""

    draw_kind = "random"

    def __init__(
        self,
        rows: ScoredRows,
        empty: Floats | None,
        sampler: ColumnSampler,
        payoffs_of: DrawPayoffs,
        draws: int,
    ) -> None:
        super().__init__(rows, empty)
        self._sampler, self._payoffs_of = sampler.coded_as(self.table), payoffs_of
        self.draws, self.points, self.knows_base_value = draws, sampler.points, empty is not None
        # Rows of one kind get the same payoff for the same draw.
        truth = np.zeros(self.rows) if self.scorer.truth is None else self.scorer.truth
        self._kinds = np.unique(truth, axis=0, return_inverse=True)[1].ravel()

    def evaluate(self, batch: Batch) -> Iterator[Outcome]:
        """Rows that ask for the same go together, so that each coalition is prepared once."""
        assert batch.key is not None
        noise = normal_draws(batch.key, self._sampler.width, matched=self._sampler.smooth)
        changes = 1 + np.flatnonzero(batch.row[1:] != batch.row[:-1])
        alike: dict[tuple[int, bytes], list[int]] = defaultdict(list)
        for start, stop in pairwise([0, *changes.tolist(), len(batch.row)]):
            request = batch.draw[start:stop].tobytes() + batch.words[start:stop].tobytes()
            alike[stop - start, request].append(start)
        for (count, _), starts in alike.items():
            first = batch.take(slice(starts[0], starts[0] + count))
            payoffs = self._of_rows(batch.row[starts], first.coalitions, noise, first.draw)
            lines = (
                np.add.outer(starts, np.arange(count)).ravel() if len(alike) > 1 else slice(None)
            )
            yield Outcome(lines, payoffs.reshape(len(starts) * count, -1))

    def _of_rows(self, rows: Ints, coalitions: Flags, noise: Floats, part: Ints) -> Floats:
        payoffs = np.empty((len(rows), len(coalitions), self._full.shape[1]))
        some = coalitions.any(1)
        payoffs[:, some] = self._means(rows, coalitions[some], noise, part[some])
        # Given nothing, every row has the same draws, so one row of each kind stands for the rest.
        _, first, kind = np.unique(self._kinds[rows], return_index=True, return_inverse=True)
        payoffs[:, ~some] = self._means(rows[first], coalitions[~some], noise, part[~some])[kind]
        return payoffs

    def _means(self, rows: Ints, coalitions: Flags, noise: Floats, part: Ints) -> Floats:
        payoffs = np.empty((len(rows), len(coalitions), self._full.shape[1]))
        step = max(1, BATCH_CELLS // noise[0].size)
        for start in range(0, len(coalitions), step):
            batch = slice(start, start + step)
            payoffs[:, batch] = drawn_means(
                self._sampler,
                self.table.matrix[rows],
                coalitions[batch][:, self.layout.owner],
                noise[part[batch]],
                lambda matrix, owners: self._payoffs_of(matrix, rows[owners]),
            )
        return payoffs


class FormulaGame(ConditionalGame):
    """A formula gives each payoff without draws, so each row has a single listed draw."""

    def __init__(self, rows: ScoredRows, empty: Floats, formula: Formula) -> None:
        super().__init__(rows, empty)
        self._formula = formula

    def payoffs(self, batch: Batch) -> Floats:
        row, coalitions, owner = batch.row, batch.coalitions, self.layout.owner
        # Once every column that the model reads is present, nothing is left to predict.
        undecided = np.count_nonzero(self.layout.active & ~coalitions, axis=1) > 0
        payoffs = np.where(undecided[:, None], self._empty[row], self._full[row])
        inner = np.flatnonzero(undecided & coalitions.any(1))
        step = batch_rows(len(owner) ** 2)
        for start in range(0, len(inner), step):
            at = inner[start : start + step]
            payoffs[at] = self._formula(row[at], coalitions[at][:, owner])
        return payoffs


@kernel
def _merged(rows: Floats, known: Flags, drawn: Floats) -> Floats:
    """Whole rows by (row, point, coalition): neighbours then take similar ways through a tree."""
    k, count, points, columns = drawn.shape
    merged = np.empty((count, points, k, columns))
    for r in range(count):
        for point in range(points):
            for i in range(k):
                ours, theirs, given = rows[r], drawn[i, r, point], known[i]
                out = merged[r, point, i]
                for column in range(columns):
                    kept, replaced = ours[column], theirs[column]
                    out[column] = kept if given[column] else replaced
    return merged.reshape(-1, columns)
