"""Which design estimates which estimand, and at what least cost."""

import numpy as np

from apportion.errors import InputError
from apportion.estimands import Diagonal, Estimand, RandomOrder, Shapley
from apportion.estimators.per_draw.replicates import Design
from apportion.estimators.per_draw.stars import Stars
from apportion.estimators.per_draw.walks import BalancedOrderings, DrawnOrderings, Loops


def choose_design(estimand: Estimand, n: int, active: int, budget: int) -> Design:
    """The best design of which the budget buys a replicate with `active` live players."""
    if isinstance(estimand, Shapley):
        return BalancedOrderings()
    if isinstance(estimand, RandomOrder):
        return DrawnOrderings(estimand)
    if not isinstance(estimand, Diagonal):
        raise InputError(
            f"The per-draw estimator cannot sample {estimand.name!r}, which is neither a Semivalue "
            'nor a RandomOrder. Pass estimator="surrogate", or budget="all".'
        )
    is_banzhaf = estimand.order == 1 and estimand.checked_rule(n)[0].tolist() == [0.5]
    if is_banzhaf and not estimand.efficient:
        return Loops()
    antithetic = Stars(estimand, n, antithetic=True)
    return antithetic if _price(antithetic, active) <= budget else Stars(estimand, n, False)


def least_budget(estimand: Estimand, n: int, active: int | None = None) -> int:
    """The least budget for `n` players, of whom only `active` are ever live."""
    active = n if active is None else active
    return _price(choose_design(estimand, n, active, budget=0), active)


def _price(design: Design, live: int) -> int:
    return min(2 + int(design.cost(np.array([live]))[0]), 2**live)
