"""A data set of prompts, from JSON Lines or from any table that the command reads."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from apportion.cli.options import ReadingArguments
from apportion.cli.reading.raw import UNREADABLE, name_key
from apportion.cli.reading.tables import open_table, reading_errors
from apportion.errors import InputError, listing
from apportion.prompts.conversation import PAIRS
from apportion.prompts.sets.inputs import MOST_PROMPTS

JSON_LINES = (".jsonl", ".ndjson")
# Where no column is named, the prompts are in the first of these that the file has.
USUAL_COLUMNS = (("messages",), *PAIRS, ("prompt",), ("text",))


class FileLine(NamedTuple):
    number: int
    fields: dict[str, Any]  # by `name_key`


def read_prompts(
    path: Path, columns: Sequence[str], response: str | None, options: ReadingArguments
) -> tuple[pd.Series, list[Any] | None]:
    """The prompts under their labels, and the responses if a column of them is named."""
    path = path.expanduser()
    with reading_errors(repr(str(path))):
        expected = [*columns, *filter(None, [response, options.index])]
        is_json = path.suffix.lower() in (*JSON_LINES, ".json")
        source = _json_lines(path, options.encoding) if is_json else _rows(path, options, expected)
        if not (lines := list(islice(source, MOST_PROMPTS + 1))):
            raise InputError("it holds no prompts. Write one on each line")
        columns = columns or _usual_columns(lines[0], expected)
        prompts = [_prompt(line, columns) for line in lines]
        labels = options.index and [_cell(line, options.index) for line in lines]
        responses = [_cell(line, response) for line in lines] if response else None
    return pd.Series(prompts, labels or None, dtype=object), responses


def _json_lines(path: Path, encoding: str | None) -> Iterator[FileLine]:
    """A .json file holds a list of what would be the lines."""
    with path.open(encoding=encoding or "utf-8-sig") as file:
        is_list = path.suffix.lower() == ".json"
        lines = _parsed(1, file.read()) if is_list else file
        if is_list and not isinstance(lines, list):
            raise InputError("it is no list. Write a list of prompts, or name the file .jsonl")
        for number, line in enumerate(lines, 1):
            if is_list or line.strip():
                entry = line if is_list else _parsed(number, line.rstrip())
                fields = entry if isinstance(entry, Mapping) else {"prompt": entry}
                yield FileLine(number, {name_key(name): field for name, field in fields.items()})


def _parsed(first_line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {first_line + error.lineno - 1} is not valid JSON ({error.msg}, at character "
            f"{error.colno}). JSON Lines has one whole value on each line"
        ) from error


def _rows(path: Path, options: ReadingArguments, expected: Sequence[str]) -> Iterator[FileLine]:
    table = open_table(path, options, expected, [*expected, "prompt", "text"])
    keys = list(map(name_key, table.columns))
    for numbers, cells, _ in table.chunks():
        columns = (column.tolist() for column in cells)
        for number, *row in zip(numbers.tolist(), *columns, strict=True):
            unread = InputError(f"line {number}: {table.unreadable}")
            row = [unread if isinstance(c, str) and UNREADABLE in c else c for c in row]
            yield FileLine(number, dict(zip(keys, row, strict=True)))


def _usual_columns(first: FileLine, others: Sequence[str]) -> Sequence[str]:
    names = first.fields.keys() - set(map(name_key, others))
    found = [usual for usual in USUAL_COLUMNS if names >= set(map(name_key, usual))]
    if not found:  # even a lone column: its name may be a title, or the first prompt
        raise InputError(
            f"it has the columns {listing(first.fields)}. Name the prompts' --column, or give them "
            "the header 'text'"
        )
    return found[0]


def _prompt(line: FileLine, columns: Sequence[str]) -> Any:
    cells = [_cell(line, name) for name in columns]
    if len(cells) == 2:
        names = tuple(columns) if tuple(columns) in PAIRS else PAIRS[0]
        return dict(zip(names, cells, strict=True))
    if name_key(columns[0]) != "messages":
        return cells[0]
    if isinstance(cells[0], str):  # a table's cell holds them as JSON
        cells = [_parsed(line.number, cells[0])]
    tools = line.fields.get("tools")
    tools = _parsed(line.number, tools or "null") if isinstance(tools, str) else tools
    return cells[0] if tools is None else {"messages": cells[0], "tools": list(tools)}


def _cell(line: FileLine, name: str) -> Any:
    if name_key(name) not in line.fields:
        raise InputError(f"line {line.number} has no {name!r}, but {listing(line.fields)}")
    if isinstance(cell := line.fields[name_key(name)], InputError):
        raise cell
    if pd.api.types.is_scalar(cell) and (pd.isna(cell) or not str(cell).strip()):
        raise InputError(
            f"line {line.number} has nothing under {name!r}. Fill it or delete the line"
        )
    return cell
