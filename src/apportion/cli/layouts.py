"""A table's result as a wide table, and as each row's reasons. Both are lines, like the values."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from apportion.cli.codes import ReasonCodes
from apportion.cli.lines import (
    PIECE,
    Lines,
    RowValues,
    as_arrow,
    label_column,
    pieces_of,
    question_columns,
    repeated,
)
from apportion.core.explanation import Explanation
from apportion.tables.reasons import Direction, reason_columns


def wide_lines(result: Explanation, parts: Iterable[RowValues]) -> Iterator[Lines]:
    """A line for each row and output, with a column for each term."""
    names = [" x ".join(map(str, term)) for term in result.terms]
    for part in pieces_of(parts, 8 * PIECE):
        count, terms, outputs = part.values.shape
        row, output = np.indices((count, outputs), dtype=np.int32).reshape(2, -1)
        cubes = {"{}": part.values}
        if result.has_error_bars:
            cubes["{} stderr"] = part.total_stderr
        columns = [
            (form.format(name), pa.array(cells))
            for form, cube in cubes.items()
            for name, cells in zip(names, cube.swapaxes(0, 1).reshape(terms, -1), strict=True)
        ]
        first = _place_columns(result, part, row, output)
        last = {
            name: pa.array(getattr(part, name).ravel()) for name in ("base_value", "prediction")
        }
        last |= question_columns(result, len(row))
        # The players keep their names, and another column of the same name gives way.
        players, lines = set(names[: len(result.players)]), {}
        for position, (name, cells) in enumerate([*first.items(), *columns, *last.items()]):
            is_player = 0 <= position - len(first) < len(result.players)
            while name in lines or (name in players and not is_player):
                name += "_"
            lines[name] = cells
        yield lines


def reason_lines(
    result: Explanation,
    parts: Iterable[RowValues],
    *,
    top: int,
    direction: Direction,
    codes: ReasonCodes | None,
) -> Iterator[Lines]:
    """The lines of `result.reasons`, with each reason's text, the prediction and the question."""
    found = codes.of(result.players) if codes else {}
    for part in pieces_of(parts, 8 * PIECE):
        cubes = part.values, part.total_stderr
        row, output, reasons = reason_columns(result, *cubes, top, direction, found.get("code"))
        lines = _place_columns(result, part, row, output)
        for name, cells in reasons.items():
            lines[name] = as_arrow(pd.Series(cells, dtype=cells.dtype))
            if name == "code" and "text" in found:
                lines["text"] = pa.array(map(found["text"].get, reasons["player"]), pa.string())
        lines["prediction"] = pa.array(part.prediction[row, output])
        lines["direction"] = repeated([direction], np.zeros_like(row))
        yield lines | question_columns(result, len(row))


def _place_columns(
    result: Explanation, part: RowValues, row: np.ndarray, output: np.ndarray
) -> Lines:
    lines = {"row": label_column(part.labels, row)}
    if result.outputs:
        lines["output"] = repeated(as_arrow(pd.Series(result.outputs, dtype=object)), output)
    return lines
