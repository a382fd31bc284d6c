"""Conditional games by their definitions, which share no code with the library."""

import numpy as np
from brute_force import coalitions
from scipy.special import ndtr


def chain_cov(n, r=0.6):
    return r ** np.abs(np.subtract.outer(range(n), range(n)))


def moments_given(mean, cov, x, present):
    """The mean and covariance of a normal vector given its present entries."""
    slopes = cov[:, present] @ np.linalg.pinv(cov[np.ix_(present, present)])
    return mean + slopes @ (x - mean)[present], cov - slopes @ cov[present]


def normal_table(expectation, mean, cov, x, owner=None):
    """Payoffs of `coalitions(n)`, where `expectation(mean, cov)` is the model's under a normal."""
    owner = np.arange(len(x)) if owner is None else np.array(owner)
    subsets = coalitions(owner.max() + 1)
    return np.array([expectation(*moments_given(mean, cov, x, S[owner])) for S in subsets])


class Wavy:
    """A cosine and a step of two weighted sums: interactions of every order, and known means."""

    def __init__(self, n):
        self.a, self.b = np.random.default_rng(n).normal(size=(2, n)) / np.sqrt(n)

    def __call__(self, X):
        return np.cos(X @ self.a + 0.5) + (X @ self.b > 0.2)

    def expectation(self, mean, cov):
        wave = np.cos(mean @ self.a + 0.5) * np.exp(-self.a @ cov @ self.a / 2)
        return wave + ndtr((mean @ self.b - 0.2) / np.sqrt(max(self.b @ cov @ self.b, 1e-20)))


def counted_table(scores, table, x):
    """Payoffs of a discrete population: the mean score of the rows that agree with x."""
    return np.array([scores[(table == x)[:, S].all(1)].mean() for S in coalitions(len(x))])
