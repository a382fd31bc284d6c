"""The one place where a plain game is called: each payoff is paid for once, and written down."""

from collections.abc import Callable
from typing import Any

import numpy as np

from apportion.errors import ArchiveError
from apportion.estimators.base import Evaluations
from apportion.estimators.journal import Entry, Journal
from apportion.game import Flags, Floats, Game

TOPIC = "coalitions"


class Ledger:
    def __init__(self, game: Game, journal: Journal, row: int = 0) -> None:
        self._game, self._journal, self._row = game, journal, row
        self.n = game.n
        self.on_paid: Callable[[int], object] = lambda count: None
        self._stored = stored_evaluations(journal, game.n, row)
        if len(self._stored) and row == 0:
            self._confirm_same_game()

    def pay(self, coalitions: Flags) -> Floats:
        """Payoffs (k, outputs) of distinct coalitions that this run has not asked for before."""
        parts: list[tuple[np.ndarray, Floats]] = []
        unpaid = np.arange(len(coalitions))
        if len(self._stored):
            found = self._stored.find(coalitions)
            parts.append((unpaid[found >= 0], self._stored.payoffs[found[found >= 0]]))
            unpaid = unpaid[found < 0]
            self.on_paid(len(coalitions) - len(unpaid))
        for outcome in self._game.evaluate(coalitions[unpaid]) if len(unpaid) else ():
            positions = unpaid[outcome.positions]
            self._journal.add(
                as_entry(coalitions[positions], outcome.payoffs, outcome.records, self._row)
            )
            parts.append((positions, outcome.payoffs))
            self.on_paid(len(positions))
        payoffs = np.empty((len(coalitions), parts[0][1].shape[1]))
        for positions, part in parts:
            payoffs[positions] = part
        return payoffs

    def _confirm_same_game(self) -> None:
        """Evaluate two stored coalitions again: the largest, and one of about half the players."""
        sizes = self._stored.coalitions.sum(1)
        probes = np.unique([sizes.argmax(), np.abs(2 * sizes - self.n).argmin()])
        for outcome in self._game.evaluate(self._stored.coalitions[probes]):
            stored = self._stored.payoffs[probes[outcome.positions]]
            confirm_same_payoffs(stored, outcome.payoffs, np.ptp(self._stored.payoffs))


def confirm_same_payoffs(stored: Floats, fresh: Floats, spread: float) -> None:
    """Refuse to resume unless the payoffs agree up to single-precision rounding."""
    slack = 1e-4 * spread + 1e-6 * np.abs(stored).max()
    if stored.shape != fresh.shape or np.abs(stored - fresh).max() > slack:
        raise ArchiveError(
            f"The archive belongs to another game: it holds the payoffs {stored.ravel()[:4]} where "
            f"this game pays {fresh.ravel()[:4]}. It is unchanged; name another file."
        )


def as_entry(coalitions: Flags, payoffs: Floats, records: Any = None, row: int = 0) -> Entry:
    packed = np.packbits(coalitions, axis=1, bitorder="little")
    arrays: dict[str, np.ndarray] = {"coalitions": packed, "payoffs": payoffs}
    return Entry(TOPIC, row, arrays, None if records is None else list(records))


def stored_evaluations(journal: Journal, n: int, row: int = 0) -> Evaluations:
    """All that `journal` holds of one row's game."""
    seen = Evaluations(n)
    entries = journal.at(TOPIC, row)
    if not entries:
        return seen
    packed = np.concatenate([entry.arrays["coalitions"] for entry in entries])
    coalitions = np.unpackbits(packed, axis=1, count=n, bitorder="little").view(np.bool_)
    payoffs = np.concatenate([entry.arrays["payoffs"] for entry in entries])
    records = [record for entry in entries for record in entry.records or ()]
    sizes = coalitions.sum(1)
    order = np.lexsort((sizes != n, sizes != 0))
    seen.add(coalitions[order], payoffs[order], records and [records[i] for i in order])
    return seen
