"""What a case and a peer declare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.jobs.base import Job

SIZES = ("small", "large")


class Basis(StrEnum):
    """What makes a peer's time comparable with ours."""

    EXACT = "exact"  # both compute the same values, which are compared
    ERROR = "equal error"  # the peer's error is our tolerance
    DEFAULTS = "defaults"  # the peer approximates, and no setting lowers its error
    CALLS = "equal calls"
    FIGURE = "same figure"
    OVERHEAD = "overhead"  # the peer is apportion without the feature


@dataclass(frozen=True)
class Peer:
    name: str
    module: str  # what its script imports
    prepare: Callable  # job -> a function from a count of the job's rows or calls to their values
    # Where its time is linear in that count, the least count from which it may be scaled.
    least: int | None = None


def peer(name, module, least=None):
    return lambda prepare: Peer(name, module, prepare, least)


@dataclass(frozen=True)
class Case:
    name: str
    job: Callable[[int], Job]  # makes the job of a size
    small: int
    unit: str = "rows"  # what a size counts
    peers: Sequence[Peer] = ()
    basis: Basis = Basis.EXACT
    large: int | None = None  # by default ten times `small`
    work: Callable[[int], float] = float  # of a size, up to a factor
    note: str = ""
    is_long: bool = False  # runs only when named, with more time for each cell
    weighs_memory: bool = False  # gives each cell a new process, and shows its peak

    def amount(self, size):
        return self.small if size == "small" else self.large or 10 * self.small
