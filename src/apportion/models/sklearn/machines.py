"""Kernel machines and Gaussian processes whose kernel is a product over the columns."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np

from apportion.data.cells import dense
from apportion.exact.linear import LinearModel
from apportion.exact.radial import RadialModel
from apportion.game import Floats
from apportion.models.base import DOUBLE, SINGLE, Parsed, own_sources
from apportion.models.combining import combined
from apportion.models.features import read_features
from apportion.models.sklearn.lineage import is_sklearn

# The cost grows with the square of the columns, and past this many sampling is cheaper.
MOST_COLUMNS = 1024
_POWERS = {"rbf": 2, "laplacian": 1}


def read_machine(model: Any) -> Parsed | None:
    if getattr(model, "n_features_in_", np.inf) > MOST_COLUMNS:
        return None
    if is_sklearn(model, "BaseLibSVM") and model.kernel == "rbf":
        weights = _support_weights(model)
        if weights is not None:
            terms = _radial(model.support_vectors_, model._gamma, 2, weights)
            return _parsed(terms, model.n_features_in_, model.intercept_)
    if is_sklearn(model, "KernelRidge"):
        return _read_ridge(model)
    if is_sklearn(model, "GaussianProcessRegressor"):
        weights = model.alpha_.reshape(len(model.alpha_), -1) * model._y_train_std
        return _read_kernel(model.kernel_, model.X_train_, weights, model._y_train_mean)
    return None


def _support_weights(model: Any) -> Floats | None:
    """(support vectors, outputs) of the decision function, unless that counts votes."""
    coefficients = dense(model.dual_coef_).T
    classes = coefficients.shape[1] + 1
    if classes == 2:
        return coefficients
    if model.decision_function_shape != "ovo":
        return None
    # A vector has a coefficient against each other class.
    labels = np.arange(classes).repeat(model.n_support_)
    return np.column_stack(
        [
            (labels == i) * coefficients[:, j - 1] + (labels == j) * coefficients[:, i]
            for i, j in combinations(range(classes), 2)
        ]
    )


def _read_ridge(model: Any) -> Parsed | None:
    centres, weights = model.X_fit_, model.dual_coef_.reshape(len(model.dual_coef_), -1)
    width, precision = centres.shape[1], SINGLE if centres.dtype == np.float32 else DOUBLE
    if is_sklearn(model.kernel, "Kernel"):
        return _read_kernel(model.kernel, dense(centres), weights, 0.0)
    if model.kernel == "linear":
        return _parsed(LinearModel(centres.T @ weights), width, 0.0, precision)
    if model.kernel not in _POWERS:
        return None
    rate = 1 / width if model.gamma is None else model.gamma
    return _parsed(_radial(centres, rate, _POWERS[model.kernel], weights), width, 0.0, precision)


def _read_kernel(kernel: Any, centres: Floats, weights: Floats, mean: Any) -> Parsed | None:
    """One of `sklearn.gaussian_process.kernels`: a sum of products of constants and RBFs."""
    try:
        products = list(_products(kernel))
    except NotImplementedError:
        return None
    width = centres.shape[1]
    parts = [
        _parsed(_radial(centres, rates, 2, size * weights), width, 0.0)
        for size, rates in products
        if np.any(rates)
    ]
    level = sum(size for size, rates in products if not np.any(rates)) * weights.sum(0)
    each = np.tile(np.eye(weights.shape[1]), (len(parts), 1))
    return combined(parts, each, level + np.ravel(mean)) if parts else None


def _products(kernel: Any) -> Iterator[tuple[float, Any]]:
    """The size and the rates of each product. White noise adds nothing to a prediction."""
    is_stock = type(kernel).__module__.startswith("sklearn.")
    name = type(kernel).__name__ if is_stock else None
    if name == "Sum":
        yield from (*_products(kernel.k1), *_products(kernel.k2))
    elif name == "Product":
        for (a, first), (b, second) in product(_products(kernel.k1), _products(kernel.k2)):
            yield a * b, first + second
    elif name == "ConstantKernel":
        yield kernel.constant_value, 0.0
    elif name == "RBF" or (name == "Matern" and kernel.nu == np.inf):
        yield 1.0, 0.5 / np.ravel(kernel.length_scale).astype(np.float64) ** 2
    elif name != "WhiteKernel":
        raise NotImplementedError


def _radial(centres: Any, rates: Any, power: int, weights: Floats) -> RadialModel:
    centres = np.array(dense(centres), dtype=np.float64)
    rates = np.full(centres.shape[1], rates, dtype=np.float64)
    return RadialModel(centres, rates, power, weights.astype(np.float64))


def _parsed(
    terms: RadialModel | LinearModel, width: int, intercept: Any, precision: float = DOUBLE
) -> Parsed:
    used = np.arange(width)
    intercept = np.full(terms.weights.shape[1], intercept, dtype=np.float64)
    return Parsed(terms, intercept, partial(read_features, used=used), own_sources(used), precision)
