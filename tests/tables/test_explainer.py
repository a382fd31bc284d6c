"""The prepared explainer, the labelled result, and bad input."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor
from table_truth import mixed_table, numeric_table
from xgboost import Booster, XGBRegressor

import apportion as ap

X, Y = numeric_table()
TREE, LINE = DecisionTreeRegressor(max_depth=5).fit(X, Y), LinearRegression().fit(X, Y)
# One row's check against the own call, and three batches that look for dependence on the batch.
CHECKED_ROWS = 2 + 3 * 8
LOGISTIC = LogisticRegression().fit(X, Y > 0)


def test_an_explainer_agrees_with_explain_in_any_layout_thread_or_copy():
    explainer = ap.Explainer(TREE, background=X[:40], estimand="banzhaf")
    expected = ap.explain(TREE, X[50:90], background=X[:40], estimand="banzhaf").values
    with ThreadPoolExecutor(4) as pool:
        singles = list(pool.map(lambda i: explainer(X.iloc[i]).values[0], range(50, 90)))
    np.testing.assert_allclose(singles, expected, atol=1e-12)
    np.testing.assert_allclose(explainer(X.iloc[50:90, ::-1]).values[:, ::-1], expected, atol=1e-12)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(explainer))(X[50:90]).values, expected)


def test_an_explainer_takes_levels_that_it_has_not_seen():
    table = mixed_table(dtype=object)[0]
    explainer = ap.Explainer(lambda t: t.shop.str.len() * 1.0, background=table[:5])
    for name in ("longer", "x"):
        row = table[:1].assign(shop=pd.Series([name], dtype=object))
        assert explainer(row).values[0, 1] == pytest.approx(len(name) - 3)


def test_a_model_refitted_under_an_explainer_is_not_misread():
    model = LinearRegression().fit(X, Y)
    explainer = ap.Explainer(model, background=X[:9])
    first = explainer(X[:2])
    model.fit(X, -Y)
    np.testing.assert_allclose(explainer(X[:2]).values, -first.values, atol=1e-12)


def test_a_result_states_its_question_and_labels_its_rows():
    rows = X[:2].set_axis(["ann", "bob"])
    result = ap.explain(LOGISTIC, rows, background=X[:30], estimand=ap.Banzhaf(0.25))
    question = str(result).splitlines()[0]
    for part in ("Banzhaf", "p=0.25", "interventional", "log-odds", "30 rows", "linear", "exact"):
        assert part in question
    frame = result.to_frame()
    assert frame.set_index(["row", "player"]).value["bob", "x3"] == result.values[1, 3]
    pd.testing.assert_frame_equal(result.data, rows)


def test_later_changes_to_the_inputs_leave_a_result_alone():
    rows, background = X[:3].to_numpy().copy(), X[:30].to_numpy().copy()
    result = ap.explain(DecisionTreeRegressor().fit(X.to_numpy(), Y), rows, background=background)
    rows[:], background[:] = 0, 0
    np.testing.assert_array_equal(result.reanalyze().values, result.values)


def test_enumeration_keeps_its_batches_small_and_skips_equal_columns():
    sizes = []

    def model(batch):
        sizes.append(len(batch))
        return batch.prod(1)

    background = np.c_[np.zeros((1, 17)), np.ones((1, 2))]
    result = ap.explain(model, np.ones((1, 19)), background=background, budget="all")
    np.testing.assert_allclose(result.values[0], [1 / 17] * 17 + [0, 0], atol=1e-12)
    assert (sum(sizes), max(sizes)) == (2**17 + CHECKED_ROWS, 2**15)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        make_pipeline(StandardScaler(), LinearRegression()),
        XGBRegressor(),
        Booster(),
        LGBMRegressor(),
        CatBoostRegressor(),
    ],
)
def test_an_unfitted_model(model):
    with pytest.raises(ap.InputError, match="not fitted"):
        ap.explain(model, X[:1], background=X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": X.drop(columns="x2")}, "rows lack the model's columns 'x2'"),
        ({"background": X.drop(columns="x2")}, "background lacks the columns 'x2'"),
        ({"rows": X[["x0", "x0", "x1"]]}, "duplicate columns: 'x0'"),
        ({"rows": np.zeros((1, 3))}, "takes 5 columns, but the rows have 3"),
        ({"rows": X.iloc[:1, ::-1], "background": X.to_numpy()}, "unclear which is which"),
        ({"rows": X[:1].assign(x1="12,5")}, "'x1' holds '12,5'"),
        ({"rows": np.zeros((2, 2, 2))}, "background has shape"),
        ({"background": X[:0]}, "background table is empty"),
        ({"background": None}, "needs a background"),
        ({"model": "model.json"}, "not a model"),
        ({"model": LinearRegression}, "is a class"),
        ({"model": lambda t: t.x0 / 0}, "finite"),
        ({"model": lambda t: np.random.default_rng(len(t)).random(len(t))}, "must not be random"),
        ({"model": lambda t: t.x0 + 1j}, "complex"),
        ({"rows": np.ma.masked_less(X[:2].to_numpy(), 0)}, "lose its names or its mask"),
        ({"scale": lambda score: float(score)}, "array of scores"),
        ({"groups": {"a": None}}, "'None' does not exist"),
        ({"model": lambda t: 1.0}, "whole batch"),
        ({"model": lambda t: t.to_numpy().T}, "shape"),
        ({"model": lambda t: ["yes"] * len(t)}, "must return numbers"),
        ({"model": lambda t: t["age"]}, "KeyError"),
        ({"model": lambda t: t.x0, "rows": X[["x0"]]}, "rows lack the background's columns"),
        ({"model": lambda t: t.x0 + 9, "scale": "log-odds"}, "not probabilities"),
        ({"model": LinearSVC().fit(X, Y > 0), "scale": "probability"}, "lacks the scale"),
        ({"scale": "probability"}, "lacks the scale"),
        ({"scale": "logodds"}, "Did you mean 'log-odds'"),
        ({"scale": "loss"}, "needs y"),
        ({"scale": "loss", "y": [1]}, "1 entries for 2 rows"),
        ({"y": [1, 2]}, "only by the loss scale"),
        ({"model": LOGISTIC, "target": "spam"}, "outputs are False, True"),
        ({"target": 1}, "one output"),
        ({"absence": "marginal"}, "Unknown absence"),
        ({"absence": "path"}, "takes no background"),
        ({"absence": "path", "background": None, "model": LINE}, "needs a tree"),
        ({"absence": "path", "background": None, "scale": np.tanh}, "only on the raw scale"),
        ({"absence": "path", "background": None, "estimand": ap.Owen([])}, "cannot compute owen"),
        ({"absence": "missing", "background": None, "model": LINE}, "NaN"),
        ({"absence": ap.Local(999)}, "at least 999"),
        ({"estimator": "linear"}, "needs a linear"),
        ({"estimator": "kernel"}, "Unknown estimator"),
        ({"estimator": "enumeration", "budget": 9}, "more than the budget"),
        ({"groups": {"a": ["x0", "x9"]}}, "'x9' does not exist"),
        ({"groups": {"a": ["x0"], "b": ["x0"]}}, "one group only"),
        ({"groups": {"x1": ["x0"]}}, "named like a column"),
        ({"model": np.sum, "rows": np.zeros(40), "background": np.ones(40)}, "shape"),
        (
            {
                "model": lambda t: t[:, 0],
                "rows": np.zeros(40),
                "background": np.ones(40),
                "budget": "all",
            },
            "limit is 25",
        ),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ap.ApportionError, match=message):
        ap.explain(**{"model": TREE, "rows": X[:2], "background": X} | arguments)


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, np.nan], ["a", "b"]])
def test_bad_weights(weights):
    with pytest.raises(ap.InputError, match="weights"):
        ap.Background(X[:2], weights)


def test_a_series_is_a_labelled_row_with_the_backgrounds_dtypes():
    table = X.assign(x1=X.x1.round().astype(int))

    def model(batch):
        assert batch.dtypes.equals(table.dtypes)
        return batch.x1

    assert ap.explain(model, table.iloc[7], background=table[:5]).index.tolist() == [7]


def test_a_model_without_names_is_not_given_reordered_columns():
    table = X.set_axis(range(5), axis=1)
    with pytest.raises(ap.InputError, match="by position"):
        ap.explain(LinearRegression().fit(table, Y), table.iloc[:2, ::-1], background=table)


@pytest.mark.parametrize("estimator", ["per-draw", "permutation", "surrogate"])
def test_a_budget_bounds_the_model_rows(estimator):
    sizes, table = [], numeric_table(9, 12)[0].to_numpy()

    def model(batch):
        sizes.append(len(batch))
        return np.tanh(batch.sum(1))

    ap.explain(model, table[:1], background=table[2:], budget=50, estimator=estimator)
    assert 250 < sum(sizes) <= 50 * 7 + CHECKED_ROWS


def test_an_interaction_that_no_sample_met_is_not_ruled_out():
    rng = np.random.default_rng(0)
    table, slopes = rng.normal(size=(80, 12)), rng.normal(size=12) / 5

    def model(batch):
        return batch @ slopes + 5 * (batch[:, :6] > -0.3).all(1)

    sampled, exact = (
        ap.explain(model, table[:60], background=table[60:], **method)
        for method in ({"tolerance": 0.02}, {"budget": "all"})
    )
    assert (np.abs(sampled.values - exact.values) <= 8 * sampled.stderr + 1e-9).all()


def test_a_refused_reanalysis_asks_for_a_background_only_where_there_was_none():
    owen = ap.Owen([["x0", "x3"]])
    with pytest.raises(ap.BudgetError, match=r"explain again with that estimand\.$"):
        ap.explain(TREE, X[:2], background=X[:9]).reanalyze(estimand=owen)
    with pytest.raises(ap.BudgetError, match="that estimand, and a background"):
        ap.explain(TREE, X[:2], absence="path").reanalyze(estimand=owen)
    assert ap.explain(TREE, X[:2], background=X[:9], estimand=owen).exact
