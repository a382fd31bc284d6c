"""Markov chains over sparse models: which few terms, beside noise, explain the payoffs.

A chain has slots, each off or holding a term whose coefficient has a normal prior. Coefficients are
integrated out. One step takes a literal out of a slot and draws its successor among all literals at
once, so players that the design cannot tell apart take turns. The chains step together.
"""

import numpy as np

from apportion.estimators.surrogate.few.literals import FIRST_PLAYER
from apportion.estimators.surrogate.few.model import SMOOTH, Models, Observed
from apportion.game import Floats, Ints

# The most literals in a term, and the chance that each place after the first holds one.
DEPTH, FILLED = 4, 0.2
# A coefficient's prior variance is one of these, where the payoffs have variance 1.
VARIANCES = np.array([0.04, 0.4, 4.0])
# The odds of each further term.
MORE_TERMS = 0.8
# A term's literal is a new one with this weight, against 1 for each use in another term.
NOVELTY = 10.0
# The share of new literals that are functions of size.
SIZE_SHARE = 0.15
LEAST_NOISE = 1e-6
LEAST_SLOTS, SPARE_SLOTS, MOST_SLOTS = 6, 2, 48


class Chains:
    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self._rng, self._each = rng, np.arange(count)
        self._terms = np.zeros((count, LEAST_SLOTS, DEPTH), dtype=np.intp)
        self._variances, self._noise = np.zeros((count, LEAST_SLOTS)), np.full(count, 0.5)

    def observe(self, observed: Observed) -> None:
        """Go on from the present models, with these payoffs."""
        self._observed, self._payoffs = observed, observed.weighted
        self._table, self._squares = observed.table, observed.table**2
        players = np.tile(observed.relevance, 2) * (1 - SIZE_SHARE) / 2
        self._novel = np.r_[0, np.full(FIRST_PLAYER - 1, SIZE_SHARE / (FIRST_PLAYER - 1)), players]

    def draw(self, sweeps: int) -> Models:
        """Each chain's model after each of so many sweeps."""
        found = []
        for _ in range(sweeps):
            self.sweep()
            found.append((self._terms.copy(), self._variances.copy(), self._noise))
        return Models(*map(np.concatenate, zip(*found, strict=True)))

    def burn_in(self, sweeps: int) -> None:
        for _ in range(sweeps):
            self.sweep()
            slots, used = self._variances.shape[1], np.count_nonzero(self._variances, axis=1)
            room = min(MOST_SLOTS, len(self._payoffs) // 3) - slots
            more = min(int(1.25 * used.mean()) + SPARE_SLOTS - slots, room)
            if more > 0:
                self._terms = np.pad(self._terms, ((0, 0), (0, more), (0, 0)))
                self._variances = np.pad(self._variances, ((0, 0), (0, more)))

    def sweep(self) -> None:
        for slot in range(self._variances.shape[1]):
            self._update(slot)
            if slot % 2:
                self._update_noise()

    def _features(self) -> Floats:
        return self._observed.features(Models(self._terms, self._variances, self._noise))

    def _update_noise(self) -> None:
        features, unit = self._features(), np.sqrt(self._noise)[:, None]
        root = inverse_root(features)
        shocks = self._rng.standard_normal(features.shape[:2])
        drawn = _combine(root @ features @ self._payoffs + unit * shocks, root)
        smooth = drawn[:, -SMOOTH:]
        squares = ((self._payoffs - _combine(drawn, features)) ** 2).sum(1) + (smooth**2).sum(1)
        # The prior is flat in the noise's standard deviation, up to about that of the payoffs.
        freedom = len(self._payoffs) + SMOOTH - 1
        self._noise = (squares / self._rng.chisquare(freedom, len(squares))).clip(LEAST_NOISE, 2)

    def _update(self, slot: int) -> None:
        rng, each, term = self._rng, self._each, self._terms[:, slot]
        variance = self._variances[:, slot].copy()
        self._variances[:, slot] = 0
        chances, others = self._literal_chances(), np.count_nonzero(self._variances, axis=1)
        features = self._features()
        explained = inverse_root(features) @ features
        residuals = self._payoffs - _combine(explained @ self._payoffs, explained)

        # A slot that is off holds a draw from the prior, which it may then switch on.
        fresh = _choose(chances[:, None], rng.random((len(each), DEPTH)))
        fresh[:, 1:] *= rng.random((len(each), DEPTH - 1)) < FILLED
        term[variance == 0] = fresh[variance == 0]
        variance = np.where(variance > 0, variance, rng.choice(VARIANCES, len(each)))

        # The first place is never empty. Its literal can still be dropped, after an exchange.
        other = rng.integers(1, DEPTH)
        swaps = np.ix_((term[:, other] > 0) & (rng.random(len(each)) < 0.5), np.array([0, other]))
        term[swaps] = term[swaps][:, ::-1]
        odds = MORE_TERMS * (others + 1) / (self._variances.shape[1] - others)
        for place, filled in ((0, 1.0), (other, FILLED)):
            term[:, place] = 0
            pulls, information = self._scores(term, explained, residuals)
            prior = filled * chances
            prior[:, 0] = 1 - filled
            logs = _log_evidence(pulls, information, variance[:, None])
            top = logs.max(1, where=prior > 0, initial=0, keepdims=True)
            on = prior * odds[:, None] * np.exp(np.minimum(logs - top, 0))
            term[:, place] = _choose(on + prior * np.exp(-top), rng.random(len(each)))
        pulls, information = (own[each, term[:, other], None] for own in (pulls, information))
        logs = _log_evidence(pulls, information, VARIANCES) + np.log(odds / len(VARIANCES))[:, None]
        logs = np.column_stack([np.zeros(len(each)), logs])
        picks = _choose(np.exp(logs - logs.max(1, keepdims=True)), rng.random(len(each)))
        self._variances[:, slot] = np.r_[0, VARIANCES][picks]

    def _literal_chances(self) -> Floats:
        """(chains, literals) players that are in some term are likely to be in another."""
        count, size, n = len(self._each), len(self._novel), len(self._observed.relevance)
        used = self._terms * (self._variances > 0)[..., None] + size * self._each[:, None, None]
        uses = np.bincount(used.ravel(), minlength=count * size).reshape(count, size)
        players = uses[:, FIRST_PLAYER:-n] + uses[:, -n:]
        weights = (
            NOVELTY * self._novel + np.hstack([0 * uses[:, :FIRST_PLAYER], players, players]) / 2
        )
        return weights / weights.sum(1, keepdims=True)

    def _scores(self, stems: Ints, explained: Floats, residuals: Floats) -> tuple[Floats, Floats]:
        """For each stem times each literal: its pull on the residuals, and its unexplained size."""
        stem, n = self._table[stems].prod(1) * self._observed.weights, len(self._observed.relevance)
        stacked = np.hstack([residuals[:, None], explained]) * stem[:, None]
        sums = stacked.reshape(-1, stem.shape[1]) @ self._table[:-n].T
        sums = sums.reshape(*stacked.shape[:2], -1)
        sums = np.concatenate([sums, sums[..., :1] - sums[..., -n:]], axis=2)
        left = stem**2 @ self._squares.T - np.einsum("cfl,cfl->cl", sums[:, 1:], sums[:, 1:])
        return sums[:, 0] / self._noise[:, None], left.clip(0) / self._noise[:, None]


def inverse_root(features: Floats) -> Floats:
    """R, with R'R the posterior covariance of the features' standard normal coefficients."""
    return np.linalg.inv(np.linalg.cholesky(features @ features.mT + np.eye(features.shape[-2])))


def _combine(coefficients: Floats, rows: Floats) -> Floats:
    return (coefficients[:, None] @ rows)[:, 0]


def _log_evidence(pulls: Floats, information: Floats, variance: Floats) -> Floats:
    """How much likelier the payoffs become with a term whose coefficient has this variance."""
    gain = 1 + variance * information
    return (variance * pulls**2 / gain - np.log(gain)) / 2


def _choose(weights: Floats, uniforms: Floats) -> Ints:
    """A position on the last axis for each uniform number, with chances as the weights."""
    sums = weights.cumsum(-1)
    return (sums < (1 - uniforms[..., None]) * sums[..., -1:]).sum(-1)
