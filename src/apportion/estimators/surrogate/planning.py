"""The batches that follow the opening: each is chosen under a model of the payoffs so far."""

from collections.abc import Iterator

import numpy as np

from apportion.estimators.base import Evaluations
from apportion.estimators.surrogate import design
from apportion.estimators.surrogate.model import Settings, untuned_model
from apportion.estimators.surrogate.pilot import fit_pilot
from apportion.estimators.surrogate.posterior import posteriors
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Flags

# Past these counts of pairs or of terms, planning costs more than it saves, and pairs are random.
MOST_PLANNED, MOST_PLANNED_TERMS = 512, 500
# Tuning goes on from where the last batch left it, so a few steps on a few rows are enough.
SETTINGS = Settings(rows=160, steps=3, draws=4)
# Batches are multiples of this many pairs, which fill a server's usual 4, 8 or 16 requests at once.
UNIT = 8


def planned_pairs(
    reader: Reader, seen: Evaluations, rng: np.random.Generator
) -> Iterator[tuple[Flags, int]]:
    """One coalition of each pair, and how many of the last ones the next plan does not wait for.

    What a pair will teach is known before its payoffs are, so the next plan allows for those.
    """
    point, pending = None, design.new_pairs(seen, np.eye(reader.n, dtype=bool))
    if 2 * len(pending) < reader.n:  # the opening took lone players, and left these
        yield pending, len(pending)
    else:
        pending = pending[:0]
    while True:
        pairs = len(seen) // 2 + len(pending)
        count = UNIT * max(1, pairs // (3 if pairs < 64 else 2) // UNIT)
        ahead = min(UNIT * max(1, count // 2 // UNIT), 2 * UNIT)
        count = max(count, ahead + UNIT - len(pending))  # the next plan has new payoffs
        is_planned = pairs < MOST_PLANNED and reader.terms <= MOST_PLANNED_TERMS
        draw = design.candidates if is_planned else design.random_coalitions
        pool = design.new_pairs(seen, np.vstack([pending, draw(reader, rng, count)]))
        taken = len(design.new_pairs(seen, pending))
        picks = np.arange(taken, len(pool))[:count]
        if is_planned and len(pool) > taken + count:
            pilot = fit_pilot(reader, seen)
            if not pilot.additive.all():
                model = untuned_model(reader, pilot.parts, pilot.linear)
                priors, point = model.tuned(SETTINGS, rng, point)
                by_part = [posteriors(priors, part) for part in model.needed(reader)]
                picks = design.most_informative(by_part, pool, taken, count)
        pending = pool[picks[count - ahead :]]
        yield pool[picks], len(pending)
