"""Explanations of one input, side by side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from apportion.core.explanation import Explanation
from apportion.core.manifest import Manifest
from apportion.core.printing import MOST_LINES, aligned, printable, term_name
from apportion.errors import InputError, choose
from apportion.formatting import format_number
from apportion.game import Flags, Floats, Label
from apportion.plots.view import REACH, View, all_terms, check_top, largest, spread_over
from apportion.tables.reasons import SIGNS, Direction, strength_of
from apportion.tables.result import TableExplanation

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Results = Explanation | Sequence[Explanation] | Mapping[str, Explanation]


def compare(results: Results, *more: Explanation, output: Label | None = None) -> "Comparison":
    """Set explanations of the same input side by side.

    They may differ in anything but the input: game, scale, background, groups, estimand or model.

    Parameters
    ----------
    results : Explanation, list of them, or dict of str to Explanation
        The first is the reference. Without a dict, each is named by what sets it apart.
    *more : Explanation
        Further ones, if they are passed one by one.
    output : label, optional
        The output to compare, where the results have several.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> row, zeros = np.array([[1.0, 2.0, 3.0]]), np.zeros((1, 3))
    >>> result = ap.explain(lambda t: t.prod(axis=1), row, background=zeros)
    >>> ap.compare(result, result.reanalyze(estimand="banzhaf")).values[:, 0]
    array([[2. , 2. , 2. ],
           [1.5, 1.5, 1.5]])
    """
    if isinstance(results, Mapping) and not more:
        given, names = list(results.values()), [str(name) for name in results]
    else:
        given = [*(results if isinstance(results, list | tuple) else [results]), *more]
        names = []
    if len(given) < 2 or not all(isinstance(result, Explanation) for result in given):
        kinds = ", ".join(type(result).__name__ for result in given)
        raise InputError(
            f"compare takes two or more explanations, or a dict of them, not ({kinds})."
        )
    names = _distinct(names or _names([result.manifest for result in given]))
    for name, result in zip(names[1:], given[1:], strict=True):
        if not _same_input(given[0], result):
            raise InputError(
                f"{names[0]!r} and {name!r} explain different inputs. Explain the same rows, in "
                "the same order, or the same prompt."
            )
    return Comparison(dict(zip(names, given, strict=True)), output)


class Comparison:
    """Explanations of one input side by side, as `ap.compare` gives them.

    A row's reasons are its largest values among the players that two results share. Ties are kept,
    and a zero is no reason.

    Parameters
    ----------
    results : dict of str to Explanation
        The first is the reference.
    output : label, optional
        The output to compare, where the results have several.

    Attributes
    ----------
    names : tuple of str
        The keys of `results`.
    terms : tuple of tuples
        Every term that any result has: a player, or several that interact.
    values, stderr : ndarray of shape (results, rows, terms)
        NaN where a result lacks a term. `stderr` is each result's `total_stderr`.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> rows, low, high = np.array([[3.0, 2.0], [9.0, 2.0]]), np.zeros((1, 2)), np.array([[4.0, 0]])
    >>> low, high = (ap.explain(lambda t: t.sum(axis=1), rows, background=b) for b in (low, high))
    >>> ap.compare({"low": low, "high": high}).changed("high", top=1)
    array([ True, False])
    """

    def __init__(self, results: Mapping[str, Explanation], output: Label | None = None) -> None:
        self.results, self.output = dict(results), output
        views = list(self.views().values())
        self.terms = all_terms(views)
        self.values = np.array([spread_over(self.terms, view, view.values) for view in views])
        self.stderr = np.array([spread_over(self.terms, view, view.stderr) for view in views])
        self.values.flags.writeable = self.stderr.flags.writeable = False

    @property
    def names(self) -> tuple[str, ...]:
        """The results' names, the reference's first."""
        return tuple(self.results)

    def views(self, row: int | None = None) -> dict[str, View]:
        """What the plots draw of each result: all its rows, or the one at position `row`."""
        return {name: View.of(result, self.output, row) for name, result in self.results.items()}

    def changed(self, name: str, top: int = 3, direction: Direction | None = None) -> Flags:
        """Whether each row has other reasons in one result than in the reference.

        Parameters
        ----------
        name : str
            One of `names`.
        top : int, default 3
            The number of reasons.
        direction : {"up", "down"}, optional
            Take only the values that push that way. By default they are ranked by size.

        Returns
        -------
        ndarray of bool, shape (rows,)
        """
        ours, theirs = (top_reasons(x, top, direction) for x in self._shared(name, self.values))
        return (ours != theirs).sum(1) > 0

    def flipped(self, name: str, top: int = 3, direction: Direction | None = None) -> Flags:
        """Whether, in each row, one of the reference's reasons has the other sign in one result.

        Parameters
        ----------
        name, top, direction
            As in `changed`.

        Returns
        -------
        ndarray of bool, shape (rows,)
        """
        ours, theirs = self._shared(name, self.values)
        return (top_reasons(ours, top, direction) & (_signs(ours) * _signs(theirs) < 0)).sum(1) > 0

    def agreement(self, top: int = 3, direction: Direction | None = None) -> "pd.DataFrame":
        """How far each result is from the reference, over the players that the two share.

        Parameters
        ----------
        top, direction
            As in `changed`.

        Returns
        -------
        DataFrame
            A line for each `result`. `changed` and `flipped` are shares of the rows. `distance` is
            the norm of the difference over the reference's norm, and `beyond_noise` the share of
            the values that differ by more than their error bars; both are NaN across scales.
        """
        import pandas as pd

        return pd.DataFrame([self._agreement(name, top, direction) for name in self.names[1:]])

    def findings(self, top: int = 3, direction: Direction | None = None) -> list[str]:
        """The agreement in words.

        Parameters
        ----------
        top, direction
            As in `changed`.

        Returns
        -------
        list of str
            A sentence for each result but the reference.
        """
        sentences, rows = [], self.values.shape[1]
        for name in self.names[1:]:
            start, count = f"From {self.names[0]} to {name},", int(self._shared_players(name).sum())
            if not count:
                sentences.append(f"{start} no player stays the same.")
                continue
            changed, flipped = (
                self.changed(name, top, direction).sum(),
                self.flipped(name, top, direction).sum(),
            )
            reasons = f"the top {min(top, count)} reasons" if min(top, count) > 1 else "the reasons"
            if count < len(self.results[self.names[0]].players):
                reasons += " among the shared players"
            sentences.append(
                f"{start} {reasons} {'change' if changed else 'stay'}, and "
                f"{'at least one changes' if flipped else 'none changes'} sign."
                if rows == 1
                else f"{start} {reasons} change in {changed:,} of {rows:,} rows "
                f"({changed / rows:.0%}), and one of them changes sign in {flipped:,}."
            )
        return sentences

    def to_frame(self) -> "pd.DataFrame":
        """The results' own frames, stacked under their names. `attrs` holds their questions."""
        import pandas as pd

        frames = {name: result.to_frame() for name, result in self.results.items()}
        frame = pd.concat(frames, names=["result"]).reset_index("result")
        if self.output is not None:
            frame = frame[frame["output"] == self.output]
        frame.attrs["questions"] = {name: view.caption() for name, view in self.views().items()}
        return frame.reset_index(drop=True)

    def plot(self, *, row: int | None = None, top: int = 12, ax: "Axes | None" = None) -> "Axes":
        """Draw a bar of each result for the largest terms.

        Parameters
        ----------
        row : int, optional
            The position of one row. By default the bars are mean sizes over the rows.
        top : int, default 12
            The number of terms.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from apportion.plots.bars import side_by_side

        return side_by_side(self.views(row), top=top, ax=ax)

    def to_html(self) -> str:
        """What a notebook shows: the questions, the largest values and the agreement."""
        from apportion.plots.html import bar_table, render

        return render("comparison.html", table=bar_table(self.views()), findings=self.findings())

    _repr_html_ = to_html

    def __repr__(self) -> str:
        views = self.views()
        heights = np.array([spread_over(self.terms, v, v.heights) for v in views.values()])
        order = largest(np.nanmax(np.abs(heights), axis=0), MOST_LINES)
        cells = [[views[self.names[0]].measure, *(term_name((name,)) for name in views)]]
        for term in order:
            pairs = zip(heights[:, term], np.nanmax(np.abs(heights), axis=1), strict=True)
            numbers = ["" if np.isnan(x) else format_number(x, scale=scale) for x, scale in pairs]
            cells.append([term_name(self.terms[term]), *numbers])
        hidden = len(self.terms) - len(order)
        lines = [f"{name}: {view.caption()}" for name, view in views.items()] + aligned(cells)
        lines += [f"... and {hidden:,} smaller terms"] * bool(hidden) + self.findings()
        return "\n".join(map(printable, lines))

    def _agreement(self, name: str, top: int, direction: Direction | None) -> dict[str, object]:
        ours, theirs = self._shared(name, self.values)
        distance = beyond = np.nan
        if self.results[name].manifest.scale == self.results[self.names[0]].manifest.scale:
            size, difference = np.linalg.norm(ours), np.abs(theirs - ours)
            distance = float(np.linalg.norm(difference) / size) if size else np.nan
            noise = REACH * np.hypot(*self._shared(name, self.stderr))
            beyond = (difference > noise + 1e-6 * np.abs(ours).max()).mean()
        return {
            "result": name,
            "changed": self.changed(name, top, direction).mean(),
            "flipped": self.flipped(name, top, direction).mean(),
            "distance": distance,
            "beyond_noise": beyond,
        }

    def _shared_players(self, name: str) -> Flags:
        choose("result", name, self.results)
        both = ~np.isnan(self.values[[0, self.names.index(name)], 0]).any(0)
        return both & np.array([len(term) == 1 for term in self.terms])

    def _shared(self, name: str, numbers: Floats) -> tuple[Floats, Floats]:
        """The reference's and another result's (rows, players), for the players of both."""
        if not (shared := self._shared_players(name)).any():
            raise InputError(
                f"{self.names[0]!r} and {name!r} share no player, so their agreement has no "
                "measure. Use plot() or to_frame()."
            )
        return numbers[0][:, shared], numbers[self.names.index(name)][:, shared]


def top_reasons(values: Floats, top: int = 3, direction: Direction | None = None) -> Flags:
    """Whether each of (rows, players) is among its row's `top`, in one direction or by size.

    Players that tie with the last of them are included, so that rounding changes no row's reasons.
    """
    check_top(top)
    if direction is not None:
        choose("direction", direction, SIGNS)
    strength = strength_of(values, direction)
    last = np.sort(strength, axis=1)[:, [-min(top, strength.shape[1])]]
    return (strength >= last * (1 - 1e-9)) & (strength_of(_signs(values), direction) > 0)


def _signs(values: Floats) -> Floats:
    """Signs, with 0 for what is rounding error beside the row's largest value."""
    return np.sign(values) * (np.abs(values) > 1e-9 * np.abs(values).max(1, keepdims=True))


