"""Whatever wraps a model, and however its table is typed, the result follows its own call."""

import warnings

import numpy as np
import pandas as pd
from brute_force import semivalue
from lightgbm import LGBMClassifier, LGBMRegressor
from properties.seeds import over_seeds, pick
from sklearn import calibration, compose, ensemble, linear_model, model_selection, preprocessing
from sklearn.base import is_classifier
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from table_truth import truth
from xgboost import XGBClassifier, XGBRegressor

import apportion as ap

LIGHT = {"n_estimators": 4, "verbose": -1, "n_jobs": 1, "min_child_samples": 5}
FOREST = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}
BASES = {
    False: [
        lambda: LGBMRegressor(**LIGHT),
        lambda: LGBMRegressor(**LIGHT, **FOREST),
        lambda: XGBRegressor(n_estimators=4, n_jobs=1),
        lambda: ensemble.ExtraTreesRegressor(3, max_depth=4, random_state=0),
        linear_model.Ridge,
    ],
    True: [
        lambda: LGBMClassifier(**LIGHT),
        lambda: LGBMClassifier(**LIGHT, **FOREST),
        lambda: XGBClassifier(n_estimators=4, n_jobs=1),
        lambda: ensemble.GradientBoostingClassifier(n_estimators=3, random_state=0),
        linear_model.LogisticRegression,
    ],
}


def overriding(model, rng):
    """The model, as a subclass that changes its output, or that changes nothing."""
    base, name = type(model), pick(rng, "predict", "predict_proba", "score")

    def predict(self, table):
        output = base.predict(self, table)
        return output.clip(-0.3) if output.dtype.kind == "f" else output * (output != 2)

    def predict_proba(self, table):
        squares = base.predict_proba(self, table) ** 2
        return squares / squares.sum(1, keepdims=True)

    if hasattr(model, name):
        methods = {"predict": predict, "predict_proba": predict_proba, "score": base.score}
        model.__class__ = type(base.__name__, (base,), {name: methods[name]})
    return model


def wrapped(model, rng):
    scaler = pick(rng, preprocessing.StandardScaler(), preprocessing.FunctionTransformer())
    wrappers = [
        lambda: make_pipeline(scaler, model),
        lambda: model_selection.GridSearchCV(model, {}, cv=2),
    ]
    if is_classifier(model):
        wrappers += [
            lambda: calibration.CalibratedClassifierCV(model, cv=2),
            lambda: OneVsRestClassifier(model),
            lambda: ensemble.VotingClassifier([("only", model)], voting="soft"),
        ]
    else:
        wrappers += [
            lambda: compose.TransformedTargetRegressor(model, transformer=scaler),
            lambda: ensemble.VotingRegressor([("a", linear_model.Ridge()), ("b", model)]),
            lambda: ensemble.BaggingRegressor(model, 2, random_state=0),
        ]
    if isinstance(model, linear_model.Ridge | linear_model.LogisticRegression):
        wrappers.append(lambda: RFE(model, n_features_to_select=3))
    return pick(rng, *wrappers)()


def random_table(rng):
    numbers = rng.normal(size=(4, 120))
    table = pd.DataFrame(
        {
            "net income": numbers[0].astype(pick(rng, np.float64, np.float32)),
            "visits": (3 * numbers[1]).astype(pick(rng, np.int64, np.int8, np.float64)),
            "member": (numbers[2] > 0).astype(pick(rng, bool, np.uint8)),
            "x": numbers[3],
        },
        index=rng.permutation(500)[:120],
    )
    return table, numbers[0] + numbers[1] * (numbers[2] > 0) + numbers[3] / 2


@over_seeds(40)
def test_prediction_and_values_are_those_of_the_own_call(seed):
    rng = np.random.default_rng(seed)
    (table, y), classes = random_table(rng), pick(rng, 0, 0, 2, 3)
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    model = pick(rng, *BASES[classes > 0])()
    for _ in range(rng.integers(3)):
        model = wrapped(overriding(model, rng) if rng.random() < 0.3 else model, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(table, y)
        model = pick(rng, FrozenEstimator, lambda m: m, lambda m: overriding(m, rng))(model)
        scale = (
            pick(rng, "probability", "prediction") if classes else pick(rng, "raw", "prediction")
        )

        def own(rows):
            if not classes:
                return model.predict(rows)
            is_label = scale == "prediction"
            output = np.eye(classes)[model.predict(rows)] if is_label else model.predict_proba(rows)
            return output[:, 1] if classes == 2 else output

        rows, background = table[:2], table[50:56]
        retyped = background.astype({pick(rng, "visits", "member", "x"): np.float64})
        result = ap.explain(model, rows, background=retyped, scale=scale)
        expected = truth(semivalue, own, rows, background)
        np.testing.assert_allclose(result.prediction, own(rows), atol=1e-5)
    np.testing.assert_allclose(result.values, expected, atol=1e-5)
    assert result.exact
