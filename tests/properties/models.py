"""Random fitted models, each with its own raw output."""

from collections.abc import Callable
from typing import Any, NamedTuple

import catboost
import lightgbm
import numpy as np
import xgboost
from properties.seeds import pick
from sklearn import ensemble, linear_model, preprocessing, tree
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline


class Family(NamedTuple):
    build: Callable[[Any, bool], Any]  # from a generator, and whether it classifies
    raw: Callable[[Any, Any], Any]
    route: str | None
    missing: bool = False
    categories: bool = False
    sparse: bool = True
    several_targets: bool = False


def _xgboost(rng, classifies):
    kind = xgboost.XGBClassifier if classifies else xgboost.XGBRegressor
    extra = pick(
        rng,
        {},
        {"tree_method": "approx"},
        {"num_parallel_tree": 2, "subsample": 0.7},
        {"booster": "dart", "rate_drop": 0.3},
        {"missing": 1.0},
        {"max_cat_to_onehot": 1},
        {"grow_policy": "lossguide", "max_leaves": 7},
    )
    depth = int(rng.integers(1, 7))
    return kind(n_estimators=4, max_depth=depth, enable_categorical=True, n_jobs=1, **extra)


def _lightgbm(rng, classifies):
    kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    extra = pick(
        rng,
        {},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"boosting_type": "dart"},
        {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
        {"max_cat_to_onehot": 1, "min_data_per_group": 2, "cat_smooth": 1},
    )
    leaves = int(rng.integers(2, 20))
    return kind(
        n_estimators=4, num_leaves=leaves, min_child_samples=3, verbose=-1, n_jobs=1, **extra
    )


def _lightgbm_raw(model, table):
    """A forest predicts with the mean of its trees, and its raw_score is their sum."""
    count = model.booster_.current_iteration() if model.boosting_type == "rf" else 1
    return model.predict(table, raw_score=True) / count


def _catboost(rng, classifies):
    kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
    extra = pick(
        rng,
        {},
        {"nan_mode": "Max"},
        {"grow_policy": "Depthwise"},
        {"grow_policy": "Lossguide"},
        {"one_hot_max_size": 10},
    )
    depth = int(rng.integers(1, 6))
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return kind(iterations=4, depth=depth, learning_rate=0.5, **quiet, **extra)


def _sklearn(module, name, **options):
    def build(rng, classifies):
        kind = getattr(module, name + ("Classifier" if classifies else "Regressor"))
        return kind(max_depth=int(rng.integers(1, 9)), random_state=0, **options)

    return build


def _linear(rng, classifies):
    if classifies:
        return pick(rng, linear_model.LogisticRegression(), linear_model.RidgeClassifier())
    return linear_model.Ridge(fit_intercept=pick(rng, True, False))


def _sklearn_raw(model, table):
    names = ("decision_function", "predict_proba", "predict")
    return getattr(model, next(name for name in names if hasattr(model, name)))(table)


def _xgboost_raw(model, table):
    return model.predict(table, output_margin=True)


def _catboost_raw(model, table):
    return model.predict(table, prediction_type="RawFormulaVal")


def _sklearn_trees(build, **traits):
    return Family(build, _sklearn_raw, "tree", **traits)


FAMILIES = {
    "xgboost": Family(_xgboost, _xgboost_raw, "tree", True, True, several_targets=True),
    "lightgbm": Family(_lightgbm, _lightgbm_raw, "tree", True, True),
    "catboost": Family(_catboost, _catboost_raw, "tree", True, True),
    "tree": _sklearn_trees(_sklearn(tree, "DecisionTree"), missing=True, several_targets=True),
    "forest": _sklearn_trees(
        _sklearn(ensemble, "RandomForest", n_estimators=3), missing=True, several_targets=True
    ),
    "extra trees": _sklearn_trees(_sklearn(ensemble, "ExtraTrees", n_estimators=3), missing=True),
    "boosting": _sklearn_trees(_sklearn(ensemble, "GradientBoosting", n_estimators=4)),
    "histograms": _sklearn_trees(
        _sklearn(ensemble, "HistGradientBoosting", max_iter=4, min_samples_leaf=3),
        missing=True,
        categories=True,
        sparse=False,
    ),
    "linear": Family(_linear, _sklearn_raw, "linear", several_targets=True),
}
TREES = tuple(name for name, family in FAMILIES.items() if family.route == "tree")


def in_pipeline(rng, model, numbers, texts):
    """`model` behind random steps for the columns of numbers, and for those of text."""
    numeric = make_pipeline(
        SimpleImputer(add_indicator=pick(rng, True, False)),
        pick(
            rng,
            preprocessing.StandardScaler(),
            preprocessing.MinMaxScaler(clip=True),
            preprocessing.Binarizer(threshold=0.5),
            preprocessing.FunctionTransformer(np.arcsinh),
        ),
    )
    encoder = pick(
        rng,
        preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        preprocessing.OneHotEncoder(drop="first", sparse_output=False),
        preprocessing.OrdinalEncoder(encoded_missing_value=-1),
    )
    steps = ColumnTransformer([("texts", encoder, texts), ("numbers", numeric, numbers)])
    return make_pipeline(steps, model)