def _same_input(first: Explanation, other: Explanation) -> bool:
    if isinstance(first, TableExplanation) and isinstance(other, TableExplanation):
        # Fingerprints would also differ by column order, by unread columns and by y.
        mine, others = (result.data.reset_index(drop=True) for result in (first, other))
        shared = [name for name in mine if name in others]
        return bool(shared) and all(mine[name].equals(others[name]) for name in shared)
    ours, theirs = first.manifest, other.manifest
    if ours.kind == theirs.kind == "game":
        return bool(set(ours.players) & set(theirs.players))
    return (ours.kind, ours.input_fingerprint) == (theirs.kind, theirs.input_fingerprint)


def _names(manifests: list[Manifest]) -> list[str]:
    """Each result by what sets it apart; by its route only if the questions are the same."""
    questions = [
        [
            _with_parameters(m.estimand, m.estimand_parameters),
            _with_parameters(m.absence, m.absence_parameters),
            _with_parameters(m.scale, m.scale_parameters),
            m.background or "",
            "grouped" if m.details.get("groups") else m.details.get("unit", "separate"),
            m.model or "",
        ]
        for m in manifests
    ]
    differing = [len(set(part) - {""}) > 1 for part in zip(*questions, strict=True)]
    return [
        ", ".join(part for part, differs in zip(parts, differing, strict=True) if differs and part)
        or manifest.estimator
        for parts, manifest in zip(questions, manifests, strict=True)
    ]


def _with_parameters(name: str | None, parameters: Mapping[str, object]) -> str:
    plain = [
        value if isinstance(value, str) else f"{key}={value:g}"
        for key, value in parameters.items()
        if isinstance(value, str | int | float)
    ]
    return f"{name} ({', '.join(plain)})" if plain else name or ""


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [f"{name} #{i}" if counts[name] > 1 else name for i, name in enumerate(names, 1)]
