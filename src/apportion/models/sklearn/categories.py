"""The categories that fitted encoders hold."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from apportion.models.base import KnownCategories


def encoder_categories(step: Any, columns: Sequence[str]) -> Iterator[tuple[str, KnownCategories]]:
    """By column, those of a transformer that is given `columns`, or of the ones inside it."""
    own = list(getattr(step, "feature_names_in_", columns))
    for _, inner in getattr(step, "steps", ()):
        yield from encoder_categories(inner, columns)
    for _, branch, selection in getattr(step, "transformers_", ()):
        yield from encoder_categories(
            branch, _selected(getattr(step, "feature_names_in_", ()), selection)
        )
    # An encoder behind an imputer is given an array, so its columns are the branch's.
    if len(lists := getattr(step, "categories_", ())) == len(own):
        for name, levels in zip(own, lists, strict=True):
            yield name, KnownCategories([x for x in levels.tolist() if not pd.isna(x)], False)


def _selected(names: Sequence[str], selection: Any) -> list[str]:
    """The names behind a ColumnTransformer's selection: names, positions, flags or a slice."""
    columns = pd.Series(list(names), index=list(names), dtype=object)
    chosen = [selection] if isinstance(selection, str | int) else selection
    sample = [chosen.start, chosen.stop] if isinstance(chosen, slice) else chosen
    by_name = any(isinstance(entry, str) for entry in sample)
    return list((columns.loc if by_name else columns.iloc)[chosen]) if len(columns) else []
