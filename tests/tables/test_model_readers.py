"""Every kind of model that is parsed, against brute force through its own output."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xgboost
from brute_force import semivalue
from sklearn import ensemble, linear_model, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from table_truth import mixed_table, numeric_table, truth

import apportion as ap

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")
X, Y = numeric_table()
GAPPY = X.mask(np.random.default_rng(1).random(X.shape) < 0.25)
MIXED, MIXED_Y = mixed_table()
TEXT = mixed_table(dtype=object)[0]
THREE, COUNTS = np.digitize(Y, [0, 1.5]), np.random.default_rng(2).poisson(np.exp(Y / 4))


def xgb(kind="Regressor", **options):
    return getattr(xgboost, "XGB" + kind)(**{"n_estimators": 6, "max_depth": 4} | options)


def lgb(kind="Regressor", **options):
    defaults = {"n_estimators": 6, "num_leaves": 12, "verbose": -1, "min_data_per_group": 5}
    return getattr(lightgbm, "LGBM" + kind)(**defaults | {"min_child_samples": 5} | options)


def cat(kind="Regressor", **options):
    defaults = {"iterations": 8, "depth": 4, "verbose": 0, "allow_writing_files": False}
    return getattr(catboost, "CatBoost" + kind)(**defaults | {"learning_rate": 0.3} | options)


def own_raw(model):
    """The model's own raw score, of the second class where there are two."""
    if getattr(model, "boosting_type", None) == "rf":  # whose raw_score is not yet averaged
        return model.predict
    library = type(model).__module__.partition(".")[0]
    options = {
        "xgboost": {"output_margin": True},
        "lightgbm": {"raw_score": True},
        "catboost": {"prediction_type": "RawFormulaVal"},
    }

    def raw(table):
        if library in options:
            return model.predict(table, **options[library])
        if hasattr(model, "decision_function"):
            return model.decision_function(table)
        if not hasattr(model, "predict_proba"):
            return model.predict(table)
        chances = model.predict_proba(table)
        return chances[:, 1] if chances.shape[1] == 2 else chances

    return raw


def assert_exact(model, table, route, raw=None, rows=None):
    rows, background = table[20:24] if rows is None else rows, table[:12]
    result = ap.explain(model, rows, background=background)
    expected = truth(semivalue, raw or own_raw(model), rows, background)
    assert result.manifest.estimator == route, result.manifest.notes
    assert result.exact
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(result.values, expected, atol=5e-6)
    return result


TREES = {
    "xgb": (xgb(), GAPPY, Y),
    "xgb binary": (xgb("Classifier"), X, Y > 1),
    "xgb multiclass": (xgb("Classifier"), X, THREE),
    "xgb logitraw": (xgb("Classifier", objective="binary:logitraw"), X, Y > 1),
    "xgb poisson": (xgb(objective="count:poisson"), X, COUNTS),
    "xgb dart": (xgb(booster="dart", rate_drop=0.5), X, Y),
    "xgb forest": (xgb("RFClassifier"), X, THREE),
    "xgb two targets": (xgb(), X, np.c_[Y, Y**2]),
    "xgb two labels": (xgb("Classifier"), X, np.c_[Y > 0, X.x1 > 0]),
    "xgb vector leaves": (xgb(multi_strategy="multi_output_tree"), X, np.c_[Y, Y**2]),
    "xgb sentinel": (xgb(missing=-999.0), GAPPY.fillna(-999), Y + 3 * GAPPY.x0.isna()),
    "xgb categories": (xgb(enable_categorical=True, max_cat_to_onehot=3), MIXED, MIXED_Y),
    "xgb pruned": (xgb(tree_method="exact", gamma=20), X, Y),
    "xgb ties": (xgb(), X.round(1), Y),
    "lgb": (lgb(), GAPPY, Y),
    "lgb multiclass": (lgb("Classifier"), X, THREE),
    "lgb zeros missing": (lgb(zero_as_missing=True), GAPPY.fillna(0), Y + 3 * GAPPY.x0.isna()),
    "lgb categories": (lgb(), MIXED, MIXED_Y),
    "lgb dart": (lgb(boosting_type="dart"), X, Y),
    "lgb forest": (lgb(boosting_type="rf", subsample=0.5, subsample_freq=1), X, Y),
    "one model per target": (MultiOutputRegressor(lgb()), X, np.c_[Y, Y**2]),
    "xgb column levels": (xgb(), pd.concat({"a": X}, axis=1), Y),
    "lgb spaces": (lgb(), X.add_prefix("the "), Y),
    "cat": (cat(), GAPPY, Y),
    "cat missing high": (cat(nan_mode="Max"), GAPPY, Y),
    "cat multiclass": (cat("Classifier"), X, THREE),
    "cat lossguide": (cat(grow_policy="Lossguide"), X, Y),
    "cat depthwise multiclass": (cat("Classifier", grow_policy="Depthwise"), X, THREE),
    "cat categories": (cat(cat_features=["shop", "plan"], max_ctr_complexity=1), TEXT, MIXED_Y),
    "tree": (tree.DecisionTreeRegressor(), GAPPY, Y),
    "tree classes": (tree.DecisionTreeClassifier(max_depth=6), X, THREE),
    "forest ties": (ensemble.RandomForestRegressor(4, random_state=0), X.round(1), Y),
    "forest binary": (ensemble.RandomForestClassifier(4, random_state=0), GAPPY, Y > 0),
    "forest two targets": (ensemble.ExtraTreesRegressor(3, max_depth=5), X, np.c_[Y, Y**2]),
    "bagging": (ensemble.BaggingClassifier(max_features=3, random_state=0), X, THREE),
    "adaboost": (ensemble.AdaBoostClassifier(n_estimators=8), X, Y > 0),
    "adaboost multiclass": (ensemble.AdaBoostClassifier(n_estimators=8), X, THREE),
    "boosting": (ensemble.GradientBoostingRegressor(n_estimators=6, loss="huber"), X, Y),
    "boosting multiclass": (ensemble.GradientBoostingClassifier(n_estimators=6), X, THREE),
    "histograms": (ensemble.HistGradientBoostingClassifier(max_iter=5), GAPPY, THREE),
    "histogram categories": (ensemble.HistGradientBoostingRegressor(max_iter=6), MIXED, MIXED_Y),
}
LINEAR = {
    "ridge": (linear_model.Ridge(), X, Y),
    "two targets": (linear_model.LinearRegression(), X, np.c_[Y, Y**2]),
    "one against the rest": (OneVsRestClassifier(linear_model.LogisticRegression()), X, THREE),
    "lasso": (linear_model.Lasso(0.4), X, Y),
    "logistic": (linear_model.LogisticRegression(), X, THREE),
    "single precision": (linear_model.LogisticRegression(), X.astype("float32"), Y > 0),
    "support vectors": (svm.SVC(kernel="linear"), X, Y > 0),
    "xgb linear": (xgboost.XGBRegressor(booster="gblinear", n_estimators=5), GAPPY, Y),
}


