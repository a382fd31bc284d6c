"""Finding out whether a user's function answers one prompt the same way each time.

Taking every function for noisy would weaken the check of a resumed run.
"""

import numpy as np

from apportion.core.plan import EvaluationPlan
from apportion.core.planner import LEAST_REPEATS
from apportion.estimators.entries import as_entry, row_batch
from apportion.estimators.journal import Journal
from apportion.prompts.backend import Record
from apportion.prompts.game import PromptGame

# Further evaluations of the empty and the full prompt, together.
CHECKS = 8
UNCHECKED = "The budget left no room to check that the function repeats its answers."


def affordable_checks(plan: EvaluationPlan, n: int, limit: int | None) -> int:
    """How many fit in a budget of `limit` without changing its route."""
    if limit is None:
        return CHECKS
    # A function that proves noisy needs room for the repeats that confirm its game.
    spare = limit - 2**n - LEAST_REPEATS
    if limit < 2**n:
        spare = min(limit // 16, limit - plan.least_budget)
    return max(0, min(CHECKS, spare)) // 2 * 2


def shows_noise(game: PromptGame, checks: int, journal: Journal) -> bool:
    """Evaluate both ends several times. If they differ, the journal keeps them as repeats."""
    is_full, draws = np.divmod(np.arange(checks + 2), checks // 2 + 1)
    coalitions = np.repeat(is_full[:, None] == 1, game.n, axis=1)
    rows = sorted(
        (position, payoff, record)
        for positions, payoffs, records in game.evaluate(row_batch(0, coalitions, draws))
        for position, payoff, record in zip(
            np.arange(len(draws))[positions], payoffs, records or (), strict=True
        )
    )
    _, payoffs, records = zip(*rows, strict=True)
    if _agree(records):
        return False
    # The first answer to the full prompt may be the response, which would be compared with itself.
    kept = np.flatnonzero((draws > 0) | (is_full == 0) | ("text" not in records[0]))
    journal.add(as_entry(coalitions[kept], np.array(payoffs)[kept], [records[i] for i in kept]))
    return True


def _agree(records: tuple[Record, ...]) -> bool:
    """Whether each half of the records is the same throughout, up to single precision."""
    if "text" in records[0]:
        texts = np.array([record["text"] for record in records], dtype=object).reshape(2, -1)
        return bool((texts == texts[:, :1]).all())
    numbers = np.array([record["output"] for record in records])
    slack = 1e-5 * np.ptp(numbers, axis=0) + 1e-6 * np.abs(numbers).max(0)
    return bool((np.ptp(numbers.reshape(2, len(numbers) // 2, -1), axis=1) <= slack).all())
