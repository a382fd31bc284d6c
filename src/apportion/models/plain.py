"""Models that are only called, as their user calls them: functions, and estimators' methods."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import is_dataclass
from inspect import signature
from pkgutil import resolve_name
from typing import Any

import numpy as np
from scipy.special import logit

from apportion.data.arrays import as_numpy, library_of
from apportion.data.table import Table
from apportion.errors import ModelError, listing
from apportion.game import Floats
from apportion.models.base import Adapter, KnownCategories, Unreadable
from apportion.models.outputs import (
    OutputPath,
    OutputShapes,
    arrays_in,
    side_by_side,
    wanted_arrays,
)

# Probabilities are kept this far from 0 and 1 before a logarithm is taken.
CLIP = 1e-7


class ArrayAdapter(Adapter):
    """For models that may take several arrays, and return several of any shape."""

    takes_tensors = True
    target: object = None

    def suited_to(self, sample: Table, scale: object, target: object) -> Adapter:
        suited = copy(self)
        suited.target = target
        return suited

    def apply(self, inputs: Any, signed_by: Any = None) -> Any:
        """Several inputs are separate arguments, unless the signature takes only one."""
        if not isinstance(inputs, tuple | list | dict):
            return self.subject(inputs)
        arguments, options = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
        try:
            with suppress(ValueError):  # compiled code has no signature
                signature(signed_by or self.subject).bind(*arguments, **options)
        except TypeError:
            return self.subject(inputs)
        return self.subject(*arguments, **options)

    def wanted(self, output: Any) -> dict[OutputPath, Any]:
        """The arrays of an output that the target reads."""
        arrays = wanted_arrays(output, self.target)
        self.output_shapes = OutputShapes.of(arrays)
        return arrays


class FunctionAdapter(ArrayAdapter):
    def suited_to(self, sample: Table, scale: object, target: object) -> Adapter:
        """A function of tensors is a network, and so is one that JAX computes."""
        inputs = getattr(sample.container, "inputs", ())
        libraries = {own.library for own in inputs}
        if "jax" in sys.modules and sample.container.name in ("numpy", "arrays"):
            with suppress(Exception):  # the game's own call reports it
                outputs = arrays_in(self.apply(sample.native())).values()
                libraries |= {"jax"}.intersection(map(library_of, outputs))
        for library, name in (("torch", "TorchAdapter"), ("jax", "JaxAdapter")):
            if library in libraries:
                network = resolve_name(f"apportion.models.{library}:{name}")(self.subject)
                return network.suited_to(sample, scale, target)
        return super().suited_to(sample, scale, target)

    def compute(self, method: str, table: Any) -> Any:
        output = self.apply(table)
        # A list has an item for each row, as has a tuple of numbers.
        is_holder = isinstance(output, tuple | Mapping) or is_dataclass(output)
        is_several = is_holder and arrays_in(output)
        if not (is_several or len(getattr(output, "shape", ())) > 2):
            return as_numpy(output) if library_of(output) != "numpy" else output
        return side_by_side(list(map(as_numpy, self.wanted(output).values())))


class MethodsAdapter(Adapter):
    """Calls an estimator's `predict`, `predict_proba` and `decision_function`."""

    is_estimator = True

    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        self.features, self.width = inputs_of(subject)
        classes = getattr(subject, "classes_", None)
        if classes is not None and np.ndim(classes[0]) == 0:
            self.classes = tuple(np.asarray(classes).tolist())

    def gives(self, method: str) -> bool:
        needs = {"probability": "predict_proba", "prediction": "predict"}
        return method == "raw" or hasattr(self.subject, needs[method])

    def compute(self, method: str, table: Any) -> Any:
        return self._by_method(self.subject, self.raw_name if method == "raw" else method, table)

    def _by_method(self, estimator: Any, name: str, table: Any) -> Any:
        if name == "probability":
            return per_target(estimator.predict_proba(table))
        if name == "prediction":
            return as_indicators(estimator.predict(table), self)
        return estimator.decision_function(table)


