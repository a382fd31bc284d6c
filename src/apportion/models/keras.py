"""Keras models on any back end, called through their own `predict`."""

from typing import Any

import keras

from apportion.data.table import Table
from apportion.models.base import Adapter
from apportion.models.registry import register


@register(keras.Model)
class KerasAdapter(Adapter):
    is_positional = True

    def native(self, table: Table) -> Any:
        return table.numbers()

    def compute(self, method: str, table: Any) -> Any:
        return self.subject.predict(table, batch_size=len(table), verbose=0)
