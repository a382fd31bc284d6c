"""Absence rules, scales, targets and groups, on the exact routes and through model calls."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from brute_force import coalitions, semivalue
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import logit
from scipy.stats import percentileofscore
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from table_truth import mixed_table, numeric_table, payoffs, truth

import apportion as ap

X, Y = numeric_table()
ROWS, BACKGROUND = X[20:23], X[:15]
MIXED, MIXED_Y = mixed_table()
LABELS = np.where(Y > 0, "yes", "no")
BOOSTER = LGBMRegressor(n_estimators=10, verbose=-1, min_data_per_group=5).fit(MIXED, MIXED_Y)
CLASSIFIER = LGBMClassifier(n_estimators=10, verbose=-1).fit(X, LABELS)
both_routes = pytest.mark.parametrize("route", ["tree", "enumeration"])


def assert_values(result, output, rows=ROWS, background=BACKGROUND, **options):
    games = truth(np.array, output, rows, background, **options)
    assert result.exact
    np.testing.assert_allclose(result.values, [semivalue(game) for game in games], atol=1e-9)
    np.testing.assert_allclose(result.base_value, games[:, 0], atol=1e-9)
    np.testing.assert_allclose(result.prediction, games[:, -1], atol=1e-9)


def chance(table):
    return CLASSIFIER.predict_proba(table)[:, 1]


@both_routes
def test_weights_count_like_repeated_rows(route):
    background = ap.Background(MIXED[:4], [1, 0, 3, 2])
    result = ap.explain(BOOSTER, MIXED[9:12], background=background, estimator=route)
    assert_values(result, BOOSTER.predict, MIXED[9:12], MIXED.iloc[[0, 2, 2, 2, 3, 3]])
    assert result.manifest.background == "4 weighted rows"


@both_routes
def test_mean_takes_means_of_numbers_and_modes_of_categories(route):
    background = MIXED[:51]
    typical = background.mode()[:1].assign(**background.mean(numeric_only=True))
    result = ap.explain(
        BOOSTER, MIXED[60:63], background=background, absence="mean", estimator=route
    )
    assert_values(result, BOOSTER.predict, MIXED[60:63], typical)


@both_routes
def test_missing(route):
    blank = MIXED[:1].reindex([-1])
    result = ap.explain(BOOSTER, MIXED[:3], absence="missing", estimator=route)
    assert_values(result, BOOSTER.predict, MIXED[:3], blank)


@both_routes
def test_local_uses_gower_neighbours_and_keeps_ties(route):
    background = pd.concat([MIXED[:40], MIXED[:40]])
    result = ap.explain(
        BOOSTER, MIXED[50:53], background=background, absence=ap.Local(3), estimator=route
    )
    for i in range(3):
        row, distance = MIXED[50 + i : 51 + i], 0
        for name, column in background.items():
            x = row[name].iloc[0]
            gap = (
                (column != x) * 1.0
                if name in ("shop", "plan")
                else (column - x).abs() / (column.max() - column.min())
            )
            distance += gap.fillna(1.0).mask(column.isna() & pd.isna(x), 0).to_numpy()
        game = payoffs(BOOSTER.predict, row, background.iloc[np.argsort(distance)[:4]])
        np.testing.assert_allclose(result.values[i], semivalue(game), atol=1e-9)
        np.testing.assert_allclose(result.base_value[i], game[0])


def test_local_in_closed_form():
    model = LinearRegression().fit(X, Y)
    linear, called = (
        ap.explain(model, ROWS, background=X, absence=ap.Local(7), estimator=route)
        for route in ("linear", "enumeration")
    )
    np.testing.assert_allclose(linear.values, called.values, atol=1e-12)


@dataclass
class SameSign:
    """Absent columns come from rows that agree with the row on the sign of one present column."""

    column: int
    name = "same-sign"

    def replacements(self, row, present, background):
        if not present[self.column]:
            return background
        return background[(background.iloc[:, self.column] > 0) == (row.iloc[0, self.column] > 0)]


def test_a_users_own_rule():
    result = ap.explain(chance, ROWS, background=BACKGROUND, absence=SameSign(1))
    for i in range(len(ROWS)):
        row = ROWS.iloc[[i]]
        alike = BACKGROUND[(BACKGROUND.x1 > 0) == (row.x1.iloc[0] > 0)]
        game = np.where(
            coalitions(5)[:, 1], payoffs(chance, row, alike), payoffs(chance, row, BACKGROUND)
        )
        np.testing.assert_allclose(result.values[i], semivalue(game), atol=1e-12)
    assert (result.manifest.absence, result.manifest.absence_parameters) == (
        "same-sign",
        {"column": 1},
    )


def margin(table):
    return CLASSIFIER.predict(table, raw_score=True)


@pytest.mark.parametrize(
    ("scale", "name", "route", "output"),
    [
        ("raw", "log-odds", "tree", margin),
        ("log-odds", "log-odds", "tree", margin),
        ("probability", "probability", "enumeration", chance),
        ("prediction", "prediction", "enumeration", lambda t: CLASSIFIER.predict(t) == "yes"),
        (
            "rank",
            "rank",
            "enumeration",
            lambda t: percentileofscore(margin(BACKGROUND), margin(t), "mean"),
        ),
        (ap.Decision(0.6), "decision", "enumeration", lambda t: chance(t) >= 0.6),
        (np.tanh, "function", "enumeration", lambda t: np.tanh(margin(t))),
    ],
)
def test_a_scale_applies_inside_the_expectation(scale, name, route, output):
    result = ap.explain(CLASSIFIER, ROWS, background=BACKGROUND, scale=scale)
    assert_values(result, output)
    assert (result.manifest.scale, result.manifest.estimator, result.outputs) == (
        name,
        route,
        ("yes",),
    )


def test_log_odds_of_a_probability_are_clipped_where_the_manifest_says():
    forest = RandomForestClassifier(3, random_state=0).fit(X, LABELS)
    result = ap.explain(forest, ROWS, background=BACKGROUND, scale="log-odds")
    clip = result.manifest.scale_parameters["clip"]
    assert_values(result, lambda t: logit(forest.predict_proba(t)[:, 1].clip(clip, 1 - clip)))


def test_losses():
    for label, likelihood in (("yes", chance), ("no", lambda t: 1 - chance(t))):
        result = ap.explain(CLASSIFIER, ROWS, background=BACKGROUND, scale="loss", y=[label] * 3)
        assert_values(result, lambda t, likelihood=likelihood: -np.log(likelihood(t)))
    result = ap.explain(margin, ROWS, background=BACKGROUND, scale="loss", y=Y[20:23])
    for i in range(3):
        game = payoffs(lambda t, i=i: (margin(t) - Y[20 + i]) ** 2, ROWS.iloc[[i]], BACKGROUND)
        np.testing.assert_allclose(result.values[i], semivalue(game), atol=1e-9)


@pytest.mark.parametrize("model", [CLASSIFIER, LogisticRegression().fit(X, LABELS)])
def test_the_first_of_two_classes(model):
    for scale, output in (("raw", lambda p: logit(p)), ("probability", lambda p: p)):
        result = ap.explain(model, ROWS, background=BACKGROUND, target="no", scale=scale)
        assert_values(result, lambda t, output=output: output(model.predict_proba(t)[:, 0]))


@pytest.mark.parametrize("scale", ["raw", "probability"])
def test_classes_are_a_last_axis_or_one_is_picked(scale):
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(X, 10 * np.digitize(Y, [-1, 1]))
    every = ap.explain(model, ROWS, background=BACKGROUND, scale=scale)
    assert_values(every, lambda t: model.predict_proba(t, raw_score=scale == "raw"))
    one = ap.explain(model, ROWS, background=BACKGROUND, scale=scale, target=10)
    assert (every.outputs, one.outputs) == ((0, 10, 20), (10,))
    np.testing.assert_allclose(one.values, every.values[..., 1], atol=1e-12)


@both_routes
def test_a_group_is_one_player_and_not_a_sum(route):
    groups = {"both": ["x3", "x1"]}
    result = ap.explain(CLASSIFIER, ROWS, background=BACKGROUND, groups=groups, estimator=route)
    assert result.players == ("x0", "both", "x2", "x4")
    assert_values(result, margin, owner=[0, 1, 2, 1, 3])
    apart = ap.explain(CLASSIFIER, ROWS, background=BACKGROUND).values
    assert not np.allclose(result.values[:, 1], apart[:, 1] + apart[:, 3])


@both_routes
def test_columns_align_by_name_and_unread_ones_stay_players(route):
    rows = ROWS.assign(who=["a", "b", "c"])[["x4", "who", "x3", "x2", "x1", "x0"]]
    result = ap.explain(
        CLASSIFIER, rows, background=BACKGROUND.assign(who="z", label=1), estimator=route
    )
    assert (result.players, result.unread) == (tuple(rows), ("who",))
    assert_values(result, lambda t: margin(t[X.columns]), rows, BACKGROUND.assign(who="z"))


def test_importance_and_sage():
    rows, y = X[100:160], Y[100:160]
    result = ap.explain(lambda t: t.x0 + t.x1 / 3, rows, background=BACKGROUND, scale="loss", y=y)
    sizes = pd.DataFrame(np.abs(result.values), columns=X.columns)
    importance = result.importance().set_index("player")
    np.testing.assert_allclose(importance.loc[X.columns], np.c_[sizes.mean(), sizes.sem()])
    fitted, blind = (
        (rows.x0 + rows.x1 / 3).to_numpy(),
        (BACKGROUND.x0 + BACKGROUND.x1 / 3).to_numpy(),
    )
    saved = ((blind - y[:, None]) ** 2).mean() - ((fitted - y) ** 2).mean()
    sage = result.sage()
    assert sage.player[0] == "x0"
    assert sage.sage.sum() == pytest.approx(saved)
    with pytest.raises(ap.InputError, match="loss"):
        ap.explain(margin, ROWS, background=BACKGROUND).sage()


def coded_models():
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    steps = make_column_transformer((encoder, [1]), remainder="passthrough")
    yield make_pipeline(steps, LinearRegression()), {}
    yield TransformedTargetRegressor(make_pipeline(steps, LinearRegression())), {}
    scaled = make_column_transformer((StandardScaler(), [0]), remainder="passthrough")
    last = HistGradientBoostingRegressor(max_iter=5, categorical_features=[1])
    yield make_pipeline(scaled, last), {}
    yield LGBMRegressor(n_estimators=5, verbose=-1), {"categorical_feature": [1]}
    yield HistGradientBoostingRegressor(max_iter=5, categorical_features=[1]), {}


@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.to_numpy, pl.from_pandas])
@pytest.mark.parametrize(("model", "options"), list(coded_models()))
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_numbers_that_the_model_reads_as_categories_are_not_averaged(model, options, convert):
    if convert is pl.from_pandas and sklearn.__version__.startswith("1.6."):
        pytest.skip("its ColumnTransformer cannot stack polars frames with sparse columns")
    table = pd.DataFrame({"x0": MIXED.x0, "shop": 10 * MIXED.shop.cat.codes.astype(int)})
    model.fit(convert(table), MIXED_Y, **options)
    result = ap.explain(model, convert(table[:3]), background=convert(table), absence="mean")
    typical = pd.DataFrame({"x0": [table.x0.mean()], "shop": table.shop.mode()[:1]})
    assert_values(result, lambda t: model.predict(convert(t)), table[:3], typical)
    assert not result.manifest.notes
