"""One set of promises, kept by every route. A sampled value may miss by five standard errors."""

import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from brute_force import banzhaf_weight, beta_weight, semivalue, shapley_weight
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from table_truth import numeric_table, path_payoffs, payoffs

import apportion as ap

pytestmark = pytest.mark.filterwarnings("ignore:X .* feature names")
N, NULL = 9, 8
X, Y = numeric_table(300, N)
SWAP = [1, 0, *range(2, N)]
# Swapping the first two columns changes neither the background nor the row.
BACKGROUND = pd.DataFrame(np.vstack([X[:4], X.iloc[:4, SWAP]]), columns=X.columns)
ROW = X[9:10].assign(x1=X.x0[9])


@dataclass(frozen=True)
class Ends(ap.Semivalue):
    """A user's own: the mean of joining a few others and joining most of them."""

    name = "ends"

    def rule(self, n):
        return np.array([0.25, 0.75]), np.array([0.5, 0.5])


ESTIMANDS = {
    "shapley": (ap.Shapley(), shapley_weight),
    "banzhaf": (ap.Banzhaf(), banzhaf_weight()),
    "beta": (ap.BetaShapley(3, 1), beta_weight(3, 1)),
    "leave-one-out": (ap.LeaveOneOut(), banzhaf_weight(1)),
    "own": (
        Ends(),
        lambda *sizes: (banzhaf_weight(0.25)(*sizes) + banzhaf_weight(0.75)(*sizes)) / 2,
    ),
}


def forest(seed):
    """Trees that never read the last column, and their mirror images in the first two."""
    model = RandomForestRegressor(2, max_depth=6, random_state=seed).fit(X.assign(x8=0), Y)
    mirrors = copy.deepcopy(model.estimators_)
    for tree in mirrors:
        features = tree.tree_.feature
        features[:] = np.where((features == 0) | (features == 1), 1 - features, features)
    model.estimators_ += mirrors
    return model


def line(seed):
    model = LinearRegression().fit(X, Y + seed * X.x4)
    model.coef_[1], model.coef_[NULL] = model.coef_[0], 0
    return model


def mean_of(first, second):
    model = copy.deepcopy(first)
    if hasattr(model, "coef_"):
        model.coef_ = (first.coef_ + second.coef_) / 2
    else:
        model.estimators_ += second.estimators_
    return model


@dataclass
class Route:
    name: str
    build: object = forest
    plain: bool = False
    budget: int | None = None
    absence: object = "interventional"

    def payoffs(self, model):
        if self.absence == "path":
            return np.mean([path_payoffs(t, ROW.to_numpy()[0]) for t in model.estimators_], axis=0)
        return payoffs(model.predict, ROW, BACKGROUND)

    def run(self, model, estimand="shapley"):
        """(values, the error that they may have, the result)"""
        method = {"estimand": estimand, "estimator": self.name, "budget": self.budget}
        if self.plain:
            table = self.payoffs(model)
            result = ap.solve(lambda S: table[S @ (1 << np.arange(N))], N, **method)
        else:
            background = None if self.absence == "path" else BACKGROUND
            result = ap.explain(model, ROW, background=background, absence=self.absence, **method)
        assert result.manifest.estimator == self.name
        assert result.exact == (self.budget is None)
        return result.values.ravel(), 5 * result.stderr.ravel() + 1e-10, result


SAMPLERS = ("surrogate", "permutation", "regression", "complementary", "stratified")
EXACT = {
    "game": Route("enumeration", plain=True),
    "table": Route("enumeration"),
    "tree": Route("tree"),
    "tree of neighbours": Route("tree", absence=ap.Local(len(BACKGROUND))),
    "path": Route("tree", absence="path"),
    "linear": Route("linear", line),
}
SAMPLED = {
    "per-draw": Route("per-draw", budget=100),
    "table by a sampler": Route("regression", budget=300),
    **{name: Route(name, plain=True, budget=300) for name in SAMPLERS},
}
ROUTES = EXACT | SAMPLED


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
def test_agreement_with_brute_force(route, estimand):
    model = route.build(0)
    values, slack, result = route.run(model, estimand)
    expected = semivalue(route.payoffs(model), ESTIMANDS[estimand][1])
    assert (np.abs(values - expected) <= slack).all()
    assert np.linalg.norm(slack) < np.linalg.norm(expected)
    assert result.manifest.estimand == estimand


@pytest.mark.parametrize("estimand", ESTIMANDS)
@pytest.mark.parametrize("name", EXACT)
def test_an_exact_result_gives_every_semivalue(name, estimand):
    route, (wanted, weight) = EXACT[name], ESTIMANDS[estimand]
    model = route.build(0)
    expected = semivalue(route.payoffs(model), weight)
    for result in (route.run(model, wanted)[2], route.run(model)[2].reanalyze(estimand=wanted)):
        np.testing.assert_allclose(result.values.ravel(), expected, atol=1e-10)
        assert result.manifest.estimand == wanted.name


def test_null_player_and_symmetry(route):
    values, slack, _ = route.run(route.build(0))
    assert abs(values[NULL]) <= slack[NULL]
    assert abs(values[0] - values[1]) <= slack[0] + slack[1]
    assert abs(values[0]) > 0.01


def test_linearity(route):
    first, second = route.build(0), route.build(1)
    (a, b, both), slacks, _ = zip(
        *map(route.run, (first, second, mean_of(first, second))), strict=True
    )
    assert (np.abs((a + b) / 2 - both) <= sum(slacks)).all()


def test_efficiency(route):
    model = route.build(0)
    values, slack, result = route.run(model)
    game = route.payoffs(model)
    np.testing.assert_allclose(np.ravel([result.base_value, result.prediction]), game[[0, -1]])
    allowed = np.linalg.norm(slack) if route.name == "stratified" else 1e-10
    assert values.sum() == pytest.approx(game[-1] - game[0], abs=allowed)
