"""What is explained is the user's own model on the user's own rows, or the call is refused."""

import os
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from brute_force import semivalue
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import logit
from sklearn import cluster, compose, ensemble, linear_model, mixture, preprocessing
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from table_truth import numeric_table, truth
from xgboost import XGBClassifier, XGBRegressor

import apportion as ap
from apportion.models.lightgbm import _RAW_NAMES

X, Y = numeric_table(width=4)
ROWS, BACKGROUND = X[:3], X[100:112]
THREE = np.digitize(Y, [-0.5, 0.5])
LIGHT = {"n_estimators": 6, "verbose": -1, "n_jobs": 1}
AREAS = X[["x0"]].assign(area=np.resize([101, 202, 303], len(X)))


def assert_own(model, own, rows=ROWS, background=BACKGROUND, **options):
    result = ap.explain(model, rows, background=background, **options)
    np.testing.assert_allclose(result.prediction, own(rows), atol=1e-5)
    np.testing.assert_allclose(result.values, truth(semivalue, own, rows, background), atol=1e-5)
    return result


def corrected(base):
    class Corrected(base):
        def predict_proba(self, table):
            p = super().predict_proba(table)[:, 1]
            p = 0.1 * p / (0.1 * p + 1 - p)
            return np.c_[1 - p, p]

    return Corrected


CLASSIFIERS = [
    (XGBClassifier, {"n_estimators": 6, "n_jobs": 1}),
    (LGBMClassifier, LIGHT),
    (CatBoostClassifier, {"iterations": 6, "verbose": 0, "allow_writing_files": False}),
    (linear_model.LogisticRegression, {}),
]


@pytest.mark.parametrize(("base", "options"), CLASSIFIERS)
def test_an_overridden_probability_is_explained_on_both_scales(base, options):
    model = corrected(base)(**options).fit(X, Y > 0)
    assert_own(model, lambda t: model.predict_proba(t)[:, 1], scale="probability")
    result = assert_own(model, lambda t: logit(model.predict_proba(t)[:, 1]))
    assert result.manifest.scale == "log-odds"


@pytest.mark.parametrize(("base", "options"), CLASSIFIERS)
def test_an_overridden_threshold_keeps_the_exact_route_for_scores(base, options):
    class Strict(base):
        def predict(self, table):
            return (self.predict_proba(table)[:, 1] > 0.6).astype(int)

    model = Strict(**options).fit(X, (Y > 0) * 1)
    for wrapped in (model, Pipeline([("model", model)])):
        assert_own(wrapped, model.predict, scale="prediction")
        result = assert_own(wrapped, lambda t: logit(model.predict_proba(t)[:, 1].astype(float)))
        assert result.manifest.estimator in ("tree", "linear")


def test_an_override_that_no_checked_row_meets_is_still_followed():
    row, background = ROWS[:1], X[100:400]
    other = background.iloc[137]

    class Ruled(XGBRegressor):
        def predict(self, table):
            rule = (table[["x0", "x1"]] == row[["x0", "x1"]].values).all(axis=1)
            return super().predict(table) + 500 * (rule & (table.x2 == other.x2))

    model = Ruled(n_estimators=3, n_jobs=1).fit(X, Y)
    assert_own(model, model.predict, row, background)


def test_an_override_may_read_a_column_that_the_booster_does_not():
    class PerExposure(LGBMRegressor):
        def fit(self, table, y):
            return super().fit(table.drop(columns="x3"), y)

        def predict(self, table):
            return super().predict(table.drop(columns="x3")) * table.x3

    model = PerExposure(**LIGHT).fit(X, Y)
    assert_own(model, model.predict)


def test_a_method_replaced_on_the_object_is_followed():
    model = ensemble.RandomForestRegressor(3, max_depth=3, random_state=0).fit(X, Y)
    stock = model.predict
    model.predict = lambda table: stock(table).clip(0)
    assert_own(model, model.predict)


