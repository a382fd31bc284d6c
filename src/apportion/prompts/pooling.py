"""Letting the games of several prompts share batches, though each is written as if it were alone.

Each game is a job in a greenlet, so all run in the caller's thread. A job that needs the model
waits. Once enough jobs wait, the model is given all their inputs together, and each job resumes as
its outputs arrive. Outside a `CallPool`, the functions here just do the work.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
# Yields the positions of some of its items and their results, in any order and grouping.
Work: TypeAlias = Callable[[Sequence[Any]], Iterable[tuple[Sequence[int], Any]]]

# Enough to fill a batch with inputs of one length, and few enough to keep their inputs in memory.
MOST_JOBS = 64

_pool: ContextVar["CallPool | None"] = ContextVar("pool", default=None)


@dataclass
class _WorkOrder:
    key: Hashable
    work: Work
    items: Sequence[Any]
    arrived: deque[tuple[list[int], list[Any]]] = field(default_factory=deque)


def pooled(key: Hashable, work: Work, items: Sequence[Any]) -> Iterator[tuple[Sequence[int], Any]]:
    """`work(items)`. In a pool, one job's `work` is given the items of all jobs with this key."""
    if (pool := _pool.get()) is None:
        yield from work(items)
        return
    order, left = _WorkOrder(key, work, items), len(items)
    while left:
        while not order.arrived:
            pool.wait_for(order)
        positions, results = order.arrived.popleft()
        left -= len(positions)
        yield positions, results


def shared(key: Hashable, make: Callable[[], T]) -> T:
    """`make()`. In a pool it is made once, for all jobs."""
    if (pool := _pool.get()) is None:
        return make()
    if key not in pool.made:
        with unpooled():
            pool.made[key] = make()
    return pool.made[key]


@contextmanager
def unpooled() -> Iterator[None]:
    """No other job runs in between, and nothing is shared with one."""
    token = _pool.set(None)
    try:
        yield
    finally:
        _pool.reset(token)


class CallPool:
    def __init__(self) -> None:
        self.made: dict[Hashable, Any] = {}
        self._waiting: dict[Any, _WorkOrder] = {}  # by job

    def run(self, jobs: Iterable[Callable[[], object]]) -> None:
        """Call each job. After an error, those that have begun are ended where they wait."""
        from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]

        self._caller, jobs = getcurrent(), iter(jobs)
        try:
            while True:
                while len(self._waiting) < MOST_JOBS and (function := next(jobs, None)):
                    job = greenlet(function)
                    job.gr_context = copy_context()
                    job.gr_context.run(_pool.set, self)
                    self._resume(job)
                if not self._waiting:
                    return
                self._serve(next(iter(self._waiting.values())))
        finally:
            with ExitStack() as stack:
                for job in self._waiting:
                    stack.callback(job.throw)
                self._waiting = {}

    def wait_for(self, order: _WorkOrder) -> None:
        self._caller.switch(order)

    def _resume(self, job: Any) -> None:
        self._waiting.pop(job, None)
        order = job.switch()
        if not job.dead:
            self._waiting[job] = order

    def _serve(self, first: _WorkOrder) -> None:
        orders = {job: order for job, order in self._waiting.items() if order.key == first.key}
        owners = [(job, place) for job, o in orders.items() for place in range(len(o.items))]
        items = [item for order in orders.values() for item in order.items]
        for positions, results in first.work(items):
            parts: dict[Any, tuple[list[int], list[Any]]] = {}
            for position, result in zip(positions, results, strict=True):
                job, place = owners[position]
                places, own = parts.setdefault(job, ([], []))
                places.append(place)
                own.append(result)
            # Each job archives its results, even if another fails on its own.
            with ExitStack() as stack:
                for job, part in reversed(parts.items()):
                    orders[job].arrived.append(part)
                    stack.callback(self._resume, job)
