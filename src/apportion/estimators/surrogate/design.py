"""Which coalitions to evaluate: random candidates, and the ones among them that teach most."""

import numpy as np
from scipy.linalg import blas, qr

from apportion.estimands import RandomOrder
from apportion.estimators.base import Evaluations
from apportion.estimators.surrogate.covariance import Gram
from apportion.estimators.surrogate.parts import as_signs
from apportion.estimators.surrogate.posterior import Posterior
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Flags, Floats, Ints

# The share of candidates that ignore the estimand, so that no coalition is out of reach.
EXPLORING = 0.06


def random_coalitions(reader: Reader, rng: np.random.Generator, count: int) -> Flags:
    """Coalitions (count, n), each about as likely as the estimand's weight on it is large."""
    n, estimand = reader.n, reader.estimand
    sizes = rng.integers(0, n + 1, count)
    if reader.diagonal is not None:
        chances = np.abs(reader.diagonal.size_chances(n - 1))
        sizes = rng.choice(n, count, p=chances / chances.sum()) + rng.integers(0, 2, count)
    orders = rng.permuted(np.broadcast_to(np.arange(n), (count, n)), axis=1)
    exploring = rng.random(count) < EXPLORING
    sizes[exploring] = rng.binomial(n, 0.5, exploring.sum())
    if reader.diagonal is None and isinstance(estimand, RandomOrder):
        orders[~exploring] = estimand.orders(rng, int((~exploring).sum()), n)
    coalitions = np.empty((count, n), dtype=bool)
    np.put_along_axis(coalitions, orders, np.arange(n) < sizes[:, None], axis=1)
    return coalitions


def new_pairs(seen: Evaluations, coalitions: Flags) -> Flags:
    """One coalition for each distinct pair of complements that has not been evaluated."""
    standard = coalitions ^ coalitions[:, :1]
    return coalitions[seen.unseen(standard)]


def candidates(reader: Reader, rng: np.random.Generator, count: int) -> Flags:
    """Coalitions to choose `count` from."""
    size = int(np.clip(4 * count, 320, 1200))
    pool = [random_coalitions(reader, rng, size), np.eye(reader.n, dtype=bool)]
    if reader.weighs_ends:
        pool.append(rng.random((int(size * 0.3), reader.n)) < 2.5 / reader.n)
    return np.vstack(pool)


def spanning_pairs(
    reader: Reader, seen: Evaluations, rng: np.random.Generator, count: int
) -> Flags:
    """Pairs that are as near orthogonal to each other and to those seen as a random pool allows."""
    pool = new_pairs(seen, random_coalitions(reader, rng, 2 * count + 400))
    if not len(pool):
        return pool
    # The ends may depend on the n pairs: one spare equation is what shows a game to be additive.
    earlier = new_pairs(Evaluations(reader.n), seen.coalitions[2:])
    basis = np.linalg.qr(as_signs(earlier).T)[0]
    fresh = as_signs(pool).T
    fresh -= basis @ (basis.T @ fresh)
    return pool[qr(fresh, mode="r", pivoting=True)[1][:count]]


def with_complements(coalitions: Flags) -> Flags:
    return np.stack([coalitions, ~coalitions], axis=1).reshape(-1, coalitions.shape[1])


def most_informative(
    by_part: list[list[Posterior]], candidates: Flags, taken: int, count: int
) -> Ints:
    """Pick candidates in turn, each the one that most cuts the total variance of the values.

    The first `taken` have been picked before.
    """
    count += taken
    parts = []
    for posteriors in by_part:
        gram = Gram(posteriors[0].prior, as_signs(candidates))
        parts += [_CandidateCovariance(posterior, gram, count) for posterior in posteriors]
    picks = np.arange(count)
    for turn in range(count):
        if turn >= taken:
            gains = sum((part.gains() for part in parts), np.zeros(len(candidates)))
            gains[picks[:turn]] = -1.0
            picks[turn] = gains.argmax()
        for part in parts:
            part.observe(picks[turn], turn)
    return picks[taken:]


class _CandidateCovariance:
    """The candidates' covariances as they will be once the picks so far are evaluated."""

    def __init__(self, posterior: Posterior, candidates: Gram, count: int) -> None:
        self.covariance, with_values = posterior.candidate_covariances(candidates)
        self.with_values = np.asfortranarray(with_values)
        self.variances = self.covariance.diagonal().copy()
        self.floor = 1e-10 * np.abs(self.variances).max() + 1e-300
        self.explained = np.empty((count, len(self.variances)))

    def gains(self) -> Floats:
        squares = np.einsum("ij,ij->i", self.with_values, self.with_values)
        return squares / (np.abs(self.variances) + self.floor)

    def observe(self, pick: int, turn: int) -> None:
        scale = (abs(self.variances[pick]) + self.floor) ** -0.5
        earlier = self.explained[:turn]
        own = np.concatenate([self.covariance[:pick, pick], self.covariance[pick, pick:]])
        column = self.explained[turn] = scale * (own - earlier[:, pick] @ earlier)
        self.variances -= column**2
        row = self.with_values[pick].copy()
        self.with_values = blas.dger(-scale, column, row, a=self.with_values, overwrite_a=True)
