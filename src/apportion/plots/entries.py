"""The rows' own entries, as plots and pages show them."""

import re
from typing import TYPE_CHECKING

import numpy as np

from apportion.game import Floats, Ints, Label
from apportion.tables.result import TableExplanation

if TYPE_CHECKING:
    import pandas as pd

OTHERS, MISSING = "(others)", "(missing)"
MOST_ONE_HOT_COLUMNS = 500


def entries_of(table: TableExplanation, player: Label) -> "pd.Series | None":
    """A player's entry in each row. A one-hot group has the name of its column that is set."""
    import pandas as pd

    if (column := table.column_of(player)) is not None:
        return column
    names = table.manifest.details["groups"][str(player)]
    if not 0 < len(names) <= MOST_ONE_HOT_COLUMNS:
        return None
    codes = np.full(len(table.index), len(names))
    for position, name in enumerate(names):
        member = table.column_of(name)
        if member is None or member.dtype.kind not in "biuf" or not member.isin([0, 1]).all():
            return None
        is_set = member.to_numpy() == 1
        if (codes[is_set] < len(names)).any():
            return None
        codes[is_set] = position
    levels = np.array([*map(str, names), "(none)"], dtype=object)
    return pd.Series(pd.Categorical(levels[codes]), table.index, name=player)


def format_entry(entry: object) -> str:
    """An entry or a row's label as it would be typed: a year or a code has no separators."""
    import pandas as pd

    if isinstance(entry, tuple):
        return ", ".join(map(format_entry, entry))
    if pd.isna(entry) is True:
        return "missing"
    if isinstance(entry, float | np.floating):
        if 1e3 <= (size := abs(float(entry))) < 1e15:
            return f"{entry:.2f}".rstrip("0").rstrip(".")
        if 1e-9 < size < 1e3:
            return np.format_float_positional(entry, 4, fractional=False, trim="-")
        return f"{entry:z.4g}"
    if isinstance(entry, pd.Timestamp | pd.Timedelta):
        return re.sub(r" 00:00:00([+-]\d\d:\d\d)?$", "", str(entry))
    return str(entry)


def shortened(text: str, most: int) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    head = (most - 1) // 2
    return text if len(text) <= most else f"{text[:head]}…{text[head + 1 - most :]}"


def is_categorical(column: "pd.Series") -> bool:
    return column.dtype.kind not in "iufmM"


def as_numbers(column: "pd.Series") -> Floats:
    """Times and durations count days, as matplotlib's dates do. A zone's times are its clocks'."""
    import pandas as pd
    from matplotlib.dates import date2num

    if column.dtype.kind == "M":
        return date2num(column.dt.tz_localize(None).to_numpy())
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    return column.to_numpy(np.float64, copy=True, na_value=np.nan)


def levels_of(
    column: "pd.Series", most: int, weights: Floats | None = None
) -> tuple[Ints, list[str]]:
    """Each row's category, and their names. Past `most`, those of least weight are merged."""
    import pandas as pd

    categories = pd.Categorical(column).remove_unused_categories()
    codes, names = categories.codes, list(map(format_entry, categories.categories))
    totals = np.bincount(codes + 1, weights, len(names) + 1)[1:]
    kept = np.sort(np.argsort(-totals, kind="stable")[: most - (len(names) > most)])
    numbers = pd.to_numeric([names[k] for k in kept], errors="coerce")
    if not categories.ordered and not np.isnan(numbers).any():
        kept = kept[np.argsort(numbers)]  # "2" before "10"
    shown = [names[k] for k in kept] + [OTHERS] * (len(kept) < len(names))
    positions = np.append(np.full(len(names), len(kept)), len(shown))
    positions[kept] = np.arange(len(kept))
    return positions[codes], shown + [MISSING] * bool((codes < 0).any())
