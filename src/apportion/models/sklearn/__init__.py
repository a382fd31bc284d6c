"""Estimators with scikit-learn's interface, and the pipelines and searches around them."""

from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from apportion.models.base import Adapter, not_fitted
from apportion.models.registry import adapt
from apportion.models.sklearn.estimators import EstimatorAdapter
from apportion.models.sklearn.lineage import is_sklearn
from apportion.models.sklearn.pipelines import PipelineAdapter
from apportion.models.sklearn.wrappers import WRAPPERS


def adapt_estimator(estimator: Any) -> Adapter:
    """The adapter of any object with an estimator's methods, unless another is registered."""
    if type(estimator).__module__.startswith("sklearn.") or isinstance(estimator, Pipeline):
        try:
            check_is_fitted(estimator)
        except NotFittedError as error:
            raise not_fitted(estimator) from error
    if isinstance(estimator, Pipeline):
        return PipelineAdapter(estimator, adapt(estimator.steps[-1][1]))
    if is_sklearn(estimator, "BaseSearchCV") and hasattr(estimator, "best_estimator_"):
        return adapt(estimator.best_estimator_)
    if is_sklearn(estimator, "FrozenEstimator"):
        return adapt(estimator.estimator)
    wrappers = (adapter for name, adapter in WRAPPERS.items() if is_sklearn(estimator, name))
    return next(wrappers, EstimatorAdapter)(estimator)
