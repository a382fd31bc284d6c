"""The evidence of a result that joins the rows of several calls."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from apportion.core.evidence import Evidence, StoredEvaluations
from apportion.core.manifest import Manifest
from apportion.core.method import check_result_size
from apportion.estimands import Estimand
from apportion.estimators.base import Solution, joined
from apportion.estimators.entries import Positive, check_entry
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.schema import DamageError, check_arrays, validated
from apportion.game import Ints

_ARRAYS = ("values", "stderr", "base_value", "prediction")


class Part(NamedTuple):
    evidence: Evidence
    manifest: Manifest
    rows: int


class _PartRecord(BaseModel):
    evidence: str
    manifest: Manifest
    rows: Positive


@dataclass(frozen=True, eq=False)
class JoinedEvidence:
    kind: ClassVar[str] = "joined"

    parts: Sequence[Part]
    order: Ints  # the result's rows, among those of the parts one after another

    @classmethod
    def of(cls, parts: Iterable[Part]) -> Self:
        """A part that was joined before is taken apart."""
        flat: list[Part] = []
        orders, first = [], 0
        for part in parts:
            own = part.evidence
            own = own if isinstance(own, cls) else cls([part], np.arange(part.rows))
            flat += own.parts
            orders.append(first + own.order)
            first += sum(each.rows for each in own.parts)
        return cls(flat, np.concatenate(orders))

    def solve(self, estimand: Estimand, estimator: Any, manifest: Manifest) -> Solution:
        if any(isinstance(part.evidence, StoredEvaluations) for part in self.parts):
            check_result_size(estimand, len(manifest.players), len(self.order))
        solutions = [part.evidence.solve(estimand, estimator, part.manifest) for part in self.parts]
        if [len(each.values) for each in solutions] != [part.rows for part in self.parts]:
            raise DamageError("the evidence of its parts is about other rows")
        whole = joined(solutions)
        arrays = {name: getattr(whole, name) for name in _ARRAYS}
        ordered = {name: array[self.order] for name, array in arrays.items() if array is not None}
        return replace(whole, estimator=listed(each.estimator for each in solutions), **ordered)

    def take(self, rows: Ints) -> Self:
        kept, order = np.unique(self.order[rows], return_inverse=True)
        starts = np.cumsum([0, *(part.rows for part in self.parts)])
        shares = np.split(kept, kept.searchsorted(starts[1:-1]))
        parts = [
            Part(part.evidence.take(own - start), part.manifest, len(own))
            for part, own, start in zip(self.parts, shares, starts, strict=False)
            if len(own)
        ]
        return type(self)(parts, order)

    def entries(self) -> list[Entry]:
        records = [
            {"evidence": evidence.kind, "manifest": manifest.model_dump(), "rows": rows}
            for evidence, manifest, rows in self.parts
        ]
        own = (
            entry._replace(topic=f"part {number}/{entry.topic}")
            for number, part in enumerate(self.parts)
            for entry in part.evidence.entries()
        )
        return [Entry("parts", 0, {"order": self.order}, records), *own]

    @classmethod
    def from_journal(cls, journal: Journal, rebuild: Callable[[str, Journal], Evidence]) -> Self:
        """`rebuild` makes a part's evidence from its kind and its entries."""
        if not (found := journal.at("parts")):
            raise DamageError("the list of its parts is missing")
        records = validated(list[_PartRecord], found[0].records, "its 'parts' entry")
        total = sum(record.rows for record in records)
        check_arrays(found[0], {"order": "joined k"}, {"joined": total})
        entries: dict[str, list[Entry]] = {}
        for entry in journal.entries():
            prefix, _, topic = entry.topic.partition("/")
            entries.setdefault(prefix, []).append(entry._replace(topic=topic))
        parts = []
        for number, record in enumerate(records):
            own, n = entries.get(f"part {number}", []), len(record.manifest.players)
            sizes = {"players": n, "octets": (n + 7) // 8, "rows": record.rows}
            for entry in own:
                check_entry(entry, sizes)
            parts.append(Part(rebuild(record.evidence, Journal(own)), record.manifest, record.rows))
        return cls(parts, found[0].arrays["order"])


def listed(names: Iterable[str], between: str = ", ") -> str:
    """Each of the names once, where they may be such lists themselves."""
    return between.join(dict.fromkeys(name for text in names for name in text.split(between)))
