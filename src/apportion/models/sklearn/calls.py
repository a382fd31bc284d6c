"""Calling scikit-learn from any thread, and on all of the call's threads where that is safe."""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property
from itertools import chain, pairwise
from math import ceil
from typing import Any

import numpy as np
from sklearn import config_context, get_config

from apportion.data.table import Table
from apportion.game import Floats
from apportion.models.base import Adapter
from apportion.parallel.threads import blas_threads, capped, in_threads, thread_count

# A smaller piece of a batch is mostly input checks, and a larger one leaves the cache.
LEAST_PIECE, MOST_PIECE = 1 << 11, 1 << 13
# Their estimators turn a frame into an array first, and never write to it.
_NUMERIC = tuple(
    f"sklearn.{name}."
    for name in ("linear_model", "neural_network", "neighbors", "svm", "tree", "ensemble._forest")
)


class ThreadedAdapter(Adapter):
    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        # Settings such as transform_output belong to one thread, and others must see them too.
        self._config = get_config()

    def guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with config_context(**self._config):
            return super().guarded(function, *arguments)

    def call(self, method: str, table: Table) -> Floats:
        rows, threads, whole = len(table), thread_count(), super().call
        pieces = min(ceil(rows / MOST_PIECE / threads) * threads, rows // LEAST_PIECE)
        if pieces < 2 or not self._is_shareable:
            return whole(method, table)

        cuts = list(pairwise(rows * i // pieces for i in range(pieces + 1)))
        workers = min(threads, pieces)

        def share(worker: int) -> list[Floats]:
            own = cuts[pieces * worker // workers : pieces * (worker + 1) // workers]
            with capped(threads // workers):
                return [whole(method, table.part(slice(*ends))) for ends in own]

        # scikit-learn swaps the warning filters, and its threads may put back each other's.
        with warnings.catch_warnings(), blas_threads(threads // workers):
            return np.concatenate([*chain(*in_threads(share, range(workers)))])

    @cached_property
    def _is_shareable(self) -> bool:
        """Whether all of it is scikit-learn's own code, and starts no jobs of its own."""
        if not _is_stock(self.subject):
            return False
        return all(
            value in (None, 1) if name.endswith("n_jobs") else _is_stock(value)
            for name, value in self.subject.get_params().items()
            if name.endswith("n_jobs") or callable(value) or hasattr(value, "fit")
        )


def reads_numbers(estimator: Any) -> bool:
    """Whether a frame is no more to it than its numbers, once the names have been checked."""
    if not f"{type(estimator).__module__}.".startswith(_NUMERIC):
        return False
    parts = (part for part in vars(estimator).values() if callable(part) or hasattr(part, "fit"))
    return all(map(_is_stock, parts))


def without_names(estimator: Any) -> Any:
    """A shallow copy that takes arrays without a warning. Checking a frame takes far longer."""
    nameless = copy.copy(estimator)
    vars(nameless).pop("feature_names_in_", None)
    return nameless


def _is_stock(part: Any) -> bool:
    module = getattr(part, "__module__", None) or type(part).__module__
    return module.partition(".")[0] in ("sklearn", "numpy", "builtins")
