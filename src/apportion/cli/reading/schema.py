"""What a model knows of its columns, which a CSV cannot say: their names and their categories."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from apportion.models.base import Adapter, KnownCategories, Unreadable, parsing


@dataclass(frozen=True)
class ModelColumns:
    names: tuple[str, ...] = ()  # empty if the model has none
    unused: set[int] = field(default_factory=set)  # accepted, and then dropped
    categories: dict[int, KnownCategories] = field(default_factory=dict)
    takes_text: bool = True  # outside its categories
    takes_any_columns: bool = False
    spelled: Callable[[object], str] = str

    @classmethod
    def of(cls, model: Adapter) -> Self:
        unused, categories = set(), {}
        with suppress(Unreadable), parsing():
            unused = model.unused_inputs()
        with suppress(Unreadable), parsing():
            categories = model.categories()
        takes = model.takes_text, model.takes_any_columns
        return cls(model.features or (), unused, categories, *takes, model.spelled)

    def position(self, name: str) -> int:
        """Among the model's inputs, or -1."""
        return self._positions.get(name, self._positions.get(self.spelled(name), -1))

    def reads(self, name: str) -> bool:
        if (position := self.position(name)) < 0:
            return self.takes_any_columns or not self.names
        return position not in self.unused

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}
