"""Each fitted method, on populations whose games are known and on awkward tables."""

import pickle
from dataclasses import dataclass

import brute_force as bf
import numpy as np
import pandas as pd
import pytest
from conditional_truth import chain_cov, counted_table, normal_table
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import apportion as ap

SAMPLERS = ["gaussian", "copula", "mixture", "forest", "empirical"]
METHODS = [*SAMPLERS, "surrogate"]
NORMAL = np.random.default_rng(0).multivariate_normal(np.zeros(3), chain_cov(3), 3000)
ROWS = np.array([[1.0, 0.5, -0.5], [-0.8, 0.2, 0.9]])


def last(X):
    return X[:, -1]


def total(X):
    return X.sum(1)


def normal_truth(expectation):
    return np.array(
        [bf.semivalue(normal_table(expectation, np.zeros(3), chain_cov(3), x)) for x in ROWS]
    )


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_a_normal_population(method):
    result = ap.explain(last, ROWS, background=NORMAL, absence=ap.Conditional(method))
    assert result.values == pytest.approx(normal_truth(lambda m, _: m[2]), abs=0.08)
    assert result.base_value == pytest.approx([NORMAL[:, 2].mean()] * 2, abs=1e-3)
    assert result.exact == (method == "surrogate")


@pytest.mark.parametrize("method", SAMPLERS)
def test_each_sampler_follows_a_causal_order(method):
    def values(order):
        absence = ap.Causal(order, method=method)
        return ap.explain(last, [[1.0, 2.0]], background=NORMAL[:, :2], absence=absence).values[0]

    assert values([0, 1]) == pytest.approx([0.3, 1.7], abs=0.08)
    assert values([1, 0]) == pytest.approx([0, 2], abs=0.08)


@pytest.mark.parametrize("method", METHODS)
def test_weights_reshape_the_population(method):
    # Independent columns, weighted into correlated ones.
    X = np.random.default_rng(1).normal(0, 1.3, (4000, 3))
    weights = np.exp(((X @ (np.eye(3) / 1.69 - np.linalg.inv(chain_cov(3)))) * X).sum(1) / 2)
    background = ap.Background(X, weights)
    result = ap.explain(last, ROWS, background=background, absence=ap.Conditional(method))
    assert result.values == pytest.approx(normal_truth(lambda m, _: m[2]), abs=0.13)


@pytest.mark.parametrize("method", ["gaussian", "surrogate"])
def test_the_squared_loss(method):
    game = {"background": NORMAL, "absence": ap.Conditional(method), "scale": "loss"}
    result = ap.explain(last, ROWS, y=[0.7, 0.7], **game)
    truth = normal_truth(lambda m, c: (m[2] - 0.7) ** 2 + c[2, 2])
    assert result.values == pytest.approx(truth, abs=0.05 if method == "gaussian" else 0.2)


def test_the_log_loss_of_a_surrogate_agrees_with_draws():
    model = LogisticRegression(C=0.002).fit(NORMAL, total(NORMAL) > 0)
    game = {"background": NORMAL, "scale": "loss", "y": [True, False]}
    drawn, regressed = (
        ap.explain(model, ROWS, absence=ap.Conditional(m), **game).values
        for m in ("gaussian", "surrogate")
    )
    assert regressed == pytest.approx(drawn, abs=0.08)


@pytest.mark.parametrize("method", ["mixture", "forest", "empirical", "surrogate"])
def test_categories_and_missing_values_match_counting(method):
    rng = np.random.default_rng(2)
    a = rng.integers(3, size=4000)
    b = np.where(rng.random(4000) < 0.7, a, rng.integers(3, size=4000))
    c = (rng.random(4000) < 0.2 + 0.3 * b).astype(int)
    table = pd.DataFrame(
        {"a": np.array(list("xyz"))[a], "b": np.array([1.5, np.nan, 4])[b], "c": c == 1}
    )

    def model(T):
        return np.where(T.b.isna() & T.c, 2.0, 0.0) + (T.a == "z") * T.c

    codes, scores = np.c_[a, b, c], model(table).to_numpy()
    truth = [bf.semivalue(counted_table(scores, codes, x)) for x in codes[:6]]
    result = ap.explain(model, table[:6], background=table, absence=ap.Conditional(method))
    assert result.values == pytest.approx(np.array(truth), abs=0.05)


def clusters(count):
    return NORMAL[:count] + np.outer(np.arange(count) % 2 - 0.5, [6, -3, 6])


