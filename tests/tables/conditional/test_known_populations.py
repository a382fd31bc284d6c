"""Games over a known Gaussian, against closed forms."""

import brute_force as bf
import numpy as np
import pandas as pd
import pytest
from conditional_truth import Wavy, chain_cov, normal_table
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler

import apportion as ap

ROW = np.array([[1.2, 1.1]])


def reference(absence, r, b1=1.4, b2=0.0, g=0.0):
    def model(X):
        return b1 * X[:, 0] + b2 * X[:, 1] + g * X[:, 0] * X[:, 1]

    return ap.explain(model, ROW, background=ap.Gaussian([0, 0], [[1, r], [r, 1]]), absence=absence)


def test_the_reference_example():
    conditional = reference("conditional", 0.75)
    assert conditional.prediction == pytest.approx([1.68])
    assert conditional.values[0] == pytest.approx([1.1025, 0.5775])
    assert reference("interventional", 0.75).values[0] == pytest.approx([1.68, 0])
    assert reference("conditional", -0.75).values[0, 1] == pytest.approx(-0.5775)
    assert reference("conditional", 0.75, g=0.8).base_value == pytest.approx([0.8 * 0.75])
    apart = [reference(a, 0, b2=0.5, g=0.8).values for a in ("conditional", "interventional")]
    assert apart[0] == pytest.approx(apart[1])
    assert not conditional.exact


def test_quadratic_models_have_no_error():
    rng = np.random.default_rng(0)
    square, (mean, x), cov = rng.normal(size=(5, 5)), rng.normal(size=(2, 5)), 4 * chain_cov(5)
    table = normal_table(lambda m, c: m @ square @ m + np.trace(square @ c), mean, cov, x)
    result = ap.explain(
        lambda X: ((X @ square) * X).sum(1),
        x,
        background=ap.Gaussian(mean, cov),
        absence="conditional",
    )
    assert result.values[0] == pytest.approx(bf.semivalue(table), abs=1e-7)
    assert result.stderr.max() < 1e-7


@pytest.mark.parametrize(
    ("absence", "estimand", "first"),
    [
        (ap.Causal([[0], [1]]), "shapley", 0.3),
        (ap.Causal([[0], [1]]), ap.AsymmetricShapley([[0], [1]]), 0.6),
        (ap.Causal([[1], [0]]), "shapley", 0),
        (ap.Causal([[0, 1]], confounded=True), "shapley", 0),
        (ap.Causal([[0, 1]], confounded=False), "shapley", 0.3),
    ],
)
def test_causal_patterns(absence, estimand, first):
    population = ap.Gaussian([0, 0], chain_cov(2))
    result = ap.explain(
        lambda X: X[:, 1], [1.0, 2.0], background=population, absence=absence, estimand=estimand
    )
    assert result.values[0] == pytest.approx([first, 2 - first], abs=1e-8)


def test_a_causal_game_follows_its_structural_equations():
    # Column 0 causes 1 and 2, which also share a hidden cause. Both of them cause 3.
    effects = np.array([[0, 0, 0, 0], [0.8, 0, 0, 0], [-0.5, 0, 0, 0], [0, 0.6, 0.9, 0]])
    noise = np.eye(4)
    noise[1, 2] = noise[2, 1] = 0.7
    x, table = np.array([1.0, -0.5, 2.0, 0.3]), []
    for S in bf.coalitions(4):
        spread = np.linalg.inv(np.eye(4) - effects * ~S[:, None])
        mean, cov = spread @ (x * S), spread @ (noise * np.outer(~S, ~S)) @ spread.T
        table.append(mean[1] * mean[3] + cov[1, 3] + mean[2])
    spread = np.linalg.inv(np.eye(4) - effects)
    result = ap.explain(
        lambda X: X[:, 1] * X[:, 3] + X[:, 2],
        x,
        background=ap.Gaussian(np.zeros(4), spread @ noise @ spread.T),
        absence=ap.Causal([0, [1, 2], 3], confounded=[False, True, False]),
    )
    assert result.values[0] == pytest.approx(bf.semivalue(np.array(table)), abs=1e-7)


def in_turn(order):
    return set(order[:3]) == {0, 1, 2}


def together(order):
    return abs(order.index(0) - order.index(1)) == 1


