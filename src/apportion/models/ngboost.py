"""NGBoost, which boosts each parameter of a distribution with scikit-learn's regressors."""

from functools import partial
from typing import Any

import numpy as np
from ngboost.ngboost import NGBoost

from apportion.exact.linear import LinearModel
from apportion.exact.trees.model import TreeModel
from apportion.game import Floats, Ints
from apportion.models.base import Parsed, not_fitted, own_sources
from apportion.models.features import read_features
from apportion.models.plain import MethodsAdapter, default_raw_name
from apportion.models.registry import register
from apportion.models.sklearn.lineage import is_sklearn
from apportion.models.sklearn.trees import read_nodes

_LOCATED = "Normal", "NormalFixedVar", "Laplace", "T", "TFixedDf", "TFixedDfFixedVar"
# By distribution: the raw score that is linear in its parameters, and their coefficients in it.
_RAW_SCORES: dict[str, tuple[str, list[float]]] = {
    **dict.fromkeys(_LOCATED, ("prediction", [1.0])),
    **dict.fromkeys(("Poisson", "Exponential"), ("log-prediction", [1.0])),
    "Gamma": ("log-prediction", [1.0, -1.0]),
}


@register(NGBoost)
class NGBoostAdapter(MethodsAdapter):
    takes_arrays = True

    def __init__(self, subject: Any) -> None:
        if not subject.base_models:
            raise not_fitted(subject)
        super().__init__(subject)
        self.width = self.width or subject.n_features
        self.raw_name, self._matrix = _raw_score(subject)
        if self.classes is None and self.raw_name in ("log-odds", "logit"):  # before version 0.6
            self.classes = tuple(range(subject.Dist.n_params + 1))

    def compute(self, method: str, table: Any) -> Any:
        if method == "raw" and self.raw_name in ("log-odds", "logit"):
            logits = self.subject.pred_dist(table).logits.T
            return logits[:, 1] if self.raw_name == "log-odds" else logits
        if method == "raw" and self.raw_name == "log-prediction":
            return np.log(self.subject.predict(table))
        return super().compute(method, table)

    def parse(self) -> Parsed | None:
        model, matrix = self.subject, self._matrix
        if matrix is None:
            return None
        stages = zip(model.base_models, model.scalings, model.col_idxs, strict=True)
        learners, columns, steps = zip(
            *(
                (learner, np.asarray(own), -model.learning_rate * scaling * coefficients)
                for stage, scaling, own in stages
                for learner, coefficients in zip(stage, matrix, strict=True)
                if coefficients.any()
            ),
            strict=True,
        )
        intercept = np.resize(model.init_params, len(matrix)) @ matrix
        if all(is_sklearn(learner, "BaseDecisionTree") for learner in learners):
            terms, used = _trees(list(learners), list(columns), np.array(steps))
            encode = partial(read_features, used=used, single=True)
            return Parsed(terms, intercept, encode, own_sources(used))
        if not all(is_sklearn(learner, "LinearModel") for learner in learners):
            return None
        used = np.arange(model.n_features)
        weights = np.zeros((len(used), len(intercept)))
        for learner, own, step in zip(learners, columns, steps, strict=True):
            weights[own] += np.outer(learner.coef_, step)
            intercept += learner.intercept_ * step
        encode = partial(read_features, used=used)
        return Parsed(LinearModel(weights), intercept, encode, own_sources(used))


def _raw_score(model: Any) -> tuple[str, Floats | None]:
    """Its name, and the matrix (parameters, outputs) that makes it of the parameters, if any."""
    distribution, count = model.Dist, model.Dist.n_params
    name = distribution.__name__ if distribution.__module__.startswith("ngboost.") else None
    if name == "Categorical":  # the first class has a logit of 0
        return ("log-odds", np.eye(1)) if count == 1 else ("logit", np.eye(count, count + 1, 1))
    if name == "MVN":  # the means come first
        return "prediction", np.eye(count, int(np.sqrt(2 * count + 2.25) - 1.5))
    if name in _RAW_SCORES:
        raw_name, coefficients = _RAW_SCORES[name]
        return raw_name, np.pad(coefficients, (0, count - len(coefficients)))[:, None]
    return default_raw_name(model), None


def _trees(trees: list[Any], columns: list[Ints], steps: Floats) -> tuple[TreeModel, Ints]:
    """`steps` (trees, outputs) are what the trees' predictions are multiplied by."""
    nodes, sizes = read_nodes(trees, columns), [tree.tree_.node_count for tree in trees]
    values = np.concatenate([tree.tree_.value[:, 0, 0] for tree in trees])
    forests = [nodes.forest(values * own.repeat(sizes), own != 0) for own in steps.T]
    return TreeModel(forests), nodes.used