def test_an_adapter_that_misreads_the_link_gives_way_to_the_own_call(monkeypatch):
    monkeypatch.setitem(_RAW_NAMES, "binary sigmoid:2", "log-odds")
    model = LGBMClassifier(sigmoid=2, **LIGHT).fit(X, Y > 0)
    result = assert_own(model, lambda t: logit(model.predict_proba(t)[:, 1]))
    assert "own call" in str(result)


def test_a_lightgbm_regressor_predicts_no_class():
    model = LGBMRegressor(objective="binary", **LIGHT).fit(X, Y > 0)
    assert_own(model, model.predict, scale="prediction")


def test_a_lightgbm_forest_is_a_mean():
    options = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1, **LIGHT}
    model = LGBMRegressor(**options).fit(X, Y)
    assert assert_own(model, model.predict).manifest.estimator == "tree"
    model = LGBMClassifier(**options).fit(X, THREE)
    assert assert_own(model, model.predict_proba, scale="probability").manifest.notes == ()


@pytest.mark.filterwarnings("ignore:Stochastic")
@pytest.mark.parametrize(
    "model",
    [
        OneVsRestClassifier(linear_model.LogisticRegression()),
        make_pipeline(preprocessing.StandardScaler(), MLPClassifier(3, max_iter=20)),
    ],
)
def test_two_labels_are_two_outputs(model):
    model.fit(X, np.c_[X.x0 > 0, X.x1 + X.x2 > 0] * 1)
    assert_own(model, model.predict_proba, scale="probability")
    assert_own(model, model.predict, scale="prediction")
    assert_own(model, lambda t: model.predict_proba(t) >= 0.3, scale=ap.Decision(0.3))


