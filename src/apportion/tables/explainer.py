"""The front door for tables."""

import os
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from apportion.core.method import Budget, Location, Method, as_estimand
from apportion.core.plan import Plan
from apportion.data.arrays import is_arrays, with_row_axis, without_tensors
from apportion.data.background import as_background
from apportion.data.containers import PANDAS
from apportion.data.labels import by_index
from apportion.data.table import Table
from apportion.errors import InputError, argument
from apportion.estimands import Estimand
from apportion.estimators.estimator import Estimator
from apportion.models import adapt
from apportion.models.base import Unreadable
from apportion.models.offsets import OffsetOption
from apportion.models.plain import UnparsedAdapter
from apportion.models.refits import FittedState
from apportion.parallel.progress import ProgressOption, check_progress, showing
from apportion.parallel.threads import Lock, run_capped
from apportion.tables.absence import Absence, Rule, as_absence
from apportion.tables.layout import Groups, as_feature_names
from apportion.tables.partitions import Partitions, explain_partitions, is_lazy
from apportion.tables.prepared import Outdated, Prepared
from apportion.tables.result import TableExplanation
from apportion.tables.scales import ScaleOption
from apportion.tables.setting import Setting
from apportion.tables.texts import pointing_to_prompts

T = TypeVar("T")

# Rows that come in this many column orders or dtypes are all served without preparing again.
MOST_LAYOUTS = 4


