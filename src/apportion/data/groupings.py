"""Rules that divide an array's cells into named players: by an axis, by block or by age."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from apportion.data.arrays import Shape
from apportion.errors import InputError
from apportion.game import Ints, Label, as_label

# An axis of an image that is no longer than this holds its colours.
MOST_COLOURS = 4


class Partition(NamedTuple):
    owner: Ints  # the player of each cell; it broadcasts to the shape of one row
    names: list[Label]
    axis_names: dict[int, list[Label]] = {}  # noqa: RUF012  # by axis of one row


class Grouping(ABC):
    """`a * b` has a player for each pair of a player of `a` and one of `b` that share cells."""

    @abstractmethod
    def partition(self, shape: Shape) -> Partition:
        """The players of one row of this shape."""

    def __mul__(self, other: "Grouping") -> "Grouping":
        return CrossedGrouping(self, other) if isinstance(other, Grouping) else NotImplemented


@dataclass(frozen=True, init=False)
class Along(Grouping):
    """One player for each position along an axis, such as each time step or each channel.

    Parameters
    ----------
    axis : int
        An axis of the array as it is passed, whose axis 0 counts the rows. It may be negative.
    names : list of str or int, optional
        A name for each position. By default they are numbered from 0.

    See Also
    --------
    Lags : Stretches of time. `Lags(1) * Along(2)` has a player for each window and channel.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.ones((1, 24, 2))  # rows, hours, channels
    >>> channels = ap.Along(2, names=["wind", "sun"])
    >>> result = ap.explain(lambda x: x.sum(axis=1) @ [1, 2], X, background=0 * X, groups=channels)
    >>> result.players, result.values
    (('wind', 'sun'), array([[24., 48.]]))
    """

    axis: int
    names: tuple[Label, ...] | None

    def __init__(self, axis: int, names: Iterable[Any] | None = None) -> None:
        object.__setattr__(self, "axis", axis)
        object.__setattr__(self, "names", None if names is None else tuple(map(as_label, names)))

    def partition(self, shape: Shape) -> Partition:
        axis = axis_of_row(self.axis, shape)
        names: list[Label] = list(range(shape[axis]) if self.names is None else self.names)
        if len(names) != shape[axis]:
            raise InputError(
                f"Along has {len(names)} names, but axis {self.axis} of {described(shape)} has "
                f"length {shape[axis]}."
            )
        owner = _along(np.arange(shape[axis]), axis, shape)
        return Partition(owner, names, {} if self.names is None else {axis: names})


@dataclass(frozen=True)
class Lags(Grouping):
    """One player for each stretch of time, with stretches that widen with age.

    The last position is the latest. It is called "t", and the one before it "t-1".

    Parameters
    ----------
    axis : int, default 1
        The axis of time, counted as for `Along`.
    first : int, default 1
        The number of steps in the latest window.
    growth : float, default 2
        How many times wider each earlier window is, from 1 up. The earliest takes what is left.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.ones((1, 12, 1))
    >>> result = ap.explain(lambda x: x.sum(axis=1), X, background=0 * X, groups=ap.Lags())
    >>> result.players, result.values
    (('t-11..t-7', 't-6..t-3', 't-2..t-1', 't'), array([[5., 4., 2., 1.]]))
    """

    axis: int = 1
    first: int = 1
    growth: float = 2

    def __post_init__(self) -> None:
        is_growth = isinstance(self.growth, Real) and 1 <= self.growth < np.inf
        if not (_is_size(self.first) and is_growth):
            raise InputError(f"{self} needs a whole `first` and a `growth`, both from 1 up.")

    def partition(self, shape: Shape) -> Partition:
        axis = axis_of_row(self.axis, shape)
        ages, width = [0], float(self.first)
        while ages[-1] < shape[axis]:
            ages.append(min(shape[axis], ages[-1] + round(width)))
            width *= self.growth
        spans = [(ages[i] - 1, ages[i - 1]) for i in range(len(ages) - 1, 0, -1)]
        names: list[Label] = ["..".join(dict.fromkeys(map(_at_age, span))) for span in spans]
        owner = np.arange(len(spans)).repeat(np.diff(ages)[::-1])
        return Partition(_along(owner, axis, shape), names, {axis: step_names(shape[axis])})


@dataclass(frozen=True, init=False)
class Blocks(Grouping):
    """One player for each block of cells, such as each patch of an image, in C order.

    Parameters
    ----------
    shape : tuple of int or None
        A block's length on each of the last axes. It spans the other axes, and those given None.
        Two lengths are an image's height and width, also where its 1 to 4 colours come last.
        Blocks at the far edges may be smaller. With `()`, the whole input is one player.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.ones((1, 3, 8, 12))  # rows, colours, height, width
    >>> total = lambda x: x.sum(axis=(1, 2, 3))
    >>> result = ap.explain(total, X, background=0 * X, groups=ap.Blocks((8, 8)))
    >>> result.players, result.values
    (('[:, :, 0:8]', '[:, :, 8:12]'), array([[192.,  96.]]))
    """

    shape: tuple[int | None, ...]

    def __init__(self, shape: Sequence[int | None]) -> None:
        if not (isinstance(shape, Sequence) and all(s is None or _is_size(s) for s in shape)):
            raise InputError(f"Blocks takes a tuple of lengths, such as (16, 16), not {shape!r}.")
        object.__setattr__(self, "shape", tuple(shape))

    def partition(self, shape: Shape) -> Partition:
        if len(self.shape) > len(shape):
            raise InputError(f"{self} has more axes than one row of {described(shape)}.")
        sizes = (None,) * (len(shape) - len(self.shape)) + self.shape
        if len(self.shape) == 2 and colour_axis(shape) == 2:
            sizes = (*self.shape, None)
        owner, spans = np.zeros((), np.intp), []
        for axis, (size, length) in enumerate(zip(sizes, shape, strict=True)):
            size = size or length
            if size < length:
                owner = owner * ceil(length / size) + _along(np.arange(length) // size, axis, shape)
            spans.append([_span(start, size, length) for start in range(0, length, size)])
        return Partition(owner, [f"[{', '.join(block)}]" for block in product(*spans)])


@dataclass(frozen=True)
class CrossedGrouping(Grouping):
    first: Grouping
    second: Grouping

    def partition(self, shape: Shape) -> Partition:
        first, second = self.first.partition(shape), self.second.partition(shape)
        codes = first.owner * len(second.names) + second.owner
        used, owner = np.unique(codes, return_inverse=True)
        pairs = zip(*np.divmod(used, len(second.names)), strict=True)
        names: list[Label] = [f"{first.names[i]}, {second.names[j]}" for i, j in pairs]
        return Partition(owner.reshape(codes.shape), names, first.axis_names | second.axis_names)


def axis_of_row(axis: int, shape: Shape) -> int:
    """An axis of the user's array, as an axis of one of its rows."""
    if not (isinstance(axis, Integral) and 0 < abs(axis) <= len(shape)):
        raise InputError(
            f"The axis {axis!r} is none of the cells' axes in {described(shape)}. Axis 0 counts "
            "the rows, so the first of them is 1."
        )
    return axis - 1 if axis > 0 else axis + len(shape)


def step_names(steps: int) -> list[Label]:
    """The positions along an axis of time, the earliest first."""
    return [_at_age(age) for age in reversed(range(steps))]


def colour_axis(shape: Shape) -> int | None:
    """Which axis of one row holds the colours, if it is shaped like an image."""
    if len(shape) != 3 or min(shape[0], shape[2]) > MOST_COLOURS:
        return None
    return 2 if shape[2] < shape[0] else 0


def described(shape: Shape) -> str:
    return f"shape ({', '.join(map(str, ('rows', *shape)))}{',' * (not shape)})"


def _along(values: Ints, axis: int, shape: Shape) -> Ints:
    return values.reshape(-1, *[1] * (len(shape) - axis - 1))


def _is_size(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _at_age(age: int) -> str:
    return f"t-{age}" if age else "t"


def _span(start: int, size: int, length: int) -> str:
    if size >= length:
        return ":"
    return str(start) if size == 1 else f"{start}:{min(start + size, length)}"
