"""The absence rules that draw from a model of the columns."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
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
    """Absent columns are drawn given the present ones: v(S) = E[f(X) | X_S = x_S].

    `method` is "gaussian", "copula", "mixture", "forest", "empirical", "surrogate" or your own
    `ap.ConditionalSampler`. "auto" takes the one that best predicts held-out background rows.
    """

    name = "conditional"
    is_drawn = True
    method: MethodOption = "auto"

    def __post_init__(self) -> None:
        check_method(self.method)

    def parameters(self) -> dict[str, Any]:
        return _described(self.method)


@dataclass(frozen=True, init=False)
class Causal(Rule):
    """Absent columns are drawn under do(X_S = x_S).

    `order` lists groups of columns, causes first. `confounded`, one flag or one for each group,
    says that a group's columns share a hidden cause, and otherwise they affect each other.
    `method` is the model of the columns, as for `ap.Conditional`.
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
        blocks = tuple(
            tuple(column for name in block for column in layout.groups.get(str(name), [name]))
            for block in self.order
        )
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
            f"{method!r} is no conditional method. Pass one of {listing(names)}, or an object with "
            "a `name` and a method `fit(background, weights)`."
        )
    elif method.name in names:
        raise InputError(f"The name {method.name!r} is a built-in method's. Give yours another.")


def method_name(method: MethodOption) -> str:
    return method if isinstance(method, str) else method.name


def _described(method: MethodOption) -> dict[str, Any]:
    fields: dict[str, Any] = {"sampler": asdict(method)} if is_dataclass(method) else {}
    return {"method": method_name(method)} | fields
