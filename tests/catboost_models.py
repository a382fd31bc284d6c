"""A table whose categories matter only together, and CatBoost models that combine them."""

from functools import cache

import catboost
import numpy as np
import pandas as pd

CATEGORIES = ["shop", "plan", "city", "aisle"]


def shops(rows=600, levels=7, seed=0):
    """Text, a one-hot pair, whole numbers as categories, and a number with gaps."""
    rng = np.random.default_rng(seed)
    shop, plan, city, aisle = (rng.integers(count, size=rows) for count in (levels, 2, 5, 4))
    x, gappy = rng.normal(size=(2, rows))
    gap = rng.random(rows) < 0.25
    y = 2 * rng.normal(size=(levels, 5))[shop, city] + rng.normal(size=(4, 2))[aisle, plan] + x
    y += rng.normal(size=levels)[shop] * (1 + 2 * (x > 0)) + 2 * gap * (1 + city % 2) + 2 * plan
    columns = {
        "x": x,
        "shop": [f"s{code}" for code in shop],
        "plan": np.array(["basic", "plus"])[plan],
        "gappy": np.where(gap, np.nan, gappy),
        "city": [f"città {code}" for code in city],
        "aisle": aisle - 1,
    }
    return pd.DataFrame(columns), y


X, Y = shops()
TARGETS = {
    "number": Y,
    "binary": Y > 2,
    "three": np.digitize(Y, [0, 3]),
    "two numbers": np.c_[Y, X.x * Y],
}


def unfitted(kind="Regressor", **options):
    defaults = {
        "iterations": 25,
        "learning_rate": 0.3,
        "max_ctr_complexity": 4,
        "model_size_reg": 0,
    }
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    options = defaults | quiet | {"cat_features": CATEGORIES} | options
    return getattr(catboost, "CatBoost" + kind)(**options)


@cache
def fitted(target="number", **options):
    kind = "Classifier" if target in ("binary", "three") else "Regressor"
    options = {name: list(x) if isinstance(x, tuple) else x for name, x in options.items()}
    return unfitted(kind, **options).fit(X, TARGETS[target])


def raw(model):
    return lambda table: model.predict(table, prediction_type="RawFormulaVal")
