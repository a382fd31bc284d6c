"""`result.plot`: every figure as a method of the result that it draws."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

from matplotlib.axes import Axes

from apportion.core.explanation import Explanation
from apportion.plots import (
    bars,
    convergence,
    decision,
    deletion,
    dependence,
    force,
    heatmap,
    interactions,
    media,
    prompts,
    series,
    swarms,
)

P = ParamSpec("P")


def _method(
    plot: Callable[Concatenate[Explanation, P], Axes],
) -> Callable[Concatenate["Plots", P], Axes]:
    @wraps(plot)
    def method(self: "Plots", /, *arguments: P.args, **options: P.kwargs) -> Axes:
        return plot(self._result, *arguments, **options)

    return method


class Plots:
    """The figures of a result, which `result.plot` returns.

    Each draws on `ax`, or on a new figure, and returns the matplotlib axes.

    Parameters
    ----------
    result : Explanation
        What the figures show.

    Examples
    --------
    >>> import apportion as ap
    >>> result = ap.solve(lambda coalitions: coalitions.sum(1), ["a", "b"])
    >>> [label.get_text() for label in result.plot.bar().get_yticklabels()]
    ['a', 'b']
    """

    def __init__(self, result: Explanation) -> None:
        self._result = result

    bar = _method(bars.bar)
    waterfall = _method(bars.waterfall)
    force = _method(force.force)
    decision = _method(decision.decision)
    beeswarm = _method(swarms.beeswarm)
    violin = _method(swarms.violin)
    dependence = _method(dependence.dependence)
    heatmap = _method(heatmap.heatmap)
    interactions = _method(interactions.interactions)
    convergence = _method(convergence.convergence)
    deletion = _method(deletion.deletion)
    conversation = _method(prompts.conversation)
    token_map = _method(prompts.token_map)
    time_map = _method(series.time_map)
    series = _method(series.series)
    overlay = _method(media.overlay)
    waveform = _method(media.waveform)
