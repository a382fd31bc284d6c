"""The samplers of plain games, by name."""

from pkgutil import resolve_name

from apportion.estimands import Estimand, LeaveOneOut
from apportion.estimators.base import Sampler

# Loaded when used, so that an exact route never pays for their imports.
SAMPLERS = {
    "surrogate": "apportion.estimators.surrogate:Surrogate",
    "permutation": "apportion.estimators.permutation:Permutation",
    "regression": "apportion.estimators.regression:Regression",
    "complementary": "apportion.estimators.complementary:Complementary",
    "stratified": "apportion.estimators.stratified:Stratified",
    "direct": "apportion.estimators.direct:Direct",
}


def default_sampler(n: int, estimand: Estimand) -> str:
    if isinstance(estimand, LeaveOneOut):
        return "direct"
    return "surrogate" if resolve_name(SAMPLERS["surrogate"]).holds(n, estimand) else "permutation"


def make_sampler(name: str, n: int, estimand: Estimand, seed: int) -> Sampler:
    return resolve_name(SAMPLERS[name])(n, estimand, seed)
