"""Games that pass or fail by a weighted vote.

A smooth surrogate learns little from payoffs of two values. If some weights and a quota reproduce
every payoff seen, the weights are inferred instead, by expectation propagation, and the design
asks about coalitions whose outcome is uncertain.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import log_ndtr

from apportion.estimands import RandomOrder
from apportion.estimators.base import Evaluations
from apportion.estimators.surrogate.design import random_coalitions
from apportion.estimators.surrogate.parts import as_signs
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Flags, Floats

MOST_VOTERS = 300
MOST_BALLOTS = 4096
SWEEPS, DAMPING = 60, 0.6
# Noise in a tally, next to weights of about 1. It keeps contradictory payoffs from diverging.
BLUR = 1e-3


class Vote(NamedTuple):
    """A normal posterior of the weights of the signs and, last, minus the quota."""

    mean: Floats  # (n + 1,)
    root: Floats  # (n + 1, n + 1), whose product with standard normals has the covariance
    constraints: Floats  # (k, n + 1) the ballots seen, negated where they failed
    margin: Floats  # (outputs,) what passing pays over failing
    monotone: bool  # whether the weights are taken to be positive

    def as_of(self, count: int) -> "Vote":
        """The posterior after the first `count` ballots."""
        constraints = self.constraints[: min(count, MOST_BALLOTS)]
        mean, root = _propagate(constraints, self.monotone)
        return self._replace(mean=mean, root=root, constraints=constraints)

    def tallies(self, coalitions: Flags) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of each coalition's tally."""
        ballots = ballots_of(coalitions)
        return ballots @ self.mean, np.linalg.norm(ballots @ self.root, axis=1)


def two_valued(seen: Evaluations) -> bool:
    others = seen.payoffs[(seen.payoffs != seen.payoffs[0]).any(1)]
    return len(others) > 0 and bool((others == others[0]).all())


def fit_vote(reader: Reader, seen: Evaluations) -> Vote | None:
    """The posterior of the vote that gives these payoffs, if there is such a vote."""
    readable = reader.diagonal is not None or isinstance(reader.estimand, RandomOrder)
    if seen.n > MOST_VOTERS or not (readable and two_valued(seen)):
        return None
    passed = (seen.payoffs != seen.payoffs[0]).any(1)
    # Where one player decides, the game is additive, and a linear fit is exact.
    if (seen.coalitions == passed[:, None]).all(0).any():
        return None
    margin = seen.payoffs[passed.argmax()] - seen.payoffs[0]
    constraints = ballots_of(seen.coalitions) * as_signs(passed)[:, None]
    used = constraints[:MOST_BALLOTS]
    mean, root = _propagate(used)
    if len(constraints) > len(used):
        used = constraints[np.argsort(constraints @ mean, kind="stable")[:MOST_BALLOTS]]
        mean, root = _propagate(used)
    if (constraints @ mean <= 0).any():
        return None
    # Most votes have no negative weight; that is assumed unless the payoffs contradict it.
    z = (mean / np.linalg.norm(root, axis=1))[:-1]
    if log_ndtr(z).mean() > -0.35 and z.min() > -2.5:
        monotone = _propagate(used, monotone=True)
        if (constraints @ monotone[0] > 0).all():
            return Vote(*monotone, constraints, margin, monotone=True)
    return Vote(mean, root, constraints, margin, monotone=False)


def most_uncertain(
    reader: Reader, vote: Vote, seen: Evaluations, rng: np.random.Generator, count: int
) -> Flags:
    """New coalitions whose outcome is least certain, and a few that may show it is no vote."""
    pool = random_coalitions(reader, rng, min(max(24 * count, 1000), 8192) + count)
    pool = pool[seen.unseen(pool)]
    tallies, spreads = vote.tallies(pool)
    certainty = np.abs(tallies) / spreads
    certainty[: count // 8] = 0
    return pool[np.argsort(certainty, kind="stable")[:count]]


def ballots_of(coalitions: Flags) -> Floats:
    return np.column_stack([as_signs(coalitions), np.ones(len(coalitions))])


def _propagate(constraints: Floats, monotone: bool = False) -> tuple[Floats, Floats]:
    """The mean and the covariance's root of weights, given that `constraints @ weights > 0`."""
    n = constraints.shape[1] - 1
    if monotone:
        constraints = np.vstack([constraints, np.eye(n, n + 1)])
    prior = np.eye(n + 1)
    prior[:n, :n] += 1.0  # the weights share a level
    prior[n, n] = n * n / 4
    inverse = np.linalg.inv(prior)
    precisions, pulls = np.zeros((2, len(constraints)))
    last = np.zeros(n + 1)
    for sweep in range(SWEEPS):
        factor = np.linalg.cholesky(inverse + (constraints.T * precisions) @ constraints)
        root = solve_triangular(factor, np.eye(n + 1), lower=True, check_finite=False).T
        mean = root @ (root.T @ (constraints.T @ pulls))
        tallies = constraints @ mean
        if sweep and np.abs(factor.T @ (mean - last)).max() < 0.02:
            break
        last = mean
        variances = ((constraints @ root) ** 2).sum(1)
        # Each tally's distribution given the other constraints, then cut off at zero.
        others = variances / np.maximum(1 - variances * precisions, 1e-6)
        centres = tallies + others * (precisions * tallies - pulls)
        spreads = np.sqrt(others + BLUR**2)
        z = np.maximum(centres / spreads, -6.0)
        hazard = np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        narrowing = hazard * (z + hazard) / spreads**2
        kept = 1 - narrowing * others
        precisions += DAMPING * (narrowing / kept - precisions)
        pulls += DAMPING * ((hazard / spreads + narrowing * z * spreads) / kept - pulls)
    return mean, root
