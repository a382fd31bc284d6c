"""An exact route on an executor: each block of rows is checked and solved by a worker."""

from concurrent.futures import Executor

from apportion.data.cells import Cells, stacked
from apportion.data.table import Table
from apportion.estimands import Estimand
from apportion.estimators.base import Solution, joined
from apportion.estimators.store import in_order
from apportion.parallel.progress import progress
from apportion.parallel.workers import Workers
from apportion.tables.parsed.route import Checked, ExactRoute

# The first blocks have this many rows, and later ones a multiple.
LEAST_ROWS = 256


class RowBlocks:
    """The workers keep the route, with its summary of the background, from call to call."""

    def __init__(self, route: ExactRoute, estimand: Estimand, executor: Executor) -> None:
        self._workers = Workers(executor, (route, estimand))

    def solve(self, rows: Table) -> tuple[Checked, Solution]:
        done = []
        with progress(len(rows), "rows") as bar:
            for span, part in self._workers.over(_solve, len(rows), rows.part, LEAST_ROWS):
                done.append((span, part))
                bar.update(span.stop - span.start)
        parts = in_order(done)
        solution = joined([solution for _, solution in parts])
        return Checked(stacked([features for features, _ in parts]), solution.prediction), solution


def _solve(shared: tuple[ExactRoute, Estimand], rows: Table) -> tuple[Cells, Solution]:
    route, estimand = shared
    checked = route.check(rows)
    return checked.features, route.evidence(rows, checked).compute(estimand)
