"""The part of a result that one picture shows: an output, and all rows or one."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from apportion.core.explanation import Explanation
from apportion.errors import InputError, listing
from apportion.game import Floats, Ints, Label
from apportion.tables.result import TableExplanation

Term = tuple[Label, ...]
# Error bars span this many standard errors each way: 95% of a normal distribution.
REACH = 1.96


@dataclass(frozen=True, eq=False)
class View:
    result: Explanation
    column: int  # the position of the output
    row: int | None  # the position of a table's row, where just one is shown
    values: Floats  # (rows, terms)
    stderr: Floats  # from sampling and from fitting
    base_value: Floats  # (rows,)
    prediction: Floats

    @classmethod
    def of(cls, result: Explanation, output: Label | None = None, row: int | None = None) -> "View":
        column, count = _output_position(result, output), len(result.as_cube(result.values))
        if row is not None and not (isinstance(row, Integral) and -count <= row < count):
            raise InputError(f"row must be a position from 0 to {count - 1}, not {row!r}.")
        rows = slice(None) if row is None else [row]
        shown = None if row is None and count > 1 else (row or 0) % count
        return cls(
            result,
            column,
            shown if isinstance(result, TableExplanation) else None,
            result.as_cube(result.values)[rows, :, column],
            result.as_cube(result.total_stderr)[rows, :, column],
            np.reshape(result.base_value, (count, -1))[rows, column],
            np.reshape(result.prediction, (count, -1))[rows, column],
        )

    @classmethod
    def of_one_row(cls, result: Explanation, output: Label | None, row: int | None) -> "View":
        view = cls.of(result, output, row)
        if view.rows > 1:
            raise InputError(
                f"This plot shows one row, and the result has {view.rows:,}. Pass row=, a position."
            )
        return view

    @property
    def output(self) -> Label | None:
        return self.result.outputs[self.column] if self.result.outputs else None

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def singles(self) -> Floats:
        """The values (rows, players), without interactions."""
        return self.values[:, : len(self.result.players)]

    @property
    def heights(self) -> Floats:
        """One number per term: its value in a single row, else its mean absolute value."""
        return self.values[0] if self.rows == 1 else np.abs(self.values).mean(0)

    @property
    def errors(self) -> Floats:
        """The reach of each height's error bar, allowing for rows that err together."""
        return REACH * self.stderr.mean(0)

    @property
    def unit(self) -> str:
        return self.result.manifest.scale or "payoff"

    @property
    def measure(self) -> str:
        """What `heights` holds, for an axis."""
        return "value" if self.rows == 1 else f"mean |value| over {self.rows:,} rows"

    @property
    def gap(self) -> float:
        """What the first row's values leave of prediction - base value, beyond rounding."""
        parts = np.r_[self.prediction[0], -self.base_value[0], -self.singles[0]]
        return float(parts.sum()) if abs(parts.sum()) > 1e-6 * np.abs(parts).max() else 0.0

    def place(self) -> list[str]:
        """The row and the output, in words."""
        parts = [] if self.output is None else [f"output: {self.output}"]
        if isinstance(self.result, TableExplanation) and self.row is not None:
            parts.append(f"row: {self.result.index[self.row]}")
        return parts

    def caption(self) -> str:
        return " | ".join([self.result.statement(), *self.place()])

    def names(self, terms: Ints) -> list[str]:
        """The names of `terms`, with the row's own entries where a single row is shown."""
        return [self._name(self.result.terms[term]) for term in terms]

    def _name(self, term: Term) -> str:
        name = joined(term)
        if isinstance(self.result, TableExplanation) and self.row is not None and len(term) == 1:
            column = self.result.column_of(term[0])
            if column is not None:
                return f"{name} = {_entry(column.iloc[self.row])}"
        return name


def joined(term: Term) -> str:
    return " x ".join(map(str, term))


def largest(sizes: Floats, top: int) -> Ints:
    """The positions of the `top` largest absolute sizes, largest first."""
    check_top(top)
    return np.argsort(-np.abs(sizes), kind="stable")[:top]


def check_top(top: int) -> None:
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"top must be a positive integer, not {top!r}.")


def every_output(result: Explanation, output: Label | None, row: int | None) -> list[View]:
    """A view of `output`, or of each output if none is named."""
    outputs = result.outputs if output is None and result.outputs else (output,)
    return [View.of(result, each, row) for each in outputs]


def all_terms(views: Sequence[View]) -> tuple[Term, ...]:
    return tuple(dict.fromkeys(term for view in views for term in view.result.terms))


def spread_over(terms: Sequence[Term], view: View, numbers: Floats) -> Floats:
    """`numbers` (..., the view's terms) laid out over `terms`, with NaN for those it lacks."""
    positions = {term: position for position, term in enumerate(terms)}
    spread = np.full((*numbers.shape[:-1], len(terms)), np.nan)
    spread[..., [positions[term] for term in view.result.terms]] = numbers
    return spread


def left_out(shown: int, count: int, what: str = "terms") -> list[str]:
    """A sentence for a caption, if some terms are not shown."""
    return [f"The largest {shown} of {count:,} {what} are shown."] * (shown < count)


def _output_position(result: Explanation, output: Label | None) -> int:
    outputs = result.outputs
    if output is None and len(outputs) <= 1:
        return 0
    if not outputs:
        raise InputError(f"This result has one output, so output={output!r} picks none. Omit it.")
    if output not in outputs:
        given = "There are several outputs" if output is None else f"There is no output {output!r}"
        raise InputError(f"{given}. Pass output=, one of {listing(outputs)}.")
    return outputs.index(output)


def _entry(cell: object) -> str:
    if isinstance(cell, float):
        return "missing" if np.isnan(cell) else f"{cell:.0f}" if abs(cell) >= 1e3 else f"{cell:.4g}"
    return str(cell)
