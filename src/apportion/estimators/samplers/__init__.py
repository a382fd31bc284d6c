"""The built-in estimators of one row at a time, by name."""

from pkgutil import resolve_name

from apportion.estimands import Estimand, LeaveOneOut
from apportion.estimators.base import Stopping
from apportion.estimators.estimator import Estimator

# Loaded when used, so that an exact route never pays for their imports.
SAMPLERS = {
    "surrogate": "apportion.estimators.surrogate:Surrogate",
    "permutation": "apportion.estimators.samplers.permutation:Permutation",
    "regression": "apportion.estimators.samplers.regression:Regression",
    "complementary": "apportion.estimators.samplers.complementary:Complementary",
    "stratified": "apportion.estimators.samplers.stratified:Stratified",
    "direct": "apportion.estimators.samplers.direct:Direct",
}
# Fewer players are told apart about as soon as their leaders could be settled.
MANY_PLAYERS = 20


def as_sampler(estimator: str | Estimator) -> Estimator:
    return resolve_name(SAMPLERS[estimator])() if isinstance(estimator, str) else estimator


def for_stopping(estimator: Estimator, n: int, stopping: Stopping) -> Estimator:
    """The surrogate has another design for a run that may end before it has told all apart."""
    is_short = stopping.budget < 2 * n + 2 or (stopping.settles and n >= MANY_PLAYERS)
    if estimator.name == "surrogate" and is_short:
        return resolve_name("apportion.estimators.surrogate.few.sampler:SparseSurrogate")()
    return estimator


def default_sampler(estimand: Estimand, n: int) -> Estimator:
    if isinstance(estimand, LeaveOneOut):
        return as_sampler("direct")
    surrogate = as_sampler("surrogate")
    return surrogate if surrogate.supports(estimand, n) else as_sampler("permutation")
