"""Whether a ranking holds up: remove or add players in its order, and in random orders."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from apportion.core.printing import aligned
from apportion.errors import InputError
from apportion.formatting import format_number
from apportion.game import Flags, Floats, Ints

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Curve:
    """Payoffs as players are moved, the highest value first."""

    counts: Ints  # (points,) how many players have been moved
    ranked: Floats  # (points,)
    random: Floats  # (orders, points)
    gain: float  # the mean height between the ranked and the random curves; higher is better
    stderr: float  # of the gain, over the random orders


@dataclass(frozen=True, repr=False)
class Faithfulness:
    """A faithful ranking falls faster than chance under deletion, and rises faster on insertion."""

    deletion: Curve
    insertion: Curve

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        columns: dict[str, np.ndarray] = {"players": self.deletion.counts}
        for name, curve in vars(self).items():
            columns |= {name: curve.ranked, f"random_{name}": curve.random.mean(0)}
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        scale = float(np.abs(self.deletion.ranked).max())
        rows = [
            [name, format_number(c.gain, scale=scale), format_number(c.stderr, 2, scale=scale)]
            for name, c in vars(self).items()
        ]
        return "\n".join(aligned([["", "gain over a random order", "stderr"], *rows]))


def measure(
    values: Floats,
    ends: tuple[Floats, Floats],
    evaluate: Callable[[Flags], Floats],
    steps: int,
    orders: int,
    seed: int,
) -> Faithfulness:
    """The curves of `values` (n,). `evaluate` gives the payoffs of distinct coalitions (k, n).

    `ends` are the base value and the prediction, which for a noisy model are means of several.
    """
    if not (isinstance(steps, int) and isinstance(orders, int) and steps > 1 and orders > 1):
        raise InputError(f"steps and orders must be integers above 1, not {steps!r}, {orders!r}.")
    n, rng = len(values), np.random.default_rng(seed)
    counts = np.linspace(0, n, min(steps, n) + 1).round().astype(np.intp)
    ranks = [np.argsort(-values, kind="stable").argsort()]
    ranks += [rng.permutation(n) for _ in range(orders)]
    moved = np.array(ranks)[:, None, :] < counts[:, None]  # (1 + orders, points, n)
    coalitions = np.stack([~moved, moved]).reshape(-1, n)
    distinct, which = np.unique(coalitions, axis=0, return_inverse=True)
    payoffs = evaluate(distinct)
    payoffs[0], payoffs[-1] = ends
    deletion, insertion = payoffs[which].reshape(2, 1 + orders, len(counts))
    return Faithfulness(_curve(counts, deletion, -1), _curve(counts, insertion, 1))


def _curve(counts: Ints, payoffs: Floats, direction: int) -> Curve:
    gains = direction * np.trapezoid(payoffs[0] - payoffs[1:], counts / counts[-1], axis=1)
    stderr = np.std(gains, ddof=1) / np.sqrt(len(payoffs) - 1)
    return Curve(counts, payoffs[0], payoffs[1:], float(np.mean(gains)), float(stderr))
