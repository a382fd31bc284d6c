"""What a result keeps so that it can be reanalysed without its model."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from apportion.core.archive.format1 import ReplayedGame
from apportion.core.manifest import Manifest
from apportion.errors import BudgetError, InputError, argument
from apportion.estimands import Estimand
from apportion.estimators.base import Solution
from apportion.estimators.drawn import SharedDraws
from apportion.estimators.entries import take_rows
from apportion.estimators.enumeration import Enumeration, PairEnumeration
from apportion.estimators.estimator import Estimator
from apportion.estimators.guided import Guided
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.per_draw import PerDraw, SampledDraws
from apportion.estimators.samplers import SAMPLERS, as_sampler
from apportion.estimators.store import Solver, Store
from apportion.game import Ints

# By the kind of evidence that they leave. The kind "plain" serves any `Estimator`.
SOLVERS: dict[str, Solver] = {
    solver.evidence_kind: solver
    for solver in (
        Enumeration(),
        PairEnumeration(),
        PerDraw(),
        SampledDraws(),
        SharedDraws(),
        Guided(),
    )
}


class Evidence(Protocol):
    """Evaluations or a parsed model. `loading` rebuilds each kind from a journal of its entries."""

    @property
    def kind(self) -> str: ...

    def solve(self, estimand: Estimand, estimator: Any, manifest: Manifest) -> Solution:
        """The values of a bound estimand; by the manifest's estimator if `estimator` is None."""

    def entries(self) -> list[Entry]: ...

    def take(self, rows: Ints) -> Self:
        """The evidence of these rows, by positions from 0, in any order and with any repeats."""


@dataclass(frozen=True)
class StoredEvaluations:
    journal: Journal
    kind: str = "plain"

    def entries(self) -> list[Entry]:
        if not self.journal.complete:
            raise BudgetError(
                "This run's evaluations were too many to keep in memory. Run it with "
                f"{argument('archive')}, which keeps them all, and load that file."
            )
        return self.journal.entries()

    def solve(
        self, estimand: Estimand, estimator: str | Estimator | None, manifest: Manifest
    ) -> Solution:
        journal = Journal(self.entries())
        store = Store(ReplayedGame(len(manifest.players), journal), journal)
        return self._solver(estimator, manifest).refit(store, estimand, manifest.seed)

    def take(self, rows: Ints) -> Self:
        if not self.journal.complete:  # nothing can be done with it anyway
            return self
        return replace(self, journal=Journal(take_rows(self.entries(), rows)))

    def _solver(self, wanted: str | Estimator | None, manifest: Manifest) -> Solver:
        made_by = manifest.estimator
        if wanted == "auto":
            wanted = None if manifest.has_rows else "surrogate"
        name = made_by if wanted is None else wanted
        is_sampler = isinstance(name, Estimator) or name in SAMPLERS
        if self.kind == "plain" and is_sampler:
            return as_sampler(name)
        if self.kind == "plain" and name != "enumeration" and wanted is None:
            raise InputError(f"{name!r} is your own estimator: pass it as {argument('estimator')}.")
        # A full table gives the same values to every sampler.
        is_table = self.kind == "tables" and (is_sampler or name == "per-draw")
        if is_table or name == ("enumeration" if self.kind == "plain" else made_by):
            return SOLVERS[self.kind]
        raise BudgetError(
            f"The {getattr(name, 'name', name)!r} route cannot work from the evaluations of "
            f"{made_by!r}. Leave the estimator out, or run again with it."
        )