class UnparsedAdapter(MethodsAdapter):
    """The object that the user passed, with the names that another adapter found in it."""

    def __init__(self, found: Adapter, reason: str = "") -> None:
        """`reason` says why that adapter is not trusted any further."""
        Adapter.__init__(self, found.outermost)
        self._found, self._reason, self.name = found, reason, found.name
        self.features, self.width = found.features, found.width
        self.classes = found.classes if hasattr(self.subject, "classes_") else None
        self.labels = found.labels
        self.raw_name = default_raw_name(self.subject)
        if self.gives("probability"):  # a decision function may be blind to what changed it
            keeps_name = found.raw_name == "log-odds" and len(self.classes or ()) == 2
            self.raw_name = "log-odds" if keeps_name else "probability"

    def compute(self, method: str, table: Any) -> Any:
        if method == "raw" and self.raw_name == "log-odds":
            return log_odds(self.call_native("probability", table, np.shape(table)[0])[:, 1])
        return super().compute(method, table)

    def parse(self) -> None:
        raise Unreadable(self._reason)

    def category_inputs(self) -> set[int]:
        return self._found.category_inputs()

    def categories(self) -> dict[int, KnownCategories]:
        return self._found.categories()

    def spelled(self, column: object) -> str:
        return self._found.spelled(column)


class LabelsAdapter(Adapter):
    """The bound `predict` of a model that returns labels, whose codes must not be averaged."""

    def __init__(self, subject: Any, owner: Adapter) -> None:
        super().__init__(subject)
        self._owner, self._is_binary = owner, len(owner.classes or ()) == 2
        self.labels = (owner.classes or ())[self._is_binary :] or owner.labels

    def compute(self, method: str, table: Any) -> Any:
        indicators = as_indicators(self.subject(table), self._owner)
        return indicators[:, 1] if self._is_binary else indicators


def inputs_of(estimator: Any) -> tuple[tuple[str, ...] | None, int | None]:
    """The names and the number of the columns that it was fitted on, where it keeps them."""
    names = getattr(estimator, "feature_names_in_", None)
    features = None if names is None else tuple(map(str, names))
    return features, len(features) if features else getattr(estimator, "n_features_in_", None)


def default_raw_name(estimator: Any) -> str:
    if hasattr(estimator, "decision_function"):
        return "decision-function"
    return "probability" if hasattr(estimator, "predict_proba") else "prediction"


def as_indicators(predictions: Any, adapter: Adapter) -> Any:
    """Predicted labels as a column of ones and zeros for each label. Numbers stay as they are."""
    if labels := adapter.classes or adapter.labels:
        return _one_hot(predictions, labels)
    if not (classes := classes_per_target(adapter.subject)):
        if hasattr(adapter.subject, "predict_proba") and _are_codes(predictions):
            raise ModelError(
                f"{adapter.name} predicts the codes of classes, which cannot be averaged, and has "
                "no classes_ that lists them. Add that attribute, or explain its probabilities."
            )
        return predictions
    columns = np.asarray(predictions.toarray() if hasattr(predictions, "toarray") else predictions)
    return per_target(list(map(_one_hot, columns.T, classes)))


def classes_per_target(estimator: Any) -> list[tuple[Any, ...]]:
    """Empty unless it is a classifier of several targets."""
    classes = getattr(estimator, "classes_", None)
    is_nested = isinstance(classes, list) and len(classes) > 0 and np.ndim(classes[0]) == 1
    return [tuple(own.tolist()) for own in classes or ()] if is_nested else []


def per_target(probabilities: Any) -> Any:
    """Several targets' probabilities as one array; of two classes, only the second is kept."""
    if not isinstance(probabilities, list) or np.ndim(probabilities[0]) < 2:
        return probabilities
    return np.hstack([part[:, 1:] if part.shape[1] == 2 else part for part in probabilities])


def log_odds(probabilities: Floats) -> Floats:
    return logit(probabilities.clip(CLIP, 1 - CLIP))


def _are_codes(predictions: Any) -> bool:
    numbers = np.asarray(predictions)
    return numbers.dtype.kind in "iu" and bool((numbers > 1).any())


def _one_hot(predictions: Any, labels: tuple[Any, ...]) -> Floats:
    predictions = np.asarray(predictions)
    is_column, is_real = predictions.size == len(predictions), predictions.dtype.kind == "f"
    # An overridden predict may give scores. Labels that are written so mean the same.
    if is_real and predictions.shape[1:] == (len(labels),) and not is_column:
        return predictions
    if is_real and is_column and labels == (0, 1):
        return np.c_[1 - predictions, predictions]
    indicators = predictions.reshape(-1, 1) == np.array(labels)
    # Outliers of a clustering, and rows on which a classifier abstains, have no column.
    if not is_column or (is_real and (predictions.ravel()[~indicators.any(1)] % 1 > 0).any()):
        raise ModelError(
            f"predict returned {listing(predictions[:3].tolist())}, which are not among the "
            f"model's labels {listing(labels)}. Pass a function that returns the numbers to "
            "explain as the model."
        )
    return indicators.astype(np.float64)
