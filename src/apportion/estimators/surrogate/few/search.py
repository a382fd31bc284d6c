"""The sparse model's design and fit, for all outputs of a game."""

from collections.abc import Iterator

import numpy as np

from apportion.estimators.base import Evaluations
from apportion.estimators.surrogate.design import random_coalitions
from apportion.estimators.surrogate.few import design
from apportion.estimators.surrogate.few.chains import Chains
from apportion.estimators.surrogate.few.guide import the_rest, thinned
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
# So many evaluations follow a guide alone. Then come the players that it passes over, and
# from there on about one evaluation in seven is a random half.
TRUSTED = 16
# The least prior variance of a strong term.
STRONG = 1.0
# Past this many evaluations, coalitions are random. The chains see at most twice as many.
MOST_PLANNED = 256


def propose(
    reader: Reader, seen: Evaluations, guide: Floats | None, rng: np.random.Generator
) -> Iterator[Flags]:
    suspects = np.zeros(reader.n)

    def candidates() -> Flags:
        others = int(ANY_SIZE * POOL)
        any_size = rng.random((others, reader.n)) < rng.random((others, 1))
        pool = np.vstack([random_coalitions(reader, rng, POOL - others), any_size])
        pool = pool if guide is None else thinned(pool, guide, suspects, len(seen), rng)
        return pool[seen.unseen(pool)]

    yield candidates()[:OPENING]
    chains = [Chains(CHAINS // 2, rng) for _ in seen.payoffs.T]
    is_checked = False
    while True:
        if guide is not None and len(seen) >= TRUSTED and not is_checked:
            yield the_rest(guide, suspects, rng)
            is_checked = True
        count, pool = len(seen) // (4 if is_checked else 6) + 1, candidates()
        if len(seen) >= MOST_PLANNED or len(pool) <= count:
            yield pool
            continue
        # A guide may be wrong, and a half would show it. Larger ones cost more and tell no more.
        halves = rng.random((POOL * is_checked, reader.n)) < 0.5
        checks = is_checked * ((count - 1) // 6)
        pool, outputs, suspects = np.vstack([halves, pool]), [], np.zeros(reader.n)
        for output in rng.permutation(len(chains))[:FEW_OUTPUTS].tolist():
            observed = _observed(seen.coalitions, seen.payoffs, guide, output)
            chains[output].observe(observed)
            chains[output].burn_in(1)
            models = chains[output].draw(3)
            outputs.append(design.predictions(observed, models, pool, rng))
            suspects = np.maximum(suspects, models.chances_of_players(reader.n))
            # Halves also find soonest the player of a strong term that could be any of many.
            strong = models.chances_of_players(reader.n, STRONG)
            if is_checked and strong[strong < 0.1].sum() > 0.5:
                checks = count // 2 + 1
        is_half = np.arange(len(pool)) < len(halves)
        turns = [~is_half] * (count - checks) + [is_half] * checks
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
    of_signs, count = reader.of_signs(), CHAINS if payoffs.shape[1] <= FEW_OUTPUTS else CHAINS // 2
    values, variances = np.zeros((2, reader.terms, payoffs.shape[1]))
    for output in np.flatnonzero(np.ptp(payoffs, axis=0)).tolist():
        chains = Chains(count, rng)
        chains.observe(_observed(coalitions[searched], payoffs[searched], guide, output))
        chains.burn_in(BURN_IN)
        observed = _observed(coalitions, payoffs, guide, output)
        found = values_of(reader, of_signs, observed, chains.draw(SWEEPS), count, rng)
        values[:, output], variances[:, output] = found
    return values, variances


def _observed(coalitions: Flags, payoffs: Floats, guide: Floats | None, output: int) -> Observed:
    return Observed(coalitions, payoffs[:, output], None if guide is None else guide[:, output])
