"""The rows of a table as data in a page, where templates/lookup.js finds and shows them.

Numbers are rounded here, and each text is stored once, which keeps the page small.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from apportion.core.explanation import Explanation
from apportion.formatting import leading_outputs
from apportion.game import Floats, Ints
from apportion.plots.direction import direction
from apportion.plots.entries import entries_of, format_entry, shortened
from apportion.plots.view import GAP, REACH, View, other_players
from apportion.tables.result import TableExplanation

MOST_LINES, MOST_OUTPUTS, LONGEST_TEXT = 15, 6, 120
# Rows and bytes. A notebook saves every output, so it gets less than a page of its own.
IN_NOTEBOOK, ON_PAGE = (2_000, 1_000_000), (50_000, 20_000_000)
# The rows whose size shows how many will fit.
_TRIAL_ROWS = 200


def lookup_data(table: TableExplanation, most_rows: int, most_bytes: int) -> tuple[str, int]:
    """JSON that may stand in a single-quoted attribute, and how many of the first rows it holds."""
    count = min(len(table.index), most_rows)
    if count > _TRIAL_ROWS:
        size = len(_as_json(table, _TRIAL_ROWS))
        # Texts recur in later rows, so the trial overstates a row's size.
        count = min(count, max(1, 2 * _TRIAL_ROWS * most_bytes // size))
    while len(data := _as_json(table, count)) > most_bytes and count > 1:
        count = max(1, int(0.98 * count * most_bytes / len(data)))
    return data, count


class _Texts(dict[str, int]):
    """Gives each distinct text a number."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]

    def numbers(self, things: Any) -> Ints:
        import pandas as pd

        codes, distinct = pd.factorize(things, use_na_sentinel=False)
        texts = (shortened(format_entry(thing), LONGEST_TEXT) for thing in distinct)
        return np.array([self[text] for text in texts], np.intp)[codes]


def _as_json(table: TableExplanation, count: int) -> str:
    texts, n = _Texts(), len(table.players)
    predictions = np.reshape(table.prediction, (len(table.index), -1))[:count]
    outputs = leading_outputs(predictions, MOST_OUTPUTS)  # (rows, shown outputs)
    view = _stacked(table, outputs)
    order = np.argsort(-np.abs(view.singles), axis=1, kind="stable")[:, :MOST_LINES]
    values, errors = (np.take_along_axis(x, order, 1) for x in (view.values, REACH * view.stderr))
    ends = [view.base_value, view.prediction, view.singles.sum(1) - values.sum(1), view.gaps]
    sizes = np.maximum(np.abs(values).max(1), 1e-6 * np.abs(view.prediction))
    places = (3 - np.floor(np.log10(np.where(sizes > 1e-290, sizes, 1)))).clip(0).astype(np.intp)

    def rounded(numbers: Floats) -> list[list[float]]:
        return (np.round(numbers * 10.0 ** places[:, None]) / 10.0 ** places[:, None]).tolist()

    names, entries = _names_and_entries(table, order, outputs.shape[1], texts)
    data: dict[str, Any] = {
        "labels": texts.numbers(table.index[:count]).tolist(),
        "outputs": texts.numbers(np.array(table.outputs or [""], object))[outputs].tolist(),
        # From here on, an item for each row and shown output.
        "places": places.tolist(),
        "names": names.tolist(),
        "entries": entries.tolist(),
        "values": rounded(values),
        "errors": rounded(errors) if table.has_error_bars else None,
        "ends": rounded(np.column_stack(ends)),
        "others": other_players(n - order.shape[1]) if n > order.shape[1] else None,
        "gap": GAP,
        "texts": list(texts),
        "rtl": [number for text, number in texts.items() if direction(text) == "rtl"],
    }
    text = json.dumps(data, separators=(",", ":"))
    for character in "'<>&":  # they occur only inside strings
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text


def _stacked(result: Explanation, outputs: Ints) -> View:
    """A view with a row for each of `outputs` (rows, shown outputs)."""
    rows, columns = np.repeat(np.arange(len(outputs)), outputs.shape[1]), outputs.ravel()
    values, stderr = (
        result.as_cube(x)[rows, :, columns] for x in (result.values, result.total_stderr)
    )
    base_value, prediction = (
        np.reshape(end, (len(result.values), -1))[rows, columns]
        for end in (result.base_value, result.prediction)
    )
    return View(result, 0, None, values, stderr, base_value, prediction).by_player()


def _names_and_entries(
    table: TableExplanation, order: Ints, outputs: int, texts: _Texts
) -> Sequence[Ints]:
    """The numbers of the texts for each cell of `order`; -1 where a group has no entry."""
    subject, groups = table.subject, table.manifest.details["groups"]
    used, players = np.unique(order.ravel(), return_inverse=True)
    labels = [table.players[player] for player in used]
    names = np.array([texts[shortened(str(label), LONGEST_TEXT)] for label in labels])[players]
    rows, entries = np.arange(order.size) // (outputs * order.shape[1]), np.full(order.size, -1)
    # Plain numbers are read all at once, since a sparse table has thousands of such players.
    columns = np.array(
        [-1 if str(label) in groups else subject.positions[label] for label in labels]
    )
    is_plain = (columns >= 0) & ~np.isin(columns, list(subject.levels))
    if (own := is_plain[players]).any():
        entries[own] = texts.numbers(np.ravel(subject.cells[rows[own], columns[players[own]]]))
    for player in np.flatnonzero(~is_plain):
        if (column := entries_of(table, labels[player])) is not None:
            entries[players == player] = texts.numbers(column.iloc[rows[players == player]])
    return names.reshape(order.shape), entries.reshape(order.shape)
