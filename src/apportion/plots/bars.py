"""Bars: of one result, as a waterfall, and of several results side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike

from apportion.core.explanation import Explanation
from apportion.errors import InputError, argument
from apportion.formatting import format_number
from apportion.game import Floats, Label
from apportion.plots import canvas
from apportion.plots.colours import GREY, INK, SERIES
from apportion.plots.rows import PerRow, cohorts_of
from apportion.plots.shading import Colours, by_sign, series_colours, sign_colours
from apportion.plots.view import (
    REACH,
    Players,
    Row,
    View,
    all_terms,
    every_output,
    joined,
    largest,
    left_out,
    positions_of,
    spread_over,
)

LINE = 0.3  # inches


def bar(
    result: Explanation,
    *,
    row: Row | None = None,
    output: Label | None = None,
    top: int = 15,
    players: Players | None = None,
    by: "PerRow | None" = None,
    color: Colours | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The largest terms: their values in one row, or their mean absolute values over many.

    Parameters
    ----------
    row : int or label, optional
        One row: an integer is a position, and anything else a label of the index. For an integer
        label, plot `result.loc[label]`. By default, the mean over all rows.
    output : label, optional
        One of `result.outputs`. By default, all of them side by side.
    top : int, default 15
        How many terms to show, the largest first.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest.
    by : column name, array-like or Series, optional
        Cohorts, as in `result.cohorts`. Each gets a bar, whose error bar treats its rows as a
        sample.
    color : color or list of colors, optional
        One matplotlib colour; those of what raises and of what lowers; or one for each cohort or
        output.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The plot, with the result's question as its caption.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> result = ap.explain(lambda x: x[:, 0] * x[:, 1] + x[:, 2], X, background=X[:5])
    >>> result.plot.bar(top=2).get_xlabel()
    'mean |value| over 40 rows (prediction)'
    >>> ax = result.plot.bar(by=X[:, 0] > 0)
    """
    if by is not None:
        view = View.of(result, output)
        if row is not None:
            raise InputError(f"Pass {argument('row')} or {argument('by')}: cohorts take many rows.")
        cohorts = cohorts_of(result, by)
        views = {name: view.cohort(cohorts.codes == k) for k, name in enumerate(cohorts.labels)}
        ax, notes = _grouped(views, top, ax, players, color, title=cohorts.title)
        return canvas.caption(ax, [view.caption()], notes)
    outputs = every_output(result, output, row)
    view = outputs[0]
    if len(outputs) > 1:
        _check_series(len(outputs), "outputs", f"Pass {argument('output')}")
        views = {str(each.output): each for each in outputs}
        ax, notes = _grouped(views, top, ax, players, color, title="output")
        return canvas.caption(ax, [" | ".join([result.statement(), *view.place()[1:]])], notes)
    order = view.order(top, players)
    errors = view.errors[order] if result.has_error_bars else None
    color = GREY if color is None and not view.is_one_row else color
    names, heights = view.names(order), view.heights[order]
    ax = signed_bars(names, heights, errors, ax, color, view.scale, plus=view.is_one_row)
    notes = left_out(len(order), len(result.terms)) + gap_note(view)
    canvas.name_axes(ax, f"{view.measure} ({view.unit})")
    return canvas.caption(ax, [view.caption()], notes + [canvas.ERROR_BARS] * result.has_error_bars)


def signed_bars(
    names: Sequence[str],
    values: Floats,
    errors: Floats | None,
    ax: Axes | None = None,
    color: Colours | None = None,
    scale: float | None = None,
    plus: bool = True,
) -> Axes:
    """A named, numbered bar for each value. `errors` are half-widths, or NaN for none."""
    colours, lines = by_sign(values, sign_colours(color)), np.arange(len(values))
    ax = canvas.prepared(ax, LINE * len(values))
    ax.barh(lines, values, 0.7, color=colours)
    if errors is not None:
        canvas.error_bars(ax, values, lines, errors)
    right = np.maximum(values + (0 if errors is None else np.nan_to_num(errors)), 0)
    _write_numbers(ax, right, lines, values, plus, scale or np.abs(values).max())
    canvas.zero_line(ax)
    canvas.name_lines(ax, names)
    return ax


