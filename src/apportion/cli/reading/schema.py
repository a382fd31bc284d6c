"""What a model knows of its columns, which a CSV cannot say: their names and their categories."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from math import comb
from typing import Any, NamedTuple

import pandas as pd

from apportion.models import adapt

MOST_PLACINGS = 100_000


class Categories(NamedTuple):
    levels: list[Any] | None  # None where the model does not list them
    declared: bool  # whether the model needs pandas' category dtype, with these levels in order


@dataclass(frozen=True)
class Schema:
    names: tuple[str, ...] = ()  # of the model's columns; empty if it has none
    unused: frozenset[str] = frozenset()  # accepted, and then dropped
    # By the column's name, or by its position where the model has no names.
    categories: dict[str | int, Categories] = field(default_factory=dict)
    # Whether the model's other columns must be numbers.
    numeric: bool = False

    def spelled(self, name: str) -> str:
        """LightGBM stores spaces as underscores."""
        return name if name in self._names else name.replace(" ", "_")

    def reads(self, name: str) -> bool:
        own = self.spelled(name)
        return not self.names or (own in self._names and own not in self.unused)

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.names)


def schema_of(model: Any) -> Schema:
    adapted = adapt(model)
    names = adapted.features or ()
    unused = frozenset(names[position] for position in adapted.unused_inputs() if names)
    categories = dict(_categories(model, names))
    return Schema(names, unused, categories, _library(model) in _BOOSTERS)


def _categories(part: Any, columns: Sequence[Any]) -> Iterator[tuple[Any, Categories]]:
    """The categories known to `part`, or to the estimators inside it, which is given `columns`."""
    if reader := _BOOSTERS.get(_library(part)):
        names = adapt(part).features
        yield from ((names[i] if names else i, found) for i, found in reader(part).items())
    elif steps := getattr(part, "steps", None):
        for _, step in steps:
            yield from _categories(step, columns)
    elif branches := getattr(part, "transformers_", None):
        for _, branch, selection in branches:
            yield from _categories(
                branch, _selected(getattr(part, "feature_names_in_", ()), selection)
            )
    elif (lists := getattr(part, "categories_", None)) is not None:
        # An encoder behind an imputer is given an array, so its columns are the branch's.
        own = list(getattr(part, "feature_names_in_", columns))
        for name, levels in zip(own, lists, strict=True) if len(own) == len(lists) else ():
            yield name, Categories([x for x in levels.tolist() if not pd.isna(x)], False)
    else:
        # A search, a frozen estimator, and histogram boosting's own encoder.
        for name in ("best_estimator_", "estimator", "_preprocessor"):
            if (inner := getattr(part, name, None)) is not None:
                yield from _categories(inner, columns)
                break


def _selected(names: Sequence[str], selection: Any) -> list[str]:
    """The names behind a ColumnTransformer's selection: names, positions, flags or a slice."""
    columns = pd.Series(list(names), index=list(names), dtype=object)
    chosen = [selection] if isinstance(selection, str | int) else selection
    sample = [chosen.start, chosen.stop] if isinstance(chosen, slice) else chosen
    by_name = any(isinstance(entry, str) for entry in sample)
    return list((columns.loc if by_name else columns.iloc)[chosen]) if len(columns) else []


def _of_xgboost(model: Any) -> dict[int, Categories]:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    positions = [i for i, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    # Before 3.1, XGBoost keeps the codes of categories and not their names.
    if not (positions and hasattr(booster, "get_categories")):
        return dict.fromkeys(positions, Categories(None, True))
    stored = booster.get_categories(export_to_arrow=True)
    lists = {} if stored.empty() else dict(enumerate(entry for _, entry in stored.to_arrow()))
    return {i: Categories(lists[i].to_pylist() if lists.get(i) else None, True) for i in positions}


def _of_lightgbm(model: Any) -> dict[int, Categories]:
    """It keeps lists of categories in the columns' order, without saying whose they are."""
    booster = getattr(model, "booster_", model)
    text, lists = booster.model_to_string(num_iteration=1), booster.pandas_categorical or []
    listed = re.search(r"\[categorical_feature: (.*)\]", text)
    positions = sorted(json.loads(f"[{listed[1]}]")) if listed else []
    if len(positions) < len(lists):
        # Ordered categories are split as numbers, so only the range of their codes shows them.
        ranges = text.partition("feature_infos=")[2].partition("\n")[0].split()
        spans = [f"[0:{len(levels) - 1}]" for levels in lists]
        candidates = [i for i, span in enumerate(ranges) if i in positions or span in spans]
        if comb(len(candidates), len(lists)) > MOST_PLACINGS:
            return {}
        fitting = [
            list(chosen)
            for chosen in combinations(candidates, len(lists))
            if set(positions) <= set(chosen)
            and all(i in positions or ranges[i] == s for i, s in zip(chosen, spans, strict=True))
        ]
        positions = fitting[0] if len(fitting) == 1 else []
    if len(positions) != len(lists):
        return {}
    return {i: Categories(levels, True) for i, levels in zip(positions, lists, strict=True)}


def _of_catboost(model: Any) -> dict[int, Categories]:
    positions = [*model.get_cat_feature_indices(), *model.get_text_feature_indices()]
    return dict.fromkeys(positions, Categories(None, False))


def _library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


_BOOSTERS = {"xgboost": _of_xgboost, "lightgbm": _of_lightgbm, "catboost": _of_catboost}
