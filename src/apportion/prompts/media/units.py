"""Dividing an image into regions, or a sound into stretches.

Either gives a layout: for each pixel or sample the number of its player, or -1 where it is always
present.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, inf
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from apportion.errors import InputError
from apportion.prompts.backend import Backend
from apportion.prompts.extras import require
from apportion.prompts.media.medium import Medium

MOST_PIECES = 4096
# Superpixels are found on a copy of at most this many pixels a side.
SUPERPIXEL_SIDE = 512


class Segmentation(NamedTuple):
    layout: np.ndarray  # int16, (height, width) or (samples,)
    names: list[str]


class Unit(ABC):
    kind: ClassVar[str]
    name: ClassVar[str]

    @abstractmethod
    def divide(self, medium: Medium, backend: Backend) -> Segmentation: ...


class WholeImage(Unit):
    kind, name = "image", "images"

    def divide(self, medium: Medium, backend: Backend) -> Segmentation:
        return Segmentation(np.zeros(medium.read().shape[:2], np.int16), [f"whole {self.kind}"])


class WholeSound(WholeImage):
    kind, name = "audio", "sounds"


@dataclass(frozen=True)
class Grid(Unit):
    """Equal cells of an image as `players`, numbered from the top left.

    Parameters
    ----------
    rows : int, default 4
        From 1 to the image's height.
    columns : int, optional
        From 1 to its width, with at most 4,096 cells in all. By default as many as rows.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Grid
    >>> import numpy as np
    >>> image = np.zeros((4, 4, 3), np.uint8)
    >>> image[:2, :2] = 200  # the top left is bright
    >>> def brightness(images):
    ...     return [image.mean() for image in images]
    >>> ap.explain_prompt(brightness, image, players=Grid(2), absence="mean").values.round(1)
    array([ 37.5, -12.5, -12.5, -12.5])
    """

    kind, name = "image", "grid"
    rows: int = 4
    columns: int | None = None

    def divide(self, medium: Medium, backend: Backend) -> Segmentation:
        height, width, _ = medium.read().shape
        rows, columns = self.rows, self.rows if self.columns is None else self.columns
        _check_count("rows", rows, min(height, MOST_PIECES))
        _check_count("columns", columns, min(width, MOST_PIECES // rows))
        layout = _equal_runs(height, rows)[:, None] * columns + _equal_runs(width, columns)
        names = [f"row {row + 1}, column {column + 1}" for row, column in np.ndindex(rows, columns)]
        return Segmentation(layout, names)


@dataclass(frozen=True)
class Superpixels(Unit):
    """Connected regions of like colour as `players`, found by SLIC.

    Parameters
    ----------
    count : int, default 24
        About how many regions, from 1 to 4,096.
    compactness : float, default 10
        Above 0. Higher values give squarer regions.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Superpixels
    >>> import numpy as np
    >>> def brightness(images):
    ...     return [image.mean() for image in images]
    >>> ap.explain_prompt(brightness, np.ones((32, 32, 3)), players=Superpixels(4)).players
    ('region 1', 'region 2', 'region 3', 'region 4')
    """

    kind, name = "image", "superpixels"
    count: int = 24
    compactness: float = 10.0

    def divide(self, medium: Medium, backend: Backend) -> Segmentation:
        _check_count("count", self.count, MOST_PIECES)
        check_positive("compactness", self.compactness)
        small = Image.fromarray(medium.read())
        size = small.size
        small.thumbnail((SUPERPIXEL_SIDE, SUPERPIXEL_SIDE))
        slic = require("skimage.segmentation", "image").slic
        labels = slic(np.array(small), self.count, self.compactness, sigma=1, start_label=0)
        layout = Image.fromarray(labels.astype(np.int32)).resize(size, Image.Resampling.NEAREST)
        names = [f"region {number + 1}" for number in range(labels.max() + 1)]
        return Segmentation(np.array(layout, np.int16), names)


@dataclass(frozen=True, eq=False)
class Masks(Unit):
    """Your own regions of the upright image as `players`. Other pixels are always present.

    Parameters
    ----------
    masks : list, dict or numpy.ndarray
        A list, or a dict by name, of boolean arrays (height, width) that do not overlap. Or one
        integer array, in which each number from 0 up is a region.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Masks
    >>> import numpy as np
    >>> image = np.zeros((4, 4, 3), np.uint8)
    >>> image[:2, :2] = 200  # the top left is bright
    >>> def brightness(images):
    ...     return [image.mean() for image in images]
    >>> lamp = Masks({"lamp": image[..., 0] > 0})
    >>> result = ap.explain_prompt(brightness, image, players=lamp, absence="mean")
    >>> result.players, result.values
    (('lamp',), array([37.5]))
    """

    kind, name = "image", "masks"
    masks: Mapping[str, Any] | Sequence[Any] | np.ndarray

    def divide(self, medium: Medium, backend: Backend) -> Segmentation:
        shape, masks = medium.read().shape[:2], self.masks
        if isinstance(masks, np.ndarray) and masks.ndim == 2:
            if masks.dtype.kind not in "iu":
                raise InputError(f"Region numbers are integers, not {masks.dtype}. List the masks.")
            return _numbered_regions(masks, shape)
        if isinstance(masks, Mapping):
            return _laid_out(masks.items(), shape)
        return _laid_out(((f"mask {n + 1}", mask) for n, mask in enumerate(masks)), shape)


@dataclass(frozen=True)
class Windows(Unit):
    """Consecutive windows of a sound as `players`.

    By default they are equal, and half a second or less, unless that makes more than 32.

    Parameters
    ----------
    seconds : float, optional
        The length of each window but the last, above 0.
    count : int, optional
        In place of `seconds`, the number of equal windows, from 1 to 4,096.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Windows
    >>> import numpy as np
    >>> sound = np.repeat([0.0, 0.5], 8000), 8000  # silent for one second of two
    >>> def loudness(sounds):
    ...     return [np.abs(samples).max() for samples, rate in sounds]
    >>> result = ap.explain_prompt(loudness, sound, players=Windows(1))
    >>> result.players, result.values
    (('0.00-1.00 s', '1.00-2.00 s'), array([0. , 0.5]))
    """

    kind, name = "audio", "windows"
    seconds: float | None = None
    count: int | None = None

    def divide(self, medium: Medium, backend: Backend) -> Segmentation:
        length = len(medium.read())
        if self.seconds is None:
            count = min(32, ceil(2 * length / medium.rate)) if self.count is None else self.count
            _check_count("count", count, min(length, MOST_PIECES))
            return cut_at(np.linspace(0, length, count + 1).round().astype(int).tolist(), medium)
        if self.count is not None:
            raise InputError("Windows takes seconds or count. Drop one of them.")
        check_positive("seconds", self.seconds)
        step = max(1, round(self.seconds * medium.rate))
        _check_count("The number of windows", ceil(length / step), MOST_PIECES)
        return cut_at([*range(0, length, step), length], medium)


@dataclass(frozen=True, eq=False)
class Stretches(Unit):
    """Your own stretches of a sound as `players`. The rest is always present.

    Parameters
    ----------
    times : list or dict of (float, float)
        Each (start, end) in seconds, in a list or a dict by name. They may not overlap.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Stretches
    >>> import numpy as np
    >>> sound = np.repeat([0.0, 0.5], 8000), 8000  # silent for one second of two
    >>> def loudness(sounds):
    ...     return [np.abs(samples).max() for samples, rate in sounds]
    >>> result = ap.explain_prompt(loudness, sound, players=Stretches({"hum": (1, 2)}))
    >>> result.players, result.values
    (('hum',), array([0.5]))
    """

    kind, name = "audio", "stretches"
    times: Mapping[str, tuple[float, float]] | Sequence[tuple[float, float]]

    def divide(self, medium: Medium, backend: Backend) -> Segmentation:
        length, times = len(medium.read()), self.times

        def named_mask(name: str | None, pair: Any) -> tuple[str, np.ndarray]:
            is_pair = np.shape(pair) == (2,) and all(isinstance(time, Real) for time in pair)
            # Times are often written to the nearest hundredth.
            if not (is_pair and 0 <= pair[0] < pair[1] <= length / medium.rate + 0.01):
                raise InputError(
                    f"A stretch is (start, end) with 0 <= start < end <= "
                    f"{length / medium.rate:.2f} seconds, not {pair!r:.80}."
                )
            mask = np.zeros(length, dtype=bool)
            mask[round(pair[0] * medium.rate) : round(pair[1] * medium.rate)] = True
            return name or _time_name(*pair), mask

        named = times.items() if isinstance(times, Mapping) else ((None, pair) for pair in times)
        return _laid_out((named_mask(name, pair) for name, pair in named), (length,))


def cut_at(edges: list[int], medium: Medium) -> Segmentation:
    """The stretches between samples that rise from 0 to the sound's length."""
    layout = np.repeat(np.arange(len(edges) - 1, dtype=np.int16), np.diff(edges))
    names = [_time_name(start / medium.rate, end / medium.rate) for start, end in pairwise(edges)]
    return Segmentation(layout, names)