def test_labels_are_never_averaged():
    means = cluster.KMeans(3, n_init=1, random_state=0).fit(X)
    blend = make_pipeline(preprocessing.StandardScaler(), mixture.GaussianMixture(3)).fit(X)
    classifier = linear_model.LogisticRegression().fit(X, 10 * THREE)
    assert_own(means, lambda t: np.eye(3)[means.predict(t)])
    assert_own(means.predict, lambda t: np.eye(3)[means.predict(t)])
    assert_own(blend, lambda t: np.eye(3)[blend.predict(t)], scale="prediction")
    result = assert_own(classifier.predict, lambda t: np.eye(3)[classifier.predict(t) // 10])
    assert result.outputs == (0, 10, 20)
    named = linear_model.LogisticRegression().fit(X, np.where(Y > 0, "yes", "no"))
    assert assert_own(named.predict, lambda t: named.predict(t) == "yes").outputs == ("yes",)
    several = MultiOutputClassifier(linear_model.LogisticRegression()).fit(X, np.c_[THREE, Y > 0])

    def indicators(table):
        first, second = several.predict(table).T
        return np.c_[np.eye(3)[first], second]

    assert_own(several, indicators, scale="prediction")


@pytest.mark.parametrize("layer", ["dropout", "lstm"])
def test_keras_gets_its_numbers_whole(layer):
    os.environ.setdefault("KERAS_BACKEND", "torch")
    import keras

    layers = keras.layers
    middle = {"dropout": [layers.Dropout(0.2)], "lstm": [layers.Reshape((2, 2)), layers.LSTM(3)]}
    model = keras.Sequential([keras.Input((4,)), *middle[layer], layers.Dense(1)])
    assert_own(model, lambda t: model.predict(t.to_numpy(), batch_size=999, verbose=0)[:, 0])


def test_a_torch_module_whose_first_parameter_is_an_integer():
    import torch

    network = torch.nn.Sequential(torch.nn.Linear(4, 1), torch.nn.Tanh()).double()
    network.register_parameter("seed", torch.nn.Parameter(torch.tensor(1), requires_grad=False))
    assert_own(network, lambda t: network(torch.tensor(t.to_numpy())).detach()[:, 0])


def test_statsmodels_gets_its_columns_by_name_and_its_constant():
    model = sm.OLS(Y, sm.add_constant(X)).fit()

    def own(table):
        return model.predict(table.assign(const=1.0)[model.params.index])

    assert_own(model, own, ROWS.iloc[:, ::-1], BACKGROUND.iloc[:, ::-1])
    assert_own(model, own, *(t.assign(const=1.0) for t in (ROWS, BACKGROUND)))


@pytest.mark.parametrize(
    "fit",
    [
        lambda t: smf.glm("y ~ x0 * x1", t, family=sm.families.Binomial()).fit(),
        lambda t: sm.Probit(t.y, X).fit(disp=0),
    ],
)
def test_a_binomial_model_gives_probabilities(fit):
    model = fit(X.assign(y=(Y > 0) * 1))
    assert_own(model, lambda t: model.predict(t, which="linear"))
    assert_own(model, model.predict, scale="probability")
    assert_own(model, lambda t: logit(model.predict(t)), scale="log-odds")
    assert_own(model, lambda t: 1 - model.predict(t), scale="probability", target=0)


def test_names_that_lightgbm_respells_do_not_leak():
    table = X.rename(columns={"x0": "blood pressure"})
    members = [("ridge", linear_model.Ridge()), ("light", LGBMRegressor(**LIGHT))]
    for model in (
        ensemble.VotingRegressor(members),
        ensemble.StackingRegressor(members, cv=2),
        compose.TransformedTargetRegressor(members[1][1], func=np.arcsinh, inverse_func=np.sinh),
    ):
        model.fit(table, Y)
        assert_own(model, model.predict, table[:2], table[100:106])


def test_a_frozen_step_keeps_the_exact_route():
    scaler = FrozenEstimator(preprocessing.StandardScaler().fit(X))
    for step in (scaler, compose.make_column_transformer((scaler, list(X)))):
        model = make_pipeline(step, linear_model.Ridge()).fit(X, Y)
        assert assert_own(model, model.predict).manifest.estimator == "linear"


@pytest.mark.parametrize("absence", ["interventional", "mean"])
@pytest.mark.parametrize("broken", ["trace", "encoded_inputs", "own_sources"])
def test_any_failure_of_a_parser_ends_in_model_calls(monkeypatch, broken, absence):
    model = make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge()).fit(X, Y)
    expected = ap.explain(model, ROWS, background=BACKGROUND, absence=absence).values
    monkeypatch.setattr(f"apportion.models.sklearn.pipelines.{broken}", lambda *_: 1 / 0)
    result = ap.explain(model, ROWS, background=BACKGROUND, absence=absence)
    np.testing.assert_allclose(result.values, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (LGBMRegressor(**LIGHT), {}),
        (LGBMRegressor(**LIGHT), {"estimator": "enumeration"}),
        (XGBRegressor(n_estimators=5, n_jobs=1), {}),
        (GridSearchCV(linear_model.Ridge(), {"alpha": [1, 2]}, cv=2), {}),
        (make_pipeline(preprocessing.StandardScaler(), LGBMRegressor(**LIGHT)), {}),
    ],
)
def test_an_explainer_follows_a_refit(model, options):
    explainer = ap.Explainer(model.fit(X, X.x0), background=BACKGROUND, **options)
    route = explainer(ROWS).manifest.estimator
    model.fit(X, X.x2)
    for each in (pickle.loads(pickle.dumps(explainer)), explainer):
        result = each(ROWS)
        expected = truth(semivalue, model.predict, ROWS, BACKGROUND)
        np.testing.assert_allclose(result.values, expected, atol=1e-5)
        assert result.manifest.estimator == route


def test_an_explainer_follows_an_edit_that_leaves_its_row_alone():
    model, row = linear_model.Ridge().fit(X, Y), ROWS[:1].assign(x1=0.0)
    explainer = ap.Explainer(model, background=BACKGROUND)
    explainer(row)
    model.coef_[1] += 5
    np.testing.assert_allclose(explainer(row).values, model.coef_ * (row - BACKGROUND.mean()))


def test_a_conditional_surrogate_follows_a_function_that_changed():
    slopes = np.array([1.0, 0, 0, 0])
    options = {"background": X, "absence": ap.Conditional("surrogate")}
    explainer = ap.Explainer(lambda t: t.to_numpy() @ slopes, **options)
    explainer(ROWS)
    slopes[:] = 0, 0, 1, 0
    fresh = ap.explain(lambda t: t.to_numpy() @ slopes, ROWS, **options)
    np.testing.assert_allclose(explainer(ROWS).values, fresh.values)


