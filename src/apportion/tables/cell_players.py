"""The players of arrays: which of them owns each cell, and what they are called."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from apportion.core.manifest import fingerprint
from apportion.data.arrays import Shape, Structure, as_numpy, split_cells
from apportion.data.groupings import Blocks, Grouping, Partition, described
from apportion.errors import InputError, listing
from apportion.estimands import Estimand
from apportion.estimands.orders import GroupedOrder, as_blocks, place_blocks
from apportion.estimators.schema import DamageError
from apportion.game import Floats, Ints, Label, as_label


@dataclass(frozen=True, eq=False)
class CellPlayers:
    structure: Structure
    shapes: tuple[Shape, ...]
    owner: Ints  # (cells,)
    axis_names: tuple[dict[int, list[Label]], ...]  # for each input, by the axis of one row

    @classmethod
    def of_table(cls, owner: Ints) -> "CellPlayers":
        return cls(Structure(), ((len(owner),),), owner, ({},))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(repr((tuple(self.structure), self.shapes)), self.owner.astype(np.int64))

    def record(self) -> "CellPlayersRecord":
        fields: Any = {"shapes": self.shapes, "axis_names": self.axis_names}
        return CellPlayersRecord(**self.structure._asdict(), **fields)

    def shaped(self, cells: np.ndarray) -> Any:
        """(rows, cells, ...) in the form of the input."""
        return self.structure.pack(split_cells(cells, self.shapes))

    def means(self, cells: Floats) -> Floats:
        """(rows, players) from (rows, cells)."""
        return np.array([np.bincount(self.owner, row) for row in cells]) / np.bincount(self.owner)

    def nested(self, estimand: Estimand, players: Sequence[Label]) -> Estimand:
        """An estimand of a grouping, with the players of each group. Others stay as they are."""
        if not (isinstance(estimand, GroupedOrder) and estimand.grouping):
            return estimand
        kind: Any = type(estimand)
        each = _by_inputs(self.structure, estimand.grouping)
        groups = {keys: own or Blocks(()) for keys, own in each.items()}
        outer = divide_cells(self.structure._replace(kind="dict"), self.shapes, groups)[1]
        outer_owner, group = outer.owner, np.zeros(len(players), np.intp)
        group[self.owner] = outer_owner
        if len(split := self.owner[group[self.owner] != outer_owner]):
            raise InputError(
                f"The player {players[split[0]]!r} has cells in several of {kind.__name__}'s "
                "groups. Make players that each lie within one, as with "
                "groups=ap.Lags() * ap.Along(2)."
            )
        return kind([players[i] for i in members] for members in members_of(group))

    def groups(self, players: Sequence[Label]) -> dict[str, list[Label]]:
        """As a manifest lists them. A player of several cells leaves them to `owner`."""
        _, first, counts = np.unique(self.owner, return_index=True, return_counts=True)
        cells = zip(players, first.tolist(), counts.tolist(), strict=True)
        return {str(p): [cell] * (count == 1) for p, cell, count in cells if count > 1 or p != cell}


class CellPlayersRecord(BaseModel):
    """How an archive stores them, beside the array of owners."""

    kind: Literal["array", "tuple", "list", "dict"]
    keys: tuple[Label, ...]
    shapes: tuple[tuple[NonNegativeInt, ...], ...]
    axis_names: tuple[dict[int, list[Label]], ...]

    def owning(self, owner: Ints) -> CellPlayers:
        counts = {len(self.keys), len(self.shapes), len(self.axis_names)}
        if len(counts) > 1 or sum(map(prod, self.shapes)) != len(owner):
            raise DamageError("the shapes of its inputs are not those of its cells")
        return CellPlayers(Structure(self.kind, self.keys), self.shapes, owner, self.axis_names)


def divide_cells(
    structure: Structure, shapes: tuple[Shape, ...], groups: Any
) -> tuple[tuple[Label, ...], CellPlayers]:
    """The players that `groups` makes of some inputs."""
    players: list[Label] = []
    owners, axis_names = {}, {}
    each, shape_of = _by_inputs(structure, groups), dict(zip(structure.keys, shapes, strict=True))
    for keys, own in each.items():
        partitions = {key: _partition(own, shape_of[key]) for key in keys}
        names = partitions[keys[0]].names
        for key, partition in partitions.items():
            if len(partition.names) != len(names):
                raise InputError(
                    f"The inputs {keys[0]!r} and {key!r} have {len(names)} and "
                    f"{len(partition.names)} players, so they cannot share them. Pick an axis that "
                    "has one length in both, or group them apart."
                )
            owners[key] = len(players) + np.broadcast_to(partition.owner, shape_of[key]).ravel()
            axis_names[key] = partition.axis_names
        players += names if len(each) == 1 else _within(keys, names)
    if repeated := [name for name, count in Counter(players).items() if count > 1]:
        raise InputError(f"Each player needs its own name, but {listing(repeated)} repeats.")
    owner = np.concatenate([owners[key] for key in structure.keys])
    in_order = tuple(axis_names[key] for key in structure.keys)
    return tuple(players), CellPlayers(structure, shapes, owner, in_order)


def members_of(owner: Ints) -> list[list[int]]:
    """The positions that each player owns."""
    ends = np.bincount(owner).cumsum()[:-1]
    return [members.tolist() for members in np.split(owner.argsort(kind="stable"), ends)]


def is_for_arrays(groups: Any) -> bool:
    """Whether it is anything but the dict of columns that tables take."""
    if isinstance(groups, Mapping):
        return any(map(_is_mask, groups.values()))
    return isinstance(groups, Grouping) or hasattr(groups, "dtype")


def _by_inputs(structure: Structure, groups: Any) -> dict[tuple[Label, ...], Any]:
    """The groups of each input, in their order. Inputs under one tuple of keys share players."""
    keys = structure.keys
    if structure.kind == "array" or groups is None or isinstance(groups, Grouping):
        return {(key,): groups for key in keys}
    if isinstance(groups, tuple | list) and len(groups) == len(keys):
        groups = dict(zip(keys, groups, strict=True))
    if isinstance(groups, Mapping):
        given = {own if isinstance(own, tuple) else (own,): groups[own] for own in groups}
        sharing = {key: own for own in given for key in own}
        if len(sharing) == sum(map(len, given)) and set(sharing) <= set(keys):
            return {own: given.get(own) for own in (sharing.get(key, (key,)) for key in keys)}
    raise InputError(
        f"With several inputs, groups takes a dict by input, such as {{{keys[0]!r}: ap.Along(1)}}. "
        f"The inputs are {listing(keys)}. Each may be named once, and one that is left out has a "
        "player for each cell."
    )


def _partition(groups: Any, shape: Shape) -> Partition:
    if isinstance(groups, Grouping):
        return groups.partition(shape)
    if groups is None or isinstance(groups, Mapping):
        return _by_masks(groups or {}, shape)
    if not hasattr(groups, "dtype") or (labels := as_numpy(groups)).dtype.kind not in "biuU":
        raise InputError(
            "groups must be ap.Along, ap.Lags, ap.Blocks, a dict of boolean masks, or an array "
            f"of integers that labels each cell, not {groups!r:.80}."
        )
    names, owner = np.unique(labels, return_inverse=True)
    return Partition(_fitted(owner.reshape(labels.shape), shape), list(map(as_label, names)))


def _by_masks(masks: Mapping[Any, Any], shape: Shape) -> Partition:
    """The masks' players come first. Each cell outside them is a player, as in a table."""
    names = list(map(as_label, masks))
    owner = np.full(prod(shape), -1)
    for player, mask in enumerate(masks.values()):
        if _is_mask(mask):
            cells = np.flatnonzero(_fitted(as_numpy(mask), shape))
        else:
            cells = np.array(place_blocks(as_blocks([mask]), range(len(owner)), "cell")[0][0])
        if not len(cells):
            raise InputError(f"The mask {names[player]!r} holds no cell. Remove it.")
        if (other := owner[cells].max()) >= 0:
            raise InputError(
                f"The groups {names[other]!r} and {names[player]!r} overlap. A cell may be in one."
            )
        owner[cells] = player
    rest = np.flatnonzero(owner < 0)
    owner[rest] = len(names) + np.arange(len(rest))
    if len(shape) < 2:
        return Partition(owner.reshape(shape), names + rest.tolist())
    places = np.stack(np.unravel_index(rest, shape), axis=1).tolist()
    return Partition(owner.reshape(shape), names + list(map(str, places)))


def _is_mask(value: Any) -> bool:
    is_array = hasattr(value, "dtype") or isinstance(value, list)
    return is_array and as_numpy(value if hasattr(value, "dtype") else value[:1]).dtype == bool


def _fitted(array: np.ndarray, shape: Shape) -> np.ndarray:
    """A mask or labels for each cell. Those of an image's pixels hold for all its colours."""
    if len(shape) == 3 and array.shape == shape[:2] != shape[1:]:
        array = array[..., None]
    try:
        return np.broadcast_to(array[0] if array.shape[: -len(shape)] == (1,) else array, shape)
    except ValueError:
        raise InputError(
            f"A mask or labels of shape {array.shape} do not fit the input of {described(shape)}. "
            f"They hold for every row, so they must broadcast to {shape}."
        ) from None


def _within(keys: tuple[Label, ...], names: list[Label]) -> list[Label]:
    """The names of one input's players among those of several."""
    prefix = "+".join(f"x{key}" if isinstance(key, int) else key for key in keys)
    if len(names) == 1:
        return [prefix]
    return [f"{prefix}{name}" if str(name)[:1] == "[" else f"{prefix}[{name}]" for name in names]
