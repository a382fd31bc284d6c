"""The one place where a plain game is called: each payoff is paid for once, and written down."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from apportion.errors import ArchiveError
from apportion.estimators.base import Evaluations
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.noise import measure_noise
from apportion.game import Flags, Floats, Game, Ints, Outcome

TOPIC = "coalitions"
# Where a noisy game's probes disagree with its archive, this many coalitions are asked twice each.
WITNESSES = 7
# A payoff this many standard deviations from the stored one is not noise.
DEVIATIONS = 6


@runtime_checkable
class UnsteadyGame(Game, Protocol):
    """A game whose payoffs may not repeat to single precision."""

    @property
    def rounding(self) -> float:
        """How far a payoff may move in another run, as a share of the largest."""

    @property
    def may_be_noisy(self) -> bool: ...

    def evaluate_again(self, coalitions: Flags, draws: Ints) -> Iterable[Outcome]:
        """Like `evaluate`. Evaluations of one coalition under other `draws` are independent."""


class Ledger:
    def __init__(self, game: Game, journal: Journal, row: int = 0, repeats: int = 0) -> None:
        """`repeats` is how many the run plans. The probes of a resumed run count among them."""
        self._game, self._journal, self._row, self._repeats = game, journal, row, repeats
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
            self._write(coalitions[positions], outcome)
            parts.append((positions, outcome.payoffs))
        payoffs = np.empty((len(coalitions), parts[0][1].shape[1]))
        for positions, part in parts:
            payoffs[positions] = part
        return payoffs

    def history(self) -> Evaluations:
        """Every evaluation so far, of this run and of earlier ones."""
        return stored_evaluations(self._journal, self.n, self._row)

    def repeat(self, coalitions: Flags) -> None:
        """Evaluate known coalitions again, each as often as it is listed."""
        assert isinstance(self._game, UnsteadyGame)
        history = self.history()
        counts = np.bincount(history.find(history.coalitions))
        draws = history.find(coalitions)
        for turn, place in enumerate(draws.tolist()):
            draws[turn] = counts[place]
            counts[place] += 1
        for outcome in self._game.evaluate_again(coalitions, draws):
            self._write(coalitions[outcome.positions], outcome)

    def _write(self, coalitions: Flags, outcome: Outcome) -> None:
        self._journal.add(as_entry(coalitions, outcome.payoffs, outcome.records, self._row))
        self.on_paid(len(coalitions))

    def _confirm_same_game(self) -> None:
        """Evaluate two stored coalitions again."""
        game, stored, rounding = self._game, self._stored, 0.0
        probes = _probes(stored)
        if isinstance(game, UnsteadyGame):
            rounding = game.rounding * max(1.0, np.abs(stored.payoffs).max())
            if game.may_be_noisy:
                return self._confirm_despite_noise(game, probes, rounding)
        for outcome in game.evaluate(stored.coalitions[probes]):
            earlier = stored.payoffs[probes[outcome.positions]]
            confirm_same_payoffs(earlier, outcome.payoffs, stored.payoffs, rounding)
        return None

    def _confirm_despite_noise(self, game: UnsteadyGame, probes: Ints, rounding: float) -> None:
        """A payoff that moved is noise if it moves again, or if few others have moved."""
        stored = self._stored
        before = measure_noise(stored, stored)
        spread_out = np.linspace(0, len(stored) - 1, WITNESSES).astype(np.intp)
        witnesses = np.resize(
            list(dict.fromkeys([*probes, *spread_out]))[:WITNESSES], 2 * WITNESSES
        )
        rows: list[tuple[Flags, Floats, Any]] = []
        for places in (probes, witnesses):
            coalitions = stored.coalitions[places]
            # Draws that no run has used, since a probe must reach the model as it is now.
            draws = np.random.default_rng().integers(1 << 31, size=len(places))
            for positions, payoffs, records in game.evaluate_again(coalitions, draws):
                rows += zip(coalitions[positions], payoffs, records or (), strict=True)
            fresh = Evaluations.with_repeats(*_columns(rows))
            after, found = measure_noise(fresh, fresh), stored.find(fresh.distinct().coalitions)
            if after.means.shape != before.means[found].shape:
                raise _another_game(before.means[found], after.means)
            deviation = np.sqrt(np.maximum(before.variances[found], after.variances))
            gaps = np.abs(after.means - before.means[found])
            moved = (gaps > rounding + DEVIATIONS * deviation).any(1)
            if moved.mean() <= 1 / 4:
                break
        else:
            raise _another_game(before.means[found][moved], after.means[moved])
        first_sign_of_noise = not before.differing and (gaps.any() or after.differing)
        if kept := rows if first_sign_of_noise else rows[: max(self._repeats - before.repeats, 0)]:
            self._journal.add(as_entry(*_columns(kept), self._row))


def _probes(stored: Evaluations) -> Ints:
    """The largest coalition and a middling one or, in a game of steps, those at the step."""
    sizes, total = stored.coalitions.sum(1), stored.payoffs.sum(1)
    top, bottom = np.flatnonzero(total == total.max()), np.flatnonzero(total == total.min())
    if len(top) + len(bottom) > max(2, len(total) // 2):
        return np.unique([top[sizes[top].argmin()], bottom[sizes[bottom].argmax()]])
    return np.unique([sizes.argmax(), np.abs(2 * sizes - stored.n).argmin()])


def confirm_same_payoffs(
    stored: Floats, fresh: Floats, among: Floats, rounding: float = 0.0
) -> None:
    """Refuse to resume unless the payoffs agree up to their precision, or `rounding`.

    Each output is judged by its own range `among` all the stored payoffs.
    """
    among = among.reshape(-1, among.shape[-1])
    with np.errstate(over="ignore"):
        precision = np.where((among.astype(np.float32) == among).all(0), 1e-6, 1e-9)
    slack = np.maximum(rounding, 1e-4 * np.ptp(among, axis=0) + precision * np.abs(among).max(0))
    if stored.shape != fresh.shape or (np.abs(stored - fresh) > slack).any():
        raise _another_game(stored, fresh)


def _another_game(stored: Floats, fresh: Floats) -> ArchiveError:
    return ArchiveError(
        f"The archive belongs to another game: it holds the payoffs {stored.ravel()[:4]} where "
        f"this game pays {fresh.ravel()[:4]}. It is unchanged; name another file."
    )


def _columns(rows: list[tuple[Flags, Floats, Any]]) -> tuple[Flags, Floats, list[Any]]:
    coalitions, payoffs, records = zip(*rows, strict=True)
    return np.array(coalitions), np.array(payoffs), list(records)


def as_entry(coalitions: Flags, payoffs: Floats, records: Any = None, row: int = 0) -> Entry:
    packed = np.packbits(coalitions, axis=1, bitorder="little")
    arrays: dict[str, np.ndarray] = {"coalitions": packed, "payoffs": payoffs}
    return Entry(TOPIC, row, arrays, None if records is None else list(records))


def stored_evaluations(journal: Journal, n: int, row: int = 0) -> Evaluations:
    """All that `journal` holds of one row's game, with any repeats."""
    entries = journal.at(TOPIC, row)
    if not entries:
        return Evaluations(n)
    packed = np.concatenate([entry.arrays["coalitions"] for entry in entries])
    coalitions = np.unpackbits(packed, axis=1, count=n, bitorder="little").view(np.bool_)
    payoffs = np.concatenate([entry.arrays["payoffs"] for entry in entries])
    records = [record for entry in entries for record in entry.records or ()]
    sizes = coalitions.sum(1)
    order = np.lexsort((sizes != n, sizes != 0))
    records = records and [records[i] for i in order]
    return Evaluations.with_repeats(coalitions[order], payoffs[order], records)