class Explainer:
    """`ap.explain`, prepared once for many calls.

    The model is parsed, and the background is summarised or modelled, at the first call, and again
    after the model has been refitted. An explainer can be pickled, and called from several threads
    and after a fork. A pickled or forked copy has no executor.

    Parameters
    ----------
    model, background, absence, scale, target, offset, groups, feature_names
        They set the game, as in `explain`.
    estimand, estimator, budget, tolerance, seed, archive, executor, threads, progress
        They set what is computed and how, as in `explain`.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> explainer = ap.Explainer(lambda t: t.prod(axis=1), background=np.zeros((1, 2)))
    >>> explainer(np.array([2.0, 3.0])).values
    array([[3., 3.]])
    """

    _setting: Setting
    _state: FittedState | None
    _lock: Lock

    def __init__(
        self,
        model: Any,
        *,
        background: Any = None,
        absence: str | Rule | Absence = "interventional",
        scale: ScaleOption = "raw",
        target: object = None,
        offset: OffsetOption | None = None,
        groups: Groups | None = None,
        feature_names: Iterable[Hashable] | None = None,
        estimand: str | Estimand = "shapley",
        estimator: str | Estimator = "auto",
        budget: Budget = None,
        tolerance: float | None = None,
        seed: int = 0,
        archive: Location | None = None,
        executor: Executor | None = None,
        threads: int | None = None,
        progress: ProgressOption = "auto",
    ) -> None:
        check_progress(progress)
        self._progress = progress
        method = Method(
            as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
        )
        rule, names = as_absence(absence), as_feature_names(feature_names)
        with pointing_to_prompts(model, background):
            adapter = adapt(model)
            population = None if background is None else as_background(background)
            setting = Setting(
                adapter, offset, population, rule, scale, target, groups, method, names
            )
        self._start(setting)

    def __call__(self, rows: Any, *, y: Any = None) -> TableExplanation:
        """Explain some rows.

        Parameters
        ----------
        rows, y
            As in `explain`.

        Returns
        -------
        TableExplanation
        """
        return self._run(Prepared.explain, rows, y)

    def plan(self, rows: Any, *, y: Any = None) -> Plan:
        """Say which route a call would take, why, and at about what cost, without making it.

        The explainer is prepared as for that call, which then reuses the work: the model is parsed
        and checked on the rows, and a conditional model is fitted. No coalition is evaluated, and
        no archive is opened. What the call would refuse as too large is refused here.

        Parameters
        ----------
        rows, y
            As in `explain`.

        Returns
        -------
        Plan

        Examples
        --------
        >>> import numpy as np
        >>> import apportion as ap
        >>> X = np.random.default_rng(0).normal(size=(100, 20))
        >>> plan = ap.Explainer(lambda t: t.prod(axis=1), background=X, budget=200).plan(X[:5])
        >>> plan.route, plan.reason, plan.max_model_rows
        ('per-draw', 'the 2^20 coalitions exceed the budget', 100000)
        """
        return self._run(Prepared.plan, rows, y)

    def _run(self, task: Callable[[Prepared, Table, Any, Any], T], rows: Any, y: Any) -> T:
        y_name = argument("y", python="y")
        if (y is None) == self._setting.scale.is_loss:
            raise InputError(
                f"{argument('scale', self._setting.scale.name)} needs {y_name}, each row's outcome."
                if y is None
                else f"{y_name} is used only by the loss scales. Pass {argument('scale', 'loss')}, "
                "or leave it out."
            )
        if is_lazy(rows):
            raise InputError("These rows are lazy. Call Explainer(...).map_partitions(rows).")
        if self._process != os.getpid() and self._setting.method.executor is not None:
            self.__setstate__(self.__getstate__())  # the executor's threads died in the fork
        y = by_index(y, rows, "y")
        with showing(self._progress), pointing_to_prompts(self._setting.adapter.outermost, rows):
            return run_capped(self._setting.method.threads, self._when_prepared, task, rows, y)

    def map_partitions(
        self, frame: Any, *, y: Hashable | None = None, index: Hashable | None = None
    ) -> Any:
        """Explain a Dask or Spark DataFrame lazily. Each worker prepares the explainer once.

        Parameters
        ----------
        frame : dask.dataframe.DataFrame or pyspark.sql.DataFrame
            The rows.
        y : column name, optional
            Its column of true outcomes, for the loss scale.
        index : column name, optional
            Its column that labels the rows, which is then no player. By default the labels are
            Dask's index, or Spark's `monotonically_increasing_id`.

        Returns
        -------
        DataFrame of the same library
            Each partition's `to_frame(complete=True)`, with a `converged` column.

        Examples
        --------
        >>> import dask.dataframe as dd
        >>> import pandas as pd
        >>> import apportion as ap
        >>> rows = pd.DataFrame({"a": [1.0, 3.0]})
        >>> explainer = ap.Explainer(lambda t: 2 * t.a, background=rows)
        >>> explainer.map_partitions(dd.from_pandas(rows, 2)).value.compute().tolist()
        [-2.0, 2.0]
        """
        method = self._setting.method
        if method.archive is not None or method.executor is not None:
            raise InputError(
                "Dask or Spark runs the partitions, and an archive holds one table, so "
                "map_partitions takes neither executor nor archive. Make the Explainer without "
                "them."
            )
        return explain_partitions(Partitions(self, y, index), frame)

    def _when_prepared(self, task: Callable[..., T], rows: Any, y: Any) -> T:
        background = self._setting.background
        if is_arrays(rows) and not self._setting.adapter.takes_tensors:
            rows = without_tensors(rows)
        rows = with_row_axis(rows, background and background.table.container)
        table = Table.read(rows, "rows")
        if (
            background
            and table.container is background.table.container is PANDAS
            and rows.ndim == 1
        ):
            table = table.typed_like(background.table)
        try:
            with suppress(Outdated):
                return task(self._prepared_for(table), table, rows, y)
            return task(self._prepared_for(table, anew=True), table, rows, y)
        except Unreadable as reason:
            return task(self._prepared_for(table, reason=reason), table, rows, y)

    def _prepared_for(
        self, rows: Table, anew: bool = False, reason: Unreadable | None = None
    ) -> Prepared:
        """With a `reason`, the model's adapter was found wrong, and gives way to plain calls."""
        layout, model = rows.layout, self._setting.adapter.outermost
        with self._lock:
            state = FittedState(model)
            if anew or state != self._state:
                self._setting, self._state = self._setting.through(adapt(model)), state
                self._prepared.clear()
            if reason or layout not in self._prepared:
                if len(self._prepared) == MOST_LAYOUTS:
                    del self._prepared[next(iter(self._prepared))]
                setting = self._setting
                if reason:
                    setting = setting.through(UnparsedAdapter(setting.adapter, str(reason)))
                self._prepared[layout] = Prepared(setting, rows)
            return self._prepared[layout]

    def __getstate__(self) -> dict[str, Any]:
        method = replace(self._setting.method, executor=None)
        return {"_setting": replace(self._setting, method=method), "_progress": self._progress}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._start(state["_setting"])
        self._progress = state["_progress"]
        self._state = None  # the model may have been fitted again since it was adapted

    def _start(self, setting: Setting) -> None:
        self._setting, self._process, self._lock = setting, os.getpid(), Lock()
        self._prepared: dict[Hashable, Prepared] = {}
        self._state = FittedState(setting.adapter.outermost)


