"""Figures and HTML for a set of prompts."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from apportion.core.printing import ranked_outputs
from apportion.errors import InputError, argument
from apportion.game import Label, locate
from apportion.plots import canvas
from apportion.plots.bars import LINE, signed_bars
from apportion.plots.colours import GREY
from apportion.plots.html import render
from apportion.plots.lookup import MOST_LINES
from apportion.plots.passages import passages
from apportion.plots.shading import by_sign, sign_colours
from apportion.plots.swarms import fanned_out
from apportion.plots.view import REACH, View, check_top, left_out

if TYPE_CHECKING:
    import pandas as pd

    from apportion.prompts.sets.result import PromptSetExplanation

# How many prompts the HTML shows.
IN_NOTEBOOK, ON_PAGE = 5, 1000
_COUNTS = "In brackets: the prompts that hold each."


class PromptSetPlots:
    """The figures of a set of prompts, which `results.plot` returns.

    Each draws on `ax`, or on a new figure, and returns the matplotlib axes. For one prompt's
    figures, use `results[i].plot`.

    Parameters
    ----------
    results : PromptSetExplanation
        What the figures show.

    Examples
    --------
    >>> import apportion as ap
    >>> def mood(prompts):
    ...     return [-p.lower().count("awful") for p in prompts]
    >>> results = ap.explain_prompts(mood, ["Awful, truly", "So awful."], players="words")
    >>> [label.get_text() for label in results.plot.bar(top=1).get_yticklabels()]
    ['awful (2)']
    """

    def __init__(self, results: "PromptSetExplanation") -> None:
        self._results = results

    def bar(
        self,
        *,
        top: int = 15,
        min_prompts: int = 1,
        signed: bool = False,
        output: Label | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The most important players, with error bars that take the prompts as a sample.

        Parameters
        ----------
        top : int, default 15
            How many players to show.
        min_prompts : int, default 1
            Leave out the players that fewer prompts hold.
        signed : bool, default False
            Show each one's mean value, in place of its mean absolute value.
        output : label, optional
            One of the outputs. Needed where there are several.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        frame, notes = _leading(self._results, top, min_prompts, output)
        columns = ["mean", "mean_stderr"] if signed else ["importance", "stderr"]
        heights, errors = frame[columns].to_numpy().T
        colour = None if signed else GREY
        ax = signed_bars(_names(frame), heights, REACH * errors, ax, colour, plus=signed)
        notes.append(f"{canvas.ERROR_BARS} They treat the prompts as a sample.")
        return self._labelled(ax, "mean value" if signed else "mean |value|", frame, notes)

    def beeswarm(
        self,
        *,
        top: int = 15,
        min_prompts: int = 1,
        output: Label | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The most important players, with a dot for their value in each prompt.

        Parameters
        ----------
        top, min_prompts, output, ax
            As in `bar`.

        Returns
        -------
        matplotlib.axes.Axes
        """
        frame, notes = _leading(self._results, top, min_prompts, output)
        keys = [name for name in ("player", "output") if name in frame]
        dots = self._results._prompt_values.merge(frame[keys].assign(line=range(len(frame))))
        x, y = dots["value"].to_numpy(), dots["line"].to_numpy(float, copy=True)
        for rows in dots.groupby("line").indices.values():
            y[rows] += fanned_out(x[rows], np.ptp(x) or 1.0)
        ax = canvas.prepared(ax, max(1.2, LINE * len(frame)))
        ax.scatter(x, y, s=9, c=by_sign(x, sign_colours(None)), linewidths=0)
        canvas.zero_line(ax)
        canvas.name_lines(ax, _names(frame))
        notes += canvas.largest_error(dots["stderr"].to_numpy())
        return self._labelled(ax, "value in each prompt", frame, notes)

    def _labelled(self, ax: Axes, measure: str, frame: "pd.DataFrame", notes: list[str]) -> Axes:
        output = f" of {frame['output'].iloc[0]}" if "output" in frame else ""
        canvas.name_axes(ax, f"{measure} ({self._results.manifest.scale}{output})")
        return canvas.caption(ax, [self._results.statement()], notes)


def main_output(results: "PromptSetExplanation") -> Label | None:
    """Of several outputs, the one with the highest mean prediction."""
    outputs = results[0].outputs
    return (
        outputs[results.prediction.reshape(len(results), -1).mean(0).argmax()] if outputs else None
    )


def set_html(results: "PromptSetExplanation", page: bool) -> str:
    chart = None
    notes: list[str] = []
    if all(result.outputs == results[0].outputs for result in results):
        frame, notes = _leading(results, MOST_LINES, 1, output := main_output(results))
        heading = "mean |value|" + (f" ({output})" if results[0].outputs else "")
        chart = heading, _names(frame), [*frame["importance"]], [*REACH * frame["stderr"]]
        notes.append(f"± gives {REACH} standard errors.")
    shown = []
    for label, result in zip(results.index[: ON_PAGE if page else IN_NOTEBOOK], results):  # noqa: B905
        view = View.of(
            result, result.outputs[ranked_outputs(result)[0]] if result.outputs else None
        )
        shown.append((label, passages(view), view))
    notes += [*left_out(len(shown), len(results), "prompts"), *results.manifest.notes]
    template = "prompt_set_page.html" if page else "prompt_set.html"
    return render(template, results=results, chart=chart, shown=shown, notes=notes)


def _leading(
    results: "PromptSetExplanation", top: int, min_prompts: int, output: Label | None
) -> tuple["pd.DataFrame", list[str]]:
    """The first lines of the importance of one output, and the notes on them."""
    check_top(top)
    frame, outputs = results.importance(min_prompts=min_prompts), results[0].outputs
    if output is not None:
        [position] = locate([output], outputs, "output")
        frame = frame[frame["output"] == outputs[position]]
    elif len(outputs) > 1:
        raise InputError(f"There are {len(outputs)} outputs. Name one with {argument('output')}.")
    if not len(frame):
        raise InputError(f"No player is in {min_prompts} prompts. Lower {argument('min_prompts')}.")
    return frame.head(top), [*left_out(min(top, len(frame)), len(frame), "players"), _COUNTS]


def _names(frame: "pd.DataFrame") -> list[str]:
    lines = zip(frame["player"], frame["prompts"], strict=True)
    return [f"{canvas.short(name, 31)} ({count:,})" for name, count in lines]
