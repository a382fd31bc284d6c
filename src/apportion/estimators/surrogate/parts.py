"""Evaluations as observations of a game's odd and even parts.

With a coalition written as signs s in {-1, 1}^n, the part of parity p is (v(s) + p v(-s)) / 2. A
coalition and its complement observe both parts, which can then be fitted apart at a quarter of
the cost. Unpaired coalitions observe only their sum.
"""

from typing import NamedTuple

import numpy as np

from apportion.estimators.base import Evaluations
from apportion.game import Flags, Floats, Ints

ODD, EVEN = -1, 1
# With a smaller share of paired coalitions, too much would be lost by dropping the others.
LEAST_PAIRED = 0.9


class GamePart(NamedTuple):
    """Observations of the sum of the parts with these parities."""

    parities: tuple[int, ...]
    coalitions: Flags  # (k, n), starting with an end
    payoffs: Floats  # (k, outputs)

    def rows(self, which: slice | Ints) -> "GamePart":
        return GamePart(self.parities, self.coalitions[which], self.payoffs[which])

    def thinned(self, most: int) -> "GamePart":
        """At most `most` rows: the first ones, which a design values most, then an even spread."""
        count = len(self.coalitions)
        if count <= most:
            return self
        spread = np.linspace(most // 4, count - 1, most - most // 4).astype(np.intp)
        return self.rows(np.concatenate([np.arange(most // 4), spread]))


def as_signs(coalitions: Flags) -> Floats:
    return 2.0 * coalitions - 1.0


def split(seen: Evaluations, payoffs: Floats) -> list[GamePart]:
    """The odd and the even part of `payoffs`, which match `seen`; or else one part for both."""
    mirror = seen.find(~seen.coalitions)
    first = np.flatnonzero(mirror > np.arange(len(seen)))
    if 2 * len(first) + 1 < LEAST_PAIRED * len(seen) or len(first) <= seen.n:
        return [GamePart((ODD, EVEN), seen.coalitions, payoffs)]
    own, other, coalitions = payoffs[first], payoffs[mirror[first]], seen.coalitions[first]
    return [GamePart((p,), coalitions, (own + p * other) / 2) for p in (ODD, EVEN)]
