"""The terms of a sparse model: products of a few literals.

A literal says that a player is present, or that it is absent, or how large the coalition is. So "a
and c" is one term, and so is "d or e", as "neither d nor e". Each term is a product game.

Literals are numbered: 0 is the constant, then come the functions of size, the players when
present, and the players when absent.
"""

import numpy as np

from apportion.estimators.surrogate.reader import Reader
from apportion.game import Flags, Floats, Ints

# The functions of size are exp(rate * share of players present), scaled to end at 1.
RATES = np.array([-16.0, -4.0, -1.0, 1.0, 4.0, 16.0])
FIRST_PLAYER = 1 + len(RATES)
# exp(-2 * this) stands in for a factor of zero.
STEEPNESS = 14.0


def literal_table(coalitions: Flags) -> Floats:
    """(literals, k) the value of each literal at each coalition."""
    sizes = np.exp(np.outer(RATES, coalitions.mean(1)) - RATES.clip(0)[:, None])
    return np.vstack([np.ones(len(coalitions)), sizes, coalitions.T, ~coalitions.T])


def values_of_terms(reader: Reader, terms: Ints) -> Floats:
    """The estimand's values (m, its terms) of m products, each given by its literals (m, depth)."""
    n, lines = reader.n, np.arange(len(terms))
    rates = np.concatenate([[0.0], RATES, np.zeros(2 * n)])[terms]
    exponents = np.repeat(rates.sum(1, keepdims=True) / (2 * n), n, axis=1)
    for literal in terms.T - FIRST_PLAYER:
        exponents[lines, literal % n] += STEEPNESS * (literal >= 0) * np.where(literal < n, 1, -1)
    heights = -np.abs(rates).sum(1) / 2 - STEEPNESS * (terms >= FIRST_PLAYER).sum(1)
    return reader.exponentials(exponents) * np.exp(heights)[:, None]
