"""Which methods suit which columns, and fitting one by name."""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from apportion.data.background import MOST_NORMAL_COLUMNS
from apportion.errors import InputError, listing
from apportion.game import Ints
from apportion.tables.conditional.base import ColumnSampler, Training
from apportion.tables.conditional.custom import CustomSampler
from apportion.tables.conditional.empirical import EmpiricalSampler
from apportion.tables.conditional.encoding import has_few_values
from apportion.tables.conditional.forest import ForestSampler
from apportion.tables.conditional.mixture import MixtureSampler
from apportion.tables.conditional.mixture_search import MixtureCandidate, MixtureSearch
from apportion.tables.conditional.normal import CopulaSampler, GaussianSampler, fit_normal, is_short
from apportion.tables.conditional.regression import MaskedRegression
from apportion.tables.conditional.rules import METHODS, MethodOption

Fitted: TypeAlias = ColumnSampler | MaskedRegression

NORMAL_METHODS = ("gaussian", "copula", "mixture")
# These can draw numbers that are outside a column's range.
UNBOUNDED_METHODS = ("gaussian", "mixture")
# Every empirical payoff reads the whole background, so above this it is used only by name.
MOST_EMPIRICAL_ROWS = 5000
# The surrogate fits each output on its own, so above this it is used only by name.
MOST_SURROGATE_OUTPUTS = 10
# With more components, a mixture is no simpler than a forest, and its draws cost more.
SIMPLE_MIXTURE = 8


class MethodFitter:
    """Fits methods to one background, or to some of its rows."""

    def __init__(self, training: Training, owner: Ints, quick: bool = False) -> None:
        """`owner` is the player of each column. A `quick` fitter tries only small mixtures."""
        self.training, self.owner, self._quick = training, owner, quick

    def suited_methods(self) -> list[str]:
        """The methods that can draw valid rows of this background, at a bearable cost."""
        table, unsuited = self.training.table, set()
        for column, values in zip(table.columns, table.matrix.T, strict=True):
            if column.storage.kind != "f" or (has_few_values(values) and np.ptp(values) > 0):
                unsuited = {"gaussian"}  # it would draw values between the column's own
        if len(table) > MOST_EMPIRICAL_ROWS:
            unsuited.add("empirical")
        if self.training.outcomes.shape[1] > MOST_SURROGATE_OUTPUTS:
            unsuited.add("surrogate")
        return [name for name in METHODS if name not in unsuited and not self._obstacle(name)]

    def simplest_first(self, methods: list[str]) -> list[str]:
        """Suited methods in the order that breaks ties. A large mixture follows the forest."""
        if "mixture" not in methods or len(self._mixture[1].mixture.shares) <= SIMPLE_MIXTURE:
            return methods
        swapped = {"mixture": "forest", "forest": "mixture"}
        return [swapped.get(method, method) for method in methods]

    def fit(self, method: MethodOption, part: Training | None = None) -> Fitted:
        """The method, fitted to the whole background or to a `part` of it."""
        training = part or self.training
        if not isinstance(method, str):
            return CustomSampler.fit(method, training)
        if reason := self._obstacle(method):
            raise InputError(
                f"The {method} method cannot model this background: {reason}. "
                'Use "forest" or "auto".'
            )
        match method:
            case "gaussian":
                return GaussianSampler(fit_normal(training.table.matrix, training))
            case "copula":
                return CopulaSampler(training)
            case "mixture":
                search, best = self._mixture
                if part is not None:  # the search is the costly step, so it is not repeated
                    search = MixtureSearch(part)
                    best = search.fit(best.start)
                return search.sampler(best)
            case "forest":
                return ForestSampler(training)
            case "empirical":
                return EmpiricalSampler(training)
        return MaskedRegression(training, self.owner)

    def choices(self, fitted: Fitted) -> dict[str, Any]:
        """What a fit to the whole background chose from the data, for the manifest."""
        if isinstance(fitted, MixtureSampler):
            count, form = len(fitted.mixture.shares), fitted.mixture.form
            return {
                "components": count,
                "covariance": "full" if (count, form) == (1, "tied") else form,
            }
        is_shrunk = isinstance(fitted, GaussianSampler) and is_short(self.training)
        return {"correlations": "shrunk"} if is_shrunk else {}

    @cached_property
    def _mixture(self) -> tuple[MixtureSearch, MixtureCandidate]:
        search = MixtureSearch(self.training)
        return search, search.best(self._quick)

    def _obstacle(self, method: str) -> str | None:
        """Why a method cannot model these columns, if it cannot."""
        table = self.training.table
        if method in NORMAL_METHODS and len(table.columns) > MOST_NORMAL_COLUMNS:
            return f"it takes at most {MOST_NORMAL_COLUMNS} columns"
        if method not in ("gaussian", "copula"):
            return None
        # Two levels have an order, which is all that the copula needs.
        most = 2 if method == "copula" else 0
        if names := [c.name for c in table.columns if len(c.levels or ()) > most]:
            return f"the columns {listing(names)} are categories"
        if names := [table.names[j] for j in np.flatnonzero(~np.isfinite(table.matrix).all(0))]:
            return f"the columns {listing(names)} have missing or infinite values"
        return None
