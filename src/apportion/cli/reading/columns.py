"""Each column's type, decided from the whole file's census and from what the model expects."""

import re
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from apportion.cli.reading.cells import FLAGS, MISSING, Census, Kind, TypedCensus, is_among
from apportion.cli.reading.grid import Grid, plain
from apportion.cli.reading.schema import Categories
from apportion.errors import InputError, listing

# From one batch's cells to its values, whose dtype is the same for every batch.
Reader: TypeAlias = Callable[[Any], Any]


def stripped(cells: pa.Array) -> pd.Series:
    return as_text(cells, strip=True, missing=frozenset())


def as_text(cells: pa.Array, strip: bool, missing: frozenset[str]) -> pd.Series:
    """Equal cells share one string."""
    coded = (pc.utf8_trim_whitespace(cells) if strip else cells).dictionary_encode()
    words = coded.dictionary.to_numpy(zero_copy_only=False)
    words[is_among(coded.dictionary, missing).to_numpy(zero_copy_only=False)] = np.nan
    return pd.Series(words[coded.indices.to_numpy()], dtype=object)


def text_reader(
    grid: Grid, name: str, census: Census, spaces: str | None, missing: frozenset[str] = MISSING
) -> Reader:
    """Text whose categories the model does not list, so that only the file can be checked."""
    if spaces is None and (padded := census.first(Kind.PADDED)):
        raise InputError(
            f"{grid.at(padded.line, name)}: {padded.cell!r} has spaces around it, and the model "
            "does not say whether it was trained with them. Pass --spaces strip or --spaces keep."
        )
    reader = partial(as_text, strip=spaces == "strip", missing=missing)
    distinct = _words(reader, census)
    counts = Counter(map(str.casefold, distinct))
    if alike := sorted((x for x in distinct if counts[x.casefold()] > 1), key=str.casefold):
        warnings.warn(
            f"{grid.name}, column {name!r}: {listing(alike, 4)} differ only in case, and are "
            "read as separate categories.",
            stacklevel=1,
        )
    return reader


def category_reader(text: Reader, census: Census) -> Reader:
    """Whole numbers become categories of numbers."""
    words = _words(text, census)
    parse = int if all(re.fullmatch(r"0|-?[1-9]\d{0,14}", word) for word in words) else str
    words.sort(key=parse)
    known, dtype = pd.Index(words, dtype=object), pd.CategoricalDtype(list(map(parse, words)))
    return lambda cells: pd.Categorical.from_codes(known.get_indexer(text(cells)), dtype=dtype)


def flag_reader(census: Census) -> Reader | None:
    """For a column of true and false, with or without gaps."""
    if not (census.first(Kind.FLAG) and all(k & (Kind.FLAG | Kind.MISSING) for k in census.kinds)):
        return None
    gaps = census.first(Kind.MISSING) is not None

    def read(cells: pa.Array) -> np.ndarray:
        flags = is_among(cells, ["true"]).to_numpy(zero_copy_only=False)
        return np.where(is_among(cells, MISSING).to_numpy(False), np.nan, flags) if gaps else flags

    return read


def typed_reader(
    grid: Grid, name: str, census: TypedCensus, known: Categories | None, categorical: bool
) -> Reader:
    dtype = census.dtype
    if known and known.declared and pd.api.types.is_string_dtype(dtype):
        raise unknown_codes(grid, name)
    if known and not known.declared:
        return lambda cells: cells.astype(dtype).astype(str)
    if isinstance(dtype, pd.CategoricalDtype):
        # `astype` takes the same categories in another order for the same dtype.
        return lambda cells: cells.cat.set_categories(dtype.categories)
    if categorical:
        levels = pd.Series(list(census.distinct), dtype=dtype).astype("category").dtype
        return lambda cells: cells.astype(dtype).astype(levels)
    return lambda cells: cells.astype(dtype)


def level_reader(grid: Grid, name: str, distinct: dict[Any, int], known: Categories) -> Reader:
    """Each cell as the model's own category, whatever its case, its spacing or its type."""
    levels = known.levels or []
    exact = {str(level): level for level in levels}
    counts = Counter(map(_level_key, levels))
    loose = {_level_key(level): level for level in levels if counts[_level_key(level)] == 1}
    numeric = bool(levels) and not any(isinstance(level, str) for level in levels)
    found: list[Any] = []
    unseen: list[Any] = []
    for cell, line in distinct.items():
        number = _level_key(cell)
        level = None if cell is None else exact.get(str(cell), loose.get(number))
        if level is None and str(cell).strip().lower() not in MISSING:
            if numeric and (isinstance(number, str) or type(levels[0])(number) != number):
                raise InputError(
                    f"{grid.at(line, name)}: the model's categories are {listing(levels)}, not "
                    f"{cell!r}. Correct it."
                )
            level = type(levels[0])(number) if numeric else str(cell)
            unseen.append(level)
        found.append(np.nan if level is None else level)
    if unseen:
        warnings.warn(
            f"{grid.name}, column {name!r}: the model never saw {listing(unseen, 4)}. It knows "
            f"{listing(levels)}.",
            stacklevel=1,
        )
    values = pd.Series(found)
    if known.declared:
        values = values.astype(pd.CategoricalDtype(list(dict.fromkeys([*levels, *unseen]))))
    spellings = pd.Index(list(distinct), dtype=object)
    gap = list(distinct).index(None) if None in distinct else -1

    def read(cells: Any) -> pd.Series:
        codes, own = pd.factorize(cells if grid.typed else cells.to_pandas())
        places = spellings.get_indexer(own.astype(object))
        return values.take(np.append(places, gap)[codes])

    return read


def unknown_codes(grid: Grid, name: str) -> InputError:
    return InputError(
        f"{grid.name}, column {name!r}, holds text, and the model keeps only the codes of its "
        "categories. Write the codes, or use a Parquet file with the training categories."
    )


def _words(text: Reader, census: Census) -> list[str]:
    return text(pa.array(list(census.distinct), pa.string())).dropna().unique().tolist()


def _level_key(level: object) -> str | float:
    """Equal for 2, "2" and "2,0", and for "Self-employed" and " self-employed"."""
    text = plain(level)
    try:
        number = float(FLAGS.get(text, text.replace(",", ".")))
    except ValueError:
        return text
    return number if np.isfinite(number) else text