@pytest.mark.parametrize("name", TREES)
def test_trees(name):
    model, table, y = TREES[name]
    assert_exact(model.fit(table, y), table, "tree")


@pytest.mark.parametrize("name", LINEAR)
def test_linear_models(name):
    model, table, y = LINEAR[name]
    assert_exact(model.fit(table, y), table, "linear")


@pytest.mark.parametrize(
    ("model", "route"),
    [
        (linear_model.PoissonRegressor(alpha=0.01), "linear"),
        (ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=5), "tree"),
    ],
)
def test_a_log_link_is_explained_where_the_terms_add_up(model, route):
    model.fit(X, COUNTS)
    result = assert_exact(model, X, route, lambda table: np.log(model.predict(table)))
    assert result.manifest.scale == "log-prediction"


@pytest.mark.parametrize("features", [3, 1.0])
def test_isolation_forest(features):
    model = ensemble.IsolationForest(n_estimators=6, max_samples=32, max_features=features).fit(X)
    depth = 2 * (np.log(31) + np.euler_gamma) - 2 * 31 / 32
    assert_exact(model, X, "tree", lambda table: -depth * np.log2(-model.score_samples(table)))


def test_early_stopping_in_a_model_of_xgboost_1_7(monkeypatch):
    """It does not list the trees of each round."""
    model = xgb("Classifier", n_estimators=40, learning_rate=1, early_stopping_rounds=2)
    model.set_params(num_parallel_tree=2)
    model.fit(X[:200], THREE[:200], eval_set=[(X[200:], THREE[200:])], verbose=False)
    booster = model.get_booster()
    assert model.best_iteration + 1 < booster.num_boosted_rounds()
    old = booster.save_raw("ubj").replace(b"iteration_indptr", b"iteration_absent")
    monkeypatch.setattr(booster, "save_raw", lambda *_, **__: old)
    assert_exact(model, X, "tree")


