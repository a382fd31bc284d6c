"""A model that was fitted with an offset is explained with it, as a player."""

import catboost
import numpy as np
import pytest
import statsmodels.api as sm
import xgboost
from brute_force import semivalue
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table_truth import numeric_table, truth

import apportion as ap

X, Y = numeric_table(width=4)
OFFSET = np.log(np.random.default_rng(0).uniform(0.2, 2, len(X)))
TABLE, COLUMNS = X.assign(base=OFFSET).iloc[:, ::-1], list(X)
ROWS, BACKGROUND = TABLE[:3], TABLE[100:110]
COUNTS = np.random.default_rng(1).poisson(np.exp(Y / 3 + OFFSET))
LIGHT = {"n_estimators": 6, "verbose": -1, "n_jobs": 1}


def assert_own(model, own, offset="base", rows=ROWS, background=BACKGROUND, **options):
    result = ap.explain(model, rows, background=background, offset=offset, **options)
    np.testing.assert_allclose(result.prediction, own(rows), atol=1e-5)
    np.testing.assert_allclose(result.values, truth(semivalue, own, rows, background), atol=1e-5)
    assert "offset=" in result.statement() and "left out" not in result.statement()
    return result


def poisson_xgboost():
    model = xgboost.XGBRegressor(n_estimators=6, objective="count:poisson", n_jobs=1)
    return model.fit(X, COUNTS, base_margin=OFFSET)


def test_a_base_margin_takes_the_place_of_the_base_score(tmp_path):
    model = poisson_xgboost()

    def own(table, **options):
        return model.predict(table[COLUMNS], base_margin=table.base, **options)

    for each in (model, model.get_booster()):
        assert_own(each, own, scale="prediction")
        result = assert_own(each, lambda t: own(t, output_margin=True))
        assert result.manifest.estimator == "tree"
    result.save(tmp_path / "run")
    again = ap.load(tmp_path / "run").reanalyze(estimand="banzhaf")
    direct = ap.explain(model, ROWS, background=BACKGROUND, offset="base", estimand="banzhaf")
    np.testing.assert_allclose(again.values, direct.values)


def test_an_init_score_is_added_before_the_link():
    model = LGBMClassifier(**LIGHT).fit(X, Y > 0, init_score=OFFSET)

    def raw(table):
        return model.predict(table[COLUMNS], raw_score=True) + table.base

    assert assert_own(model, raw).manifest.estimator == "tree"
    assert_own(model, lambda t: expit(raw(t)), scale="probability")
    assert_own(model, lambda t: raw(t) > 0, scale="prediction")


def test_a_baseline_of_catboost():
    model = catboost.CatBoostRegressor(5, loss_function="Poisson", verbose=0, train_dir="")
    model.set_params(allow_writing_files=False).fit(X, COUNTS, baseline=OFFSET)
    assert_own(
        model,
        lambda t: model.predict(catboost.Pool(t[COLUMNS], baseline=t[["base"]].to_numpy())),
        scale="prediction",
    )


def test_several_classes_take_a_column_each():
    table, names = TABLE.assign(low=X.x0.abs(), high=-OFFSET), ["low", "base", "high"]
    model = xgboost.XGBClassifier(n_estimators=3, n_jobs=1)
    model.fit(X, np.digitize(Y, [-0.5, 0.5]), base_margin=table[names])

    def own(t):
        return model.predict(t[COLUMNS], output_margin=True, base_margin=t[names])

    assert_own(model, own, names, table[:1], table[100:104])
    with pytest.raises(ap.InputError, match="3 raw score"):
        ap.explain(model, table[:1], background=table, offset="base")


def test_a_pipeline_that_drops_the_column_and_a_model_without_names():
    steps = make_column_transformer((StandardScaler(), COLUMNS))
    model = make_pipeline(steps, LGBMRegressor(**LIGHT))
    model.fit(TABLE, Y, lgbmregressor__init_score=OFFSET)
    assert assert_own(model, lambda t: model.predict(t) + t.base).unread == ()
    nameless = xgboost.XGBRegressor(n_estimators=3).fit(TABLE.to_numpy()[:, 1:], Y)
    assert_own(nameless, lambda t: nameless.predict(t.to_numpy()[:, 1:], base_margin=t.base))


def test_statsmodels_says_when_its_exposure_is_left_out():
    model = sm.GLM(COUNTS, X, sm.families.Poisson(), exposure=np.exp(OFFSET)).fit()

    def own(table):
        return model.predict(table[COLUMNS], exposure=np.exp(table.base))

    assert_own(model, own, scale="prediction")
    assert assert_own(model, lambda t: np.log(own(t))).manifest.estimator == "linear"
    without = ap.explain(model, X[:1], background=X[:9])
    assert "exposure is left out" in str(without).splitlines()[0]


def test_a_probit_takes_its_offset_inside_the_link():
    model = sm.Probit(Y > 0, X, offset=OFFSET).fit(disp=0)
    assert_own(model, lambda t: model.predict(t[COLUMNS], offset=t.base), scale="probability")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offset": "exposure"}, "'exposure' does not exist"),
        ({"model": lambda t: t.x0}, "not known to take an offset"),
        ({"absence": "path", "background": None}, "leaves the offset out"),
        ({"absence": "missing", "background": None}, "missing or infinite"),
    ],
)
def test_bad_offsets(arguments, message):
    usual = {"model": poisson_xgboost(), "rows": ROWS, "background": BACKGROUND, "offset": "base"}
    with pytest.raises(ap.InputError, match=message):
        ap.explain(**usual | arguments)


def test_catboosts_threshold_applies_after_the_baseline():
    model = catboost.CatBoostClassifier(6, verbose=0, allow_writing_files=False, thread_count=1)
    model.fit(X, (Y > 0) * 1, baseline=OFFSET).set_probability_threshold(0.7)

    def own(table):
        return model.predict(catboost.Pool(table[COLUMNS], baseline=table.base.to_numpy()))

    assert_own(model, own, scale="prediction")


def test_a_bare_booster_predicts_a_probability_with_an_offset_too():
    booster = LGBMClassifier(**LIGHT).fit(X, Y > 0, init_score=OFFSET).booster_

    def own(table):
        return expit(booster.predict(table[COLUMNS], raw_score=True) + table.base)

    assert_own(booster, own, scale="prediction")


def test_a_bound_predict_says_that_its_offset_is_left_out():
    model = sm.GLM(COUNTS, X, sm.families.Poisson(), offset=OFFSET).fit()
    assert "left out" in ap.explain(model.predict, X[:2], background=X[:5]).statement()
