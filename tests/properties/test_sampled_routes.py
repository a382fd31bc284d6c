"""Each sampler is as close to brute force as its own standard errors say."""

import numpy as np
import pytest
from brute_force import coalitions
from conditional_truth import Wavy, moments_given
from properties.cases import Case
from properties.estimands import ORDERS, PAIRS, SEMIVALUES, assert_close, random_estimand
from properties.seeds import over_seeds, pick
from sklearn.linear_model import LinearRegression

import apportion as ap

SAMPLED = ("shapley", "banzhaf", "beta")
ESTIMANDS = {
    "surrogate": SEMIVALUES + PAIRS,
    "permutation": SEMIVALUES + PAIRS,
    "regression": ("shapley", "even banzhaf"),
    "complementary": ("shapley",),
    "stratified": SAMPLED,
    "direct": ("leave-one-out",),
}


@over_seeds(9)
def test_per_draw(seed):
    case = Case(seed, widths=(7, 9), references=(15, 40)).varied()
    case.vary_scale("raw", "probability", "loss", "function")
    method = pick(case.rng, {"budget": 60}, {"tolerance": 0.05})
    kinds = SEMIVALUES + PAIRS + ORDERS * int(case.players < 8)
    case.check(kinds, estimator="per-draw", seed=seed, **method)


@over_seeds(1)
@pytest.mark.parametrize("sampler", ESTIMANDS)
def test_named_samplers_on_tables(sampler, seed):
    case = Case(seed, widths=(10, 11), references=(3, 8)).varied()
    case.vary_scale("raw", "probability", "function")
    case.check(ESTIMANDS[sampler], estimator=sampler, budget=400, seed=seed)


@over_seeds(2)
@pytest.mark.parametrize("sampler", ESTIMANDS)
def test_named_samplers_on_games(sampler, seed):
    rng = np.random.default_rng(seed)
    n, outputs = int(rng.integers(10, 13)), pick(rng, 1, 2)
    inner, outer = rng.normal(size=(n, 4)) / 2, rng.normal(size=(4, outputs))
    size, level = pick(rng, 1, 1e-6, 1e6), pick(rng, 0, 1e4)

    def game(S):
        return size * (level + np.tanh((S - 0.4) @ inner) @ outer + S[:, :3].all(1)[:, None])

    estimand, of_payoffs = random_estimand(rng, n, ESTIMANDS[sampler])
    result = ap.solve(game, n, estimand=estimand, estimator=sampler, budget=500, seed=seed)
    assert_close(result, [game(coalitions(n))], of_payoffs, 1e-12)
    assert result.manifest.evaluations <= 500


def intervened(mean, cov, x, present, blocks, confounded):
    """The moments of a normal vector under do(X_S = x_S), by building it from its noise."""
    centre, loading, earlier = np.where(present, x, 0.0), np.zeros_like(cov), []
    for block, is_confounded in zip(blocks, confounded, strict=True):
        absent = [j for j in block if not present[j]]
        given = earlier + [j for j in block if present[j] and not is_confounded]
        slopes = cov[np.ix_(absent, given)] @ np.linalg.inv(cov[np.ix_(given, given)])
        spread = cov[np.ix_(absent, absent)] - slopes @ cov[np.ix_(given, absent)]
        centre[absent] = mean[absent] + slopes @ (centre - mean)[given]
        loading[absent] = slopes @ loading[given]
        loading[np.ix_(absent, absent)] = np.linalg.cholesky(spread)
        earlier += block
    return centre, loading @ loading.T


@over_seeds(9)
def test_games_over_a_known_gaussian(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 8))
    mean, root = rng.normal(size=n) / 2, rng.normal(size=(n, n + 2)) / np.sqrt(n)
    cov, rows = root @ root.T, rng.normal(size=(2, n))
    blocks = [b.tolist() for b in np.array_split(rng.permutation(n), rng.integers(1, n + 1))]
    confounded = rng.random(len(blocks)) < 0.5
    absence, moments = [
        ("conditional", lambda x, S: moments_given(mean, cov, x, S)),
        (
            ap.Causal(blocks, confounded),
            lambda x, S: intervened(mean, cov, x, S, blocks, confounded),
        ),
        ("interventional", lambda x, S: (np.where(S, x, mean), cov * np.outer(~S, ~S))),
    ][seed % 3]
    model = Wavy(n)
    expectation = model.expectation
    if rng.random() < 0.3:
        model = LinearRegression().fit(root.T, rng.normal(size=n + 2))

        def expectation(mean, cov):
            return model.predict(mean[None])[0]

    owner, groups = np.arange(n), None
    if n > 2 and rng.random() < 0.3:
        owner, groups = np.maximum(owner - 1, 0), {"both": [0, 1]}
    estimand, of_payoffs = random_estimand(rng, owner.max() + 1, SEMIVALUES + PAIRS)
    result = ap.explain(
        model,
        rows,
        background=ap.Gaussian(mean, cov),
        absence=absence,
        groups=groups,
        estimand=estimand,
        estimator=pick(rng, "auto", "enumeration", "per-draw"),
        seed=seed,
    )
    subsets = coalitions(owner.max() + 1)[:, owner]
    games = [[expectation(*moments(x, S)) for S in subsets] for x in rows]
    assert_close(result, games, of_payoffs, 1e-8)
