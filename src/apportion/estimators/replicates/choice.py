"""Which design estimates which estimand, and at what least cost."""

from collections.abc import Callable
from functools import partial

import numpy as np

from apportion.errors import InputError, argument
from apportion.estimands import Diagonal, EfficientIndex, Estimand, RandomOrder, Shapley
from apportion.estimators.replicates.base import Design
from apportion.estimators.replicates.by_parts import PartNeighbourhoods
from apportion.estimators.replicates.neighbourhoods import Neighbourhoods
from apportion.estimators.replicates.walks import BalancedOrderings, DrawnOrderings, UniformWalks


def choose_design(estimand: Estimand, n: int, active: int, budget: int) -> Design:
    """The best design of which the budget buys a replicate with `active` live players."""
    if isinstance(estimand, Shapley):
        return BalancedOrderings()
    if isinstance(estimand, RandomOrder):
        return DrawnOrderings(estimand)
    if isinstance(estimand, EfficientIndex):
        return _affordable(partial(PartNeighbourhoods, estimand, n), active, budget)
    if not isinstance(estimand, Diagonal):
        raise InputError(
            f"Marginal contributions cannot estimate {estimand.name!r}, which is neither a "
            f"Semivalue nor a RandomOrder. Pass {argument('estimator', 'surrogate')}, or "
            f"{argument('budget', 'all')}."
        )
    is_banzhaf = estimand.order == 1 and estimand.checked_rule(n)[0].tolist() == [0.5]
    if is_banzhaf and not estimand.efficient:
        return UniformWalks()
    return _affordable(partial(Neighbourhoods, estimand, n), active, budget)


def _affordable(design: Callable[[bool], Design], active: int, budget: int) -> Design:
    """The antithetic form of a design, if the budget buys a replicate of that."""
    antithetic = design(True)
    return antithetic if replicate_budget(antithetic, active) <= budget else design(False)


def least_budget(estimand: Estimand, n: int, active: int | None = None) -> int:
    """The least budget for `n` players, of whom only `active` are ever live."""
    active = n if active is None else active
    return replicate_budget(choose_design(estimand, n, active, budget=0), active)


def replicate_budget(design: Design, live: int) -> int:
    """The budget that one replicate takes, with both ends."""
    return min(2 + int(design.cost(np.array([live]))[0]), 2**live)