def waterfall(
    result: Explanation,
    *,
    row: Row | None = None,
    output: Label | None = None,
    top: int = 12,
    players: Players | None = None,
    color: Colours | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One row's steps from the base value to the prediction.

    Where the values do not add up, as Banzhaf's do not, the gap is a hatched step.

    Parameters
    ----------
    row : int or label, optional
        One row: an integer is a position, and anything else a label of the index. For an integer
        label, plot `result.loc[label]`. Needed where there are several.
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    top : int, default 12
        How many players to name. The others are summed into one step.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest.
    color : color or (color, color), optional
        One matplotlib colour, or those of what raises and of what lowers.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The plot, with the result's question as its caption.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> result = ap.explain(lambda x: x[:, 0] * x[:, 1] + x[:, 2], X, background=X[:5])
    >>> ax = result.plot.waterfall(row=0, players=[2, 0])
    """
    view, colours = View.of_one_row(result, output, row), sign_colours(color)
    names, (steps,), errors = view.steps(view.order(top, players, pairs=False))
    base, prediction = view.base_value[0], view.prediction[0]
    ends, lines = base + steps.cumsum(), np.arange(1, len(steps) + 1)

    ax = canvas.prepared(ax, LINE * (len(steps) + 2))
    bars = ax.barh(lines, steps, 0.7, left=ends - steps, color=by_sign(steps, colours))
    if view.gap:
        bars[-1].set(facecolor="white", edgecolor=GREY, hatch="////")
    joints = np.arange(len(steps) + 1)
    ax.vlines(np.r_[base, ends], joints, joints + 1, color=GREY, linewidth=0.7, zorder=0.9)
    ax.plot([base, prediction], [0, len(steps) + 1], "D", color=INK, markersize=5)
    notes = pairs_note(result)
    if result.has_error_bars:
        canvas.error_bars(ax, ends, lines, errors)
        notes.append(f"Error bars: ±{REACH} standard errors of each named step.")
    right = np.fmax(np.maximum(ends, ends - steps), ends + errors)
    _write_numbers(ax, right, lines, steps, True, view.scale)
    first, last = f"base value = {view.level(base)}", f"prediction = {view.level(prediction)}"
    canvas.name_lines(ax, [first, *names, last])
    canvas.name_axes(ax, view.unit)
    return canvas.caption(ax, [view.caption()], notes + gap_note(view))


def side_by_side(views: Mapping[str, View], *, top: int = 12, ax: Axes | None = None) -> Axes:
    """Explanations of one input, a bar of each for every term."""
    _check_series(len(views), "results", "Compare fewer at a time")
    ax, notes = _grouped(views, top, ax, extra_height=0.2 * len(views))
    return canvas.caption(ax, [f"{name}: {view.caption()}" for name, view in views.items()], notes)


def _grouped(
    views: Mapping[str, View],
    top: int,
    ax: Axes | None,
    players: Players | None = None,
    color: Colours | None = None,
    title: str = "",
    extra_height: float = 0.0,
) -> tuple[Axes, list[str]]:
    members = list(views.values())
    first, terms, count = members[0], all_terms(members), len(members)
    heights = np.array([spread_over(terms, view, view.heights) for view in members])
    errors = np.array([spread_over(terms, view, view.errors) for view in members])
    label, notes = f"{first.measure} ({first.unit})", []
    scale = max(view.scale for view in members)
    if len({view.unit for view in members}) > 1:
        totals = np.nansum(np.abs(heights), axis=1, keepdims=True)
        totals[totals == 0] = 1
        heights, errors, scale = heights / totals, errors / totals, 1.0
        label = f"{first.measure}, as a share of the total"
        notes.append("The scales differ, so each result is divided by its total absolute value.")
    order = largest(np.nanmax(np.abs(heights), axis=0), top)
    order = order if players is None else positions_of(first.result, players)
    heights, errors = heights[:, order], errors[:, order]
    colours = series_colours(color, count)
    has_errors = first.is_cohort or any(view.result.has_error_bars for view in members)

    ax = canvas.prepared(ax, (0.14 + 0.14 * count) * len(order) + 0.3 + extra_height)
    thickness, handles = 0.8 / count, []
    places = np.arange(len(order)) - 0.4 + thickness * (np.arange(count)[:, None] + 0.5)
    for position, (view, lines) in enumerate(zip(members, places, strict=True)):
        known, colour = ~np.isnan(heights[position]), colours[position]
        ends = heights[position, known]
        handles.append(ax.barh(lines[known], ends, 0.9 * thickness, color=colour))
        # A value of zero has no bar, and must still differ from a term that the result lacks.
        slight = np.abs(heights[position]) <= 0.004 * np.nanmax(np.abs(heights))
        ax.plot(heights[position, slight], lines[slight], "|", color=colour, markersize=7, mew=2)
        if view.is_cohort or view.result.has_error_bars:
            canvas.error_bars(ax, ends, lines[known], errors[position, known])
    canvas.legend(ax, handles, views, title)
    canvas.zero_line(ax)
    right = np.maximum(heights + np.nan_to_num(errors), 0)
    _write_numbers(ax, right, places, heights, first.is_one_row, scale)
    names = {term: joined(term) for term in terms}
    own = [position for position in order if position < len(first.result.terms)]
    names |= zip([terms[position] for position in own], first.names(np.array(own)), strict=True)
    canvas.name_lines(ax, [names[terms[position]] for position in order])
    canvas.name_axes(ax, label)
    notes += left_out(len(order), len(terms))
    notes += [f"{name}: {note}" for name, view in views.items() for note in gap_note(view)]
    notes += [canvas.ERROR_BARS] * has_errors
    return ax, notes + ["They treat each cohort's rows as a sample."] * first.is_cohort


def _check_series(count: int, what: str, remedy: str) -> None:
    if count > len(SERIES):
        raise InputError(f"A plot tells at most {len(SERIES)} {what} apart, not {count}. {remedy}.")


def gap_note(view: View) -> list[str]:
    if not view.is_one_row or not view.gap:
        return []
    total, whole = map(view.number, (view.singles.sum(), view.prediction[0] - view.base_value[0]))
    return [f"The values add up to {total}, and prediction - base value is {whole}."]


def pairs_note(result: Explanation) -> list[str]:
    is_hidden = len(result.terms) > len(result.players) and not result.terms_add_up
    return ["Interactions are not shown."] * is_hidden


def _write_numbers(
    ax: Axes, right: Floats, lines: ArrayLike, numbers: Floats, signed: bool, scale: float
) -> None:
    """Write each number to the right of its bar, and leave room for it. NaN is left out."""
    beside = ax.transData + ScaledTranslation(5 / 72, 0, ax.figure.dpi_scale_trans)
    for x, line, number in zip(right.flat, np.ravel(lines), numbers.flat, strict=True):
        if np.isnan(number):
            continue
        text = format_number(number, 3, scale=scale, signed=signed)
        ax.text(x, line, text, transform=beside, va="center", fontsize=7.5)
    ax.use_sticky_edges = False
    low, high = ax.get_xlim()
    ax.set_xlim(low, high + 0.12 * (high - low))
