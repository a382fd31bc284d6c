"""A random estimand, with its values by the definition."""

from functools import partial

import numpy as np
from brute_force import banzhaf_weight, beta_weight, interactions, over_orders, semivalue
from properties.seeds import pick

import apportion as ap

SEMIVALUES = ("shapley", "banzhaf", "beta", "leave-one-out")
PAIRS = ("shapley pairs", "banzhaf pairs")
ORDERS = ("owen", "asymmetric")


def random_estimand(rng, n, kinds=SEMIVALUES + PAIRS + ORDERS, names=None):
    """The estimand, and the function from payoffs (2^n, ...) to its values."""
    kind = pick(rng, *kinds) if n > 1 else "shapley"
    p, (a, b) = pick(rng, 0.5, 0.3, 0.8), rng.choice([1, 2, 4.5], 2).tolist()
    block_of = rng.integers(3, size=n)
    names = np.array(names or range(n), dtype=object)
    blocks = [names[block_of == block].tolist() for block in np.unique(block_of)]

    def together(order):
        return np.count_nonzero(np.diff(block_of[list(order)])) == len(blocks) - 1

    def in_turn(order):
        return (np.diff(block_of[list(order)]) >= 0).all()

    return {
        "shapley": (ap.Shapley(), semivalue),
        "banzhaf": (ap.Banzhaf(p), partial(semivalue, weight=banzhaf_weight(p))),
        "even banzhaf": (ap.Banzhaf(), partial(semivalue, weight=banzhaf_weight())),
        "beta": (ap.BetaShapley(a, b), partial(semivalue, weight=beta_weight(a, b))),
        "leave-one-out": (ap.LeaveOneOut(), partial(semivalue, weight=banzhaf_weight(1))),
        "shapley pairs": (ap.ShapleyInteractions(), interactions),
        "banzhaf pairs": (
            ap.BanzhafInteractions(p),
            partial(interactions, weight=banzhaf_weight(p)),
        ),
        "owen": (ap.Owen(blocks), partial(over_orders, allowed=together)),
        "asymmetric": (ap.AsymmetricShapley(blocks), partial(over_orders, allowed=in_turn)),
    }[kind]


def assert_close(result, games, of_payoffs, precision):
    """`games` are each row's payoffs. A sample may miss by five of its own standard errors."""
    games = np.reshape(games, (len(games), len(games[0]), -1))
    expected = np.array([of_payoffs(game) for game in games])
    values, stderr = result.as_cube(result.values), result.as_cube(result.stderr)
    assert values.shape == expected.shape
    rounding = precision * max(1, np.abs(games).max())
    error, noise = (np.linalg.norm(part, axis=(1, 2)) for part in (values - expected, stderr))
    assert (error <= 5 * noise + rounding).all(), f"{result}\nerror {error}, stderr {noise}"
    assert not (result.exact and noise.any())
    np.testing.assert_allclose(np.ravel(result.prediction), games[:, -1].ravel(), 0, rounding)
    return games[:, 0].ravel(), rounding
