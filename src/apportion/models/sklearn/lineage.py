"""Which original columns each output of a fitted transformer depends on.

Where a rule cannot tell, every output of a step depends on all its inputs. That is still exact if
the step was given one column or one group.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

Sources = list[frozenset[int]]
# The sources of a single step's outputs, from those of its inputs; None where it cannot tell.
StepRule = Callable[[Any, Sources], Sources | None]

_ONE_TO_ONE = (
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Binarizer"),
    *("PowerTransformer", "QuantileTransformer", "OrdinalEncoder"),
)


def is_sklearn(estimator: Any, *kinds: str) -> bool:
    """Whether it is an instance of one of scikit-learn's classes, without importing them."""
    return any(
        base.__name__ in kinds and base.__module__.startswith("sklearn.")
        for base in type(estimator).__mro__
    )


def transforms_of(steps: list[tuple[str, Any]]) -> list[Any]:
    """The steps that act at prediction time."""
    idle = (None, "passthrough")
    acting = (step for _, step in steps if step not in idle and not hasattr(step, "fit_resample"))
    return [step.estimator if is_sklearn(step, "FrozenEstimator") else step for step in acting]


def trace(steps: list[Any], inputs: Sources, width: int | None, rule: StepRule) -> Sources | None:
    """The sources of the `width` columns that `steps` make of `inputs`, if that can be told."""
    everything = frozenset().union(*set(inputs))
    sources: Sources | None = inputs
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        count = width if following is None else getattr(following, "n_features_in_", None)
        traced = None if sources is None else _through(step, sources, rule)
        if traced is None or count not in (None, len(traced)):
            mixed = everything if sources is None else frozenset().union(*set(sources))
            traced = None if count is None else [mixed] * count
        sources = traced
    return sources


def known(step: Any, inputs: Sources) -> Sources | None:
    """What is certain from the step's class."""
    if not has_stock_transform(step):
        return None
    if is_sklearn(step, "PolynomialFeatures"):
        factors = ([inputs[i] for i in np.flatnonzero(powers)] for powers in step.powers_)
        return [frozenset().union(*sources) for sources in factors]
    positions = _input_positions(step, np.arange(len(inputs)))
    return None if positions is None else [inputs[position] for position in positions]


def guessed(step: Any, inputs: Sources) -> Sources | None:
    """A user's own step is taken to work column by column. The guess must then be tested."""
    return (
        inputs
        if not has_stock_transform(step) or is_sklearn(step, "FunctionTransformer")
        else known(step, inputs)
    )


def unchanged(step: Any, inputs: Sources) -> Sources | None:
    """Only the columns that keep their values keep their sources."""
    sources = known(step, inputs)
    copies = (
        is_sklearn(step, "SimpleImputer", "SelectorMixin") or getattr(step, "func", step) is None
    )
    return sources if copies else [frozenset()] * len(sources or inputs)


def encoded_inputs(steps: list[Any], inputs: list[int]) -> set[int]:
    """Those of the `inputs` that reach a category encoder as they are, or merely imputed."""
    step = next((step for step in steps if not is_sklearn(step, "SimpleImputer")), None)
    if is_sklearn(step, "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"):
        return set(inputs)
    if step is not None and is_sklearn(step, "Pipeline"):
        return encoded_inputs(transforms_of(step.steps), inputs)
    found: set[int] = set()
    if (
        step is not None
        and is_sklearn(step, "ColumnTransformer")
        and step.n_features_in_ == len(inputs)
    ):
        for name, transformer, _ in step.transformers_:
            taken = [inputs[position] for position in step._transformer_to_input_indices[name]]
            found |= encoded_inputs(transforms_of([(name, transformer)]), taken)
    return found


def has_stock_transform(step: Any) -> bool:
    """A subclass that brings its own transform may do anything."""
    if "transform" in getattr(step, "__dict__", ()) or not hasattr(type(step), "transform"):
        return False
    return getattr(inspect.unwrap(type(step).transform), "__module__", "").startswith("sklearn.")


def _through(step: Any, inputs: Sources, rule: StepRule) -> Sources | None:
    if has_stock_transform(step) and is_sklearn(step, "Pipeline"):
        return trace(transforms_of(step.steps), inputs, None, rule)
    if has_stock_transform(step) and is_sklearn(step, "ColumnTransformer"):
        return _through_columns(step, inputs, rule)
    if has_stock_transform(step) and is_sklearn(step, "FeatureUnion"):
        branches = (step for step in step.transformer_list if step[1] != "drop")
        parts = [trace(transforms_of([branch]), inputs, None, rule) for branch in branches]
        return None if None in parts else [source for part in parts for source in part or ()]
    return rule(step, inputs)


def _through_columns(step: Any, inputs: Sources, rule: StepRule) -> Sources | None:
    if len(inputs) != step.n_features_in_:
        return None
    outputs: Sources = []
    for name, transformer, _ in step.transformers_:
        span = step.output_indices_[name]
        if width := span.stop - span.start:
            taken = [inputs[position] for position in step._transformer_to_input_indices[name]]
            outputs += trace(transforms_of([(name, transformer)]), taken, width, rule) or []
    return outputs


def _input_positions(step: Any, inputs: np.ndarray) -> np.ndarray | None:
    """The one input behind each output, for transformers that work column by column."""
    if is_sklearn(step, *_ONE_TO_ONE):
        return inputs
    if is_sklearn(step, "FunctionTransformer"):
        elementwise = isinstance(step.func, np.ufunc) and step.func.signature is None
        return inputs if step.func is None or elementwise else None
    if is_sklearn(step, "SelectorMixin"):
        return inputs[step.get_support()]
    if is_sklearn(step, "OneHotEncoder"):
        return inputs.repeat(step._n_features_outs)
    if is_sklearn(step, "KBinsDiscretizer"):
        return inputs if step.encode == "ordinal" else inputs.repeat(step.n_bins_)
    if is_sklearn(step, "SplineTransformer"):
        return inputs.repeat(step.n_features_out_ // len(inputs))
    if is_sklearn(step, "TargetEncoder"):
        return inputs.repeat(len(step.encodings_) // len(inputs))
    if is_sklearn(step, "MissingIndicator"):
        return inputs[step.features_]
    if is_sklearn(step, "SimpleImputer"):
        # A column that was empty in training has no statistic, and may be dropped.
        kept = inputs[[step.keep_empty_features or value == value for value in step.statistics_]]
        return np.append(kept, step.indicator_.features_) if step.add_indicator else kept
    return None
