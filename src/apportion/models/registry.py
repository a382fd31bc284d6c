"""Finding a model's adapter."""

from collections.abc import Callable
from functools import partial, singledispatch
from importlib import import_module
from typing import Any, TypeVar

from apportion.errors import ApportionError, InputError
from apportion.models.base import Adapter
from apportion.models.plain import (
    FunctionAdapter,
    LabelsAdapter,
    MethodsAdapter,
    UnparsedAdapter,
    classes_per_target,
)
from apportion.models.survival import CURVE_METHODS, CurveAdapter

Factory = TypeVar("Factory", bound=Callable[[Any], Adapter])

# Each has a module here, which registers its adapters when a model of that library is first seen.
LIBRARIES = (
    "catboost",
    "keras",
    "lightgbm",
    "ngboost",
    "onnxruntime",
    "sklearn",
    "statsmodels",
    "torch",
    "xgboost",
)
_METHODS = ("predict", "predict_proba", "decision_function")
_INNER_METHODS = ("score_samples", "_decision_function", "_raw_predict")
# Its Pipeline replaces scikit-learn's methods only to skip its samplers.
_STOCK = (*LIBRARIES, "imblearn")
# With these, a booster's `predict` returns no labels.
_SCORE_OPTIONS = ("output_margin", "raw_score", "prediction_type", "pred_contrib", "pred_leaf")


def register(*classes: type) -> Callable[[Factory], Factory]:
    """Make an adapter serve the models of some classes, and of their subclasses.

    Parameters
    ----------
    *classes : type
        The models' classes.

    Returns
    -------
    callable
        A decorator for a subclass of `Adapter`, or for a function from a model to its adapter.

    Examples
    --------
    >>> from apportion.models import Adapter, adapt, register
    >>> class Rulebook: ...
    >>> @register(Rulebook)
    ... class RulebookAdapter(Adapter): ...
    >>> type(adapt(Rulebook())).__name__
    'RulebookAdapter'
    """

    def decorate(factory: Factory) -> Factory:
        for kind in classes:
            _adapter_of.register(kind, factory)
        return factory

    return decorate


def adapt(model: Any) -> Adapter:
    """The adapter through which a model is called and read.

    Parameters
    ----------
    model : object
        Any model that `ap.explain` takes.

    Returns
    -------
    Adapter
        The registered adapter, or one that only calls the model if its methods are overridden.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from apportion.models import adapt
    >>> adapt(LogisticRegression().fit([[0], [1]], ["no", "yes"])).classes
    ('no', 'yes')
    """
    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class. Pass a fitted model, or a function.")
    for library in set(map(_library_of, type(model).__mro__)).intersection(LIBRARIES):
        import_module(f"apportion.models.{library}")
    try:
        adapter = _adapter_of(model)
    except Exception as error:
        if isinstance(error, ApportionError) or not hasattr(model, "get_params"):
            raise
        return UnparsedAdapter(MethodsAdapter(model), f"it could not be read ({error!r})")
    adapter.outermost = model
    overridden = _overridden(model)
    if overridden == ["predict"] and hasattr(model, "predict_proba"):
        adapter.labeller = UnparsedAdapter(adapter)  # a threshold, say, leaves the scores alone
    elif overridden:
        # No check on some rows can show that other code gives the parsed model's output on all.
        adapter = UnparsedAdapter(adapter, f"its {overridden[0]} method is overridden")
        adapter.takes_any_columns = True
    return adapter


@singledispatch
def _adapter_of(model: Any) -> Adapter:
    if any(hasattr(model, name) for name in _METHODS):
        from apportion.models.sklearn import adapt_estimator

        return adapt_estimator(model)
    if not callable(model):
        raise InputError(
            f"{type(model).__name__} is not a model: it has no predict method and cannot be "
            "called. Pass a fitted estimator, a booster, a torch module, or a function of a batch "
            "of rows."
        )
    method = model.func if isinstance(model, partial) else model
    owner = getattr(method, "__self__", None)
    is_estimator = hasattr(owner, "get_params") or hasattr(owner, "predict_proba")
    is_known = is_estimator or _library_of(type(owner)) == "statsmodels"
    asks_for_scores = method is not model and any(map(model.keywords.get, _SCORE_OPTIONS))
    if getattr(method, "__name__", None) in CURVE_METHODS:
        return CurveAdapter(model)
    if (
        getattr(model, "__name__", None) == "predict"
        and library_behind(owner, "predict") == "keras"
    ):
        return adapt(owner)  # the same outputs, without a progress bar for each batch
    adapter = FunctionAdapter(model)
    if getattr(method, "__name__", None) == "predict" and is_known and not asks_for_scores:
        found = adapt(owner)
        classifies = hasattr(owner, "predict_proba") or (
            found.classes and hasattr(owner, "classes_")
        )
        if classifies or found.labels or classes_per_target(owner):
            return LabelsAdapter(model, found)
        adapter.warnings = found.warnings
    return adapter


def _overridden(model: Any) -> list[str]:
    """The methods of a library's model that a subclass, a proxy or the object itself replaces."""
    # A proxy passes on what it does not define, and so mixes its methods with another model's.
    is_proxy = library_behind(model, "__getattr__") not in (*_STOCK, "builtins")

    def is_overridden(name: str) -> bool:
        classes = [kind for kind in type(model).__mro__ if name in vars(kind)]
        stock = [_library_of(kind) in _STOCK or kind in _adapter_of.registry for kind in classes]
        is_replaced = stock[:1] == [False] or name in getattr(model, "__dict__", ())
        return is_replaced and (is_proxy or any(stock))

    return list(filter(is_overridden, _METHODS + _INNER_METHODS))


def library_behind(model: Any, method: str) -> str:
    """The package whose code a method runs, or "builtins" if no class defines it."""
    return _library_of(next((kind for kind in type(model).__mro__ if method in vars(kind)), object))


def _library_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]
