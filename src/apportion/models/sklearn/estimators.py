"""A single estimator: what its outputs are, and its trees or coefficients."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.preprocessing import LabelBinarizer

from apportion.data.columns import FLOAT
from apportion.data.table import Table
from apportion.exact.linear import LinearModel
from apportion.models.base import (
    DOUBLE,
    SINGLE,
    Adapter,
    KnownCategories,
    Parsed,
    Unreadable,
    own_sources,
)
from apportion.models.features import read_features
from apportion.models.plain import MethodsAdapter, default_raw_name
from apportion.models.registry import adapt, library_behind
from apportion.models.sklearn.calls import ThreadedAdapter, reads_numbers, without_names
from apportion.models.sklearn.categories import encoder_categories
from apportion.models.sklearn.ensembles import ENSEMBLES, read_ensemble
from apportion.models.sklearn.lineage import is_sklearn
from apportion.models.sklearn.machines import read_machine
from apportion.models.sklearn.trees import mean_path_length, read_trees


class EstimatorAdapter(ThreadedAdapter, MethodsAdapter):
    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        if self.classes and _is_multilabel(subject):
            self.classes = None
        self.labels = _clusters(subject)
        self.raw_name = self._raw_name()
        self.takes_arrays = reads_numbers(subject)

    def takes_matrix(self, table: Table) -> bool:
        """scikit-learn computes in single precision where a frame's dtypes allow it."""
        if not super().takes_matrix(table):
            return False
        return not table.container.named or all(
            column.storage == FLOAT and column.native is None for column in table.columns
        )

    def _raw_name(self) -> str:
        subject, is_binary = self.subject, len(self.classes or ()) == 2
        loss = getattr(subject, "_loss", getattr(subject, "_base_loss", None))
        link = type(getattr(loss, "link", None)).__name__
        if is_sklearn(subject, "IsolationForest"):
            return "path-length"
        if link == "LogLink":
            return "log-prediction"
        is_logistic = (
            is_sklearn(subject, "LogisticRegression", "LinearDiscriminantAnalysis")
            or link in ("LogitLink", "MultinomialLogit")
            or (getattr(subject, "loss", None) == "log_loss" and is_binary)
        )
        if is_logistic and hasattr(subject, "decision_function"):
            return "log-odds" if is_binary else "logit"
        return default_raw_name(subject)

    def category_inputs(self) -> set[int]:
        flags = getattr(self.subject, "is_categorical_", None)
        own = set() if flags is None else set(np.flatnonzero(flags).tolist())
        return own.union(*(member.category_inputs() for member in self._members))

    def categories(self) -> dict[int, KnownCategories]:
        """Histogram boosting has an encoder of its own."""
        names = self.features or ()
        named = dict(encoder_categories(getattr(self.subject, "_preprocessor", None), names))
        found = {i: known for member in self._members for i, known in member.categories().items()}
        return found | {i: named[name] for i, name in enumerate(names) if name in named}

    def spelled(self, column: object) -> str:
        """A wrapper takes its columns' names from a member, which may have respelled them."""
        spellings = (member.spelled(column) for member in self._members)
        return next((name for name in spellings if name in self._names), str(column))

    @cached_property
    def _names(self) -> set[str]:
        return set(self.features or ())

    @cached_property
    def _members(self) -> list[Adapter]:
        """The models that a wrapper passes all its columns to."""
        subject = self.subject
        return list(map(adapt, subject.estimators_)) if is_sklearn(subject, *ENSEMBLES) else []

    def compute(self, method: str, table: Any) -> Any:
        is_nameless = self.takes_arrays and isinstance(table, np.ndarray)
        subject = without_names(self.subject) if is_nameless else self.subject
        name = self.raw_name if method == "raw" else method
        if name == "path-length":
            return mean_path_length(subject, table)
        if name == "log-prediction":
            return np.log(subject.predict(table))
        return self._by_method(subject, name, table)

    def parse(self) -> Parsed | None:
        if is_sklearn(self.subject, *ENSEMBLES):
            return read_ensemble(self.subject, self._members)
        return read_trees(self.subject) or read_machine(self.subject) or self._read_linear()

    def _read_linear(self) -> Parsed | None:
        """Whatever scikit-learn scores with coefficients is tried, and checked on its output."""
        weights, intercept = (getattr(self.subject, name, None) for name in ("coef_", "intercept_"))
        if weights is None or intercept is None or self.raw_name == "probability":
            return None
        weights = np.atleast_2d(weights.toarray() if hasattr(weights, "toarray") else weights)
        if (
            weights.ndim > 2
            or weights.shape[1] != self.width
            or np.size(intercept) not in (1, len(weights))
        ):
            return None
        method = "decision_function" if hasattr(self.subject, "decision_function") else "predict"
        if library_behind(self.subject, method) != "sklearn":
            raise Unreadable(f"its {method} method may do more than apply its coefficients")
        used = np.flatnonzero(weights.any(0))
        intercept = np.broadcast_to(np.ravel(intercept), len(weights)).astype(np.float64)
        precision = SINGLE if weights.dtype == np.float32 else DOUBLE
        encode = partial(read_features, used=used, absent=None)
        return Parsed(LinearModel(weights.T[used]), intercept, encode, own_sources(used), precision)


def _is_multilabel(classifier: Any) -> bool:
    """Its `classes_` are then the labels' positions, and a row may have any number of them."""
    parts = getattr(classifier, "__dict__", {}).values()
    return any(isinstance(p, LabelBinarizer) and "multilabel" in p.y_type_ for p in parts)


def _clusters(model: Any) -> tuple[int, ...] | None:
    if is_sklearn(model, "BaseMixture"):
        return tuple(range(model.n_components))
    if not is_sklearn(model, "ClusterMixin"):
        return None
    if hasattr(model, "cluster_centers_"):
        return tuple(range(len(model.cluster_centers_)))
    name = "subcluster_labels_" if hasattr(model, "subcluster_labels_") else "labels_"
    return tuple(np.unique(getattr(model, name)).tolist())
