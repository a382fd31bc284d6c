"""Making sure that a store's earlier payoffs are those of its game, before any is used.

All of the game's reference scores are compared, and a spread of the stored payoffs is evaluated
again, whichever estimator stored them. A refused archive is left as it was.
"""

from typing import Any

import numpy as np

from apportion.errors import ArchiveError
from apportion.estimators.base import Evaluations
from apportion.estimators.entries import (
    CHECKPOINT,
    PAYOFFS,
    TABLES,
    as_entry,
    batch_of,
    holds_means,
    row_batch,
    rows_with_means,
    stored_evaluations,
)
from apportion.estimators.journal import Entry
from apportion.estimators.noise import measure_noise
from apportion.estimators.store import Store, in_batch_order
from apportion.game import Batch, Flags, Floats, Ints

# Payoffs of single draws are checked in this many entries, and at about this many lines of each.
MOST_ENTRIES, MOST_LINES = 4, 32
# Where a noisy game's probes disagree with its archive, this many coalitions are asked twice each.
NOISY_PROBES = 7
# A payoff this many standard deviations from the stored one is not noise.
DEVIATIONS = 6


def check_same_game(store: Store, repeats: int = 0) -> None:
    """`repeats` is how many the run plans. A noisy game's probes count among them."""
    game, journal = store.game, store.journal
    scores = game.reference_scores()
    for topic, fresh in scores.items():
        for entry in journal.at(topic):
            _compare(entry.arrays["scores"], fresh, np.vstack(list(scores.values())))
    for row in _spread(rows_with_means(journal), 2):
        _check_row(store, row, repeats)
    for entry in _spread(journal.entries(TABLES), 2):
        _check_table(store, entry)
    _check_draws(store)
    for topic, fresh in scores.items():
        if not journal.at(topic):
            journal.add(Entry(topic, 0, {"scores": fresh}))


def _check_row(store: Store, row: int, repeats: int) -> None:
    game, stored = store.game, stored_evaluations(store.journal, store.game.n, row)
    rounding = game.rounding * max(1.0, np.abs(stored.payoffs).max())
    others = 0, len(stored) - 1, len(stored) // 2
    probes = np.array(list(dict.fromkeys([*_telling(stored), *others]))[: game.probes])
    if game.may_be_noisy:
        _check_despite_noise(store, stored, probes, rounding, repeats)
    else:
        batch = row_batch(row, stored.coalitions[probes])
        _check(store, batch, stored.payoffs[probes], stored.payoffs, rounding)


def _telling(stored: Evaluations) -> Ints:
    """The largest coalition and a middling one or, in a game of steps, those at the step."""
    sizes, total = stored.coalitions.sum(1), stored.payoffs.sum(1)
    top, bottom = np.flatnonzero(total == total.max()), np.flatnonzero(total == total.min())
    if len(top) + len(bottom) > max(2, len(total) // 2):
        return np.unique([top[sizes[top].argmin()], bottom[sizes[bottom].argmax()]])
    return np.unique([sizes.argmax(), np.abs(2 * sizes - stored.n).argmin()])


def _check_table(store: Store, entry: Entry) -> None:
    """Nobody, and two halves of the players."""
    table, active = entry.arrays["payoffs"][0], entry.arrays["active"]
    alternate = active.cumsum() % 2 == 1
    coalitions = np.array([np.zeros_like(active), alternate, ~alternate])
    indices = coalitions[:, active] @ (1 << np.arange(active.sum()))
    _check(store, row_batch(entry.row, coalitions), table[indices], table)


def _check_draws(store: Store) -> None:
    """The least and the greatest payoff of a few entries, and some between. This costs under 2%."""
    is_random = store.game.draw_kind == "random"
    entries = store.journal.entries(PAYOFFS, CHECKPOINT)
    entries = [e for e in entries if not holds_means(e) and ("key" in e.arrays) == is_random]
    count = min(sum(len(entry.arrays["payoffs"]) for entry in entries) // 256, MOST_LINES)
    chosen = [batch_of(entry, store.game.n) for entry in _spread(entries, MOST_ENTRIES)]
    for batch, payoffs in chosen:
        totals = payoffs.sum(1)
        lines = np.unique([totals.argmin(), totals.argmax(), *_spread(range(len(totals)), count)])
        _check(store, batch.take(lines), payoffs[lines], np.vstack([own for _, own in chosen]))


def _check_despite_noise(
    store: Store, stored: Evaluations, probes: Ints, rounding: float, repeats: int
) -> None:
    """A payoff that moved is noise if it moves again, or if few others have moved."""
    before = measure_noise(stored, stored)
    more = list(dict.fromkeys([*probes, *_spread(range(len(stored)), NOISY_PROBES)]))
    lines: list[tuple[Flags, Floats, Any]] = []
    for places in (probes, np.resize(more[:NOISY_PROBES], 2 * NOISY_PROBES)):
        coalitions = stored.coalitions[places]
        # Draws that no run has used, since a probe must reach the model as it is now.
        draws = np.random.default_rng().integers(1 << 31, size=len(places))
        for positions, payoffs, records in store.outcomes(row_batch(0, coalitions, draws)):
            lines += zip(coalitions[positions], payoffs, records or (), strict=True)
        fresh = Evaluations.with_repeats(*_columns(lines))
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
    if kept := lines if first_sign_of_noise else lines[: max(repeats - before.repeats, 0)]:
        store.journal.add(as_entry(*_columns(kept)))


def _check(store: Store, batch: Batch, stored: Floats, among: Floats, rounding: float = 0) -> None:
    _compare(stored, in_batch_order(store.outcomes(batch)), among, rounding)


def _compare(stored: Floats, fresh: Floats, among: Floats, rounding: float = 0) -> None:
    """They must agree up to `rounding`, or as the precision and range of each output `among` do."""
    if stored.shape != fresh.shape:
        raise _another_game(stored, fresh)
    with np.errstate(over="ignore"):
        precision = np.where((among.astype(np.float32) == among).all(0), 1e-6, 1e-9)
    slack = np.maximum(rounding, 1e-4 * np.ptp(among, axis=0) + precision * np.abs(among).max(0))
    if (differs := np.abs(stored - fresh) > slack).any():
        raise _another_game(stored[differs], fresh[differs])


def _another_game(stored: Floats, fresh: Floats) -> ArchiveError:
    return ArchiveError(
        f"The archive belongs to another game: it holds the payoffs {stored.ravel()[:4]} where "
        f"this game gives {fresh.ravel()[:4]}. It is unchanged; name another file."
    )


def _spread(items: Any, count: int) -> list[Any]:
    """Up to `count` of a sequence, evenly spaced from its first to its last."""
    count = min(count, len(items))
    return [items[step * (len(items) - 1) // max(count - 1, 1)] for step in range(count)]


def _columns(lines: list[tuple[Flags, Floats, Any]]) -> tuple[Flags, Floats, list[Any]]:
    coalitions, payoffs, records = zip(*lines, strict=True)
    return np.array(coalitions), np.array(payoffs), list(records)
