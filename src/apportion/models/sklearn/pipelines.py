"""A Pipeline: transforms, then a model whose inputs are traced back to the original columns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from apportion.data.table import Table
from apportion.game import Floats
from apportion.models.base import Adapter, KnownCategories, Link, Parsed, Unreadable, own_sources
from apportion.models.plain import UnparsedAdapter, inputs_of
from apportion.models.sklearn.calls import ThreadedAdapter
from apportion.models.sklearn.categories import encoder_categories
from apportion.models.sklearn.lineage import (
    Sources,
    StepRule,
    encoded_inputs,
    guessed,
    known,
    trace,
    transforms_of,
    unchanged,
)
from apportion.models.sklearn.records import transform_records


class _Transformed(NamedTuple):
    table: Any


class PipelineAdapter(ThreadedAdapter):
    def __init__(self, subject: Any, last: Adapter) -> None:
        super().__init__(subject)
        self.name = f"Pipeline of {last.name}"
        self.last, self.steps = last, transforms_of(subject.steps[:-1])
        self.classes, self.labels, self.raw_name = last.classes, last.labels, last.raw_name
        self.is_estimator = last.is_estimator
        self.takes_offset, self.raw_width = last.takes_offset, last.raw_width
        self.features, self.width = (
            inputs_of(self.steps[0]) if self.steps else (last.features, last.width)
        )
        self.labeller = last.labeller and UnparsedAdapter(self)

    def gives(self, method: str) -> bool:
        return self.last.gives(method)

    def compute(self, method: str, table: Any) -> Any:
        return self.last.compute(method, self._transform(table))

    def compute_with_offset(self, method: str, table: Any, offset: Floats) -> Any:
        return self.last.compute_with_offset(method, self._transform(table), offset)

    def link(self, method: str) -> Link | None:
        link = self.last.link(method)
        return link and link._replace(scores=self._ending_in(link.scores))

    def with_log_odds(self) -> Adapter:
        return self._ending_in(self.last.with_log_odds())

    def _ending_in(self, last: Adapter) -> Adapter:
        if last is self.last:
            return self
        other = PipelineAdapter(self.subject, last)
        other.outermost = self.outermost
        return other

    def spelled(self, column: object) -> str:
        return str(column) if self.steps else self.last.spelled(column)

    def category_inputs(self) -> set[int]:
        sources = self._sources(unchanged) or []
        native = (sources[i] for i in self.last.category_inputs() if i < len(sources))
        passed_on = {min(inputs) for inputs in native if len(inputs) == 1}
        return passed_on | encoded_inputs(self.steps, list(range(self.width or 0)))

    def categories(self) -> dict[int, KnownCategories]:
        """Those of its encoders, and of the columns that reach its last step under their names."""
        names, last = self.features or (), self.last.categories()
        if not self.steps:
            return last
        named = {
            name: known for step in self.steps for name, known in encoder_categories(step, names)
        }
        named |= {self.last.features[i]: last[i] for i in last if self.last.features}
        found = (named.get(name) or named.get(self.last.spelled(name)) for name in names)
        return {i: known for i, known in enumerate(found) if known}

    def unused_inputs(self) -> set[int]:
        sources = self._sources(known)
        return set() if sources is None else set(range(self.width or 0)).difference(*set(sources))

    def parse(self) -> Parsed | None:
        return self._traced(self.last.parse())

    def parse_with_offset(self) -> Parsed | None:
        return self._traced(self.last.parse_with_offset())

    def _traced(self, parsed: Parsed | None) -> Parsed | None:
        if parsed is None:
            return None
        certain = self._sources(known)
        assumed = certain is None or any(len(inputs) > 1 for inputs in certain)
        sources = self._sources(guessed) if assumed else certain
        if sources is None:
            raise Unreadable("its steps do not say how many columns they take")
        traced = [frozenset().union(*(sources[i] for i in inputs)) for inputs in parsed.sources]
        encode = partial(self._encode, parsed.encode)
        assumed = parsed.assumed or sources != certain
        return replace(parsed, encode=encode, sources=traced, assumed=assumed)

    def _sources(self, rule: StepRule) -> Sources | None:
        width = self.width
        if width is None and rule is guessed:  # steps that do not count columns keep their number
            width = next(filter(None, (inputs_of(step)[1] for step in self.steps)), self.last.width)
        if width is None:
            return None
        return trace(self.steps, own_sources(np.arange(width)), self.last.width, rule)

    def preprocessed(self, table: Table) -> Any:
        if not self.steps:
            return self.native(table)
        return self._finished(transform_records(self.steps[0], table), 1)

    def _finished(self, table: Any, first: int = 0) -> _Transformed:
        """After its steps from `first` on, and those of a Pipeline that it ends in."""
        table, last = self._transform(table, first), self.last
        return _Transformed(last._finished(table) if isinstance(last, PipelineAdapter) else table)

    def _transform(self, table: Any, first: int = 0) -> Any:
        if isinstance(table, _Transformed):
            return table.table
        for step in self.steps[first:]:
            table = step.transform(table)
        return table

    def _encode(self, encode: Callable[[Any], Floats], table: Any) -> Floats:
        return encode(self._transform(table))
