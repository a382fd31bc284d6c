"""Noticing that a model was fitted again, so that what was prepared from it is dropped."""

from collections.abc import Iterator
from types import MethodType
from typing import Any

import numpy as np

# A longer list holds an ensemble's members, and a refit replaces or lengthens it.
_MOST_ITEMS = 16


class FittedState:
    """The objects that a model holds, by identity: fitting replaces them.

    An edit in place, such as more boosting rounds, is left to the check against the model's output.
    """

    def __init__(self, model: Any) -> None:
        self._parts = list(_parts_of(model, set()))  # held, so that their ids are not reused

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FittedState) and self._ids() == other._ids()

    def _ids(self) -> list[int | str]:
        return [part if isinstance(part, str) else id(part) for part in self._parts]


def _parts_of(part: Any, seen: set[int]) -> Iterator[Any]:
    """Lists and arrays of names are left out, since predicting may make new ones."""
    is_names = isinstance(part, np.ndarray) and part.dtype.hasobject
    if is_names or isinstance(part, int | float | str | dict | None) or id(part) in seen:
        return
    seen.add(id(part))
    if isinstance(part, list | tuple):
        inner = part[-1:] if len(part) > _MOST_ITEMS else part
    elif isinstance(part, MethodType):
        inner = [part.__self__]
    else:
        yield part
        if any(kind.__name__ == "CatBoost" for kind in type(part).__mro__) and part.is_fitted():
            yield part.get_metadata().get("model_guid", "")  # it is fitted again in place
        is_model = hasattr(type(part), "fit") or hasattr(type(part), "predict")
        inner = list(getattr(part, "__dict__", {}).values()) if is_model else []
    for item in inner:
        yield from _parts_of(item, seen)
