"""CSV and its relatives, a chunk at a time.

Arrow splits a chunk in which each line is one full row. Python's reader takes any other chunk,
because only it tells the line of a row that spans several, or of a stray quotation mark.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from apportion.cli.reading.grid import (
    MOST_TITLE_LINES,
    NEIGHBOURS,
    Batch,
    Grid,
    Header,
    Lines,
    named_header,
)
from apportion.errors import InputError

SEPARATORS = ",;\t|"
CHUNK = 1 << 22  # characters
# A wide table takes longer chunks, so that each column still has many cells.
_CHUNK_COLUMNS, _MOST_CHUNKS = 256, 16


def delimited_grid(path: Path, name: str, encoding: str, expected: Sequence[str]) -> Grid:
    piped = None if path.is_file() else path.read_bytes()  # a pipe can be read only once

    def opened() -> TextIO:
        data = path.open("rb") if piped is None else io.BytesIO(piped)
        return io.TextIOWrapper(data, encoding, newline="")

    with opened() as file:
        sample = _text(file.read(CHUNK) + file.readline())
    # Excel's own way to name the separator.
    declared = re.match(r'"?sep=(.)"?\r?\n', sample)
    separator = (
        declared[1] if declared else max(SEPARATORS, key=partial(_regularity, sample, expected))
    )
    # After ", " a quotation mark would otherwise be read as part of the text.
    spaced = re.search(rf'{re.escape(separator)} "[^"{re.escape(separator)}]', sample) is not None
    splitter = _Splitter(name, separator, spaced)
    with opened() as file:
        filled = (line for line in splitter.lines(file, 0) if any(map(str.strip, line[1])))
        head = list(islice(filled, bool(declared), MOST_TITLE_LINES + NEIGHBOURS))
    header = Header(name, head, expected, separator)

    def rest() -> Iterator[Batch | Lines]:
        with opened() as file:
            done = sum(1 for _ in islice(file, head[-1][0]))
            yield from splitter.chunks(file, done, len(header.cells))

    return header.grid(rest)


class _Splitter(NamedTuple):
    name: str
    separator: str
    spaced: bool

    def lines(self, text: Iterable[str], before: int) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            text, delimiter=self.separator, skipinitialspace=self.spaced, strict=True
        )
        try:
            for cells in reader:
                yield before + reader.line_num, cells
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {before + reader.line_num}: {error}. Check the quotation marks "
                "up to that line."
            ) from error

    def chunks(self, file: TextIO, done: int, width: int) -> Iterator[Batch | Lines]:
        size = CHUNK * min(1 + width // _CHUNK_COLUMNS, _MOST_CHUNKS)
        while chunk := _text(file.read(size) + file.readline()):
            if (cells := self._regular(chunk.encode(), width)) is not None:
                yield Batch(done + 1 + np.arange(len(cells[0])), cells)
                done += len(cells[0])
                continue
            own, lines = io.StringIO(chunk, newline="").readlines(), []
            # The last row may run on into the file.
            for line in self.lines(chain(own, iter(file.readline, "")), done):
                lines.append(line)
                if line[0] >= done + len(own):
                    break
            yield lines
            done = lines[-1][0]

    def _regular(self, chunk: bytes, width: int) -> list[pa.Array] | None:
        if self.spaced or not self.separator.isascii():
            return None
        mark = rf"\x{ord(self.separator):02x}"
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{mark}]*)'
        well_quoted = rf"\A(?:{cell}[\r\n{mark}])*{cell}\z"
        if b'"' in chunk and not pc.match_substring_regex(pa.scalar(chunk), well_quoted).as_py():
            return None
        names = list(map(str, range(width)))
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(chunk),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(chunk) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        return [column.combine_chunks() for column in table.columns]


def _text(chunk: str) -> str:
    """UTF-16 decodes as UTF-8, with a null after each letter."""
    if "\0" in chunk:
        raise UnicodeError
    return chunk


def _regularity(text: str, expected: Sequence[str], separator: str) -> tuple[bool, int, int]:
    """Whether the expected names show, how many lines have the commonest width, and that width."""
    lines: Lines = []
    with suppress(csv.Error):  # a long line that this separator does not split
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        lines.extend(enumerate(islice(reader, NEIGHBOURS)))
    widths = Counter(len(cells) for _, cells in lines if len(cells) > 1)
    usual = max(((count, width) for width, count in widths.items()), default=(0, 1))
    return named_header(lines, expected) is not None, *usual
