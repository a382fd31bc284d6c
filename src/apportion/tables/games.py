"""A table's games, in the form that estimators take."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from apportion.data.background import Background, as_background
from apportion.data.cells import Cells, batch_rows, dense
from apportion.data.table import Table
from apportion.errors import InputError
from apportion.estimators.replicates.bits import mix, pack
from apportion.estimators.store import in_batch_order, row_means
from apportion.exact.references import References
from apportion.game import (
    Batch,
    DrawKind,
    DrawTable,
    Flags,
    Floats,
    Game,
    Ints,
    Outcome,
    Pairs,
    batch_length,
)
from apportion.parallel.compiled import kernel
from apportion.tables.absence import Absence
from apportion.tables.layout import Layout
from apportion.tables.scorer import Scorer


class ScoredRows(NamedTuple):
    """The rows of a game, their players, and the scorer's scores on them."""

    table: Table
    layout: Layout
    scorer: Scorer
    scores: Floats


class TableGame(Game):
    """What all games over a table share. A subclass says where absent columns come from."""

    draw_kind: DrawKind = "listed"

    def __init__(self, rows: ScoredRows) -> None:
        self.table, self.layout, self.scorer, self.scores = rows
        self.n, self.rows = len(rows.layout.players), len(rows.table)
        self.background_scores: Floats | None = None

    def evaluate(self, batch: Batch) -> Iterator[Outcome]:
        count = len(batch.row)
        step = -(-count // -(-count // batch_length(self.n)))  # calls of equal size
        for start in range(0, count, step):
            lines = slice(start, start + step)
            yield Outcome(lines, self.payoffs(batch.take(lines)))

    def payoffs(self, batch: Batch) -> Floats:
        """(k, outputs) of a batch that the model can take at once."""
        raise NotImplementedError

    def seeds(self, rows: Ints) -> NDArray[np.uint64]:
        """A hash of each row's content, so that its result is the same in any batch."""
        words = self.table.holding(self.table.matrix[rows]).content().view(np.uint64)
        mixed = (words ^ (words >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        odd = np.arange(1, 2 * words.shape[1], 2, dtype=np.uint64)
        return ((mixed ^ (mixed >> np.uint64(29))) * odd).sum(1, dtype=np.uint64)

    def reference_scores(self) -> dict[str, Floats]:
        scores = {"scores": self.scores, "scores-of-background": self.background_scores}
        return {name: array for name, array in scores.items() if array is not None}


class Mixable(NamedTuple):
    """The rows and their references in some coding, and the scores of any mixture of them."""

    ours: Cells
    theirs: Cells
    owners: Ints  # the player of each of their columns
    read: Flags  # of each of their columns
    our_scores: Floats
    score: Callable[[Floats], Floats]


def through_model(rows: ScoredRows, references: References) -> Mixable:
    table, layout, scorer, scores = rows
    inputs, taken = table.select(layout.taken), layout.taken
    theirs = table.holding(references.matrix).select(taken).matrix

    def score(matrix: Floats) -> Floats:
        return scorer.scores(inputs.holding(matrix))

    return Mixable(inputs.matrix, theirs, layout.owner[taken], layout.read[taken], scores, score)


class ReferenceGame(TableGame):
    """Each draw is a reference row."""

    def __init__(self, rows: ScoredRows, references: References, tables: Mixable) -> None:
        super().__init__(rows._replace(scores=tables.our_scores))
        self.references, self.draws = references, references.per_row
        self.shares_draws = references.is_shared
        self._tables = tables._replace(ours=dense(tables.ours), theirs=dense(tables.theirs))

    @property
    def active(self) -> Flags:
        return self.layout.active

    def pairs(self, rows: Ints) -> Pairs:
        row, draw, weight = self.references.match(self.table.matrix[rows])
        return Pairs(rows[row], draw, weight, self.live(rows[row], draw))

    def live(self, row: Ints, draw: Ints) -> Flags:
        ours, theirs, owners, read, *_ = self._tables
        bits = ours.view(np.int64), theirs.view(np.int64)
        return differing(*bits, row, draw, np.where(read, owners, -1), self.n)

    def draw_table(self) -> DrawTable:
        scores = self._scored_background()
        if self.scorer.truth is None:
            scores = self._background_payoffs(0)
        return DrawTable(self.references.weights, scores, self._tables.theirs)

    def base_values(self, rows: Ints) -> Floats:
        """Only a loss differs between rows, and only where their `y` does."""
        truth = self.scorer.truth
        kinds = np.zeros(len(rows)) if truth is None else truth[rows]
        _, firsts, kind = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
        # A product by BLAS would leave its threads spinning on the cores that the model needs next.
        weights = self.references.weights
        means = [np.einsum("d,do", weights, self._background_payoffs(row)) for row in rows[firsts]]
        return np.array(means)[kind.ravel()]

    def _background_payoffs(self, row: int) -> Floats:
        return self.scorer.payoffs(self._scored_background(), np.full(self.draws, row))

    def ends(self, pairs: Pairs) -> tuple[Floats, Floats]:
        empty = self.scorer.payoffs(self._scored_background()[pairs.draw], pairs.row)
        return empty, self.scorer.payoffs(self.scores[pairs.row], pairs.row)

    def reference_scores(self) -> dict[str, Floats]:
        self._scored_background()
        return super().reference_scores()

    def _scored_background(self) -> Floats:
        if self.background_scores is None:  # not before the run is known to be affordable
            self.background_scores = self._tables.score(self._tables.theirs)
        return self.background_scores

    def payoffs(self, batch: Batch) -> Floats:
        return self.scorer.payoffs(self.over_mixtures(batch, self._tables.score), batch.row)

    def over_mixtures(self, batch: Batch, score: Callable[[Floats], Floats]) -> Floats:
        (ours, theirs, owners, *_), (row, draw, words, *_), scores = self._tables, batch, []
        bits = ours.view(np.int64), theirs.view(np.int64)
        step = batch_rows(max(1, len(owners)))
        for start in range(0, len(row), step):
            lines = slice(start, start + step)
            mixed = mix(*bits, row[lines], draw[lines], words[lines], owners)
            scores.append(score(mixed.view(np.float64)))
        return np.concatenate(scores)


class CustomGame(TableGame):
    """A user's rule names the replacements of each coalition, so a row has a single draw.

    Every player is active, as the rule may look at columns that the model does not read.
    """

    def __init__(self, rows: ScoredRows, absence: Absence, background: Background | None) -> None:
        super().__init__(rows)
        self._absence = absence
        self._background = background and background.table.native()
        self._empty: dict[int, Floats] = {}

    def ends(self, pairs: Pairs) -> tuple[Floats, Floats]:
        for row in set(pairs.row.tolist()) - self._empty.keys():
            self._empty[row] = self._payoff(row, np.zeros(self.n, dtype=bool))
        empty = np.array([self._empty[row] for row in pairs.row.tolist()])
        return empty, self.scorer.payoffs(self.scores[pairs.row], pairs.row)

    def payoffs(self, batch: Batch) -> Floats:
        payoffs = list(map(self._payoff, batch.row.tolist(), batch.coalitions))
        return np.array(payoffs).reshape(len(payoffs), -1)

    def _payoff(self, row: int, coalition: Flags) -> Floats:
        ours, present = self.table.holding(self.table.matrix[[row]]), coalition[self.layout.owner]
        returned = self._absence.replacements(ours.native(), present.copy(), self._background)
        replacements = as_background(returned)
        who = f"The rule {self._absence.name!r}"
        theirs = returned_like(replacements.table, ours, who).conformed_to(ours)
        ours = ours.coded_like(theirs)
        mixed = ours.holding(np.where(present, ours.matrix, theirs.matrix))
        scores = self.scorer.scores(mixed.select(self.layout.taken))
        return replacements.weights @ self.scorer.payoffs(scores, np.full(len(scores), row))


class LossOfMeanGame(TableGame):
    """The loss of another game's mean prediction. That is no mean over draws, so it has one."""

    def __init__(self, rows: ScoredRows, predictions: TableGame) -> None:
        super().__init__(rows._replace(scores=predictions.scores))
        self._predictions, self.cost = predictions, predictions.draws

    @property
    def active(self) -> Flags:
        return self._predictions.active

    def pairs(self, rows: Ints) -> Pairs:
        return super().pairs(rows)._replace(live=np.tile(self.active, (len(rows), 1)))

    def ends(self, pairs: Pairs) -> tuple[Floats, Floats]:
        empty = self.payoffs(Batch(pairs.row, pairs.draw, pack(np.zeros_like(pairs.live)), self.n))
        return empty, self.scorer.payoffs(self.scores[pairs.row], pairs.row)

    def reference_scores(self) -> dict[str, Floats]:
        return self._predictions.reference_scores()

    def payoffs(self, batch: Batch) -> Floats:
        by_row = np.split(np.arange(len(batch.row)), 1 + np.flatnonzero(np.diff(batch.row)))
        means = [in_batch_order(row_means(self._predictions, batch.take(own))) for own in by_row]
        return self.scorer.payoffs(np.concatenate(means), batch.row)


def returned_like(returned: Table, given: Table, who: str) -> Table:
    """A table that a user's code returned, in the column order of the one that it was given."""
    names = given.names
    named = returned.container.named and given.container.named
    if len(returned.names) != len(names) or (named and set(returned.names) != set(names)):
        raise InputError(
            f"{who} returned the columns {returned.names}. It must return those of the row, "
            f"{names}."
        )
    return returned.select([returned.names.index(name) for name in names]) if named else returned


@kernel
def differing(ours: Ints, theirs: Ints, row: Ints, draw: Ints, owners: Ints, n: int) -> Flags:
    """The players on which each pair differs, comparing bits so that NaN equals NaN."""
    live = np.zeros((len(row), n), dtype=np.bool_)
    for pair in range(len(row)):
        for column, player in enumerate(owners):
            if player >= 0:
                live[pair, player] |= ours[row[pair], column] != theirs[draw[pair], column]
    return live
