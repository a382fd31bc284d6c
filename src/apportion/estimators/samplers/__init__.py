"""The samplers of plain games, by name. The default one is in `estimators.surrogate`."""

from pkgutil import resolve_name

from apportion.estimands import Estimand, LeaveOneOut
from apportion.estimators.base import Sampler

# Loaded when used, so that an exact route never pays for their imports.
SAMPLERS = {
    "surrogate": "apportion.estimators.surrogate:Surrogate",
    "permutation": "apportion.estimators.samplers.permutation:Permutation",
    "regression": "apportion.estimators.samplers.regression:Regression",
    "complementary": "apportion.estimators.samplers.complementary:Complementary",
    "stratified": "apportion.estimators.samplers.stratified:Stratified",
    "direct": "apportion.estimators.samplers.direct:Direct",
}


def default_sampler(n: int, estimand: Estimand) -> str:
    if isinstance(estimand, LeaveOneOut):
        return "direct"
    return "surrogate" if resolve_name(SAMPLERS["surrogate"]).holds(n, estimand) else "permutation"


def make_sampler(name: str, n: int, estimand: Estimand, seed: int) -> Sampler:
    return resolve_name(SAMPLERS[name])(n, estimand, seed)