@pytest.mark.parametrize(
    ("background", "model", "method"),
    [
        (NORMAL[:1500], total, "gaussian"),
        (np.exp(NORMAL[:1500]), lambda X: total(np.log(np.abs(X))), "copula"),
        (np.exp(NORMAL[:1500]), lambda X: total(np.log(X)), "copula"),
        (clusters(1500), total, "mixture"),
    ],
)
def test_auto_picks_the_simplest_that_fits(background, model, method):
    manifest = ap.explain(
        model, background[0], background=background, absence="conditional"
    ).manifest
    assert manifest.absence_parameters["method"] == method
    assert [line["method"] for line in manifest.details["comparison"]] == METHODS


def test_the_comparison_can_be_asked_for():
    frame = ap.compare_conditionals(total, clusters(800), methods=["gaussian", "mixture"])
    assert frame.chosen.to_dict() == {"gaussian": False, "mixture": True}
    assert frame.excess["gaussian"] > 2 * frame.stderr["gaussian"] > 0
    with pytest.raises(ap.InputError, match="at least 20"):
        ap.compare_conditionals(total, NORMAL[:5])


@pytest.fixture(scope="module")
def audit():
    rng, count = np.random.default_rng(3), 3000
    sex = rng.choice(["f", "m"], count)
    hours = np.where(rng.random(count) < 0.1, np.nan, rng.normal(35 + 8 * (sex == "m"), 5))
    table = pd.DataFrame({"hours": hours, "age": rng.integers(18, 70, count)})
    y = np.nan_to_num(hours, nan=39) + table.age / 5 + rng.normal(0, 4, count) > 48
    model = HistGradientBoostingClassifier(max_iter=20, random_state=0).fit(table, y)
    return model, table.assign(
        sex=pd.Categorical(sex),
        coin=rng.choice(["h", "t"], count),
        name=[f"person {i}" for i in range(count)],
    )


@pytest.mark.parametrize("method", ["auto", "empirical"])
def test_a_proxy_gets_credit_and_a_coin_or_a_name_does_not(audit, method):
    model, table = audit
    result = ap.explain(model, table[:10], background=table, absence=ap.Conditional(method))
    sex, coin, name = np.abs(result.values[:, 2:]).mean(0)
    assert result.unread == ("sex", "coin", "name")
    assert sex > 5 * max(coin, name)
    assert any("'name'" in note and "identifier" in note for note in result.manifest.notes)


def test_a_parsed_model_plays_the_same_game_as_its_calls(audit):
    model, table = audit
    game = {"background": table, "absence": ap.Conditional("forest")}
    parsed = ap.explain(model, table[:2], scale="probability", **game)
    called = ap.explain(lambda T: model.predict_proba(T[["hours", "age"]])[:, 1], table[:2], **game)
    assert parsed.values == pytest.approx(called.values, abs=1e-9)


def test_an_unseen_level_is_sound_and_noted(audit):
    model, table = audit
    row = table[:1].assign(sex="x")
    result = ap.explain(model, row, background=table, absence=ap.Conditional("forest"))
    assert result.values[0, 2] == pytest.approx(0, abs=0.01)
    assert any("level of 'sex'" in note for note in result.manifest.notes)


def test_normal_methods_name_the_columns_that_they_cannot_model(audit):
    model, table = audit
    for columns, message in ((slice(None), "'name' are categories"), (["hours", "age"], "missing")):
        with pytest.raises(ap.InputError, match=f"{message}.*forest"):
            part = table.loc[:, columns]
            ap.explain(model, part[:1], background=part, absence=ap.Conditional("gaussian"))


@pytest.mark.parametrize("method", METHODS)
def test_constant_duplicate_and_collinear_columns(method):
    a, b = NORMAL[:1000, :2].T
    X = np.c_[a, a, np.full(1000, 0.1), b, a + b]
    row = [[1, 1, 0.1, 0.5, 1.5]]
    values = ap.explain(last, row, background=X, absence=ap.Conditional(method)).values[0]
    slack = {"gaussian": 1e-5, "surrogate": 0.1}.get(method, 0.06)
    assert values[0] == pytest.approx(values[1], abs=slack)
    assert values[2] == pytest.approx(0, abs=slack)