def test_early_stopping_follows_each_objects_own_predict():
    noisy = Y + 3 * np.random.default_rng(0).normal(size=len(Y))
    held_out = [(X[200:], noisy[200:])]
    model = xgb(n_estimators=40, learning_rate=0.6, early_stopping_rounds=5)
    booster = model.fit(X[:200], noisy[:200], eval_set=held_out, verbose=False).get_booster()
    assert model.best_iteration + 1 < booster.num_boosted_rounds()
    assert_exact(model, X, "tree")
    assert_exact(booster, X, "tree", lambda table: booster.predict(xgboost.DMatrix(table)))

    booster = lightgbm.train(
        {"verbose": -1, "learning_rate": 0.6, "early_stopping_round": 5},
        lightgbm.Dataset(X[:200], noisy[:200]),
        valid_sets=[lightgbm.Dataset(*held_out[0])],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.current_iteration()
    assert_exact(booster, X, "tree")


@pytest.mark.parametrize("model", [xgb(enable_categorical=True), lgb()], ids=["xgb", "lgb"])
def test_categories_match_by_name_whatever_their_codes(model):
    expected = assert_exact(model.fit(MIXED, MIXED_Y), MIXED, "tree")
    retyped = [
        TEXT[part].astype({"shop": "category", "plan": "category"})
        for part in (slice(20, 24), slice(12))
    ]
    retyped[1]["shop"] = retyped[1].shop.cat.reorder_categories(
        retyped[1].shop.cat.categories[::-1]
    )
    result = ap.explain(model, retyped[0], background=retyped[1])
    assert result.manifest.estimator == "tree"
    np.testing.assert_allclose(result.values, expected.values, atol=1e-12)


@pytest.mark.parametrize("model", [lgb(), cat(), ensemble.RandomForestRegressor(3)])
def test_missing_values_that_training_never_saw(model):
    assert_exact(model.fit(X, Y), GAPPY, "tree")


def test_xgboost_tells_a_stored_zero_from_an_absent_entry():
    def sparse(table):
        known = table.notna().to_numpy()
        return sp.csr_matrix((table.to_numpy()[known], known.nonzero()), shape=table.shape)

    table = GAPPY.round()
    model = xgb().fit(sparse(table), Y + 3 * table.x0.isna())
    expected = truth(semivalue, lambda t: model.predict(sparse(t)), table[20:30], table[:12])
    for route in ("tree", "enumeration"):
        result = ap.explain(
            model, sparse(table[20:30]), background=sparse(table[:12]), estimator=route
        )
        np.testing.assert_allclose(result.values, expected, atol=5e-6)


def test_a_search_is_its_best_estimator():
    search = GridSearchCV(tree.DecisionTreeRegressor(), {"max_depth": [2, 4]}).fit(X, Y)
    assert_exact(search, X, "tree")


@pytest.mark.parametrize(
    "model", [lgb(min_child_samples=1000), xgb(gamma=1e9), tree.DecisionTreeRegressor(ccp_alpha=99)]
)
@pytest.mark.parametrize("game", [{"background": X[:5]}, {"absence": "path"}], ids=["rows", "path"])
def test_a_model_without_splits_gives_zeros(model, game):
    result = ap.explain(model.fit(X, Y), X[:3], **game)
    assert result.manifest.estimator == "tree"
    assert not result.values.any()
    np.testing.assert_allclose(result.base_value, model.predict(X[:3]), atol=1e-6)


class Shifted(ensemble.RandomForestRegressor):
    def predict(self, X):
        return super().predict(X) + (X.x0 > 0) * (X.x1 > 0)


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (Shifted(3, max_depth=3), Y, "predict method is overridden"),
        (lgb(linear_tree=True), Y, "linear models"),
        (
            ensemble.GradientBoostingRegressor(n_estimators=3, init=linear_model.Ridge()),
            Y,
            "starts from",
        ),
        (svm.SVC(kernel="linear"), THREE, "differs"),
    ],
)
def test_an_unreadable_model_is_called_and_the_result_says_so(model, y, reason):
    result = assert_exact(model.fit(X, y), X, "enumeration")
    assert reason in str(result)
    with pytest.raises(ap.ModelError, match=reason):
        ap.explain(model, X[:20], absence="path") if y is Y else ap.explain(
            model, X[:2], background=X, estimator="linear"
        )


def test_a_mismatch_on_mixtures_alone_is_caught(monkeypatch):
    class Suspicious(linear_model.LinearRegression): ...

    def changed(self, table):  # as if the library had changed, since an override is never parsed
        return table @ self.coef_ + self.intercept_ + (table.x0 != table.x4)

    monkeypatch.setattr(linear_model.LinearRegression, "predict", changed)
    table = X.assign(x4=X.x0)
    result = assert_exact(Suspicious().fit(table, Y), table, "enumeration")
    assert "differs from the model's own output" in str(result)


def test_a_model_of_no_known_form_is_called():
    assert_exact(CalibratedClassifierCV(lgb("Classifier"), cv=2).fit(X, Y > 0), X, "enumeration")


def test_the_path_game_agrees_with_each_boosters_own():
    rows = GAPPY[:40]
    models = [model.fit(GAPPY, Y) for model in (xgb(), lgb(), cat(depth=2))]
    theirs = [
        models[0].get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True),
        models[1].predict(rows, pred_contrib=True),
        models[2].get_feature_importance(catboost.Pool(rows), type="ShapValues"),
    ]
    for model, expected in zip(models, theirs, strict=True):
        result = ap.explain(model, rows, absence="path")
        np.testing.assert_allclose(np.c_[result.values, result.base_value], expected, atol=5e-6)


def test_a_torch_module_is_called_without_dropout_and_left_as_it_was():
    torch = pytest.importorskip("torch")
    layers = torch.nn.Linear(5, 8), torch.nn.Dropout(), torch.nn.Tanh(), torch.nn.Linear(8, 2)
    network = torch.nn.Sequential(*layers).double()
    result = ap.explain(network, X[20:22], background=X[:6])
    assert network.training
    network.eval()

    def output(table):
        return network(torch.tensor(table.to_numpy())).detach()

    np.testing.assert_allclose(result.values, truth(semivalue, output, X[20:22], X[:6]), atol=1e-12)
