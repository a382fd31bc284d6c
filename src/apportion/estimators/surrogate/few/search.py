"""The sparse model's design and fit, for all outputs of a game."""

from collections.abc import Iterator

import numpy as np

from apportion.estimators.base import Evaluations
from apportion.estimators.surrogate.design import random_coalitions
from apportion.estimators.surrogate.few import design
from apportion.estimators.surrogate.few.chains import Chains
from apportion.estimators.surrogate.few.model import Observed
from apportion.estimators.surrogate.few.values import values_of
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Flags, Floats

SPARSE = (
    "With so few evaluations, the fit supposes that few players matter. Its error bars widen where "
    "the payoffs say otherwise, but a player with a small value may only not have been found yet."
)
# Coalitions before the first plan, and candidates for each later batch.
OPENING, POOL = 6, 200
# The share of candidates of any size. An answer may need more players than the usual coalition has.
ANY_SIZE = 0.1
# Chains for each output. Past a few outputs they have half as many, and take turns in planning.
CHAINS, FEW_OUTPUTS = 16, 4
BURN_IN, SWEEPS = 10, 6
# Past this many evaluations, coalitions are random. The chains see at most twice as many.
MOST_PLANNED = 256


def propose(reader: Reader, seen: Evaluations, rng: np.random.Generator) -> Iterator[Flags]:
    yield _candidates(reader, seen, rng)[:OPENING]
    chains = [Chains(CHAINS // 2, rng) for _ in seen.payoffs.T]
    while True:
        count, pool = len(seen) // 6 + 1, _candidates(reader, seen, rng)
        if len(seen) >= MOST_PLANNED or len(pool) <= count:
            yield pool
            continue
        outputs = []
        for output in rng.permutation(len(chains))[:FEW_OUTPUTS]:
            chains[output].observe(observed := Observed(seen.coalitions, seen.payoffs[:, output]))
            chains[output].burn_in(1)
            outputs.append(design.predictions(observed, chains[output].draw(3), pool, rng))
        yield pool[design.most_disputed(outputs, np.ones(len(pool)), count)]


def _candidates(reader: Reader, seen: Evaluations, rng: np.random.Generator) -> Flags:
    others = int(ANY_SIZE * POOL)
    any_size = rng.random((others, reader.n)) < rng.random((others, 1))
    pool = np.vstack([random_coalitions(reader, rng, POOL - others), any_size])
    return pool[seen.unseen(pool)]


def fit(
    reader: Reader, seen: Evaluations, payoffs: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The values and their variances, each (terms, outputs)."""
    # An archive may hold a batch in another order, and must give the same draws.
    order = np.r_[0, 1, 2 + rng.permutation(np.lexsort(seen.coalitions[2:].T))]
    coalitions, payoffs, searched = seen.coalitions[order], payoffs[order], slice(2 * MOST_PLANNED)
    of_signs = reader.of_signs()
    values, variances = np.zeros((2, reader.terms, payoffs.shape[1]))
    for output in np.flatnonzero(np.ptp(payoffs, axis=0)):
        own = payoffs[:, output]
        chains = Chains(CHAINS if payoffs.shape[1] <= FEW_OUTPUTS else CHAINS // 2, rng)
        chains.observe(Observed(coalitions[searched], own[searched]))
        chains.burn_in(BURN_IN)
        found = values_of(reader, of_signs, Observed(coalitions, own), chains.draw(SWEEPS), rng)
        values[:, output], variances[:, output] = found
    return values, variances
