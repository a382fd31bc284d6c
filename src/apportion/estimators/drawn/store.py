"""Payoffs that are asked for by name, so that a journal can serve them again."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from apportion.errors import BudgetError
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.ledger import confirm_same_payoffs
from apportion.game import Draws, Flags, Floats, Ints, RandomGame

PAYOFFS = "drawn-payoffs"


class Request(NamedTuple):
    """The arguments of `RandomGame.evaluate`, but for the rows."""

    coalitions: Flags
    draws: Draws
    part: Ints

    @property
    def name(self) -> str:
        """Requests of one name have the same payoffs, whichever estimand they were made for."""
        content = repr(tuple(self.draws)).encode() + np.packbits(self.coalitions).tobytes()
        return hashlib.sha256(content).hexdigest()[:32]


class Store:
    """Payoffs from the journal where it has them, and otherwise from the game, if there is one."""

    def __init__(self, journal: Journal, game: RandomGame | None) -> None:
        self._journal, self._game = journal, game
        self._stored: dict[str, list[Entry]] = defaultdict(list)
        for row in journal.rows(PAYOFFS):
            for entry in journal.at(PAYOFFS, row):
                self._stored[entry.header].append(entry)
        self._confirmed = False

    def payoffs(self, request: Request, rows: Ints) -> Iterator[tuple[Ints, Floats]]:
        name = request.name
        for entry in self._stored.get(name, ()):
            wanted = np.isin(entry.arrays["rows"], rows)
            if wanted.any() and entry.arrays["payoffs"].shape[1] == len(request.part):
                found, payoffs = entry.arrays["rows"][wanted], entry.arrays["payoffs"][wanted]
                self._confirm(request, found[:1], payoffs)
                rows = np.setdiff1d(rows, found)
                yield found, payoffs
        if not len(rows):
            return
        if self._game is None:
            raise BudgetError(
                "The coalitions that were sampled do not determine this estimand. Explain again "
                'with it, or with estimator="enumeration", which serves every estimand.'
            )
        payoffs = self._game.evaluate(rows, *request)
        self._journal.add(Entry(PAYOFFS, int(rows[0]), {"rows": rows, "payoffs": payoffs}, [name]))
        yield rows, payoffs

    def _confirm(self, request: Request, row: Ints, stored: Floats) -> None:
        """Evaluate two coalitions again, before the first stored payoff is used."""
        coalitions, draws, part = request
        if self._game is not None and not self._confirmed and stored.size:
            probes = np.unique([0, len(part) * 2 // 3])
            fresh = self._game.evaluate(row, coalitions[probes], draws, part[probes])
            confirm_same_payoffs(stored[:1, probes], fresh, stored)
            self._confirmed = True
