"""The sparse model's design and fit, for all outputs of a game."""

from collections.abc import Iterator

import numpy as np

from apportion.estimators.base import Evaluations
from apportion.estimators.surrogate.design import random_coalitions
from apportion.estimators.surrogate.few import design
from apportion.estimators.surrogate.few.chains import Chains
from apportion.estimators.surrogate.few.guide import thinned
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
# So many evaluations follow a guide alone. After them, one in six ignores it.
TRUSTED = 16
# Past this many evaluations, coalitions are random. The chains see at most twice as many.
MOST_PLANNED = 256


def propose(
    reader: Reader, seen: Evaluations, guide: Floats | None, rng: np.random.Generator
) -> Iterator[Flags]:
    suspects = np.zeros(reader.n)

    def candidates(is_thin: bool) -> Flags:
        others = int(ANY_SIZE * POOL)
        any_size = rng.random((others, reader.n)) < rng.random((others, 1))
        pool = np.vstack([random_coalitions(reader, rng, POOL - others), any_size])
        if is_thin and guide is not None:
            pool = thinned(pool, guide, suspects, len(seen), rng)
        return pool[seen.unseen(pool)]

    yield candidates(is_thin=True)[:OPENING]
    chains = [Chains(CHAINS // 2, rng) for _ in seen.payoffs.T]
    while True:
        count, pool = len(seen) // 6 + 1, candidates(is_thin=True)
        if len(seen) >= MOST_PLANNED or len(pool) <= count:
            yield pool
            continue
        # A guide may be wrong, and only coalitions of the usual size would show it.
        doubts = guide is not None and len(seen) >= TRUSTED
        usual = candidates(is_thin=False) if doubts else pool[:0]
        pool, outputs, suspects = np.vstack([usual, pool]), [], np.zeros(reader.n)
        for output in rng.permutation(len(chains))[:FEW_OUTPUTS]:
            observed = _observed(seen.coalitions, seen.payoffs, guide, output)
            chains[output].observe(observed)
            chains[output].burn_in(1)
            models = chains[output].draw(3)
            outputs.append(design.predictions(observed, models, pool, rng))
            suspects = np.maximum(suspects, models.chances_of_players(reader.n))
        is_usual, checks = np.arange(len(pool)) < len(usual), -(-count // 6) * bool(len(usual))
        turns = [~is_usual] * (count - checks) + [is_usual] * checks
        yield pool[design.most_disputed(outputs, turns)]


def fit(
    reader: Reader,
    coalitions: Flags,
    payoffs: Floats,
    guide: Floats | None,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """The values and their variances, each (terms, outputs)."""
    # An archive may hold a batch in another order, and must give the same draws.
    order = np.r_[0, 1, 2 + rng.permutation(np.lexsort(coalitions[2:].T))]
    coalitions, payoffs, searched = coalitions[order], payoffs[order], slice(2 * MOST_PLANNED)
    of_signs = reader.of_signs()
    values, variances = np.zeros((2, reader.terms, payoffs.shape[1]))
    for output in np.flatnonzero(np.ptp(payoffs, axis=0)):
        chains = Chains(CHAINS if payoffs.shape[1] <= FEW_OUTPUTS else CHAINS // 2, rng)
        chains.observe(_observed(coalitions[searched], payoffs[searched], guide, output))
        chains.burn_in(BURN_IN)
        observed = _observed(coalitions, payoffs, guide, output)
        found = values_of(reader, of_signs, observed, chains.draw(SWEEPS), rng)
        values[:, output], variances[:, output] = found
    return values, variances


def _observed(coalitions: Flags, payoffs: Floats, guide: Floats | None, output: int) -> Observed:
    return Observed(coalitions, payoffs[:, output], None if guide is None else guide[:, output])
