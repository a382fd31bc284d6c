"""What a result keeps so that it can be reanalysed without its model."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

from apportion.core.manifest import Manifest
from apportion.errors import BudgetError
from apportion.estimands import Estimand
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.ledger import stored_evaluations
from apportion.estimators.noise import fit_with_noise, measure_noise
from apportion.estimators.plain import fit_evaluations, from_all_coalitions
from apportion.estimators.samplers import SAMPLERS, make_sampler


class Evidence(Protocol):
    """Evaluations or a parsed model. `loading` rebuilds each kind from a journal of its entries."""

    kind: ClassVar[str]

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        """The values of a bound estimand; by the manifest's estimator if none is named."""

    def entries(self) -> list[Entry]: ...


@dataclass(frozen=True)
class Journaled:
    """Evidence that consists of a run's evaluations."""

    journal: Journal

    def entries(self) -> list[Entry]:
        return self.whole_journal().entries()

    def whole_journal(self) -> Journal:
        if not self.journal.complete:
            raise BudgetError(
                "This run's evaluations were too many to keep in memory. Run it with archive=path, "
                "which keeps them all, and work from ap.load(path)."
            )
        return self.journal


class PlainEvidence(Journaled):
    kind: ClassVar[str] = "plain"

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        return refit(self.whole_journal(), 0, estimand, estimator, manifest)


def refit(
    journal: Journal, row: int, estimand: Estimand, estimator: str | None, manifest: Manifest
) -> Solution:
    """One row's values from the coalitions that `journal` holds."""
    n = len(manifest.players)
    history = stored_evaluations(journal, n, row)
    seen = history.distinct()
    name = "surrogate" if estimator == "auto" else estimator or manifest.estimator
    if len(seen) == 2**n and name in (*SAMPLERS, "enumeration"):
        fit = partial(from_all_coalitions, estimand=estimand)
    elif name in SAMPLERS:
        fit = partial(fit_evaluations, sampler=make_sampler(name, n, estimand, manifest.seed))
    else:
        raise BudgetError(
            f"The {name!r} route cannot work from {len(seen):,} of the 2^{n} coalitions. "
            f"Choose one of {', '.join(SAMPLERS)}, or run again with estimator={name!r}."
        )
    if seen is history:
        return fit(seen)
    return fit_with_noise(fit, seen, measure_noise(seen, history), estimand, manifest.seed)
