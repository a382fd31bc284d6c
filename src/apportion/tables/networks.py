"""A neural network's game over reference rows: mixed on its device, and guided by gradients."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from apportion.data.arrays import ArrayContainer
from apportion.errors import ModelError
from apportion.estimators.replicates.bits import pack
from apportion.exact.references import References
from apportion.game import (
    BATCH_CELLS,
    Batch,
    Floats,
    Ints,
    Outcome,
    Pairs,
    batch_length,
)
from apportion.models.mixing import DeviceMixer
from apportion.models.networks import NetworkAdapter
from apportion.parallel.compiled import allocates_nothing, kernel
from apportion.tables.games import ReferenceGame, ScoredRows, through_model
from apportion.tables.own_output import agree
from apportion.tables.scorer import confirm_width

# A backward pass to the inputs takes about as long as this many forward passes.
BACKWARD_COST = 1.4
# The most cells of unmixed rows that are on the device at once.
MOST_CELLS = 4 * BATCH_CELLS
# These scales move in steps, so they have no slope.
_STEPPED_SCALES = ("decision", "rank")


def reference_game(rows: ScoredRows, references: References) -> ReferenceGame:
    """A `NetworkGame` if the model gives its own output for a row that was mixed on its device."""
    if isinstance(rows.scorer.model, NetworkAdapter):
        game, first = NetworkGame(rows, references), np.zeros(1, dtype=np.intp)
        with suppress(ModelError):
            whole = Batch(first, first, pack(np.ones((1, game.n), dtype=bool)), game.n)
            own = rows.scorer.payoffs(rows.scores[:1], first)
            # Half precision rounds differently in a batch of another size.
            if agree(game.payoffs(whole), own, 1e-2 * np.abs(own).max() + 1e-6):
                return game
    return ReferenceGame(rows, references, through_model(rows, references))


class NetworkGame(ReferenceGame):
    def __init__(self, rows: ScoredRows, references: References) -> None:
        super().__init__(rows, references, through_model(rows, references))
        model, scale = self.scorer.model, self.scorer.scale
        assert isinstance(model, NetworkAdapter)
        self._model, self._coding = model, self.table.part(slice(0)).select(self.layout.taken)
        # The probability of the second of two classes tells that of the first.
        self._is_binary = bool(model.classes) and self.scorer.width == 2
        self._columns = [-1] if self._is_binary else self.scorer.outputs.columns
        self._whole: DeviceMixer | None = None
        if scale.name not in _STEPPED_SCALES:
            self.guide_cost = 1 + BACKWARD_COST * len(self._columns)

    def payoffs(self, batch: Batch) -> Floats:
        parts = [self._model.guarded(mixer.scores, own) for mixer, own in self._mixers(batch)]
        return self._payoffs_of(np.concatenate(parts), batch.row)

    def guide(self, batch: Batch) -> Iterator[Outcome]:
        step, start = max(1, batch_length(self.n * len(self._columns))), 0
        for first in range(0, len(batch.row), step):
            for mixer, own in self._mixers(batch.take(slice(first, first + step))):
                lines = slice(start, start := start + len(own.row))
                scores, changes = self._model.guarded(mixer.changes, own, self._columns)
                yield Outcome(lines, self._guides(scores, changes, batch.row[lines]))

    def steps(self, pairs: Pairs) -> Floats:
        """A group's step is the length of its cells' steps, with the sign of their sum."""
        ours, theirs, owners, *_ = self._tables
        is_id, container = np.zeros(len(owners), dtype=bool), self._coding.container
        if isinstance(container, ArrayContainer):
            is_id[container.ids] = True
        steps = np.zeros(pairs.live.shape)
        cells = ours, theirs, pairs.row, pairs.draw, owners, is_id
        _steps(*cells, pairs.live, np.empty(self.n), steps)
        return steps

    def __getstate__(self) -> dict[str, Any]:
        """A worker puts the rows on its own device."""
        return vars(self) | {"_whole": None}

    def _mixers(self, batch: Batch) -> Iterator[tuple[DeviceMixer, Batch]]:
        """For runs of lines whose rows and references fit on the device together."""
        ours, theirs, owners, *_ = self._tables
        most = max(2, MOST_CELLS // len(owners))
        if len(ours) + len(theirs) <= most:
            self._whole = self._whole or self._mixer(ours, theirs)
            yield self._whole, batch._replace(draw=len(ours) + batch.draw)
            return
        is_new = np.diff(batch.row * len(theirs) + batch.draw, prepend=-1)
        for ends in pairwise([*np.flatnonzero(is_new)[:: most // 2], len(batch.row)]):
            own = batch.take(slice(*ends))
            rows, row = np.unique(own.row, return_inverse=True)
            draws, draw = np.unique(own.draw, return_inverse=True)
            yield (
                self._mixer(ours[rows], theirs[draws]),
                own._replace(row=row, draw=len(rows) + draw),
            )

    def _mixer(self, ours: Floats, theirs: Floats) -> DeviceMixer:
        table, method = (
            self._coding.holding(np.concatenate([ours, theirs])),
            self.scorer.scale.method,
        )
        arguments = self._model, method, table, self._tables.owners, self.n
        return self._model.guarded(DeviceMixer, *arguments)

    def _payoffs_of(self, output: np.ndarray, rows: Ints) -> Floats:
        result = self._model.checked(self.scorer.scale.method, output, len(rows))
        confirm_width(result, self.scorer.width)
        return self.scorer.payoffs(self.scorer.outputs.pick(result), rows)

    def _guides(self, output: np.ndarray, changes: np.ndarray, rows: Ints) -> np.ndarray:
        payoffs = self._payoffs_of(output, rows)
        if self.scorer.scale.transform or self.scorer.truth is not None:
            slopes = [self._slopes(output, column, rows) for column in self._columns]
            with np.errstate(all="ignore"):
                changes = changes @ np.stack(slopes, axis=1).astype(np.float32)
        if not np.isfinite(changes).all():
            changes = np.where(np.isfinite(changes), changes, 0)
        # Single precision halves what is stored, where it loses nothing.
        with np.errstate(over="ignore"):
            single = payoffs.astype(np.float32)
        kept = single if np.array_equal(single, payoffs) else payoffs
        return np.concatenate([kept[:, None], changes], axis=1).reshape(len(rows), -1)

    def _slopes(self, output: np.ndarray, column: int, rows: Ints) -> Floats:
        """(k, outputs) of the scale. A move towards zero keeps a probability valid."""
        output = output[:, -1:] if self._is_binary else output
        moved = output.astype(np.float64)
        moved[:, column] *= 1 - 1e-7
        with np.errstate(all="ignore"):
            rise = self._payoffs_of(moved, rows) - self._payoffs_of(output, rows)
            return rise / (moved - output)[:, [column]]


@kernel
@allocates_nothing
def _steps(
    ours: Floats,
    theirs: Floats,
    row: Ints,
    draw: Ints,
    owners: Ints,
    is_id: np.ndarray,
    live: np.ndarray,
    sums: Floats,
    steps: Floats,
) -> None:
    for pair in range(len(row)):
        for player in range(len(sums)):
            sums[player] = 0
        for cell in range(len(owners)):
            x, z = ours[row[pair], cell], theirs[draw[pair], cell]
            step = x - z
            # Ids have no order, and what is missing or infinite has no distance.
            if is_id[cell] or not abs(step) < 1e100:
                step = 1.0 * (x != z and (x == x or z == z))
            sums[owners[cell]] += step
            steps[pair, owners[cell]] += step * step
        for player in range(len(sums)):
            size = live[pair, player] * max(np.sqrt(steps[pair, player]), 1e-20)
            steps[pair, player] = np.copysign(size, sums[player])
