"""Colours in figures: those that the user asks for, and those that stand for the rows' entries."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap, is_color_like, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from apportion.errors import InputError, argument
from apportion.game import Floats
from apportion.plots import canvas
from apportion.plots.colours import LOWERS, PALE, RAISES, SERIES
from apportion.plots.entries import MISSING, OTHERS, as_numbers

if TYPE_CHECKING:
    import pandas as pd

Colours: TypeAlias = ColorType | Sequence[ColorType]
# Viridis without its pale end, which vanishes on white.
LOW_TO_HIGH = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))


def series_colours(color: Colours | None, count: int) -> Sequence[Any]:
    if color is None:
        return SERIES[:count]
    colours: Any = [color] if is_color_like(color) else color
    is_list = isinstance(colours, Sequence | np.ndarray) and all(map(is_color_like, colours))
    if not is_list or len(colours) < count:
        raise InputError(f"{argument('color')} needs {count} matplotlib colours here: {color!r}.")
    return colours[:count]


def sign_colours(color: Colours | None) -> Sequence[Any]:
    """The colours of what raises and of what lowers."""
    if color is None:
        return RAISES, LOWERS
    return series_colours([color, color] if is_color_like(color) else color, 2)  # type: ignore[list-item]


def by_sign(values: Floats, colours: Sequence[Any]) -> list[Any]:
    return [colours[int(value < 0)] for value in values]


def colour_map(color: Colormap | str | None, default: Colormap = LOW_TO_HIGH) -> Colormap:
    if not (color is None or isinstance(color, Colormap) or str(color) in colormaps):
        raise InputError(
            f"{argument('color')} takes a matplotlib colormap here, such as 'coolwarm', "
            f"not {color!r}."
        )
    return colormaps.get_cmap(color or default).with_extremes(bad=PALE)


def level_colours(names: Sequence[str]) -> Floats:
    """(levels, 4). The merged categories are grey, and the missing ones black."""
    special = {OTHERS: PALE, MISSING: "black"}
    return to_rgba_array([special.get(name) or SERIES[k] for k, name in enumerate(names)])


def level_key(ax: Axes, names: Sequence[str], colours: Floats, title: str) -> None:
    dots = [Line2D([], [], marker="o", ls="", color=tuple(colour)) for colour in colours]
    canvas.legend(ax, dots, names, title)


def low_to_high(column: "pd.Series") -> Floats:
    """From 0 to 1 over the bulk of the entries, so that an outlier does not take all the colour."""
    entries = as_numbers(column)
    if not len(finite := entries[np.isfinite(entries)]):
        return np.full(len(entries), np.nan)
    low, high = np.quantile(finite, [0.05, 0.95])
    if low == high:
        low, high = finite.min(), finite.max()
    if low == high:
        return np.where(np.isfinite(entries), 0.5, np.nan)
    return ((entries - low) / (high - low)).clip(0, 1)