@pytest.mark.parametrize("method", [*METHODS, "auto"])
@pytest.mark.parametrize("count", [1, 6])
def test_more_columns_than_rows(method, count):
    X = np.random.default_rng(4).normal(size=(count + 1, 9))
    game = {"background": X[1:], "absence": ap.Conditional(method), "tolerance": 0.2}
    result = ap.explain(total, X[0], **game)
    assert np.abs(result.values).max() < 2 * np.ptp(X)
    assert result.values.sum() == pytest.approx(X[0].sum() - result.base_value[0])
    assert result.base_value == pytest.approx([total(X[1:]).mean()], abs=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_a_far_row_is_sound_and_noted(method):
    result = ap.explain(
        last, [[1e4, 0, 0]], background=NORMAL[:500], absence=ap.Conditional(method)
    )
    assert np.isfinite(result.stderr).all()
    assert result.values[0, 0] > 0
    assert any("far outside" in note for note in result.manifest.notes)


def test_a_gaussian_learns_nothing_from_a_missing_value():
    game = {"background": NORMAL, "absence": ap.Conditional("gaussian")}
    result = ap.explain(last, [[np.nan, 0.5, 1], [0.3, 0.5, 1]], **game)
    assert result.values[0, 0] == pytest.approx(0, abs=1e-9)
    assert result.values[1] == pytest.approx(ap.explain(last, [0.3, 0.5, 1], **game).values[0])


def test_the_copula_takes_two_levels_and_learns_nothing_from_a_third():
    table = pd.DataFrame({"side": np.where(NORMAL[:, 0] > 0, "up", "down"), "x": NORMAL[:, 1]})
    rows = pd.DataFrame({"side": ["up", "down", "across"], "x": 1.0})
    result = ap.explain(lambda T: T.x, rows, background=table, absence=ap.Conditional("copula"))
    gain = 0.6 * np.sqrt(2 / np.pi) / 2
    assert result.values[:, 0] == pytest.approx([gain, -gain, 0], abs=0.03)


def test_the_closed_form_credits_an_unread_column():
    table = pd.DataFrame(NORMAL[:, :2], columns=["proxy", "read"])
    model = make_pipeline(make_column_transformer(("passthrough", ["read"])), LinearRegression())
    model.fit(table, table.read)
    row = pd.DataFrame({"proxy": [1.0], "read": [2.0]})
    result = ap.explain(model, row, background=table, absence=ap.Conditional("gaussian"))
    assert result.exact
    assert result.values[0] == pytest.approx([0.3, 1.7], abs=0.03)


@dataclass
class Bivariate:
    """The true conditionals of a standard bivariate normal."""

    r: float
    name = "bivariate"
    fits = 0

    def fit(self, background, weights):
        self.fits += 1
        return self.sample

    def sample(self, rows, present, rng):
        if not present.any():
            return rng.multivariate_normal([0, 0], chain_cov(2, self.r), len(rows))
        return self.r * rows[:, ::-1] + rng.normal(0, np.sqrt(1 - self.r**2), rows.shape)


@pytest.mark.parametrize("rule", [ap.Conditional, lambda own: ap.Causal([0, 1], method=own)])
def test_a_users_sampler_is_fitted_once_and_its_noise_is_measured(rule):
    own, background = Bivariate(0.6), NORMAL[:, :2] - NORMAL[:, :2].mean(0)
    explainer = ap.Explainer(last, background=background, absence=rule(own))
    alone, both = explainer(np.array([[1.0, 2.0]])), explainer(np.array([[0, 1], [1.0, 2.0]]))
    assert own.fits == 1
    assert (np.abs(alone.values - [0.3, 1.7]) < 4 * alone.stderr).all()
    assert both.values[1] == pytest.approx(alone.values[0])
    assert alone.manifest.absence_parameters["sampler"] == {"r": 0.6}


def test_a_users_sampler_must_draw_for_every_row():
    class Short(Bivariate):
        def sample(self, rows, present, rng):
            return rows[:1]

    with pytest.raises(ap.InputError, match="one for each"):
        ap.explain(last, [1.0, 2.0], background=NORMAL[:, :2], absence=ap.Conditional(Short(0)))


def test_a_pickled_explainer_gives_the_same_numbers():
    explainer = ap.Explainer(last, background=NORMAL[:500], absence=ap.Conditional("forest"))
    before = explainer(ROWS).values
    assert np.array_equal(pickle.loads(pickle.dumps(explainer))(ROWS).values, before)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ap.Conditional("gausian"), "Did you mean 'gaussian'"),
        (lambda: ap.Conditional(3), "not a conditional method"),
        (lambda: ap.Causal([0, 1, 2], confounded=[True]), "each of the 3"),
        (lambda: ap.Causal([0, 1, 2], method="surrogate"), "no draws"),
        (lambda: ap.Causal([0, 1]), "leaves out 2"),
        (lambda: "causal", r"ap.Causal\(order\)"),
    ],
)
def test_malformed_rules_are_refused(make, message):
    with pytest.raises(ap.InputError, match=message):
        ap.explain(last, ROWS, background=NORMAL, absence=make())