def by_spelling(table):
    return 5.0 * table.area.astype(str).isin(["202", "True"]) + table.x0


@pytest.mark.parametrize(
    ("rows", "background"),
    [
        (AREAS[1:2], AREAS[3:9].assign(area=[np.nan, 202, 303, 101, 202, 303])),
        (AREAS[:2].assign(area=[np.nan, 101]), AREAS[3:9]),
        (AREAS[:2].assign(area=[True, False]), AREAS[3:7].assign(area=[0, 1, 1, 0])),
    ],
)
def test_a_model_that_tells_types_apart_refuses_two(rows, background):
    with pytest.raises(ap.ModelError, match=r"columns 'area' take a type"):
        ap.explain(by_spelling, rows, background=background)


def test_a_type_that_matters_only_in_mixtures_is_refused():
    def model(table):
        return (table.area.astype(str) == "202") * table.x0

    whole = pd.DataFrame({"x0": [0.0], "area": [202]})
    gapped = pd.DataFrame({"x0": [1.0, 2.0], "area": [np.nan, 101]})
    for rows, background in ((whole, gapped), (gapped, whole)):
        with pytest.raises(ap.ModelError, match=r"columns 'area' take a type"):
            ap.explain(model, rows, background=background)


def test_the_remedies_for_a_retyped_column_work():
    with pytest.raises(ap.ModelError, match=r"columns 'area' take a type"):
        ap.explain(lambda t: by_spelling(t.fillna(0)), AREAS[1:2], absence="missing")
    table = AREAS.astype({"area": "Int64"})
    background = table[3:9].assign(area=lambda t: t.area.mask(t.index == 3))
    assert_own(by_spelling, by_spelling, table[1:2], background)


def test_a_column_read_by_its_spelling_is_not_averaged():
    background = AREAS[:3].assign(area=[101, 101, 202])
    result = ap.explain(by_spelling, AREAS[1:2], background=background, absence="mean")
    assert result.values[0, 1] == pytest.approx(5)


def test_codes_of_other_categories_are_refused():
    rows, background = (
        pd.DataFrame({"shop": pd.Categorical(list(levels))}) for levels in ("bc", "abc")
    )
    with pytest.raises(ap.ModelError, match="'shop'"):
        ap.explain(lambda t: t.shop.cat.codes, rows, background=background)


def test_types_that_the_model_ignores_may_differ():
    background = AREAS[3:9].assign(area=lambda t: t.area.mask(t.index == 3))

    def model(table):
        return table.area.fillna(0) * table.x0

    assert_own(model, model, AREAS[:2], background)
    rows = pl.DataFrame({"a": [1, 2]})
    result = ap.explain(lambda t: t["a"] * 2, rows, background=pl.DataFrame({"a": [0.5]}))
    np.testing.assert_allclose(result.values, [[1], [3]])


@pytest.mark.parametrize(
    "hours", [lambda index: index.hour, lambda index: pd.to_datetime(index).hour]
)
def test_a_model_that_reads_its_index_is_refused(hours):
    table = X.set_axis(pd.date_range("2024-01-01", periods=len(X), freq="h"))
    with pytest.raises(ap.ModelError, match="reads the index"):
        ap.explain(lambda t: t.x0 * (hours(t.index) > 11), table[14:17], background=table[:9])


def test_restoring_the_order_with_sort_index_is_not_reading_the_index():
    def segments(table):
        return pd.concat([table.x1[table.x0 > 0], table.x2[table.x0 <= 0]]).sort_index()

    rows = X.iloc[[7, 2, 9, 4]]
    result = ap.explain(segments, rows, background=BACKGROUND)
    expected = truth(semivalue, lambda t: np.where(t.x0 > 0, t.x1, t.x2), rows, BACKGROUND)
    np.testing.assert_allclose(result.values, expected, atol=1e-12)


