"""`result.plot`: every figure as a method of the result that it draws."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

from matplotlib.axes import Axes

from apportion.core.explanation import Explanation
from apportion.plots import bars, convergence, deletion, interactions, media, prompts, rows

P = ParamSpec("P")


def _method(
    plot: Callable[Concatenate[Explanation, P], Axes],
) -> Callable[Concatenate["Plots", P], Axes]:
    @wraps(plot)
    def method(self: "Plots", /, *arguments: P.args, **options: P.kwargs) -> Axes:
        return plot(self._result, *arguments, **options)

    return method


class Plots:
    """Each plot draws on `ax`, or on a new figure, and returns the axes."""

    def __init__(self, result: Explanation) -> None:
        self._result = result

    bar = _method(bars.bar)
    waterfall = _method(bars.waterfall)
    beeswarm = _method(rows.beeswarm)
    dependence = _method(rows.dependence)
    heatmap = _method(rows.heatmap)
    interactions = _method(interactions.interactions)
    convergence = _method(convergence.convergence)
    deletion = _method(deletion.deletion)
    conversation = _method(prompts.conversation)
    token_map = _method(prompts.token_map)
    overlay = _method(media.overlay)
    waveform = _method(media.waveform)
