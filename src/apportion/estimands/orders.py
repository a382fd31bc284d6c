"""Shapley values over a restricted set of orders: groups that stay together, or come in turn."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from apportion.errors import InputError, listing
from apportion.estimands.base import RandomOrder, products_of_others
from apportion.estimands.semivalues import Shapley
from apportion.game import Flags, Floats, Ints, Label, as_label, locate

Blocks = tuple[tuple[Label, ...], ...]


@dataclass(frozen=True, init=False, repr=False)
class GroupedOrder(RandomOrder):
    """Its groups are lists of players, or an array's grouping until the input's shape is known."""

    groups: Blocks
    grouping: Any = None

    def _hold(self, given: Any, members: Any) -> None:
        if any(map(_is_grouping, given.values() if isinstance(given, Mapping) else [given])):
            object.__setattr__(self, "grouping", given)
            members = ()
        object.__setattr__(self, "groups", as_blocks(members))

    def _placed(self, players: Sequence[Label]) -> tuple[list[list[int]], list[int]]:
        if self.grouping:
            raise InputError(
                f"{self.grouping} makes groups only for the cells of an array or a table. Pass "
                f"{type(self).__name__} lists of players."
            )
        return place_blocks(self.groups, players)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(groups={self.grouping or self.groups!r})"


class Owen(GroupedOrder):
    """Owen values: the payoff is divided among groups, and then within each.

    They are Shapley values over the orders in which the members of a group arrive together, and add
    up to `prediction - base_value`.

    Parameters
    ----------
    groups : list of lists of players, a dict of such lists, or a grouping
        Players by name or position, each at most once. One in no group is a group of its own.
        In `explain`, an `Along`, `Lags` or `Blocks` groups the players by their cells, as does a
        dict of them by input. An input that it leaves out is one group.

    Examples
    --------
    >>> import apportion as ap
    >>> majority = lambda S: S.sum(axis=1) >= 2
    >>> ap.solve(majority, 3, estimand=ap.Owen([[0, 1]])).values.round(3).tolist()
    [0.5, 0.5, 0.0]
    """

    name = "owen"

    def __init__(self, groups: Any) -> None:
        self._hold(groups, groups.values() if isinstance(groups, Mapping) else groups)

    def parameters(self) -> dict[str, Any]:
        return {"groups": self.groups}

    def bind(self, players: Sequence[Label]) -> Self:
        groups, unnamed = self._placed(players)
        return type(self)(groups + [[player] for player in unnamed])

    def coefficients(self, coalitions: Flags) -> Floats:
        groups = _arrays(self.groups)
        whole, empty = _whole_and_empty(coalitions, groups)
        split = ~whole & ~empty
        between = Shapley().size_weights(len(groups) - 1)
        splits, wholes = split.sum(1), whole.sum(1)
        weights = np.zeros(coalitions.shape)
        for g, members in enumerate(groups):
            chance = between[wholes - whole[:, g]] * (splits == split[:, g])
            weights[:, members] = chance[:, None] * Shapley().coefficients(coalitions[:, members])
        return weights

    def of_products(self, present: Floats, absent: Floats) -> Floats:
        groups = _arrays(self.groups)
        whole, empty = _block_products(present, groups), _block_products(absent, groups)
        outside = np.zeros_like(whole)
        for t, weight in zip(*Shapley().rule(len(groups)), strict=True):
            outside += weight * products_of_others(empty + t * (whole - empty))
        return _within_blocks(present, absent, groups, outside)

    def orders(self, rng: np.random.Generator, count: int, n: int) -> Ints:
        groups, keys = _arrays(self.groups), rng.random((count, n + len(self.groups)))
        return np.lexsort((keys[:, :n], keys[:, n + _block_of(groups)]))


class AsymmetricShapley(GroupedOrder):
    """Shapley values in which causes are credited before their effects.

    Groups arrive in the given order, and their members in any order. The values add up to
    `prediction - base_value`.

    Parameters
    ----------
    order : list of players or of lists of players, or a grouping
        By name or position, causes first. It must place every player once. In `explain`, an
        `Along` or `Lags` orders the players by their cells, from the earliest step.

    Examples
    --------
    >>> import apportion as ap
    >>> majority = lambda S: S.sum(axis=1) >= 2
    >>> ap.solve(majority, 3, estimand=ap.AsymmetricShapley([0, [1, 2]])).values.round(3).tolist()
    [0.0, 0.5, 0.5]
    """

    name = "asymmetric-shapley"

    def __init__(self, order: Any) -> None:
        self._hold(order, order)

    def parameters(self) -> dict[str, Any]:
        return {"order": self.groups}

    def bind(self, players: Sequence[Label]) -> Self:
        groups, unnamed = self._placed(players)
        if unnamed:
            left_out = listing(players[position] for position in unnamed)
            raise InputError(f"The order leaves out {left_out}. Give every player a place in it.")
        return type(self)(groups)

    def coefficients(self, coalitions: Flags) -> Floats:
        groups = _arrays(self.groups)
        in_turn = _before_and_after(*_whole_and_empty(coalitions, groups))
        weights = np.zeros(coalitions.shape)
        for g, members in enumerate(groups):
            weights[:, members] = in_turn[:, [g]] * Shapley().coefficients(coalitions[:, members])
        return weights

    def of_products(self, present: Floats, absent: Floats) -> Floats:
        groups = _arrays(self.groups)
        whole, empty = _block_products(present, groups), _block_products(absent, groups)
        return _within_blocks(present, absent, groups, _before_and_after(whole, empty))

    def orders(self, rng: np.random.Generator, count: int, n: int) -> Ints:
        return (_block_of(_arrays(self.groups)) + rng.random((count, n))).argsort(1)

    def opposite(self, orders: Ints) -> Ints:
        ends = np.cumsum([len(members) for members in self.groups])
        return np.hstack([block[:, ::-1] for block in np.split(orders, ends[:-1], axis=1)])


def as_blocks(blocks: Iterable[Any]) -> Blocks:
    """Lists of labels, where a lone label is a list of one."""
    if not _is_list(blocks):
        raise InputError(f"Expected a list of lists of players, such as [[0, 1], [2]]: {blocks!r}.")
    result = tuple(tuple(map(as_label, b if _is_list(b) else [b])) for b in blocks)
    if not all(result):
        raise InputError(f"One of the groups {result} is empty. Remove it.")
    return result


def place_blocks(
    blocks: Blocks, labels: Sequence[Label], what: str = "player"
) -> tuple[list[list[int]], list[int]]:
    """The positions in each block, and those in none."""
    positions = locate((label for block in blocks for label in block), labels, what)
    uses = Counter(positions)
    if repeated := [labels[position] for position, count in uses.items() if count > 1]:
        raise InputError(f"A {what} may be in one group only, but {listing(repeated)} repeats.")
    remaining = iter(positions)
    placed = [[next(remaining) for _ in block] for block in blocks]
    return placed, [position for position in range(len(labels)) if position not in uses]


def _is_grouping(value: object) -> bool:
    return hasattr(value, "partition") and not isinstance(value, Iterable)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _arrays(blocks: Blocks) -> list[Ints]:
    return [np.array(block, dtype=np.intp) for block in blocks]


def _block_of(blocks: list[Ints]) -> Ints:
    sizes = [len(members) for members in blocks]
    return np.repeat(np.arange(len(blocks)), sizes)[np.concatenate(blocks).argsort()]


def _whole_and_empty(coalitions: Flags, blocks: list[Ints]) -> tuple[Flags, Flags]:
    counts = np.stack([coalitions[:, members].sum(1) for members in blocks], axis=1)
    return counts == [len(members) for members in blocks], counts == 0


def _block_products(factors: Floats, blocks: list[Ints]) -> Floats:
    return np.stack([factors[:, members].prod(1) for members in blocks], axis=1)


def _before_and_after(whole: Floats | Flags, empty: Floats | Flags) -> Floats:
    """For each block, the product of `whole` before it and of `empty` after it."""
    product = np.ones(whole.shape)
    product[:, 1:] *= whole[:, :-1].cumprod(1)
    product[:, :-1] *= empty[:, :0:-1].cumprod(1)[:, ::-1]
    return product


def _within_blocks(present: Floats, absent: Floats, blocks: list[Ints], outside: Floats) -> Floats:
    values = np.zeros(present.shape)
    for b, members in enumerate(blocks):
        inside = Shapley().of_products(present[:, members], absent[:, members])
        values[:, members] = outside[:, [b]] * inside
    return values
