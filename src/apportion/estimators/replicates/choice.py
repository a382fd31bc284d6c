"""Which design estimates which estimand, and at what least cost."""

import numpy as np

from apportion.errors import InputError
from apportion.estimands import Diagonal, Estimand, RandomOrder, Shapley
from apportion.estimators.replicates.base import Design
from apportion.estimators.replicates.stars import Stars
from apportion.estimators.replicates.walks import BalancedOrderings, DrawnOrderings, Loops


def choose_design(estimand: Estimand, n: int, active: int, budget: int) -> Design:
    """The best design of which the budget buys a replicate with `active` live players."""
    if isinstance(estimand, Shapley):
        return BalancedOrderings()
    if isinstance(estimand, RandomOrder):
        return DrawnOrderings(estimand)
    if not isinstance(estimand, Diagonal):
        raise InputError(
            f"Marginal contributions cannot estimate {estimand.name!r}, which is neither a "
            'Semivalue nor a RandomOrder. Pass estimator="surrogate", or budget="all".'
        )
    is_banzhaf = estimand.order == 1 and estimand.checked_rule(n)[0].tolist() == [0.5]
    if is_banzhaf and not estimand.efficient:
        return Loops()
    antithetic = Stars(estimand, n, antithetic=True)
    return antithetic if price(antithetic, active) <= budget else Stars(estimand, n, False)


def least_budget(estimand: Estimand, n: int, active: int | None = None) -> int:
    """The least budget for `n` players, of whom only `active` are ever live."""
    active = n if active is None else active
    return price(choose_design(estimand, n, active, budget=0), active)


def price(design: Design, live: int) -> int:
    """The budget that one replicate takes, with both ends."""
    return min(2 + int(design.cost(np.array([live]))[0]), 2**live)
