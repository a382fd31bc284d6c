"""Answers by the definitions, which share no code with the library."""

from itertools import combinations, permutations
from math import comb

import numpy as np
from scipy.special import beta


def coalitions(n):
    return (np.arange(1 << n)[:, None] >> np.arange(n) & 1).astype(bool)


def shapley_weight(size, others):
    return 1 / ((others + 1) * comb(others, size))


def banzhaf_weight(p=0.5):
    return lambda size, others: p**size * (1 - p) ** (others - size)


def beta_weight(a, b):
    return lambda size, others: beta(size + b, others - size + a) / beta(a, b)


def semivalue(payoffs, weight=shapley_weight):
    """Values (n, ...) from the payoffs (2^n, ...) of `coalitions(n)`."""
    n = len(payoffs).bit_length() - 1
    member = coalitions(n)
    by_size = np.array([weight(size, n - 1) for size in range(n)])
    values = []
    for i in range(n):
        without = np.flatnonzero(~member[:, i])
        gains = payoffs[without | 1 << i] - payoffs[without]
        values.append(np.tensordot(by_size[member[without].sum(1)], gains, 1))
    return np.array(values)


def interactions(payoffs, weight=shapley_weight):
    """The semivalues, then each pair's interaction index."""
    n = len(payoffs).bit_length() - 1
    member = coalitions(n)
    by_size = np.array([weight(size, n - 2) for size in range(n - 1)])
    values = list(semivalue(payoffs, weight))
    for i, j in combinations(range(n), 2):
        s = np.flatnonzero(~member[:, i] & ~member[:, j])
        a, b = 1 << i, 1 << j
        gains = payoffs[s | a | b] - payoffs[s | a] - payoffs[s | b] + payoffs[s]
        values.append(np.tensordot(by_size[member[s].sum(1)], gains, 1))
    return np.array(values)


def over_orders(payoffs, allowed):
    """Mean marginal contributions over the orders that `allowed` accepts."""
    n = len(payoffs).bit_length() - 1
    orders = [order for order in permutations(range(n)) if allowed(order)]
    values = np.zeros((n, *payoffs.shape[1:]))
    for order in orders:
        joined = 0
        for player in order:
            values[player] += payoffs[joined | 1 << player] - payoffs[joined]
            joined |= 1 << player
    return values / len(orders)


def rough_game(S):
    """A game of six or more players, with three-way and higher interactions."""
    linear = S @ np.arange(S.shape[1]) / 10
    return linear + 2.0 * S[:, :3].all(1) - np.tanh(S[:, 2:].sum(1) - 2) + S[:, 0] * S[:, 5]
