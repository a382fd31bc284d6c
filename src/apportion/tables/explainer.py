"""The front door for tables."""

import threading
from collections.abc import Hashable
from typing import Any

from apportion.errors import InputError
from apportion.estimands import Estimand
from apportion.solving.method import Budget, Location, Method, as_estimand
from apportion.tables.absence import Absence, Rule, as_absence
from apportion.tables.data.background import as_background
from apportion.tables.data.containers import PANDAS
from apportion.tables.data.table import Table
from apportion.tables.layout import Groups
from apportion.tables.models import adapt
from apportion.tables.prepared import Prepared
from apportion.tables.result import TableExplanation
from apportion.tables.scales import ScaleOption, as_scale
from apportion.tables.setting import Setting

# Rows that come in this many column orders or dtypes are all served without preparing again.
MOST_LAYOUTS = 4


class Explainer:
    """`ap.explain`, prepared once for many calls: `Explainer(model, background=...)(rows)`.

    The model is parsed, and the background is summarised or modelled, at the first call. An
    explainer can be pickled, and called from several threads.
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
    ) -> None:
        method = Method(as_estimand(estimand), estimator, budget, tolerance, seed, archive)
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
        self.__setstate__(self.__getstate__())

    def __call__(self, rows: Any, *, y: Any = None) -> TableExplanation:
        """Explain `rows`. `y` holds their true outcomes, for the loss scale."""
        if (y is None) == (self._setting.scale.name == "loss"):
            raise InputError(
                'scale="loss" needs y, the true outcome of each row.'
                if y is None
                else 'y is used only by the loss scale. Pass scale="loss", or leave y out.'
            )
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
        return prepared.explain(table, rows, y)

    def __getstate__(self) -> dict[str, Any]:
        return {"_setting": self._setting}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._setting = state["_setting"]
        self._lock = threading.Lock()
        self._prepared: dict[Hashable, Prepared] = {}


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
    )
    return explainer(rows, y=y)
