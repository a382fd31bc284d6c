"""A model that is given an offset with each row: a `base_margin`, `init_score` or log exposure."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from apportion.data.cells import Cells
from apportion.data.table import Table
from apportion.errors import InputError, argument
from apportion.exact.linear import LinearModel
from apportion.game import Floats
from apportion.models.base import Adapter, Parsed, own_sources
from apportion.models.combining import combined

OffsetOption: TypeAlias = Hashable | Sequence[Hashable]


class _Inputs(NamedTuple):
    table: Any
    offset: Floats


class OffsetAdapter(Adapter):
    """The offset's columns follow the model's own inputs, and are players like them."""

    def __init__(self, model: Adapter, offset: OffsetOption) -> None:
        super().__init__(model.outermost)
        if not model.takes_offset:
            raise InputError(
                f"{model.name} is not known to take an offset. Leave {argument('offset')} out, and "
                "explain a function that reads the column and applies it."
            )
        self._model, self.name = model, model.name
        self.offset = tuple(offset) if isinstance(offset, list) else (offset,)
        self.features, self.width, self.raw_name = model.features, model.width, model.raw_name
        self.classes, self.labels = model.classes, model.labels
        if len(self.offset) != model.raw_width:
            raise InputError(
                f"{model.name} has {model.raw_width} raw score(s), so {argument('offset')} must "
                f"name as many columns, not {offset!r}."
            )

    def gives(self, method: str) -> bool:
        linked = self.linked_method
        # The user's own rule for labels takes no offset.
        has_labels = self.classes is not None and self._model.labeller is None
        return method in ("raw", linked) or (linked != "raw" and has_labels)

    @property
    def without_offset(self) -> Adapter:
        return self._model

    @property
    def linked_method(self) -> str:
        return self._model.linked_method

    def from_raw(self, method: str, raw: Floats) -> Floats:
        return self._model.from_raw(method, raw)

    def native(self, table: Table) -> _Inputs:
        own = range(len(table.columns) - len(self.offset))
        offset = table.select(range(len(own), len(table.columns))).numbers()
        if not np.isfinite(offset).all():
            raise InputError(
                f"The offset {self.offset[0]!r} holds a missing or infinite number. Give every "
                "row and every background row a finite one."
            )
        return _Inputs(self._model.native(table.select(own)), offset)

    def compute(self, method: str, table: _Inputs) -> Any:
        return self._model.compute_with_offset(method, *table)

    def parse(self) -> Parsed | None:
        if (parsed := self._model.parse_with_offset()) is None:
            return None
        each, last = np.eye(len(self.offset)), own_sources(np.arange(-len(self.offset), 0))
        added = Parsed(LinearModel(each), np.zeros(len(each)), attrgetter("offset"), last)
        own = replace(parsed, encode=partial(_encode, parsed.encode))
        return combined([own, added], np.vstack([each, each]))

    def unused_inputs(self) -> set[int]:
        return self._model.unused_inputs()

    def category_inputs(self) -> set[int]:
        return self._model.category_inputs()

    def spelled(self, column: object) -> str:
        return self._model.spelled(column)


def _encode(encode: Callable[[Any], Cells], inputs: _Inputs) -> Cells:
    return encode(inputs.table)