def explain(
    model: Any,
    rows: Any,
    *,
    background: Any = None,
    absence: str | Rule | Absence = "interventional",
    scale: ScaleOption = "raw",
    target: object = None,
    y: Any = None,
    offset: OffsetOption | None = None,
    groups: Groups | None = None,
    feature_names: Iterable[Hashable] | None = None,
    estimand: str | Estimand = "shapley",
    estimator: str | Estimator = "auto",
    budget: Budget = None,
    tolerance: float | None = None,
    seed: int = 0,
    archive: Location | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: ProgressOption = "auto",
) -> TableExplanation:
    """Attribute a model's output on each row to the row's columns.

    Parameters
    ----------
    model : estimator, booster, network or callable
        A fitted estimator or Pipeline, an XGBoost, LightGBM or CatBoost model, a statsmodels
        result, a torch or Keras model, an ONNX session, or a function of a batch of rows. Its
        output has a first axis of rows and any others, or is a tuple or dict of such arrays.
    rows : array, tensor, DataFrame, Series or sparse matrix, or a tuple or dict of arrays
        The rows to explain, from NumPy, pandas, polars, SciPy, torch or JAX. Named columns align
        by name. An array may have any shape, and the cells of each row are then its columns.
    background : table, Background or Gaussian, optional
        What absent columns are taken from, such as the training rows. All of it is used. Only
        the "path" and "missing" games go without one.
    absence : str or rule, default "interventional"
        What an absent column means: "interventional" (taken from each background row),
        "conditional" (drawn given the present ones), "mean", "missing", "path" (the trees'
        training cover), a `Local`, `Conditional`, `Causal` or `Autoregressive`, or your own
        `Absence`.
    scale : str, Decision or callable, default "raw"
        What is explained: "raw" (the score on which the model's terms add up), "prediction",
        "probability", "log-odds", "loss" (the mean loss), "loss-of-mean" (SAGE's), "rank", a
        `Decision`, or a function of the raw scores.
    target : label, int, tuple, list or dict, optional
        One class by its label, or one output by its position. By default it is the second of two
        classes, and otherwise all of them. A tuple of keys and positions reaches into a nested
        output. A list picks several, and a dict names them too.
    y : array-like, optional
        The rows' true outcomes, for the loss scales. A pandas object is matched by its index.
    offset : column name or list of them, optional
        The column that holds a booster's `base_margin`, `init_score` or baseline, or a statsmodels
        offset plus log exposure. It is a player too. A model of several raw scores takes one each.
    groups : dict, Along, Lags, Blocks or array, optional
        Columns that play as one, as in ``{"size": ["height", "width"]}``. Arrays also take a dict
        of boolean masks, or an integer label for each cell; several inputs take a dict of any of
        these by input.
    feature_names : iterable, optional
        A name for each column of a sparse matrix or a NumPy table, such as a vectorizer's
        `get_feature_names_out()`.
    estimand : str or Estimand, default "shapley"
        "shapley", "banzhaf", "leave-one-out", "shapley-interactions", "banzhaf-interactions", or
        an object such as `Owen`.
    estimator : str, default "auto"
        The route, which changes only the cost and the precision: "auto", "tree", "linear", "rbf",
        "enumeration", "per-draw", "guided" (by a network's gradients), or any estimator that
        `solve` takes.
    budget : int, "all" or Share, optional
        The most coalitions for each row. Each costs as many model rows as the background has.
    tolerance : float, optional
        Sampling stops once each row's norm(stderr) is at most this share of its norm(values).
        With neither this nor a budget, cheap games are enumerated and others sampled to 0.02.
    seed : int, default 0
        From 0 to 2**63 - 1. Equal seeds give equal results.
    archive : path, optional
        A file that keeps every evaluation. The same call resumes from it, and `load` opens it.
    executor : concurrent.futures.Executor, optional
        Processes or a cluster that the work is sent to.
    threads : int, optional
        The most threads that the call and the model's libraries use. By default, all cores.
    progress : "auto" or bool, default "auto"
        Whether stderr shows a bar with the time left. With "auto", a terminal or a notebook shows
        it after two seconds.

    Returns
    -------
    TableExplanation
        `values` and `stderr` are (rows, players), and `base_value` and `prediction` are (rows,).
        Several outputs add a last axis.

    Raises
    ------
    InputError
        If an argument is malformed, or the arguments make no sense together.
    ModelError
        If the model fails, is random, or reads more than the cells of each row.
    BudgetError
        If the request cannot finish within the budget or the limits.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.linear_model import LinearRegression
    >>> import apportion as ap
    >>> X = pd.DataFrame({"age": [20, 40, 60, 40], "debt": [1, 3, 2, 2]})
    >>> model = LinearRegression().fit(X, X.age - 5 * X.debt)
    >>> result = ap.explain(model, X[:1], background=X)
    >>> result.values.round(2), result.base_value.round(2), result.exact
    (array([[-20.,   5.]]), array([30.]), True)
    """
    with pointing_to_prompts(model, rows):
        explainer = Explainer(
            model,
            background=background,
            absence=absence,
            scale=scale,
            target=target,
            offset=offset,
            groups=groups,
            feature_names=feature_names,
            estimand=estimand,
            estimator=estimator,
            budget=budget,
            tolerance=tolerance,
            seed=seed,
            archive=archive,
            executor=executor,
            threads=threads,
            progress=progress,
        )
    return explainer(rows, y=y)
