"""From the files that a command names to the library's model, rows and backgrounds."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from apportion.cli.groups import Game, Reading
from apportion.cli.objects import import_object, is_reference
from apportion.cli.reading.grid import Dialect, key
from apportion.cli.reading.models import load_model
from apportion.cli.reading.schema import schema_of
from apportion.cli.reading.tables import PARQUET, WORKBOOKS, Expectations, TableFile
from apportion.data.background import Background, Gaussian, as_background
from apportion.errors import InputError, choose
from apportion.models import adapt

Rows: TypeAlias = tuple[pd.DataFrame, pd.Series | None]  # and their outcomes


class Inputs:
    """A model, its backgrounds, and its rows, which are checked here and read when wanted."""

    def __init__(
        self, model: str, rows: Path, backgrounds: Sequence[str], game: Game, reading: Reading
    ) -> None:
        dialect = _dialect(reading, {Path(f).suffix.lower() for f in (str(rows), *backgrounds)})
        if game.weights and not backgrounds:
            raise InputError("--weights names a column of the background. Pass --background too.")
        self.model_name, self._y, self._weights = model, game.y, game.weights
        self.model = load_model(model, allow_pickle=reading.allow_pickle, trust=reading.trust or ())
        schema, measures = schema_of(self.model), [name for name in (game.y, game.weights) if name]
        self._aside = [name for name in measures if name not in schema.names]
        self._expected = Expectations(
            schema,
            dialect,
            reading.categorical or (),
            reading.ignore or (),
            reading.index,
            measures,
        )
        self.file = TableFile(rows, self._expected)
        self._seen = dict.fromkeys(self.file.names)
        for name in filter(None, (reading.index, game.y)):
            _require(name, self.file, self._expected)
        self.players = [name for name in self.file.columns if name not in self._aside]
        self.backgrounds = [self._background(name) for name in backgrounds]
        for name in (*(reading.ignore or ()), *(reading.categorical or ())):
            choose("column", name, self._seen)

    def whole(self) -> Rows:
        return self._as_rows(self.file.whole())

    def blocks(self, size: int) -> Iterator[Rows]:
        return map(self._as_rows, self.file.blocks(size))

    def target(self, text: str | None) -> object:
        """The class or the output's position that `text` spells."""
        if text is None:
            return None
        if classes := adapt(self.model).classes:
            spelled = {str(label).casefold(): label for label in classes}
            spelled |= {f"{label:g}": label for label in classes if isinstance(label, float)}
            spelled |= {str(label): label for label in classes}
            if text in spelled or text.casefold() in spelled:
                return spelled.get(text, spelled.get(text.casefold()))
        return int(text) if text.isdecimal() else text

    def _as_rows(self, table: pd.DataFrame) -> Rows:
        return table[self.players], table[self._y] if self._y else None

    def _background(self, name: str) -> Background:
        path = Path(name).expanduser()
        from_code = is_reference(name) and not path.exists()
        if from_code or path.suffix.lower() == ".json":
            if self._weights:
                raise InputError(f"--weights needs a table file as background, not {name!r}.")
            return as_background(import_object(name)) if from_code else _read_gaussian(path)
        file = TableFile(path, self._expected, like=self.players)
        self._seen |= dict.fromkeys(file.names)
        if self._weights:
            _require(self._weights, file, self._expected)
        table = file.whole()
        weights = table[self._weights] if self._weights else None
        return Background(table.drop(columns=self._aside, errors="ignore"), weights)


def _dialect(reading: Reading, suffixes: set[str]) -> Dialect:
    if reading.sheet is not None and suffixes.isdisjoint(WORKBOOKS):
        raise InputError("--sheet picks from a workbook, and no file here is one. Drop it.")
    if (reading.decimal or reading.spaces or reading.encoding) and suffixes.issubset(PARQUET):
        raise InputError("--decimal, --spaces and --encoding do not apply to Parquet. Drop them.")
    encoding = reading.encoding or "utf8"
    codec = "utf-8-sig" if key(encoding) in ("utf8", "utf-8") else encoding
    mark = {"point": ".", "comma": ",", None: None}[reading.decimal]
    return Dialect(codec, mark, reading.sheet, reading.spaces)


def _require(name: str, file: TableFile, expected: Expectations) -> None:
    choose(f"column of {str(file.path)!r}:", name, dict.fromkeys(file.names))
    if name in expected.ignored or (name == expected.index and name in expected.measures):
        raise InputError(f"Two options each set the use of the column {name!r}. Drop one.")


def _read_gaussian(path: Path) -> Gaussian:
    try:
        content = json.loads(path.read_bytes())
        if (names := content.pop("columns", None)) is not None:
            content["mean"] = pd.Series(content["mean"], index=names)
        return Gaussian(**content)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"Could not read the population {str(path)!r} ({error}). It must hold "
            '{"mean": [...], "cov": [[...], ...]}, and may name the "columns".'
        ) from error
