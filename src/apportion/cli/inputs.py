"""From the files that a command names to the library's model, rows and backgrounds."""

import json
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from apportion.cli.objects import import_object, is_reference
from apportion.cli.options import GameArguments, ReadingArguments
from apportion.cli.reading.columns import as_text
from apportion.cli.reading.schema import ModelColumns
from apportion.cli.reading.tables import PARQUET, WORKBOOKS, TableFile
from apportion.data.background import Background, Gaussian, as_background
from apportion.errors import InputError, choose, listing
from apportion.models import adapt
from apportion.models.files import load_model
from apportion.models.offsets import OffsetAdapter

RowsAndOutcomes: TypeAlias = tuple[pd.DataFrame, pd.Series | None]


class CommandInputs:
    """A model, its backgrounds, and its rows, which are checked here and read when wanted."""

    def __init__(
        self,
        model: str,
        rows: Path,
        backgrounds: Sequence[str],
        game: GameArguments,
        reading: ReadingArguments,
    ) -> None:
        _check_options(reading, {Path(f).suffix.lower() for f in (str(rows), *backgrounds)})
        if game.weights and not backgrounds:
            raise InputError("--weights names a column of the background. Pass --background too.")
        self.model_name, self._y, self._weights = model, game.y, game.weights
        if _is_code(model):
            self.model = import_object(model)
        else:
            path, trust = Path(model).expanduser(), reading.trust or ()
            self.model = load_model(path, allow_pickle=reading.allow_pickle, trust=trust)
        self.adapter = adapt(self.model)
        schema = ModelColumns.of(self.adapter)
        if game.offset:
            self.adapter = OffsetAdapter(self.adapter, game.offset)
        measures = [name for name in (game.y, game.weights) if name]
        self._aside = [name for name in measures if name not in schema.names]
        measures += game.offset or ()
        self.file = TableFile(rows, schema, reading, measures)
        self.players = [name for name in self.file.converters if name not in self._aside]
        sources = [
            _population(name, game.weights)
            or TableFile(Path(name), schema, reading, measures, self.players)
            for name in backgrounds
        ]
        files = [source for source in (self.file, *sources) if isinstance(source, TableFile)]
        seen = dict.fromkeys(name for file in files for name in file.names)
        for name in (*(reading.ignore or ()), *(reading.categorical or ())):
            choose("column", name, seen)
        needs = [(self.file, reading.index), (self.file, game.y)]
        for file, column in needs + [(file, game.weights) for file in files[1:]]:
            if column:
                choose(f"column of {file.name}:", column, dict.fromkeys(file.names))
                if column not in file.columns or (column == reading.index and column in measures):
                    raise InputError(f"Two options each set the use of {column!r}. Drop one.")
        self._reconcile(sources, files)
        self.backgrounds = list(map(self._background, sources))

    def whole(self) -> RowsAndOutcomes:
        return self._as_rows(self.file.whole())

    def blocks(self, size: int) -> Iterator[RowsAndOutcomes]:
        return map(self._as_rows, self.file.blocks(size))

    def target(self, text: str | None) -> object:
        """The class or the output's position that `text` spells."""
        if text is None:
            return None
        if classes := self.adapter.classes:
            spelled = {str(label).casefold(): label for label in classes}
            spelled |= {f"{label:g}": label for label in classes if isinstance(label, float)}
            spelled |= {str(label): label for label in classes}
            if text in spelled or text.casefold() in spelled:
                return spelled.get(text, spelled.get(text.casefold()))
        return int(text) if text.isdecimal() else text

    def _as_rows(self, table: pd.DataFrame) -> RowsAndOutcomes:
        return table[self.players], table[self._y] if self._y else None

    def _reconcile(self, sources: list[TableFile | Background], files: list[TableFile]) -> None:
        """The files need not agree on a column that the model never reads."""
        unread = [name for name in self.players if not self.file.columns[name].used]
        held = [set(file.columns) for file in files]
        for table in (source.table for source in sources if isinstance(source, Background)):
            # One with no names and as many columns as the rows matches them by position.
            if table.container.named or len(table.names) < len(self.players):
                held.append(set(map(str, table.names)))
        if lacking := [name for name in unread if any(name not in names for names in held)]:
            text = f"{listing(lacking)}, which the model does not read and the background lacks"
            warnings.warn(f"Left out {text}.", stacklevel=1)
            self.players = [name for name in self.players if name not in lacking]
        for file in files:
            for name in [name for name in file.converters if not file.columns[name].used]:
                if name not in self.players:
                    del file.converters[name]
                elif len({each.columns[name].numeric for each in files}) > 1:
                    file.converters[name] = lambda cells: as_text(cells).fillna("")

    def _background(self, source: TableFile | Background) -> Background:
        if isinstance(source, Background):
            return source
        table = source.whole()
        weights = table[self._weights] if self._weights else None
        return Background(table.drop(columns=self._aside, errors="ignore"), weights)


def _check_options(reading: ReadingArguments, suffixes: set[str]) -> None:
    if reading.sheet is not None and suffixes.isdisjoint(WORKBOOKS):
        raise InputError("--sheet picks from a workbook, and no file here is one. Drop it.")
    if (reading.decimal or reading.spaces or reading.encoding) and suffixes.issubset(PARQUET):
        raise InputError("--decimal, --spaces and --encoding do not apply to Parquet. Drop them.")


def _is_code(name: str) -> bool:
    return is_reference(name) and not Path(name).expanduser().exists()


def _population(name: str, weights: str | None) -> Background | None:
    """The background that `name` gives, unless that is a table file."""
    path, from_code = Path(name).expanduser(), _is_code(name)
    if not from_code and path.suffix.lower() != ".json":
        return None
    if weights:
        raise InputError(f"--weights needs a table file as background, not {name!r}.")
    return as_background(import_object(name)) if from_code else _read_gaussian(path)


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
