"""The part of a result that one picture shows: an output, and all rows or one."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from apportion.core.explanation import Explanation
from apportion.errors import InputError, argument, choose, listing
from apportion.formatting import format_number, scale_of
from apportion.game import Flags, Floats, Ints, Label
from apportion.plots.entries import entries_of, format_entry
from apportion.tables.result import TableExplanation

Term = tuple[Label, ...]
Row = Hashable  # a position, or a label that is no integer
Players = Label | Iterable[Label]
# Error bars span this many standard errors each way: 95% of a normal distribution.
REACH = 1.96
GAP = "gap: given to no player"


class Steps(NamedTuple):
    """What leads from the base value to the prediction: some players, the others, and any gap."""

    names: list[str]
    values: Floats  # (rows, steps)
    errors: Floats  # of the first row; NaN for a sum, whose parts' errors may be correlated


@dataclass(frozen=True, eq=False)
class View:
    result: Explanation
    column: int  # the position of the output
    row: int | None  # the position of a table's row, where just one is shown
    values: Floats  # (rows, terms)
    stderr: Floats  # from sampling and from fitting
    base_value: Floats  # (rows,)
    prediction: Floats
    is_cohort: bool = False

    @classmethod
    def of(cls, result: Explanation, output: Label | None = None, row: Row | None = None) -> "View":
        column, count = _output_position(result, output), len(result.as_cube(result.values))
        shown = _row_position(result, row, count)
        rows = slice(None) if shown is None else [shown]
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
    def of_one_row(cls, result: Explanation, output: Label | None, row: Row | None) -> "View":
        view = cls.of(result, output, row)
        if view.rows > 1:
            raise InputError(
                f"This plot shows one row, and the result has {view.rows:,}. "
                f"Pass {argument('row')}, a position or a label."
            )
        return view

    def cohort(self, rows: Flags) -> "View":
        arrays = "values", "stderr", "base_value", "prediction"
        return replace(self, is_cohort=True, **{name: getattr(self, name)[rows] for name in arrays})

    @property
    def output(self) -> Label | None:
        return self.result.outputs[self.column] if self.result.outputs else None

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def is_one_row(self) -> bool:
        return self.rows == 1 and not self.is_cohort

    @cached_property
    def singles(self) -> Floats:
        """Each player's whole value (rows, players), as in `Explanation.by_player`."""
        return self.result.by_player(self.values) if self._has_terms else self.values

    @property
    def _has_terms(self) -> bool:
        return self.values.shape[1] > len(self.result.players)

    def by_player(self) -> "View":
        """For a picture that has a place for each player, and none for an interaction."""
        return replace(self, values=self.singles, stderr=self.result.by_player(self.stderr))

    @property
    def summands(self) -> Floats:
        """The values (rows, the first terms) among which the payoff is divided."""
        return self.values if self.result.terms_add_up else self.singles

    @cached_property
    def heights(self) -> Floats:
        """One number per term: its value in a single row, else its mean absolute value."""
        return self.values[0] if self.is_one_row else np.abs(self.values).mean(0)

    @property
    def errors(self) -> Floats:
        """The reach of each height's error bar, allowing for rows that err together."""
        if not self.is_cohort:
            return REACH * self.stderr.mean(0)
        # Cohorts are compared with each other, so the chance in their choice of rows counts too.
        spread = np.abs(self.values).var(0, ddof=1) if self.rows > 1 else np.nan
        return REACH * np.sqrt(spread / self.rows + self.stderr.mean(0) ** 2)

    @cached_property
    def scale(self) -> float:
        return scale_of(self.heights, self.prediction)

    def number(self, value: float, digits: int = 4, signed: bool = False) -> str:
        return format_number(value, digits, scale=self.scale, signed=signed)

    def level(self, value: float) -> str:
        """A base value or a prediction, with the digits that the values can move."""
        extra = np.log10(max(1, abs(value) / self.scale)) if self.scale else 0
        return self.number(value, 4 + int(extra))

    @property
    def unit(self) -> str:
        return self.result.manifest.scale or "payoff"

    @property
    def measure(self) -> str:
        """What `heights` holds, for an axis."""
        over = f" over {self.rows:,} rows" * (not self.is_cohort)
        return "value" if self.is_one_row else f"mean |value|{over}"

    @property
    def gap(self) -> float:
        return float(self.gaps[0])

    @cached_property
    def gaps(self) -> Floats:
        """What each row's values leave of prediction - base value, beyond rounding."""
        parts = np.column_stack([self.prediction, -self.base_value, -self.summands])
        return np.where(np.abs(parts.sum(1)) > 1e-6 * np.abs(parts).max(1), parts.sum(1), 0.0)

    def order(self, top: int, players: Players | None, pairs: bool = True) -> Ints:
        """The positions of the chosen `players`, or else of the `top` largest terms."""
        check_top(top)
        if players is not None:
            return positions_of(self.result, players)
        return largest(self.heights[: None if pairs else self.summands.shape[1]], top)

    def steps(self, order: Ints) -> Steps:
        names, values, errors = self.names(order), [self.summands[:, order]], self.errors[order]
        if rest := self.summands.shape[1] - len(order):
            names.append(other_players(rest, "term" if self.result.terms_add_up else "player"))
            values.append(np.delete(self.summands, order, axis=1).sum(1))
        if self.gaps.any():
            names.append(GAP)
            values.append(self.gaps)
        unknown = np.full(len(names) - len(order), np.nan)
        return Steps(names, np.column_stack(values), np.append(errors, unknown))

    def place(self) -> list[str]:
        """The row and the output, in words."""
        parts = [] if self.output is None else [f"output: {self.output}"]
        return parts + [f"row: {self.label}"] * (self.label is not None)

    def caption(self) -> str:
        return " | ".join([self.result.statement(), *self.place()])

    def names(self, terms: Ints) -> list[str]:
        """The names of `terms`, with the row's own entries where a single row is shown."""
        parts = (self.name_and_entry(self.result.terms[term]) for term in terms)
        return [name if entry is None else f"{name} = {entry}" for name, entry in parts]

    def name_and_entry(self, term: Term) -> tuple[str, str | None]:
        if isinstance(self.result, TableExplanation) and self.row is not None and len(term) == 1:
            column = entries_of(self.result, term[0]) if term[0] in self.result.players else None
            if column is not None:
                return joined(term), format_entry(column.iloc[self.row])
        return joined(term), None

    @property
    def label(self) -> str | None:
        """Of the row, where one row of a table is shown."""
        if isinstance(self.result, TableExplanation) and self.row is not None:
            return format_entry(self.result.index[self.row])
        return None