def test_codes_of_unlisted_classes_are_refused():
    class Served:
        def __init__(self, labels):
            self.inner = linear_model.LogisticRegression().fit(X, labels)
            self.predict_proba = self.inner.predict_proba

        def predict(self, table):
            return self.inner.predict(table)

    binary, several = Served((Y > 0) * 1), Served(THREE)
    assert_own(binary.predict, binary.predict)
    for model in (several, several.predict):
        with pytest.raises(ap.ModelError, match="codes of classes"):
            ap.explain(model, ROWS, background=BACKGROUND, scale="prediction")


def test_a_private_method_that_is_overridden_is_followed():
    class Floored(linear_model.Ridge):
        def _decision_function(self, table):
            return super()._decision_function(table).clip(-100)

    model = Floored().fit(X, Y)
    assert assert_own(model, model.predict).manifest.estimator == "enumeration"


def test_an_index_that_matters_only_beside_other_cells_is_refused():
    row = ROWS[:1].assign(x0=0.0).set_axis(["night"])
    with pytest.raises(ap.ModelError, match="reads the index"):
        ap.explain(lambda t: t.x0 * (t.index == "night") + t.x1, row, background=BACKGROUND)


def test_a_partial_of_predict_gives_labels_unless_it_asks_for_scores():
    model = LGBMClassifier(**LIGHT).fit(X, THREE)
    labels, scores = partial(model.predict, num_iteration=3), partial(model.predict, raw_score=True)
    assert_own(labels, lambda t: np.eye(3)[labels(t)])
    assert_own(scores, scores)


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "model",
    [
        lambda t: (t.x0 - t.x0.mean()) * t.x1 + t.x2,
        lambda t: 100 + t.x0 - 0.01 * t.x0.mean(),
        lambda t: t.x0.cumsum(),
        lambda t: t.x0 / len(t),
        lambda t: t.x0 * t.index,
        lambda t: t.x0 + 0.003 * RANDOM.normal(size=len(t)),
    ],
)
@pytest.mark.parametrize("absence", ["interventional", "mean", "conditional"])
def test_one_row_of_a_model_that_reads_its_batch_or_is_random(model, absence):
    with pytest.raises(ap.ModelError, match="two outputs"):
        ap.explain(model, ROWS[:1], background=X, absence=absence)


GAPS = X[100:130].assign(x0=lambda t: t.x0.mask(t.index.isin([103, 111])))
SHOPS = X[["x0"]].assign(shop=np.resize(list("pqr"), len(X)))


@pytest.mark.parametrize(
    ("model", "rows", "background"),
    [
        (lambda t: t.fillna(t.mean()).prod(axis=1), ROWS, GAPS),
        (lambda t: t.fillna(t.mean()).prod(axis=1), GAPS, BACKGROUND),
        (lambda t: t.ffill().fillna(0).prod(axis=1), ROWS, GAPS),
        (lambda t: t.x0 - t.groupby("shop").x0.transform("mean"), SHOPS[:1], SHOPS[100:130]),
        (lambda t: t.x0 * t.shop.astype("category").cat.codes, SHOPS[1:2], SHOPS[100:130]),
    ],
)
def test_a_batch_that_matters_to_only_some_rows_is_refused(model, rows, background):
    with pytest.raises(ap.ModelError, match="two outputs"):
        ap.explain(model, rows, background=background)


def test_gaps_that_never_meet_are_not_put_into_one_row():
    background = GAPS.assign(x1=lambda t: t.x1.mask(t.index == 104))

    def model(table):
        return table.x0.fillna(table.x1) * table.x2

    assert_own(model, model, ROWS, background)


def test_a_predict_that_gives_probabilities_is_not_read_as_labels():
    class Scoring(ensemble.RandomForestClassifier):
        def predict(self, table):
            return self.predict_proba(table)[:, 1]

    model = Scoring(5, random_state=0).fit(X, (Y > 0) * 1)
    assert_own(model, model.predict, scale="prediction")
    assert_own(model.predict, model.predict)
    with pytest.raises(ap.ModelError, match="not among the model's labels"):
        ap.explain(model.fit(X, THREE), X[:20], background=BACKGROUND, scale="prediction")