@pytest.mark.parametrize(
    ("estimand", "definition"),
    [
        ("shapley", bf.semivalue),
        ("banzhaf", lambda t: bf.semivalue(t, bf.banzhaf_weight())),
        (ap.BetaShapley(4, 1), lambda t: bf.semivalue(t, bf.beta_weight(4, 1))),
        (ap.ShapleyInteractions(), bf.interactions),
    ],
)
def test_a_misfit_is_not_credited_to_the_players(estimand, definition):
    # The mean of cos(2 x) is -0.09 over this uniform column, and 0.14 over the fitted normal.
    X = np.random.default_rng(5).uniform(-1, 1, (2000, 3)) * np.sqrt(3)
    table = normal_table(
        lambda m, c: np.cos(2 * m[2]) * np.exp(-2 * c[2, 2]), X.mean(0), np.cov(X.T), ROWS[0]
    )
    game = {"background": X, "absence": ap.Conditional("gaussian"), "estimand": estimand}
    result = ap.explain(lambda Z: np.cos(2 * Z[:, 2]), ROWS[0], **game)
    assert result.values[0] == pytest.approx(definition(table), abs=0.01)
    assert result.base_value == pytest.approx([table[0]], abs=0.005)


def test_a_confounded_group_does_not_credit_a_coin():
    game = {"background": NORMAL, "absence": ap.Causal([[0, 1, 2]], True, "forest")}
    result = ap.explain(last, ROWS, **game)
    assert result.values[:, :2] == pytest.approx(0, abs=1e-12)
    assert result.values[:, 2] == pytest.approx(ROWS[:, 2] - NORMAL[:, 2].mean())


@pytest.mark.parametrize("dtype", ["string", object])
@pytest.mark.parametrize("rows_each", [1, 5, 20])
def test_an_identifier_is_noted_though_it_repeats_or_has_gaps(rows_each, dtype):
    person = np.arange(600) // rows_each
    names = pd.Series([f"p{i}" if i % 7 else None for i in person], dtype=dtype)
    table = pd.DataFrame({"x": NORMAL[person, 0], "person": names, "side": person % 2 == 0})
    result = ap.explain(
        lambda T: T.x, table[:2], background=table, absence=ap.Conditional("forest")
    )
    (note,) = (note for note in result.manifest.notes if "identifier" in note)
    assert "'person'" in note
    assert "'side'" not in note


def test_draws_outside_the_models_domain_are_named_as_the_cause():
    game = {"background": np.exp(NORMAL), "absence": ap.Conditional("gaussian")}
    with pytest.raises(ap.ModelError, match=r"normal draws.*copula"):
        ap.explain(lambda X: np.where(X[:, 0] > 0, 1, np.nan), np.exp(ROWS), **game)


def test_rows_with_gaps_are_drawn_together_as_they_would_be_alone():
    rows = np.tile([[np.nan, 0.5, 1], [0.3, np.nan, 1], [0.3, 0.5, 1]], (20, 1))
    game = {"background": NORMAL, "absence": ap.Causal([0, 1, 2], method="gaussian")}
    together = ap.explain(last, rows, **game).values
    for row in range(3):
        assert together[row + 3] == pytest.approx(ap.explain(last, rows[row], **game).values[0])
    assert together[0, 0] == pytest.approx(0, abs=0.02)


def test_the_comparison_takes_a_models_category_codes_for_categories():
    X = np.c_[NORMAL[:400, :2], np.digitize(NORMAL[:400, 2], np.linspace(-1.5, 1.5, 4))]
    model = HistGradientBoostingClassifier(max_iter=5, categorical_features=[2])
    model.fit(X, total(X) > 2)
    assert set(ap.compare_conditionals(model, X).index) == set(METHODS) - {"gaussian", "copula"}


def test_a_deep_forest_does_not_fit_a_coins_noise():
    rng = np.random.default_rng(6)
    X = np.c_[rng.multivariate_normal(np.zeros(6), chain_cov(6), 8000), rng.integers(2, size=8000)]
    game = {"background": X, "absence": ap.Conditional("forest"), "tolerance": 0.2}
    result = ap.explain(lambda Z: total(Z[:, :6]), X[:3], **game)
    assert result.values[:, 6] == pytest.approx(0, abs=1e-12)
