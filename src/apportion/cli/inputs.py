"""From the files that a command names to the library's model, rows, backgrounds and game."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import apportion as ap
from apportion.cli.objects import build, import_object, is_reference
from apportion.cli.reading.grid import Dialect, key
from apportion.cli.reading.models import load_model
from apportion.cli.reading.schema import schema_of
from apportion.cli.reading.tables import TableReader
from apportion.errors import InputError, choose, listing
from apportion.tables.models import adapt


class Inputs:
    """A model and its rows. The arguments are the options of the same names."""

    def __init__(
        self,
        model: str,
        rows: Path,
        backgrounds: Sequence[str] = (),
        *,
        allow_pickle: bool = False,
        trust: Sequence[str] | None = None,
        index: str | None = None,
        ignore: Sequence[str] | None = None,
        categorical: Sequence[str] | None = None,
        y: str | None = None,
        weights: str | None = None,
        decimal: str | None = None,
        spaces: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> None:
        suffixes = {Path(file).suffix.lower() for file in (str(rows), *backgrounds)}
        if sheet is not None and not suffixes & {".xlsx", ".xlsm"}:
            raise InputError("--sheet picks from a workbook, and no file here is one. Drop it.")
        if (decimal or spaces or encoding) and suffixes <= {".parquet", ".pq"}:
            raise InputError(
                "--decimal, --spaces and --encoding do not apply to Parquet. Drop them."
            )
        if weights and not backgrounds:
            raise InputError("--weights names a column of the background. Pass --background too.")
        self.model = load_model(model, allow_pickle=allow_pickle, trust=trust or ())
        mark = {"point": ".", "comma": ",", None: None}[decimal]
        codec = "utf-8-sig" if key(encoding or "utf8") in ("utf8", "utf-8") else str(encoding)
        self._weights = weights
        self._reader = TableReader(
            schema_of(self.model),
            Dialect(codec, mark, sheet, spaces),
            categorical or (),
            ignore or (),
            index,
            [name for name in (y, weights) if name],
        )
        table, names = self._reader.read(rows)
        self._seen = dict.fromkeys(names)
        for name in filter(None, (index, y)):
            choose(f"column of {str(rows)!r}:", name, self._seen)
        self.y = table[y] if y else None
        self.rows = self._players_of(table)
        self.backgrounds = [self._background(name) for name in backgrounds]
        for name in (*(ignore or ()), *(categorical or ())):
            choose("column", name, self._seen)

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

    def _background(self, name: str) -> Any:
        path = Path(name).expanduser()
        from_code = is_reference(name) and not path.exists()
        if from_code or path.suffix.lower() == ".json":
            if self._weights:
                raise InputError(f"--weights needs a table file as background, not {name!r}.")
            return import_object(name) if from_code else _read_gaussian(path)
        table, names = self._reader.read(path, like=list(self.rows))
        self._seen |= dict.fromkeys(names)
        if not self._weights:
            return self._players_of(table)
        choose(f"column of {name!r}:", self._weights, dict.fromkeys(names))
        return ap.Background(self._players_of(table), table[self._weights])

    def _players_of(self, table: pd.DataFrame) -> pd.DataFrame:
        reader = self._reader
        aside = [name for name in reader.measures if name not in reader.schema.names]
        return table.drop(columns=aside, errors="ignore")


def as_groups(texts: Sequence[str] | None) -> dict[str, list[str]] | None:
    groups: dict[str, list[str]] = {}
    for text in texts or ():
        name, _, columns = text.partition("=")
        if not (name and columns) or name in groups:
            raise InputError(
                f"--group takes a new name and its columns, as in car=make,age, not {text!r}."
            )
        groups[name] = as_columns(columns)
    return groups or None


def as_columns(text: str) -> list[str]:
    """Names between commas. One that holds a comma is quoted, as in a CSV."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]


def as_absence(
    text: str, sampler: str | None, order: Sequence[str] | None, confounded: bool
) -> Any:
    given: dict[str, Any] = {}
    if sampler is not None:
        given["method"] = build("--sampler", sampler, {})
    if order:
        given["order"] = [as_columns(stage) for stage in order]
    if confounded:
        given["confounded"] = True
    name = rule_name(text)
    takes = {"causal": set(given), "conditional": {"method"}}.get(name, set())
    if idle := [
        "--sampler" if option == "method" else f"--{option}" for option in given.keys() - takes
    ]:
        raise InputError(
            f"--absence {text} does not use {listing(sorted(idle))}. Drop it, or pass --absence "
            f"{'conditional or ' * (idle == ['--sampler'])}causal."
        )
    if name == "causal" and text.strip().lower() == name and not order:
        raise InputError("The causal game needs an order: --order a,b --order c, causes first.")
    makers: dict[str, Any] = {"local": ap.Local, "conditional": ap.Conditional, "causal": ap.Causal}
    return build("--absence", text, makers, **given)


def rule_name(text: str) -> str:
    return text.partition("(")[0].strip().lower()


def as_scale(text: str) -> Any:
    return build("--scale", text, {"decision": ap.Decision})


def _read_gaussian(path: Path) -> Any:
    try:
        content = json.loads(path.read_bytes())
        if (names := content.pop("columns", None)) is not None:
            content["mean"] = pd.Series(content["mean"], index=names)
        return ap.Gaussian(**content)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"Could not read the population {str(path)!r} ({error}). It must hold "
            '{"mean": [...], "cov": [[...], ...]}, and may name the "columns".'
        ) from error
