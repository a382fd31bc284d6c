"""Estimators with scikit-learn's interface, and pipelines of them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from apportion.data.columns import FLOAT
from apportion.data.table import Table
from apportion.game import Floats
from apportion.models.base import (
    DOUBLE,
    SINGLE,
    Model,
    Parsed,
    Unreadable,
    not_fitted,
    own_sources,
    predicted_class,
)
from apportion.models.features import read_features
from apportion.models.lineage import (
    Sources,
    StepRule,
    encoded_inputs,
    guessed,
    is_sklearn,
    known,
    trace,
    transforms_of,
    unchanged,
)
from apportion.models.outputs import side_by_side_models
from apportion.models.sklearn_calls import SklearnModel, reads_numbers, without_names
from apportion.models.sklearn_trees import mean_path_length, read_trees, side_by_side

_ONE_PER_OUTPUT = ("MultiOutputRegressor", "OneVsRestClassifier")


def adapt_estimator(estimator: Any, adapt: Callable[[Any], Model]) -> Model:
    library, kind = type(estimator).__module__.partition(".")[0], type(estimator).__name__
    if library in ("sklearn", "imblearn") and kind == "Pipeline":
        _confirm_fitted(estimator)
        return PipelineModel(estimator, adapt(estimator.steps[-1][1]))
    if library == "sklearn" and hasattr(estimator, "best_estimator_"):
        return adapt(estimator.best_estimator_)
    if library == "sklearn" and kind == "FrozenEstimator":
        return adapt(estimator.estimator)
    return Estimator(estimator, adapt)


class Estimator(SklearnModel):
    def __init__(self, subject: Any, adapt: Callable[[Any], Model]) -> None:
        super().__init__(subject)
        self._adapt = adapt
        if type(subject).__module__.startswith("sklearn."):
            _confirm_fitted(subject)
        self.features, self.width = _inputs(subject)
        classes = getattr(subject, "classes_", None)
        if classes is not None and np.ndim(classes[0]) == 0:
            self.classes = tuple(np.asarray(classes).tolist())
        self.raw_name, self._raw = self._raw_score()
        self.takes_arrays = reads_numbers(subject)

    def takes_matrix(self, table: Table) -> bool:
        """scikit-learn computes in single precision where a frame's dtypes allow it."""
        if not super().takes_matrix(table):
            return False
        return not table.container.named or all(
            column.storage == FLOAT and column.native is None for column in table.columns
        )

    def _raw_score(self) -> tuple[str, str]:
        """Its name, and how it is computed."""
        subject = self.subject
        link = type(
            getattr(getattr(subject, "_loss", getattr(subject, "_base_loss", None)), "link", None)
        )
        if is_sklearn(subject, "IsolationForest"):
            return "path-length", "path-length"
        if link.__name__ == "LogLink":
            return "log-prediction", "logarithm"
        if hasattr(subject, "decision_function"):
            logistic = is_sklearn(subject, "LogisticRegression", "LinearDiscriminantAnalysis")
            logistic |= (
                getattr(subject, "loss", None) == "log_loss" and len(self.classes or ()) == 2
            )
            if logistic or link.__name__ in ("LogitLink", "MultinomialLogit"):
                return "log-odds" if len(self.classes or ()) == 2 else "logit", "decision_function"
            return "decision-function", "decision_function"
        if hasattr(subject, "predict_proba"):
            return "probability", "probability"
        return "prediction", "prediction"

    def category_inputs(self) -> set[int]:
        flags = getattr(self.subject, "is_categorical_", None)
        own = set() if flags is None else set(np.flatnonzero(flags).tolist())
        return own.union(*(member.category_inputs() for member in self._members()))

    def _members(self) -> list[Model]:
        """The models that a wrapper passes all its columns to."""
        subject = self.subject
        if is_sklearn(subject, "CalibratedClassifierCV"):
            return [self._adapt(subject.calibrated_classifiers_[0].estimator)]
        if is_sklearn(subject, "TransformedTargetRegressor"):
            return [self._adapt(subject.regressor_)]
        several = is_sklearn(subject, *_ONE_PER_OUTPUT, "_BaseVoting", "_BaseStacking")
        return [self._adapt(member) for member in subject.estimators_] if several else []

    def gives(self, method: str) -> bool:
        needs = {"probability": "predict_proba", "prediction": "predict"}
        return method == "raw" or hasattr(self.subject, needs[method])

    def compute(self, method: str, table: Any) -> Any:
        is_nameless = self.takes_arrays and isinstance(table, np.ndarray)
        subject = without_names(self.subject) if is_nameless else self.subject
        match self._raw if method == "raw" else method:
            case "path-length":
                return mean_path_length(subject, table)
            case "logarithm":
                return np.log(subject.predict(table))
            case "decision_function":
                return subject.decision_function(table)
            case "probability":
                return side_by_side(subject.predict_proba(table))
        output = subject.predict(table)
        return predicted_class(output, self.classes) if self.classes else output

    def parse(self) -> Parsed | None:
        if is_sklearn(self.subject, *_ONE_PER_OUTPUT):
            return self._read_members()
        return read_trees(self.subject) or self._read_linear()

    def _read_members(self) -> Parsed | None:
        members = self._members()
        plain = self._raw == "decision_function" or all(m.raw_name == "prediction" for m in members)
        return side_by_side_models([member.parse() for member in members]) if plain else None

    def _read_linear(self) -> Parsed | None:
        """Whatever has coefficients is tried; the check against its output is the judge."""
        weights, offsets = (getattr(self.subject, name, None) for name in ("coef_", "intercept_"))
        if weights is None or offsets is None or self._raw == "probability":
            return None
        weights = np.atleast_2d(weights.toarray() if hasattr(weights, "toarray") else weights)
        if (
            weights.ndim > 2
            or weights.shape[1] != self.width
            or np.size(offsets) not in (1, len(weights))
        ):
            return None
        used = np.flatnonzero(weights.any(0))
        offsets = np.broadcast_to(np.ravel(offsets), len(weights)).astype(np.float64)
        precision = SINGLE if weights.dtype == np.float32 else DOUBLE
        encode = partial(read_features, used=used, absent=None)
        return Parsed(
            weights.T[used].astype(np.float64), offsets, encode, own_sources(used), precision
        )


