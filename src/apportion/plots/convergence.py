"""How the estimates settle as the budget grows."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from apportion.core.explanation import Explanation
from apportion.errors import InputError, argument
from apportion.estimands import BY_NAME
from apportion.estimators.base import Solution
from apportion.game import Floats, Label
from apportion.plots import canvas
from apportion.plots.colours import SERIES
from apportion.plots.replay import replay
from apportion.plots.view import REACH, Players, Row, View, left_out

Stage = tuple[int, Floats, Floats]  # evaluations, then each term's value and standard error


def convergence(
    result: Explanation,
    others: Sequence[Explanation] = (),
    *,
    row: Row | None = None,
    output: Label | None = None,
    top: int = 5,
    players: Players | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The largest values against the number of evaluations, with their error bands.

    The earlier points are fits to the first of the result's own evaluations, with no call to the
    model.

    Parameters
    ----------
    others : list of Explanation, optional
        Results of the same question at other budgets, to draw in place of those fits.
    row : int or label, optional
        One row: an integer is a position, and anything else a label of the index. For an integer
        label, plot `result.loc[label]`. Needed where there are several.
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    top : int, default 5
        How many terms to draw, the largest first. At most 8.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest.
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
    >>> weights = np.linspace(-1, 1.5, 12)
    >>> result = ap.solve(lambda c: np.tanh(c @ weights), 12, budget=200, estimator="permutation")
    >>> ax = result.plot.convergence(top=3)
    """
    view = View.of_one_row(result, output, row)
    order = view.order(top, players)
    if len(order) > len(SERIES):
        raise InputError(
            f"A plot tells at most {len(SERIES)} lines apart, not {len(order)}. "
            f"Lower {argument('top')}, or name fewer {argument('players')}."
        )
    given = [_stage_of(run, view, row) for run in (*others, result)] if others else []
    stages = sorted(given or _replayed(view), key=lambda stage: stage[0])
    counts, values, stderr = (np.array(part) for part in zip(*stages, strict=True))

    ax, handles = canvas.prepared(ax, 3.6), []
    for term, colour in zip(order, SERIES, strict=False):
        line, reach = values[:, term], REACH * stderr[:, term]
        handles += ax.plot(counts, line, "o-", color=colour, markersize=3.5)
        ax.fill_between(counts, line - reach, line + reach, color=colour, alpha=0.18, linewidth=0)
    ax.set_xscale("log")
    ax.set_xticks(counts, [f"{count:,}" for count in counts])
    ax.minorticks_off()
    canvas.legend(ax, handles, view.names(order))
    unit = "background draws" if result.manifest.background_draws and not others else "evaluations"
    canvas.name_axes(ax, unit, f"value ({view.unit})")
    notes = [*left_out(len(order), len(result.terms)), f"Bands: ±{REACH} standard errors."]
    return canvas.caption(ax, [view.caption()], notes)


def _stage_of(result: Explanation, like: View, row: Row | None) -> Stage:
    ours, theirs = like.result.manifest, result.manifest
    asked = [(m.question, m.estimand, m.estimand_parameters) for m in (ours, theirs)]
    if asked[0] != asked[1] or not theirs.evaluations:
        raise InputError(
            "A convergence plot takes runs of one game and estimand at several budgets, not "
            f"{theirs.statement()!r} beside {ours.statement()!r}. Use ap.compare for those."
        )
    view = View.of(result, like.output, row)
    # The bands leave out fit_stderr, which no budget lowers.
    stderr = result.as_cube(result.stderr)[view.row or 0, :, view.column]
    return theirs.evaluations, view.values[0], stderr


def _replayed(view: View) -> list[Stage]:
    result, column = view.result, view.column
    if result.exact:
        raise InputError("This result is exact, so it has nothing to converge to. Use plot.bar().")
    fits = replay(result, view.row or 0) if result.manifest.estimand in BY_NAME else []
    # A table's budget counts whole passes over its background, so two fits may share a count.
    by_count = {f.draws or f.evaluations: f for f in fits if f.evaluations <= fits[-1].evaluations}
    if len(by_count) < 2:
        raise InputError(
            f"This {result.manifest.estimator} run cannot be fitted again at smaller budgets. "
            "Explain with a few other budgets, and pass those results: "
            "plot.convergence([small, large])."
        )
    return [
        (count, fit.values[0, :, column], _stderr(fit)[0, :, column])
        for count, fit in by_count.items()
    ]


def _stderr(fit: Solution) -> Floats:
    return np.zeros_like(fit.values) if fit.stderr is None else fit.stderr
