"""The arguments that every entry point shares, checked once."""

import inspect
from concurrent.futures import Executor
from dataclasses import dataclass
from fractions import Fraction
from math import isfinite
from numbers import Integral, Real
from os import PathLike
from typing import Literal, TypeAlias

from apportion.errors import BudgetError, InputError, argument, choose
from apportion.estimands import BY_NAME, Estimand
from apportion.estimands.terms import TermIndex
from apportion.estimators.estimator import Estimator
from apportion.estimators.samplers import SAMPLERS, as_sampler

# The routes of parsed models.
CLOSED_FORMS = ("tree", "linear", "rbf")
ESTIMATORS = ("auto", *CLOSED_FORMS, "enumeration", "per-draw", "guided", *SAMPLERS)
# Most numbers in one result: 8 GB, and as much again for standard errors.
MOST_VALUES = 1 << 30


@dataclass(frozen=True)
class Share:
    """A budget given as a share of all 2^n coalitions.

    Parameters
    ----------
    fraction : float above 0 and at most 1
        The share. The budget is rounded down.

    Examples
    --------
    >>> import apportion as ap
    >>> ap.solve(lambda S: S.sum(axis=1), 10, budget=ap.Share(0.25)).manifest.budget
    256
    """

    fraction: float

    def __post_init__(self) -> None:
        if not (isinstance(self.fraction, Real) and 0 < self.fraction <= 1):
            raise InputError(f"A Share must be above 0 and at most 1, not {self.fraction!r}.")


Budget: TypeAlias = int | Share | Literal["all"] | None
Location: TypeAlias = str | PathLike[str]


@dataclass(frozen=True)
class Method:
    estimand: Estimand
    estimator: str | Estimator
    budget: Budget
    tolerance: float | None
    seed: int
    archive: Location | None
    executor: Executor | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        check_estimator(self.estimator)
        budget, tolerance = self.budget, self.tolerance
        if not (isinstance(budget, Share | None) or _is_count(budget, 1) or str(budget) == "all"):
            raise InputError(
                'budget must be a positive integer, "all" or '
                f"{argument('budget', '25%', python='ap.Share(fraction)')}, not {budget!r}."
            )
        positive = isinstance(tolerance, Real) and isfinite(tolerance) and tolerance > 0
        if not (tolerance is None or positive):
            raise InputError(f"tolerance must be a positive number, like 0.05, not {tolerance!r}.")
        if not (_is_count(self.seed, 0) and self.seed < 2**63):
            raise InputError(f"seed must be an integer from 0 to 2^63 - 1, not {self.seed!r}.")
        if not isinstance(self.archive, str | PathLike | None):
            raise InputError(f"archive must be a file's path, not {self.archive!r}.")
        if not isinstance(self.executor, Executor | None):
            raise InputError(
                "executor must be a concurrent.futures executor, such as a ProcessPoolExecutor or "
                f"a Dask client's get_executor(), not {self.executor!r}."
            )
        if not (self.threads is None or _is_count(self.threads, 1)):
            raise InputError(f"threads must be a positive integer, not {self.threads!r}.")

    def coalition_limit(self, n: int) -> int | None:
        """The budget as a count."""
        if isinstance(self.budget, Share):
            return int(Fraction(float(self.budget.fraction)) * 2**n)
        return 2**n if self.budget == "all" else self.budget and int(self.budget)


def as_estimand(estimand: str | Estimand) -> Estimand:
    if isinstance(estimand, Estimand):
        name = getattr(estimand, "name", None)
        if not isinstance(name, str) or BY_NAME.get(name, type(estimand)) is not type(estimand):
            raise InputError(
                f"{type(estimand).__name__} needs a name of its own for the result's label, not "
                f'{name!r}. Set one in the class, as in: name = "my-value".'
            )
        return estimand
    if isinstance(estimand, type):
        raise InputError(f"estimand must be an instance: write {estimand.__name__}(...).")
    kind = choose("estimand", estimand, BY_NAME)
    parameters = inspect.signature(kind).parameters.values()
    if needed := [p.name for p in parameters if p.default is p.empty]:
        raise InputError(
            f"{estimand!r} has parameters: pass ap.{kind.__name__}({', '.join(needed)})."
        )
    return kind()


def check_estimator(estimator: str | Estimator) -> None:
    if isinstance(estimator, type):
        raise InputError(f"estimator must be an instance: write {estimator.__name__}(...).")
    if not isinstance(estimator, Estimator):
        choose("estimator", estimator, dict.fromkeys(ESTIMATORS))
        return
    name = getattr(estimator, "name", None)
    is_built_in = (
        name in ESTIMATORS and name in SAMPLERS and type(as_sampler(name)) is type(estimator)
    )
    if not (is_built_in or (isinstance(name, str) and name not in ESTIMATORS)):
        raise InputError(
            f"{type(estimator).__name__} needs a name of its own for the result's label, not "
            f'{name!r}. Set one in the class, as in: name = "my-estimator".'
        )


def check_result_size(estimand: Estimand, n: int, games: int = 1, may_keep: bool = False) -> None:
    """A route that `may_keep` only some terms of a long index checks their count itself."""
    terms = estimand.term_index(n)
    if not (may_keep and terms.is_long):
        check_values(estimand, terms, games)


def check_values(estimand: Estimand, terms: TermIndex, games: int) -> None:
    terms.check_count()
    if (count := games * terms.count) > MOST_VALUES:
        raise BudgetError(
            f"{estimand.name} of {terms.n:,} players would give {count:,} numbers, and the limit "
            f"is {MOST_VALUES:,}. Merge players into groups, or explain fewer rows at a time."
        )


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
