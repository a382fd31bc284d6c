"""A prompt game's guide: what a backend guesses that each player adds to each token's score.

The guess is kept by token, so that it also serves another value of the same records.
"""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from apportion.game import Floats
from apportion.prompts.backend import Record, Task
from apportion.prompts.conversation import Place
from apportion.prompts.values import Value


@runtime_checkable
class GuidingObserver(Protocol):
    def effects(self, places: tuple[Place, ...]) -> Record:
        """By field of a record, each player's signed share (players, tokens). It may be empty."""


def guide_line(value: Value, ends: Sequence[Record], effects: Record, task: Task, n: int) -> Floats:
    """((1 + n) x outputs,) the full prompt's payoff, then about what each player adds.

    The players share out the gap between the records of the empty and the full prompt.
    """
    (empty, full), without = ends, [dict(ends[1]) for _ in range(n)]
    for field, shares in effects.items():
        rows = full[field] - np.multiply(shares, np.abs(np.subtract(full[field], empty[field])))
        for record, row in zip(without, rows.tolist(), strict=True):
            record[field] = row
    payoffs = np.reshape(value.payoffs([full, *without], task), (1 + n, -1))
    return np.append(payoffs[0], payoffs[0] - payoffs[1:])
