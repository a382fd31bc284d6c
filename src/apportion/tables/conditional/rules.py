"""The absence rules that draw from a model of the columns."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from itertools import chain
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from apportion.errors import InputError, choose, listing
from apportion.estimands.orders import Blocks, as_blocks, place_blocks
from apportion.game import Flags
from apportion.tables.absence import Rule
from apportion.tables.conditional.custom import ConditionalSampler
from apportion.tables.layout import Layout

# From the simplest, which wins a tie.
METHODS = ("gaussian", "copula", "mixture", "forest", "empirical", "surrogate")

MethodOption: TypeAlias = str | ConditionalSampler


@dataclass(frozen=True)
class Conditional(Rule):
    """Draw absent columns given the present ones, to credit what each column tells of the output.

    The payoff is v(S) = E[f(X) | X_S = x_S], under a model of the columns that is fitted to the
    background. A column that the explained model never reads gets credit if it is a proxy for one
    that it does. The result's `fit_stderr` is the error that comes from the fit.

    Parameters
    ----------
    method : str or ConditionalSampler, default "auto"
        The model of the columns:

        - "auto": the simplest of the following that best predicts held-out background rows.
        - "gaussian": one normal distribution, for numbers with no missing values.
        - "copula": normal in the ranks, for such numbers and for categories of two levels.
        - "mixture": several normals with category frequencies, for any columns.
        - "forest": background rows from the leaves of a density forest, for any columns.
        - "empirical": background rows weighted by their distance, for any columns.
        - "surrogate": a boosted regression of the output on masked rows, for any columns.

    See Also
    --------
    compare_conditionals : How well each method fits a background.
    Causal : Setting a column, rather than observing it.

    Examples
    --------
    The model reads only the first column, but the second is correlated with it.

    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    >>> rule = ap.Conditional("gaussian")
    >>> result = ap.explain(lambda X: X[:, 0], [[1.0, 1.0]], background=X, absence=rule)
    >>> result.values.round(1)
    array([[0.6, 0.4]])
    >>> bool((result.fit_stderr < 0.05).all())
    True
    """

    name = "conditional"
    is_drawn = True
    method: MethodOption = "auto"

    def __post_init__(self) -> None:
        check_method(self.method)

    def parameters(self) -> dict[str, Any]:
        return _described(self.method)


@dataclass(frozen=True)
class Autoregressive(Rule):
    """Draw an absent stretch of a series given its neighbours in time, before and after it.

    This is the conditional game under a normal autoregression, in which each step of each channel
    depends on the latest steps of all channels. One set of coefficients serves all steps, so a few
    background rows can fit a long series. The result's `fit_stderr` is the error of that fit.

    Of several inputs, the series is the first with the most axes. The others are drawn from the
    background's rows, whatever is present.

    Parameters
    ----------
    axis : int, default 1
        The axis of time, counted as for `Along`. The others hold the channels.
    lags : int, optional
        How many earlier steps each step depends on. By default, the number up to 24 that Schwarz's
        criterion picks.

    Examples
    --------
    The model reads only the last step of a random walk, which the steps before it foretell.

    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.random.default_rng(0).normal(size=(500, 3, 1)).cumsum(axis=1)
    >>> rule, row = ap.Autoregressive(), np.full((1, 3, 1), 3.0)
    >>> result = ap.explain(lambda x: x[:, -1], row, background=X, absence=rule)
    >>> bool((result.values > 0.5).all())
    True
    """

    name = "conditional"
    is_drawn = True
    axis: int = 1
    lags: int | None = None

    def __post_init__(self) -> None:
        if not (self.lags is None or (isinstance(self.lags, Integral) and self.lags > 0)):
            raise InputError(f"lags must be a whole number from 1 up, or None, not {self.lags!r}.")

    def parameters(self) -> dict[str, Any]:
        return {"method": "autoregressive"} | asdict(self)


@dataclass(frozen=True, init=False)
class Causal(Rule):
    """Draw absent columns as if the present ones had been set, along a causal order.

    The payoff is v(S) = E[f(X) | do(X_S = x_S)] (Heskes et al. 2020). A column gets credit for its
    own effect, and for its effect through the columns that it causes.

    Parameters
    ----------
    order : list of lists of column names or positions
        Groups of columns, causes first. Every column needs a place. A single name is a group of
        one, and a name from `groups=` stands for its columns.
    confounded : bool or list of bool, default False
        For all groups, or for each. True says that a group's columns share a hidden cause, so that
        setting one does not move the others. False says that they affect each other.
    method : str or ConditionalSampler, default "auto"
        The model of the columns: "auto", "gaussian", "copula", "mixture", "forest" or "empirical",
        as for `Conditional`.

    Examples
    --------
    The model reads only the second column, which the first one causes.

    >>> import apportion as ap
    >>> population = ap.Gaussian([0, 0], [[1, 0.6], [0.6, 1]])
    >>> rule = ap.Causal([[0], [1]])
    >>> result = ap.explain(lambda X: X[:, 1], [[1.0, 2.0]], background=population, absence=rule)
    >>> result.values.round(2)
    array([[0.3, 1.7]])
    """

    name = "causal"
    is_drawn = True
    order: Blocks
    confounded: tuple[bool, ...]
    method: MethodOption

    def __init__(
        self,
        order: Iterable[Any],
        confounded: bool | Sequence[bool] = False,
        method: MethodOption = "auto",
    ) -> None:
        blocks, flags = as_blocks(order), np.asarray(confounded)
        if flags.dtype != bool or flags.shape not in ((), (len(blocks),)):
            raise InputError(
                f"confounded must be True, False, or one of them for each of the {len(blocks)} "
                f"groups, not {confounded!r}."
            )
        check_method(method)
        if method == "surrogate":
            raise InputError(
                'The surrogate makes no draws, so it cannot follow a causal order. Use "auto".'
            )
        object.__setattr__(self, "order", blocks)
        object.__setattr__(self, "confounded", tuple(np.resize(flags, len(blocks)).tolist()))
        object.__setattr__(self, "method", method)

    def parameters(self) -> dict[str, Any]:
        return _described(self.method) | {"order": self.order, "confounded": self.confounded}

    def groups(self, layout: Layout) -> Flags:
        """(groups, columns). The name of a merged player stands for its columns."""
        blocks = tuple(tuple(chain(*map(layout.columns_of, block))) for block in self.order)
        placed, unnamed = place_blocks(blocks, layout.columns, "column")
        if unnamed:
            left_out = listing(layout.columns[position] for position in unnamed)
            raise InputError(f"The causal order leaves out {left_out}. Give every column a place.")
        return np.array([np.isin(np.arange(len(layout.columns)), block) for block in placed])


def check_method(method: MethodOption) -> None:
    names = dict.fromkeys(("auto", *METHODS))
    if isinstance(method, str):
        choose("method", method, names)
    elif isinstance(method, type) or not isinstance(method, ConditionalSampler):
        raise InputError(
            f"{method!r} is not a conditional method. Pass one of {listing(names)}, or an "
            "object with a `name` and a method `fit(background, weights)`."
        )
    elif method.name in names:
        raise InputError(f"{method.name!r} is the name of a built-in method. Rename your sampler.")


def method_name(method: MethodOption) -> str:
    return method if isinstance(method, str) else method.name


def _described(method: MethodOption) -> dict[str, Any]:
    fields: dict[str, Any] = {"sampler": asdict(method)} if is_dataclass(method) else {}
    return {"method": method_name(method)} | fields