def joined(term: Term) -> str:
    return " x ".join(map(str, term))


def largest(sizes: Floats, top: int) -> Ints:
    """The positions of the `top` largest absolute sizes, largest first."""
    check_top(top)
    return np.argsort(-np.abs(sizes), kind="stable")[:top]


def check_top(top: int) -> None:
    if not isinstance(top, Integral) or top < 1:
        name = argument("top", python="top")
        raise InputError(f"{name} must be a positive integer, not {top!r}.")


def every_output(result: Explanation, output: Label | None, row: Row | None) -> list[View]:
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


def other_players(count: int, what: str = "player") -> str:
    return f"{count:,} other {what}{'s' * (count > 1)}"


def left_out(shown: int, count: int, what: str = "terms") -> list[str]:
    """A sentence for a caption, if some terms are not shown."""
    return [f"{shown} of {count:,} {what} are shown."] * (shown < count)


def positions_of(result: Explanation, players: Players) -> Ints:
    names = [players] if isinstance(players, str | int | np.integer) else list(players)
    if not names:
        raise InputError(f"{argument('players')} is empty. Name some of {listing(result.players)}.")
    positions = {player: position for position, player in enumerate(result.players)}
    by_text = {str(player): position for player, position in positions.items()}
    found = (
        positions[name] if name in result.players else choose("player", name, by_text)
        for name in names
    )
    return np.array(list(dict.fromkeys(found)))


def _row_position(result: Explanation, row: Row | None, count: int) -> int | None:
    if row is None:
        return None if count > 1 else 0
    name = argument("row", python="row")
    if isinstance(row, Integral) and -count <= int(row) < count:
        return int(row) % count
    if isinstance(row, Integral) or not isinstance(result, TableExplanation):
        remedy = f" For the row with that label, plot result.loc[{row!r}]."
        raise InputError(
            f"{name} must be a position from 0 to {count - 1}, not {row!r}."
            + remedy * isinstance(result, TableExplanation)
        )
    if not isinstance(row, Hashable):
        raise InputError(f"{name} takes one row. For several, plot result[rows].")
    found = np.arange(count)[result.index.get_loc(row) if row in result.index else []].reshape(-1)
    if len(found) != 1:
        raise InputError(
            f"{len(found) or 'No'} rows have the label {row!r}. Pass {argument('row')} a position, "
            f"or the label of one row, such as {format_entry(result.index[0])!r}."
        )
    return int(found[0])


def _output_position(result: Explanation, output: Label | None) -> int:
    outputs = result.outputs
    if output is None and len(outputs) <= 1:
        return 0
    if not outputs:
        raise InputError(f"This result has one output. Omit {argument('output', output)}.")
    if result.manifest.scale_parameters.get("per_sentence") and output in range(len(outputs)):
        return int(output or 0)  # a sentence is long to type, and may repeat
    if output not in outputs:
        given = "There are several outputs" if output is None else f"There is no output {output!r}"
        raise InputError(f"{given}. Pass {argument('output')}, one of {listing(outputs)}.")
    return outputs.index(output)