def check_positive(name: str, number: Any) -> None:
    if not (isinstance(number, Real) and 0 < float(number) < inf):
        raise InputError(f"{name} must be a positive number, not {number!r}.")


def _check_count(name: str, count: Any, most: int) -> None:
    if not (isinstance(count, Integral) and 1 <= int(count) <= most):
        raise InputError(f"{name} must be an integer from 1 to {most:,} here, not {count!r}.")


def _equal_runs(length: int, count: int) -> np.ndarray:
    return (np.arange(length) * count // length).astype(np.int16)


def _time_name(start: float, end: float) -> str:
    return f"{start:.2f}-{end:.2f} s"


def _numbered_regions(regions: np.ndarray, shape: tuple[int, ...]) -> Segmentation:
    if regions.shape != shape:
        raise InputError(
            f"The region numbers have the shape {regions.shape}. Give one for each pixel of the "
            f"upright image, {shape}."
        )
    numbers = np.unique(regions[regions >= 0])
    _check_count("The number of players", len(numbers), MOST_PIECES)
    layout = np.where(regions < 0, -1, numbers.searchsorted(regions)).astype(np.int16)
    return Segmentation(layout, [f"region {number}" for number in numbers])


def _laid_out(masks: Iterable[tuple[str, Any]], shape: tuple[int, ...]) -> Segmentation:
    layout, names = np.full(shape, -1, np.int16), list[str]()
    for name, given in masks:
        mask = np.asarray(given)
        if mask.shape != shape or not (mask.dtype == bool or np.isin(mask, (0, 1, 255)).all()):
            raise InputError(
                f"The mask {name!r} is {mask.dtype} {mask.shape}. Give true or false for each "
                f"pixel of the upright image, {shape}."
            )
        mask = mask.astype(bool)
        if not mask.any():
            raise InputError(f"{name!r} covers nothing. Widen it, or drop it.")
        if (other := layout[mask].max()) >= 0:
            raise InputError(f"{names[other]!r} and {name!r} overlap. Take one out of the other.")
        layout[mask] = len(names)
        names.append(str(name))
        _check_count("The number of players", len(names), MOST_PIECES)
    if not names:
        raise InputError("There are no masks or stretches. Give at least one.")
    return Segmentation(layout, names)
