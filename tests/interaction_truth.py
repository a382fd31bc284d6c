"""Interaction indices by their definitions. Each maps payoffs (2^n,) to the values of its terms."""

from functools import partial
from itertools import combinations
from math import comb

import numpy as np
from brute_force import banzhaf_weight, coalitions, shapley_weight
from scipy.special import bernoulli

import apportion as ap


def terms_of(payoffs, order):
    n = len(payoffs).bit_length() - 1
    return n, [term for size in range(1, order + 1) for term in combinations(range(n), size)]


def mean_difference(payoffs, n, term, weight):
    inside = coalitions(n)[:, list(term)].sum(1)
    by_size = np.array([weight(size, n - len(term)) for size in range(n - len(term) + 1)])
    return (-1.0) ** (len(term) - inside) * by_size[coalitions(n).sum(1) - inside] @ payoffs


def interaction_index(payoffs, order, weight=shapley_weight):
    """Grabisch and Roubens (1999)."""
    n, terms = terms_of(payoffs, order)
    return np.array([mean_difference(payoffs, n, term, weight) for term in terms])


def shapley_taylor(payoffs, order):
    """Sundararajan, Dhamdhere and Agarwal (2020)."""
    n, terms = terms_of(payoffs, order)
    weights = banzhaf_weight(0), lambda size, _: order / n / comb(n - 1, size)
    return np.array([mean_difference(payoffs, n, t, weights[len(t) == order]) for t in terms])


def k_shapley(payoffs, order):
    """Bordt and von Luxburg (2023)."""
    (_, terms), numbers = terms_of(payoffs, order), bernoulli(order)
    shares = [[numbers[len(b) - len(a)] * (set(a) <= set(b)) for b in terms] for a in terms]
    return shares @ interaction_index(payoffs, order)


def faith_shapley(payoffs, order):
    """Tsai, Yeh and Ravikumar (2023): least squares that pass through both ends."""
    n, terms = terms_of(payoffs, order)
    inner, gains = coalitions(n)[1:-1], payoffs[1:] - payoffs[0]
    weights = np.array([1 / comb(n - 2, size - 1) for size in inner.sum(1)])
    design = np.array([inner[:, list(term)].all(1) for term in terms], dtype=float)
    system = np.ones((len(terms) + 1, len(terms) + 1))
    system[:-1, :-1], system[-1, -1] = weights * design @ design.T, 0
    return np.linalg.solve(system, np.append(weights * design @ gains[:-1], gains[-1]))[:-1]


def indices(order):
    """Each estimand of this order, with its definition."""
    definitions = {
        ap.ShapleyInteractions(order): interaction_index,
        ap.BanzhafInteractions(0.3, order): partial(interaction_index, weight=banzhaf_weight(0.3)),
        ap.FaithShapley(order): faith_shapley,
        ap.ShapleyTaylor(order): shapley_taylor,
        ap.KShapley(order): k_shapley,
    }
    return [(estimand, partial(truth, order=order)) for estimand, truth in definitions.items()]
