"""CSV and its relatives. CleverCSV finds the separator, and Arrow splits the cells."""

import codecs
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, InvalidRow, ParseOptions, ReadOptions, read_csv

from apportion.cli.reading.header import (
    HEAD_LINES,
    MOST_TITLE_LINES,
    NumberedLines,
    as_lines,
    named_line,
    under_header,
)
from apportion.cli.reading.raw import UNREADABLE, RawRows, RawTable, name_key
from apportion.errors import InputError

SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # of a lone column
CHUNK, _SAMPLE, LONGEST_ROW = 1 << 22, 1 << 15, 1 << 24  # characters
_QUOTED = '"[^"]*(?:""[^"]*)*"'

codecs.register_error("apportion", lambda error: (UNREADABLE, error.end))


def read_delimited(
    path: Path, encoding: str | None, expected: Sequence[str], prose: Sequence[str] = ()
) -> RawTable:
    """`prose` names columns of free text, whose commas and spaces are their own."""
    piped = None if path.is_file() else path.read_bytes()  # a pipe can be read only once

    def data() -> BinaryIO:
        return path.open("rb") if piped is None else io.BytesIO(piped)

    # The option is one for all the files, and would garble those that are UTF-8.
    other = encoding and codecs.lookup(encoding).name != "utf-8" and not _is_utf8(data())
    unreadable = (
        f"this is not {encoding if other else 'UTF-8'} text. Save the file as UTF-8, or name its "
        "encoding, as in --encoding cp1252 or --encoding utf-16."
    )

    def opened() -> TextIO:
        return io.TextIOWrapper(data(), encoding if other else "utf-8-sig", "apportion")

    with opened() as file:
        sample = file.read(_SAMPLE) + file.readline()
    declared = re.match(r'"?sep=(.)"?\n', sample)  # Excel's way to name the separator
    separator = declared[1] if declared else _naming_separator(sample, expected)
    header = sample.lstrip().partition("\n")[0]
    if name_key(header.replace('"', "")) in map(name_key, prose):
        separator = _NO_SEPARATOR
    if separator is None:
        if UNREADABLE in sample.partition("\n")[0]:
            raise InputError(unreadable)
        from clevercsv import Detector

        dialect = Detector().detect(sample.replace(UNREADABLE, ""), list(SEPARATORS))
        separator = (dialect and dialect.delimiter) or ","
    spaced = re.search(rf'{re.escape(separator)} "[^"{re.escape(separator)}]', sample) is not None
    spaced |= bool(prose) and 0 < header.count(separator) == header.count(f"{separator} ")

    def read(width: int, size: int = 0) -> Iterator[Iterator[RawRows]]:
        # A wide table takes longer chunks, so that each column still has many cells.
        size = size or CHUNK * min(1 + width // 256, 16)
        for lines, text in _whole_rows(opened, size, separator, spaced, bool(declared)):
            yield _split(lines, text, separator, width)

    head: NumberedLines = []
    for parts in read(1, min(HEAD_LINES * max(map(len, sample.split("\n"))), LONGEST_ROW)):
        head += sorted(line for part in parts for line in as_lines(part, slice(None)))
        if len(head) > HEAD_LINES:
            break
    return under_header(head[:HEAD_LINES], read, expected, unreadable, separator)


def _is_utf8(file: BinaryIO) -> bool:
    """UTF-16 and ISO 2022 can pass for UTF-8, but for their control characters."""
    with io.TextIOWrapper(file, "utf-8") as text, suppress(UnicodeDecodeError):
        if "\0" not in (first := text.readline()):
            return "\x1b$" not in first and all("\x1b$" not in line for line in text)
    return False


def _naming_separator(sample: str, expected: Sequence[str]) -> str | None:
    """The separator that splits one of the first lines into the model's columns."""
    lines = list(islice(filter(str.strip, sample.replace('"', "").split("\n")), MOST_TITLE_LINES))
    found = named_line((line.split(mark) for mark in SEPARATORS for line in lines), expected)
    return None if found is None or len(expected) < 2 else SEPARATORS[found // len(lines)]


def _whole_rows(
    opened: Callable[[], TextIO], size: int, separator: str, spaced: bool, skipped: int
) -> Iterator[tuple[np.ndarray, str]]:
    """Chunks of text that end with a row, and the line on which each of their rows ends.

    Arrow would let a stray quotation mark swallow the rows after it, so the quoting is checked.
    """
    mark = re.escape(separator)
    cell = rf'{" *" * spaced}(?:{_QUOTED}|[^"{mark}\n{" " * spaced}][^{mark}\n]*|)'
    row, rest, done = rf"{cell}(?:{mark}{cell})*\n", "", skipped
    one_line_rows = r"\A(?:{})*\z".format(row.replace('[^"]', r'[^"\n]'))  # a faster test
    with opened() as file:
        list(islice(file, skipped))
        while len(rest) < LONGEST_ROW and (more := file.read(size) + file.readline()):
            text, rest = rest + more.removesuffix("\n") + "\n", ""
            lines = np.arange(1, text.count("\n") + 1)
            if '"' in text and not pc.match_substring_regex(pa.scalar(text), one_line_rows).as_py():
                rows = re.findall(rf"({row})|(?s:.+)", text)
                whole = "".join(rows)
                text, rest = whole, text[len(whole) :]
                lines = np.cumsum([each.count("\n") for each in rows if each])
            if spaced:
                text = re.sub(rf"(^|[{mark}\n]) *({_QUOTED})?", r"\1\2", text)
            if text:
                yield done + lines, text
                done += int(lines[-1])
    if rest:
        raise InputError(
            f"line {done + 1} has a cell whose quotation marks do not pair. Correct it."
        )


def _split(lines: np.ndarray, text: str, separator: str, width: int) -> Iterator[RawRows]:
    """The rows of this width, and then those of each other width."""
    others: list[InvalidRow] = []

    def set_aside(row: InvalidRow) -> str:
        others.append(row)
        return "skip"

    parsing = ParseOptions(
        delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside
    )
    while data := text.encode():
        names = list(map(str, range(width)))
        reading = ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names)
        as_text = ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string()))
        columns = read_csv(pa.py_buffer(data), reading, parsing, as_text).columns
        places = [row.number - 1 for row in others]
        yield RawRows(np.delete(lines, places), [cells.combine_chunks() for cells in columns])
        lines, text = lines[places], "".join(f"{row.text}\n" for row in others)
        width = others[0].actual_columns if others else 0
        others.clear()
