"""Which players moved the mean score between two sets of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from apportion.core.printing import aligned, printable, term_name
from apportion.errors import InputError, argument
from apportion.formatting import format_number
from apportion.game import Label
from apportion.tables.joining import check_same_question, with_same_terms
from apportion.tables.result import TableExplanation
from apportion.tables.summaries import mean_over

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# The chance that any player is called significant where nothing has changed.
FALSE_ALARMS = 0.05
MOST_LINES = 12


def drift(
    before: TableExplanation, after: TableExplanation, *, output: Label | None = None
) -> "Drift":
    """Divide a change in the mean score among the players, and test each share against chance.

    Parameters
    ----------
    before, after : TableExplanation
        Two periods' rows, explained with the same arguments and against the same background. Each
        is taken as an independent sample of its period, and needs at least two rows.
    output : label, optional
        The class or output to follow, where there are several. By default, all of them.

    Returns
    -------
    Drift

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> explainer = ap.Explainer(lambda t: t.sum(axis=1), background=X[:20])
    >>> moved = ap.drift(explainer(X[:200]), explainer(X[200:] + [0, 1]))
    >>> moved.to_frame().query("significant").player.tolist()
    [1]
    """
    check_same_question([before, after], "drift")
    if before.manifest.background_fingerprint != after.manifest.background_fingerprint:
        raise InputError(
            "The two results have different backgrounds, which would absorb the change. Explain "
            f"both periods with the same {argument('background')}, such as the training rows."
        )
    if min(len(before), len(after)) < 2:
        raise InputError("drift needs at least two rows in each result, to measure chance.")
    return Drift(before, after, before.output_positions(output))


@dataclass(frozen=True, eq=False, repr=False)
class Drift:
    """What `drift` returns. It prints as a table of the largest changes.

    Attributes
    ----------
    before, after : TableExplanation
        The results that are compared.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> explainer = ap.Explainer(lambda t: 2 * t[:, 0], background=np.zeros((1, 1)))
    >>> moved = ap.drift(explainer([[1.0], [3.0]]), explainer([[4.0], [6.0]]))
    >>> moved.to_frame()[["player", "before", "after", "change"]]
      player  before  after  change
    0      0     4.0   10.0     6.0
    """

    before: TableExplanation
    after: TableExplanation
    _outputs: list[int]

    def to_frame(self) -> "pd.DataFrame":
        """A line for each player and output, the largest change first.

        Returns
        -------
        pandas.DataFrame
            `player`; its mean value `before` and `after`; the `change` and its `stderr`; Welch's
            `p_value`; and `significant`, by Holm's method at 5% over all lines. Changes in Shapley
            values add up to the change in the mean score, less any in the base value.
        """
        return self._frame.copy()

    def plot(self, *, top: int = 15, ax: "Axes | None" = None) -> "Axes":
        """Bars of the largest changes, with 95% intervals. A star marks a significant one.

        Parameters
        ----------
        top : int, default 15
            The most bars.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from apportion.plots import canvas
        from apportion.plots.bars import signed_bars
        from apportion.plots.view import REACH, check_top

        check_top(top)
        shown = self._frame[:top]
        errors = REACH * shown["stderr"].to_numpy()
        ax = signed_bars(self._names(shown), shown["change"].to_numpy(), errors, ax)
        canvas.name_axes(ax, f"change in mean value ({self.before.manifest.scale})")
        note = f"Error bars: ±{REACH} standard errors. * beyond chance, allowing for all players."
        return canvas.caption(ax, self._heading(), [note])

    def __repr__(self) -> str:
        shown = self._frame[:MOST_LINES]
        scale = float(shown["change"].abs().max())
        columns = [["", *self._names(shown)]] + [
            [name, *(format_number(number, scale=scale) for number in shown[name])]
            for name in ("change", "stderr")
        ]
        lines = aligned([list(line) for line in zip(*columns, strict=True)])
        rest = [f"... and {len(self._frame) - len(shown):,} more"] * (len(self._frame) > len(shown))
        moved = self._frame["significant"].sum()
        verdict = f"* beyond chance: {moved}" if moved else "No change is beyond chance."
        return "\n".join(map(printable, [*self._heading(), *lines, *rest, verdict]))

    @cached_property
    def _frame(self) -> "pd.DataFrame":
        from scipy.special import stdtr

        results = with_same_terms([self.before, self.after])
        old, new = (mean_over(each, each.as_cube(each.values), slice(None)) for each in results)
        change, stderr = new.mean - old.mean, np.hypot(old.stderr, new.stderr)
        with np.errstate(divide="ignore", invalid="ignore"):
            spread = old.variance**2 / (len(self.before) - 1) + new.variance**2 / (
                len(self.after) - 1
            )
            p = 2 * stdtr(np.nan_to_num(stderr**4 / spread, nan=1.0), -np.abs(change) / stderr)
        p[np.abs(change) <= 1e-9 * np.abs([old.mean, new.mean]).max()] = 1.0  # rounding
        numbers = {"before": old.mean, "after": new.mean, "change": change, "stderr": stderr}
        frame = results[0].labelled(numbers | {"p_value": p})
        term, output = np.indices(change.shape).reshape(2, -1)
        frame = frame[np.isin(output, self._outputs)]
        if not self.before.terms_add_up:
            frame = frame[term[frame.index] < len(self.before.players)]
            frame = frame.drop(columns=frame.filter(like="partner").columns)
        frame = frame.sort_values("p_value")
        passes = frame["p_value"].to_numpy() * np.arange(len(frame), 0, -1) <= FALSE_ALARMS
        frame["significant"] = np.logical_and.accumulate(passes)
        return frame.sort_values("change", key=abs, ascending=False, ignore_index=True)

    def _names(self, lines: "pd.DataFrame") -> list[str]:
        terms = lines.filter(regex="^player|^partner").iterrows()
        names = [term_name(tuple(term.dropna())) for _, term in terms]
        if len(self._outputs) > 1:
            names = [f"{name} ({own})" for name, own in zip(names, lines["output"], strict=True)]
        return [
            name + " *" * moved for name, moved in zip(names, lines["significant"], strict=True)
        ]

    def _heading(self) -> list[str]:
        lines, results = [self.before.manifest.statement()], (self.before, self.after)
        models = {each.manifest.model_fingerprint for each in results}
        if len(models) > 1 and all("encoding" in each.manifest.details for each in results):
            lines.append("The models differ, so a change may come from the model or from the rows.")
        for output in self._outputs[:MOST_LINES]:
            label = f" ({self.before.outputs[output]})" if self.before.outputs else ""
            for name in ("prediction", "base_value"):
                old, new = (getattr(r, name).reshape(len(r), -1)[:, output].mean() for r in results)
                if name == "prediction" or not np.isclose(old, new):
                    lines.append(
                        f"mean {name.replace('_', ' ')}{label}: {format_number(old)} in "
                        f"{len(self.before):,} rows, then {format_number(new)} in "
                        f"{len(self.after):,}"
                    )
        return lines