@pytest.mark.parametrize("estimator", ["per-draw", "enumeration"])
@pytest.mark.parametrize(
    ("estimand", "definition"),
    [
        ("shapley", bf.semivalue),
        ("banzhaf", lambda t: bf.semivalue(t, bf.banzhaf_weight())),
        (ap.BetaShapley(4, 1), lambda t: bf.semivalue(t, bf.beta_weight(4, 1))),
        (ap.LeaveOneOut(), lambda t: bf.semivalue(t, bf.banzhaf_weight(1))),
        (ap.ShapleyInteractions(), bf.interactions),
        (ap.Owen([[0, 1]]), lambda t: bf.over_orders(t, together)),
        (ap.AsymmetricShapley([[0, 1, 2], [3, 4]]), lambda t: bf.over_orders(t, in_turn)),
    ],
)
def test_every_estimand(estimand, definition, estimator):
    model, cov, x = Wavy(5), chain_cov(5), np.linspace(-1, 1.5, 5)
    truth = definition(normal_table(model.expectation, np.zeros(5), cov, x))
    result = ap.explain(
        model,
        x,
        background=ap.Gaussian(np.zeros(5), cov),
        absence="conditional",
        estimand=estimand,
        estimator=estimator,
        budget=32,
    )
    assert (np.abs(result.values[0] - truth) <= 4.5 * result.stderr[0] + 1e-9).all()
    assert 0 < result.stderr.max() < 0.03
    assert result.manifest.evaluations <= 32


@pytest.mark.parametrize("n", [3, 8])
def test_error_bars_cover_the_truth(n):
    model, cov = Wavy(n), chain_cov(n)
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(n), cov, 4)
    truth = [bf.semivalue(normal_table(model.expectation, np.zeros(n), cov, x)) for x in rows]
    game = {"background": ap.Gaussian(np.zeros(n), cov), "absence": "conditional"}
    results = [ap.explain(model, rows, **game, tolerance=0.1, seed=seed) for seed in range(30)]
    covered = np.mean([np.abs(r.values - truth) <= 1.96 * r.stderr for r in results])
    assert 0.89 < covered < 0.995
    for result in results:
        assert result.values.sum(1) == pytest.approx(result.prediction - result.base_value)


def test_groups_and_a_scale_apply_inside_the_expectation():
    cov, x, a = chain_cov(4), np.array([0.5, -1, 1, 0.2]), np.array([0.3, 0.2, -0.4, 0.1])
    table = normal_table(
        lambda m, c: np.exp(m @ a + a @ c @ a / 2), np.zeros(4), cov, x, owner=[0, 1, 0, 2]
    )
    result = ap.explain(
        lambda X: X @ a,
        x,
        background=ap.Gaussian(np.zeros(4), cov),
        absence="conditional",
        scale=np.exp,
        groups={"pair": [0, 2]},
    )
    assert result.values[0] == pytest.approx(bf.semivalue(table), abs=1e-3)


def test_a_linear_model_takes_the_closed_form_and_a_bent_one_does_not():
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal(np.arange(8.0), chain_cov(8), 400)
    slopes = rng.normal(size=8)
    model = make_pipeline(StandardScaler(), LinearRegression()).fit(X, X @ slopes)
    result = ap.explain(model, X[0], background=X, absence=ap.Conditional("gaussian"))
    table = normal_table(lambda m, _: m @ slopes, X.mean(0), np.cov(X.T), X[0])
    assert result.exact
    assert result.values[0] == pytest.approx(bf.semivalue(table))
    banzhaf = bf.semivalue(table, bf.banzhaf_weight())
    assert result.reanalyze(estimand="banzhaf").values[0] == pytest.approx(banzhaf)

    for step in (PolynomialFeatures(), FunctionTransformer(np.square)):
        bent = make_pipeline(step, LinearRegression()).fit(X[:, :1], X[:, 0] ** 2)
        curved = ap.explain(bent, [[2.0]], background=ap.Gaussian([0], [[1]]))
        assert curved.values[0] == pytest.approx([3])


def test_a_named_population_serves_the_other_games():
    mean = pd.Series({"b": 2.0, "a": 1.0})
    population = ap.Gaussian(mean, pd.DataFrame([[1, 0], [0, 4]], ["a", "b"], ["a", "b"]))
    row = pd.DataFrame({"a": [3], "b": [3]})

    def values(**game):
        return ap.explain(lambda T: T.a + T.b**2, row, background=population, **game).values[0]

    assert values(absence="mean") == pytest.approx([2, 5])
    assert values(absence="interventional") == pytest.approx([2, 1])
    ranked = ap.explain(lambda T: T.a, row, background=population, scale="rank")
    assert ranked.prediction == pytest.approx([97.7], abs=0.1)
    with pytest.raises(ap.InputError, match="no rows to be nearest"):
        values(absence=ap.Local(3))


@pytest.mark.parametrize(
    ("mean", "cov", "message"),
    [
        ([0, 0], [[1]], "shapes"),
        ([0, 0], [[1, 2], [2, 1]], "semi-definite"),
        ([0, np.nan], np.eye(2), "finite"),
        (["a"], [[1]], "numbers"),
    ],
)
def test_a_malformed_gaussian_is_refused(mean, cov, message):
    with pytest.raises(ap.InputError, match=message):
        ap.Gaussian(mean, cov)
