"""Bars: of one result, as a waterfall, and of several results side by side."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike

from apportion.core.explanation import Explanation
from apportion.errors import InputError
from apportion.game import Floats, Label
from apportion.plots import canvas
from apportion.plots.colours import GREY, INK, LOWERS, RAISES, SERIES
from apportion.plots.view import (
    REACH,
    View,
    all_terms,
    every_output,
    joined,
    largest,
    left_out,
    spread_over,
)

LINE = 0.3  # inches


def bar(
    result: Explanation,
    *,
    row: int | None = None,
    output: Label | None = None,
    top: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """The largest terms: their values in one row, or their mean absolute values over many."""
    views = every_output(result, output, row)
    if len(views) > 1:
        _check_series(len(views), "outputs", "Pass output=")
        ax, notes = _grouped({str(view.output): view for view in views}, top, ax)
        return canvas.caption(ax, [" | ".join([result.statement(), *views[0].place()[1:]])], notes)
    view = views[0]
    order = largest(view.heights, top)
    heights, errors, lines = view.heights[order], view.errors[order], np.arange(len(order))
    ax = canvas.prepared(ax, LINE * len(order))
    ax.barh(lines, heights, 0.7, color=_by_sign(heights) if view.rows == 1 else GREY)
    notes = left_out(len(order), len(result.terms)) + _gap_note(view)
    if result.has_error_bars:
        canvas.error_bars(ax, heights, lines, errors)
        notes.append(canvas.ERROR_BARS)
    _write_numbers(ax, np.maximum(heights + errors, 0), lines, heights, view.rows == 1)
    canvas.zero_line(ax)
    canvas.name_lines(ax, view.names(order))
    canvas.name_axes(ax, f"{view.measure} ({view.unit})")
    return canvas.caption(ax, [view.caption()], notes)


def waterfall(
    result: Explanation,
    *,
    row: int | None = None,
    output: Label | None = None,
    top: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """The steps from the base value to the prediction. What they leave over is a step too."""
    view = View.of_one_row(result, output, row)
    values = view.singles[0]
    order = largest(values, top)
    names, steps, errors = view.names(order), values[order], view.errors[order]
    if rest := len(values) - len(order):
        names.append(f"{rest:,} other player{'s' * (rest > 1)}")
        steps = np.append(steps, np.delete(values, order).sum())
        # The others' errors are correlated in unknown ways, so their sum gets no bar.
        errors = np.append(errors, np.nan)
    if view.gap:
        names.append("gap: given to no player")
        steps, errors = np.append(steps, view.gap), np.append(errors, np.nan)
    base, prediction = view.base_value[0], view.prediction[0]
    ends, lines = base + steps.cumsum(), np.arange(1, len(steps) + 1)

    ax = canvas.prepared(ax, LINE * (len(steps) + 2))
    bars = ax.barh(lines, steps, 0.7, left=ends - steps, color=_by_sign(steps))
    if view.gap:
        bars[-1].set(facecolor="white", edgecolor=GREY, hatch="////")
    joints = np.arange(len(steps) + 1)
    ax.vlines(np.r_[base, ends], joints, joints + 1, color=GREY, linewidth=0.7, zorder=0.9)
    ax.plot([base, prediction], [0, len(steps) + 1], "D", color=INK, markersize=5)
    notes = ["Interactions are not shown."] * (len(result.terms) > len(values))
    if result.has_error_bars:
        canvas.error_bars(ax, ends, lines, errors)
        notes.append(f"Error bars: ±{REACH} standard errors of each named step.")
    right = np.fmax(np.maximum(ends, ends - steps), ends + errors)
    _write_numbers(ax, right, lines, steps, signed=True)
    canvas.name_lines(ax, [f"base value = {base:z.5g}", *names, f"prediction = {prediction:z.5g}"])
    canvas.name_axes(ax, view.unit)
    return canvas.caption(ax, [view.caption()], notes + _gap_note(view))


def side_by_side(views: Mapping[str, View], *, top: int = 12, ax: Axes | None = None) -> Axes:
    """Explanations of one input, a bar of each for every term."""
    _check_series(len(views), "results", "Compare fewer at a time")
    ax, notes = _grouped(views, top, ax, extra_height=0.2 * len(views))
    return canvas.caption(ax, [f"{name}: {view.caption()}" for name, view in views.items()], notes)


def _grouped(
    views: Mapping[str, View], top: int, ax: Axes | None, extra_height: float = 0.0
) -> tuple[Axes, list[str]]:
    members = list(views.values())
    first, terms, count = members[0], all_terms(members), len(members)
    heights = np.array([spread_over(terms, view, view.heights) for view in members])
    errors = np.array([spread_over(terms, view, view.errors) for view in members])
    label, notes = f"{first.measure} ({first.unit})", []
    if len({view.unit for view in members}) > 1:
        totals = np.nansum(np.abs(heights), axis=1, keepdims=True)
        totals[totals == 0] = 1
        heights, errors = heights / totals, errors / totals
        label = f"{first.measure}, as a share of the total"
        notes.append("The scales differ, so each result is divided by its total absolute value.")
    order = largest(np.nanmax(np.abs(heights), axis=0), top)
    heights, errors = heights[:, order], errors[:, order]

    ax = canvas.prepared(ax, (0.14 + 0.14 * count) * len(order) + 0.3 + extra_height)
    thickness, handles = 0.8 / count, []
    places = np.arange(len(order)) - 0.4 + thickness * (np.arange(count)[:, None] + 0.5)
    for position, (view, lines) in enumerate(zip(members, places, strict=True)):
        known, colour = ~np.isnan(heights[position]), SERIES[position]
        ends = heights[position, known]
        handles.append(ax.barh(lines[known], ends, 0.9 * thickness, color=colour))
        # A value of zero has no bar, and must still differ from a term that the result lacks.
        slight = np.abs(heights[position]) <= 0.004 * np.nanmax(np.abs(heights))
        ax.plot(heights[position, slight], lines[slight], "|", color=colour, markersize=7, mew=2)
        if view.result.has_error_bars:
            canvas.error_bars(ax, ends, lines[known], errors[position, known])
    canvas.legend(ax, handles, views)  # type: ignore[arg-type]
    canvas.zero_line(ax)
    _write_numbers(ax, np.maximum(heights + errors, 0), places, heights, first.rows == 1)
    names = {term: joined(term) for term in terms}
    own = [position for position in order if position < len(first.result.terms)]
    names |= zip([terms[position] for position in own], first.names(np.array(own)), strict=True)
    canvas.name_lines(ax, [names[terms[position]] for position in order])
    canvas.name_axes(ax, label)
    notes += left_out(len(order), len(terms))
    notes += [f"{name}: {note}" for name, view in views.items() for note in _gap_note(view)]
    return ax, notes + [canvas.ERROR_BARS] * any(view.result.has_error_bars for view in members)


def _check_series(count: int, what: str, remedy: str) -> None:
    if count > len(SERIES):
        raise InputError(f"A plot tells at most {len(SERIES)} {what} apart, not {count}. {remedy}.")


def _gap_note(view: View) -> list[str]:
    if view.rows > 1 or not view.gap:
        return []
    total, whole = view.singles.sum(), view.prediction[0] - view.base_value[0]
    return [f"The values add up to {total:z.4g}, and prediction - base value is {whole:z.4g}."]


def _by_sign(values: Floats) -> list[str]:
    return [RAISES if value > 0 else LOWERS for value in values]


def _write_numbers(
    ax: Axes, right: Floats, lines: ArrayLike, numbers: Floats, signed: bool
) -> None:
    """Write each number to the right of its bar, and leave room for it. NaN is left out."""
    sign, floor = "+" * signed, 1e-9 * np.nanmax(np.abs(numbers))
    beside = ax.transData + ScaledTranslation(5 / 72, 0, ax.figure.dpi_scale_trans)
    for x, line, number in zip(right.flat, np.ravel(lines), numbers.flat, strict=True):
        if np.isnan(number):
            continue
        text = f"{number:{sign}z,.0f}" if abs(number) >= 1000 else f"{number:{sign}z.4g}"
        text = "0" if abs(number) <= floor else text
        ax.text(x, line, text, transform=beside, va="center", fontsize=7.5)
    ax.use_sticky_edges = False
    low, high = ax.get_xlim()
    ax.set_xlim(low, high + 0.12 * (high - low))