def test_coefficients_do_not_make_other_code_linear():
    row, background = ROWS[:1], X[100:400]

    class Ruled:
        coef_, intercept_, n_features_in_ = np.ones(4), 0.0, 4

        def predict(self, table):
            rule = (table.x1 == background.x1.iloc[137]) & (table.x0 == row.x0[0])
            return table @ self.coef_ + 500 * (rule & (table.x2 == row.x2[0]))

    assert_own(Ruled(), Ruled().predict, row, background)


@pytest.mark.parametrize("inner", [linear_model.LogisticRegression(), LGBMClassifier(**LIGHT)])
def test_a_proxy_is_explained_by_its_own_probability(inner):
    class Proxy:
        def __getattr__(self, name):
            return getattr(inner, name)

        def predict_proba(self, table):
            p = inner.predict_proba(table)[:, 1] ** 2
            return np.c_[1 - p, p]

    inner.fit(X, Y > 0)
    result = assert_own(Proxy(), lambda t: Proxy().predict_proba(t)[:, 1])
    assert result.manifest.scale == "probability"


def test_an_explainer_follows_new_classes():
    base, options = CLASSIFIERS[2]
    model = base(**options).fit(X, (Y > 0) * 1)
    explainers = [
        ap.Explainer(each, background=BACKGROUND, scale="prediction")
        for each in (model, model.predict)
    ]
    for explainer in explainers:
        explainer(ROWS)
    model.fit(X, THREE)
    expected = truth(semivalue, lambda t: model.predict(t) == np.arange(3), ROWS, BACKGROUND)
    for explainer in explainers:
        np.testing.assert_allclose(explainer(ROWS).values, expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Maximum Likelihood", "ignore:Inverting hessian")
@pytest.mark.parametrize("kind", [sm.NegativeBinomial, sm.ZeroInflatedPoisson])
def test_a_count_model_has_more_parameters_than_columns(kind):
    counts = np.random.default_rng(0).poisson(np.exp(Y.clip(-2, 2)))
    model = kind(counts, sm.add_constant(X)).fit(disp=0)

    def own(table):
        return model.predict(table.assign(const=1.0)[["const", *X]])

    assert_own(model, own, ROWS.iloc[:, ::-1], BACKGROUND.iloc[:, ::-1], scale="prediction")


def test_a_pipeline_step_that_reads_its_batch_is_refused():
    centre = preprocessing.FunctionTransformer(lambda t: t - t.mean())
    steps = compose.make_column_transformer((centre, ["x0"]), remainder="passthrough")
    with pytest.raises(ap.ModelError, match="two outputs"):
        ap.explain(make_pipeline(steps, linear_model.Ridge()).fit(X, Y), ROWS[:1], background=X)


def test_half_precision_is_no_dependence_on_the_batch():
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1)
    network = torch.nn.Sequential(*layers).bfloat16()
    result = ap.explain(network, ROWS, background=BACKGROUND)
    own = network(torch.tensor(ROWS.to_numpy()).bfloat16()).float().detach()[:, 0]
    np.testing.assert_allclose(result.prediction, own)


def test_outcomes_and_weights_follow_their_index():
    def explain(y, weights):
        background = ap.Background(BACKGROUND, weights)
        return ap.explain(lambda t: t.x0 * t.x1, ROWS, background=background, scale="loss", y=y)

    y, weights = pd.Series(Y), pd.Series(np.arange(len(X)) % 5)
    expected = explain(Y[:3], weights.to_numpy()[100:112]).values
    np.testing.assert_array_equal(explain(y[2::-1], weights[111:99:-1]).values, expected)
    np.testing.assert_array_equal(explain(y, weights).values, expected)
    with pytest.raises(ap.InputError, match="index of y lacks the rows' labels 0"):
        explain(y[1:4], None)
    with pytest.raises(ap.InputError, match="index of weights repeats"):
        explain(y, pd.Series(1.0, [100] * 12))
