"""The front door for tables."""

import os
from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from apportion.core.method import Budget, Location, Method, as_estimand
from apportion.data.background import as_background
from apportion.data.containers import PANDAS
from apportion.data.table import Table
from apportion.errors import InputError
from apportion.estimands import Estimand
from apportion.models import adapt
from apportion.parallel.threads import Lock, run_capped
from apportion.tables.absence import Absence, Rule, as_absence
from apportion.tables.layout import Groups
from apportion.tables.partitions import explain_partitions
from apportion.tables.prepared import Prepared
from apportion.tables.result import TableExplanation
from apportion.tables.resuming import explain_or_resume
from apportion.tables.scales import ScaleOption, as_scale
from apportion.tables.setting import Setting

# Rows that come in this many column orders or dtypes are all served without preparing again.
MOST_LAYOUTS = 4


class Explainer:
    """`ap.explain`, prepared once for many calls: `Explainer(model, background=...)(rows)`.

    The model is parsed, and the background is summarised or modelled, at the first call. An
    explainer can be called from several threads and after a fork. A pickled or forked copy has no
    executor.
    """

    def __init__(
        self,
        model: Any,
        *,
        background: Any = None,
        absence: str | Rule | Absence = "interventional",
        scale: ScaleOption = "raw",
        target: object = None,
        groups: Groups | None = None,
        estimand: str | Estimand = "shapley",
        estimator: str = "auto",
        budget: Budget = None,
        tolerance: float | None = None,
        seed: int = 0,
        archive: Location | None = None,
        executor: Executor | None = None,
        threads: int | None = None,
    ) -> None:
        method = Method(
            as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
        )
        adapted = adapt(model)
        population = None if background is None else as_background(background)
        self._setting = Setting(
            adapted,
            population,
            as_absence(absence),
            as_scale(scale, adapted),
            target,
            groups,
            method,
        )
        self.__setstate__({"_setting": self._setting})

    def __call__(self, rows: Any, *, y: Any = None) -> TableExplanation:
        """Explain `rows`. `y` holds their true outcomes, for the loss scale."""
        if (y is None) == (self._setting.scale.name == "loss"):
            raise InputError(
                'scale="loss" needs y, the true outcome of each row.'
                if y is None
                else 'y is used only by the loss scale. Pass scale="loss", or leave y out.'
            )
        if hasattr(rows, "map_partitions"):
            raise InputError("These rows are lazy. Call Explainer(...).map_partitions(rows).")
        if self._process != os.getpid() and self._setting.method.executor is not None:
            self.__setstate__(self.__getstate__())  # the executor's threads died in the fork
        return run_capped(self._setting.method.threads, self._explain, rows, y)

    def map_partitions(self, frame: Any, *, y: Hashable | None = None) -> Any:
        """Explain a Dask DataFrame lazily. `y` names its column of true outcomes.

        Each partition becomes its result's `to_frame(complete=True)`, with a `converged` column.
        The explainer is sent to each worker once, and prepared there once.
        """
        method = self._setting.method
        if method.archive is not None or method.executor is not None:
            raise InputError(
                "Dask runs the partitions, and an archive holds one table, so map_partitions takes "
                "neither executor nor archive. Make the Explainer without them."
            )
        return explain_partitions(self, frame, y)

    def _explain(self, rows: Any, y: Any) -> TableExplanation:
        table = Table.read(rows, "rows")
        background = self._setting.background
        if (
            background
            and table.container is background.table.container is PANDAS
            and rows.ndim == 1
        ):
            table = table.typed_like(background.table)
        layout = table.layout
        with self._lock:
            if layout not in self._prepared:
                if len(self._prepared) == MOST_LAYOUTS:
                    del self._prepared[next(iter(self._prepared))]
                self._prepared[layout] = Prepared(self._setting, table)
            prepared = self._prepared[layout]
        return explain_or_resume(prepared, table, rows, y)

    def __getstate__(self) -> dict[str, Any]:
        method = replace(self._setting.method, executor=None)
        return {"_setting": replace(self._setting, method=method)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._prepared: dict[Hashable, Prepared] = {}
        self._lock = Lock()
        self._setting, self._process = state["_setting"], os.getpid()


def explain(
    model: Any,
    rows: Any,
    *,
    background: Any = None,
    absence: str | Rule | Absence = "interventional",
    scale: ScaleOption = "raw",
    target: object = None,
    y: Any = None,
    groups: Groups | None = None,
    estimand: str | Estimand = "shapley",
    estimator: str = "auto",
    budget: Budget = None,
    tolerance: float | None = None,
    seed: int = 0,
    archive: Location | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
) -> TableExplanation:
    """Attribute a model's output on each row to the row's columns.

    `model` is a fitted estimator or Pipeline, a booster, a torch module, or a function of a batch
    of rows. `absence`, `background`, `scale`, `target` and `groups` set the game; `estimand` is the
    quantity wanted. `estimator`, `budget` and `tolerance` change only the cost and the precision.
    """
    explainer = Explainer(
        model,
        background=background,
        absence=absence,
        scale=scale,
        target=target,
        groups=groups,
        estimand=estimand,
        estimator=estimator,
        budget=budget,
        tolerance=tolerance,
        seed=seed,
        archive=archive,
        executor=executor,
        threads=threads,
    )
    return explainer(rows, y=y)
