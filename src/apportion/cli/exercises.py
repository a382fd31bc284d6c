"""Small explanations that reach every kernel, in each of its versions.

A kernel is compiled for the types of its arguments, so it is these that the calls vary: the depth
of a tree, the number of rows and outputs, and whether pairs are asked for.
"""

from collections.abc import Callable
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import apportion as ap

_ESTIMANDS = "shapley", "shapley-interactions"


def _table(rows: int, columns: int) -> tuple[Any, Any]:
    cells = np.random.default_rng(0).normal(size=(rows, columns))
    return pd.DataFrame(cells).add_prefix("x"), _score(cells)


def _score(table: Any) -> Any:
    return np.tanh(np.asarray(table).sum(1))


def _with_categories(table: Any) -> Any:
    return table.assign(**{c: pd.Categorical((3 * table[c]).astype(int)) for c in ("x0", "x1")})


def _trees() -> None:
    X, y = _table(600, 20)
    # Each split sets one row apart, so that a path holds more players than fit in 16 bits.
    chain = pd.DataFrame(np.eye(21, 20), columns=X.columns), 3.0 ** np.arange(21, 0, -1)
    for outputs in (1, 3):
        shallow = DecisionTreeRegressor(max_depth=5, random_state=0)
        shallow.fit(X, np.outer(y, range(1, outputs + 1)))
        deep = DecisionTreeRegressor().fit(chain[0], np.outer(chain[1], range(1, outputs + 1)))
        for model, estimand in product((shallow, deep), _ESTIMANDS):
            for count in (1, 100, 600):
                ap.explain(model, X[:count], background=X[-count:], estimand=estimand)
            ap.explain(model, X.loc[[*X.index] * 2], absence="path", estimand=estimand)
    ap.explain(shallow, X[:1], absence="path")
    for model in (shallow, deep):
        ap.explain(model, X[:100], background=X.loc[[*X.index] * 220], target=0)  # in several parts
        for game in ({"background": X[:100]}, {"absence": "path"}):
            ap.explain(model, X[:2], estimand=ap.ShapleyInteractions(order=3), target=0, **game)
    ap.explain(SVR().fit(X[:50], y[:50]), X[:1], background=X[:5])
    if find_spec("xgboost"):
        from xgboost import XGBRegressor

        mixed = _with_categories(X)
        booster = XGBRegressor(n_estimators=2, enable_categorical=True).fit(mixed, X.x0)
        ap.explain(booster, mixed[:1], background=mixed[:5])
    if find_spec("catboost"):
        _symmetric_trees()


def _symmetric_trees() -> None:
    from catboost import CatBoostRegressor

    X, y = _table(600, 4)
    mixed = _with_categories(X)
    y = y + mixed.x0.cat.codes * mixed.x1.cat.codes % 3
    for table, labels in ((X, []), (mixed, ["x0", "x1"])):
        # So few trees combine no categories unless they are asked to.
        model = CatBoostRegressor(20, depth=5, max_ctr_complexity=2, model_size_reg=0, verbose=0)
        model.set_params(allow_writing_files=False)
        model.fit(table, y, cat_features=labels)
        for estimand in _ESTIMANDS:
            ap.explain(model, table, background=table, estimand=estimand)
        ap.explain(model, table[:2], background=table[:20], absence=ap.Local(3))
        ap.explain(model, table, absence="path")


def _models() -> None:
    for columns in (4, 10, 30):
        X, y = _table(3000, columns)
        booster = HistGradientBoostingClassifier(max_iter=3).fit(X, y > 0)
        forest = ExtraTreesRegressor(1, random_state=0).fit(X, y)
        games: list[tuple[Any, Any]] = [(_score, "raw"), (booster, "probability"), (forest, "loss")]
        for (model, scale), count in product(games, (20, 3000)):
            explainer = ap.Explainer(model, background=X[-count:], scale=scale, tolerance=0.3)
            explainer(X[:2], y=y[:2] if scale == "loss" else None)
        # Without a tolerance, few columns are enumerated inside the trees.
        calibrated = CalibratedClassifierCV(booster, method="isotonic", cv=2).fit(X, y > 0)
        for model in (booster, calibrated):
            ap.explain(model, X[:1], background=X[-20:], scale="probability")
    ap.explain(booster, X[:1], background=X[-20:], scale="probability", budget=100)
    ap.explain(_score, X[:1] > 1.5, background=X[-20:] > 1.5)  # few cells differ
    for estimand in ("banzhaf", "shapley-interactions"):
        ap.explain(_score, X[:1], background=X[-20:], estimand=estimand, budget=500)
    ap.explain(_score, X[:1], background=X[-20:], absence=ap.Local(3), budget=200)
    if find_spec("torch"):
        import torch

        network = torch.nn.Sequential(torch.nn.Linear(30, 4), torch.nn.Tanh())
        ap.explain(network, X[:2], background=X[-20:], estimator="guided", tolerance=0.3)


def _conditional() -> None:
    X, y = _table(600, 4)
    X["x1"] += X.x0**2  # a forest has nothing to split on in independent columns
    model = DecisionTreeRegressor(max_depth=4).fit(X, y)
    for method in ("gaussian", "copula", "mixture", "forest", "empirical"):
        ap.explain(model, X[:2], background=X, absence=ap.Conditional(method), tolerance=0.5)
    ap.explain(model, X[:1], background=X, absence=ap.Autoregressive(), tolerance=0.5)
    ap.audit(model, X[:20], background=X, protected="x0", sampler="gaussian", sampled_rows=2)


def _games() -> None:
    for estimand in _ESTIMANDS:
        ap.solve(_score, 5, estimand=estimand)
    for estimator in ("surrogate", "permutation", "regression", "complementary", "stratified"):
        ap.solve(_score, 12, estimator=estimator, budget=400)
    ap.solve(_score, 12, estimator="permutation", budget=1000, estimand="shapley-interactions")


EXERCISES: dict[str, Callable[[], None]] = {
    "trees": _trees,
    "models": _models,
    "conditional": _conditional,
    "games": _games,
}