class PipelineModel(SklearnModel):
    """Transforms, then a model whose inputs are traced back to the original columns."""

    def __init__(self, subject: Any, last: Model) -> None:
        super().__init__(subject)
        self.name = f"Pipeline of {last.name}"
        self.last, self.steps = last, transforms_of(subject.steps[:-1])
        self.classes, self.raw_name = last.classes, last.raw_name
        self.features, self.width = (
            _inputs(self.steps[0]) if self.steps else (last.features, last.width)
        )

    def gives(self, method: str) -> bool:
        return self.last.gives(method)

    def compute(self, method: str, table: Any) -> Any:
        return self.last.compute(method, self._transform(table))

    def spelled(self, column: object) -> str:
        return str(column) if self.steps else self.last.spelled(column)

    def category_inputs(self) -> set[int]:
        sources = self._sources(unchanged) or []
        native = (sources[i] for i in self.last.category_inputs() if i < len(sources))
        passed_on = {min(inputs) for inputs in native if len(inputs) == 1}
        return passed_on | encoded_inputs(self.steps, list(range(self.width or 0)))

    def unused_inputs(self) -> set[int]:
        sources = self._sources(known)
        return set() if sources is None else set(range(self.width or 0)).difference(*set(sources))

    def parse(self) -> Parsed | None:
        if (parsed := self.last.parse()) is None:
            return None
        certain = self._sources(known)
        assumed = certain is None or any(len(inputs) > 1 for inputs in certain)
        sources = self._sources(guessed) if assumed else certain
        if sources is None:
            raise Unreadable("its steps do not say how many columns they take")
        traced = [frozenset().union(*(sources[i] for i in inputs)) for inputs in parsed.sources]
        encode = partial(self._encode, parsed.encode)
        return replace(parsed, encode=encode, sources=traced, assumed=sources != certain)

    def _sources(self, rule: StepRule) -> Sources | None:
        width = self.width
        if width is None and rule is guessed:  # steps that do not count columns keep their number
            width = next(filter(None, (_inputs(step)[1] for step in self.steps)), self.last.width)
        if width is None:
            return None
        return trace(self.steps, own_sources(np.arange(width)), self.last.width, rule)

    def _transform(self, table: Any) -> Any:
        for step in self.steps:
            table = step.transform(table)
        return table

    def _encode(self, encode: Callable[[Any], Floats], table: Any) -> Floats:
        return encode(self._transform(table))


def _inputs(estimator: Any) -> tuple[tuple[str, ...] | None, int | None]:
    names = getattr(estimator, "feature_names_in_", None)
    features = None if names is None else tuple(map(str, names))
    return features, len(features) if features else getattr(estimator, "n_features_in_", None)


def _confirm_fitted(estimator: Any) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError as error:
        raise not_fitted(estimator) from error
