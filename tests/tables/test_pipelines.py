"""Pipelines are explained in their original columns."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from brute_force import semivalue
from lightgbm import LGBMRegressor
from sklearn import preprocessing as pre
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union
from table_truth import mixed_table, truth
from xgboost import XGBRegressor

import apportion as ap
from apportion.data.table import Table
from apportion.models.sklearn.records import transform_records

X, Y = mixed_table(dtype=object, levels=20)
TEXT, NUMBERS = ["shop", "plan"], ["x0", "visits", "x2"]
LAST = {
    "linear": lambda: Ridge(),
    "tree": lambda: RandomForestRegressor(4, max_depth=6, random_state=0),
}


def by_type(text, *numbers, **options):
    return make_column_transformer((text, TEXT), (make_pipeline(*numbers), NUMBERS), **options)


def one_hot(**options):
    return pre.OneHotEncoder(sparse_output=False, **options)


COLUMN_BY_COLUMN = {
    "one-hot": lambda: [by_type(one_hot(drop="first"), SimpleImputer(), pre.StandardScaler())],
    "rare levels": lambda: [by_type(one_hot(max_categories=5), SimpleImputer(add_indicator=True))],
    "sparse": lambda: [by_type(pre.OneHotEncoder(), SimpleImputer(), sparse_threshold=1)],
    "frames": lambda: [
        by_type(pre.OrdinalEncoder(), SimpleImputer()).set_output(transform="pandas"),
        pre.MinMaxScaler(),
    ],
    "targets": lambda: [by_type(pre.TargetEncoder(), SimpleImputer(), pre.SplineTransformer())],
    "bins": lambda: [
        by_type(one_hot(), SimpleImputer(), pre.KBinsDiscretizer(3, strategy="uniform")),
        SelectKBest(f_regression, k=12),
    ],
    "union": lambda: [
        by_type(pre.OrdinalEncoder(), SimpleImputer()),
        make_union(pre.RobustScaler(), pre.FunctionTransformer(np.tanh)),
        "passthrough",
    ],
    "any step of one column": lambda: [
        make_column_transformer(
            (CountVectorizer(analyzer="char"), "shop"),
            (pre.FunctionTransformer(lambda c: np.c_[c, c**2]), ["x0"]),
            (SimpleImputer(), make_column_selector("x2")),
            ("drop", ["plan"]),
            remainder="passthrough",
        )
    ],
}


def assert_exact(model, route, table=X, **options):
    result = ap.explain(
        model.fit(table, Y), table[20:24], background=table[:10], groups=options.pop("groups", None)
    )
    assert result.manifest.estimator == route, result.manifest.notes
    expected = truth(semivalue, model.predict, table[20:24], table[:10], **options)
    np.testing.assert_allclose(result.values, expected, atol=5e-6)
    return result


@pytest.mark.parametrize("route", LAST)
@pytest.mark.parametrize("name", COLUMN_BY_COLUMN)
def test_steps_that_work_column_by_column_take_the_exact_route(name, route):
    result = assert_exact(make_pipeline(*COLUMN_BY_COLUMN[name](), LAST[route]()), route)
    assert result.players == tuple(X.columns)


@pytest.mark.parametrize(
    "last", [XGBRegressor(n_estimators=5), LGBMRegressor(n_estimators=5, verbose=-1)]
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_booster_behind_a_sparse_encoder(last):
    model = make_pipeline(by_type(pre.OneHotEncoder(), "passthrough"), last)
    assert_exact(model, "tree")
    assert sp.issparse(model[0].transform(X))


def test_a_booster_that_takes_encoded_categories():
    last = HistGradientBoostingRegressor(max_iter=5, categorical_features=[1, 0])
    assert_exact(make_pipeline(by_type(pre.OrdinalEncoder(), "passthrough"), last), "tree")


@pytest.mark.parametrize(
    "step", [PCA(2), pre.Normalizer(), pre.PolynomialFeatures(2), KNNImputer()], ids=repr
)
def test_steps_that_mix_columns_are_exact_only_within_a_group(step):
    model = make_pipeline(by_type(one_hot(), SimpleImputer(), step), Ridge())
    assert "may combine the players" in str(assert_exact(model, "enumeration"))
    assert_exact(model, "linear", groups={"numbers": NUMBERS}, owner=[0, 1, 0, 0, 2])


def test_dropped_columns_are_unread_and_may_be_left_out():
    model = make_pipeline(
        make_column_transformer((one_hot(), ["shop"]), ("passthrough", ["x0"])), Ridge()
    )
    whole = assert_exact(model, "linear")
    assert whole.unread == ("visits", "x2", "plan")
    kept = X[["x0", "shop"]]
    part = ap.explain(model, kept[20:24], background=kept[:10])
    np.testing.assert_allclose(part.values, whole.values[:, :2])


def test_none_and_nan_stay_different_categories():
    table = pd.DataFrame({"a": pd.Series(["u", None, np.nan, "v"] * 100, dtype=object), "b": X.x0})
    encoder = make_column_transformer((one_hot(), ["a"]), remainder="passthrough")
    assert_exact(make_pipeline(encoder, Ridge()), "linear", table)


class Winsoriser:
    def fit(self, table, y=None):
        self.limits_ = np.quantile(table, [0.1, 0.9], axis=0)
        return self

    def transform(self, table):
        return np.clip(np.asarray(table), *self.limits_)


FILLED = X[NUMBERS].fillna(0)


@pytest.mark.parametrize("route", LAST)
@pytest.mark.parametrize("step", [Winsoriser(), pre.FunctionTransformer(lambda t: t**2)])
def test_a_users_own_step_is_exact_if_it_proves_to_work_column_by_column(step, route):
    assert_exact(make_pipeline(step, pre.StandardScaler(), LAST[route]()), route, FILLED)


@pytest.mark.parametrize(
    "function",
    [
        lambda t: t.assign(x0=t.x0 * t.x2),
        lambda t: t[t.columns[::-1]],
        lambda t: t.assign(x0=t.x0 * (t.x2 != FILLED.x2[22])),
        lambda t: t.assign(ratio=t.x0 * t.x2),
    ],
    ids=["product", "reversal", "one row only", "wider"],
)
def test_a_users_own_step_that_mixes_columns_is_found_out(function):
    assert_exact(make_pipeline(pre.FunctionTransformer(function), Ridge()), "enumeration", FILLED)


def test_a_pipeline_spells_names_as_its_only_step_does():
    model = make_pipeline(LGBMRegressor(n_estimators=3, verbose=-1))
    assert_exact(model, "tree", FILLED.add_prefix("the "))


@pytest.mark.parametrize("dtype", ["str", "string", "object", "category"])
@pytest.mark.parametrize("last", LAST)
def test_a_served_record_goes_through_the_steps_once(dtype, last, monkeypatch):
    table, outcome = mixed_table(100, dtype)
    table = table.drop(columns="x2")
    encoder = pre.OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer(
        (encoder, ["shop", "plan"]), remainder="passthrough", sparse_threshold=1
    )
    model = make_pipeline(steps, LAST[last]()).fit(table, outcome)
    background, record = table[table.shop != table.shop[1]][:4], table[1:2]
    expected = truth(semivalue, model.predict, record, background)
    explainer = ap.Explainer(model, background=background)
    explainer(table[:1])
    batches, transform = [], type(steps).transform

    def counted(step, batch):
        batches.append(len(batch))
        return transform(step, batch)

    monkeypatch.setattr(type(steps), "transform", counted)
    np.testing.assert_allclose(explainer(record).values, expected, atol=1e-9)
    assert len(batches) == 1


def test_a_step_that_mixes_columns_only_in_a_later_record_is_found_out():
    def capped(cells):
        return np.where(cells[:, :1] > 50, cells[:, :1] * cells, cells)

    cells = np.random.default_rng(0).normal(size=(20, 3))
    model = make_pipeline(pre.FunctionTransformer(capped), Ridge())
    explainer = ap.Explainer(model.fit(cells, cells.sum(1)), background=cells[:4])
    assert explainer(cells[5]).manifest.estimator == "linear"
    record = np.array([[99.0, 1.0, 2.0]])
    expected = ap.explain(model.predict, record, background=cells[:4], budget="all")
    np.testing.assert_allclose(explainer(record).values, expected.values)


def encoder(**options):
    return pre.OneHotEncoder(handle_unknown="ignore", **options)


def imputed(*steps, **options):
    return make_pipeline(SimpleImputer(**options), *steps)


# The parts of a ColumnTransformer, and whether they can be called without it.
PARTS = {
    "one-hot": ([(encoder(), TEXT), ("passthrough", ["x2", "visits", "flag"])], True),
    "text and numbers": ([(encoder(max_categories=4), ["shop", "visits", "flag"])], True),
    "whole numbers": ([(encoder(), ["visits"]), (pre.StandardScaler(), ["single"])], True),
    "imputed": (
        [
            (imputed(pre.TargetEncoder(), strategy="most_frequent"), TEXT),
            (imputed(pre.StandardScaler(), add_indicator=True), [*NUMBERS, "flag"]),
            (pre.FunctionTransformer(np.tanh), [0]),
        ],
        True,
    ),
    "mixed precisions": ([(pre.StandardScaler(), ["single", "flag"])], False),
    "nullable": ([(SimpleImputer(), ["count"])], False),
    "a Series": ([(CountVectorizer(), "plan")], False),
    "by name": ([(pre.FunctionTransformer(lambda t: t[["x0"]] ** 2), NUMBERS)], False),
    "frames": ([(SimpleImputer().set_output(transform="pandas"), NUMBERS)], False),
}


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
@pytest.mark.parametrize("name", PARTS)
def test_records_are_encoded_as_by_the_column_transformer(name, dtype, monkeypatch):
    (parts, is_direct), (table, outcome) = PARTS[name], mixed_table(60, dtype)
    table = table.assign(flag=table.x0 > 0, single=table.x0.astype("float32") / 3)
    table["count"] = table.x2.round().astype("Int64")
    table["shop"] = table.shop.mask(table.index % 7 == 0)
    known, threshold = table.shop != table.shop[1], float(dtype == "object")
    step = make_column_transformer(*parts, sparse_threshold=threshold)
    step.set_params(transformer_weights={step.transformers[0][0]: 2})
    step.fit(table[known], outcome[known])
    expected = step.transform(table)
    if is_direct:
        monkeypatch.setattr(step, "_call_func_on_transformers", None)
    found = transform_records(step, Table.read(table, "rows"))
    assert (type(found), found.dtype) == (type(expected), expected.dtype)
    found, expected = (x.toarray() if sp.issparse(x) else x for x in (found, expected))
    np.testing.assert_array_equal(found.astype(float), expected.astype(float))


def test_a_service_notices_an_edited_step_and_passes_on_its_errors():
    model = make_pipeline(by_type(one_hot(), SimpleImputer(), pre.StandardScaler()), Ridge())
    explainer = ap.Explainer(model.fit(X, Y), background=X[:10])
    explainer(X[:1])
    model[0].transformers_[1][1][1].scale_ *= 3
    expected = truth(semivalue, model.predict, X[20:21], X[:10])
    np.testing.assert_allclose(explainer(X[20:21]).values, expected, atol=1e-9)
    with pytest.raises(ap.ModelError, match="unknown categories"):
        explainer(X[:1].assign(shop=np.array(["new"], object)).astype(X.dtypes))
