"""One contract over every named sampler, then what is particular to each."""

import brute_force as bf
import numpy as np
import pytest

import apportion as ap
from apportion.errors import BudgetError, InputError
from apportion.estimators.samplers import SAMPLERS, as_sampler

N = 11
CLASSIC = ["permutation", "regression", "complementary", "stratified"]
WEIGHTS = {"shapley": bf.shapley_weight, "banzhaf": bf.banzhaf_weight()}
each_sampler = pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "direct"])
each_classic = pytest.mark.parametrize("sampler", CLASSIC)
each_estimand = pytest.mark.parametrize("estimand", WEIGHTS)


def game(S):
    return np.column_stack([bf.rough_game(S), np.tanh(S @ np.cos(np.arange(S.shape[1])) + 0.5)])


def truth(weight, n=N):
    return bf.semivalue(game(bf.coalitions(n)), weight)


def least(sampler, n, estimand):
    kind = {"shapley": ap.Shapley, "banzhaf": ap.Banzhaf}[estimand]
    return as_sampler(sampler).bind(n, kind(), 0).least_budget


def assert_honest(results, answer, coverage=0.9, width=2.5):
    errors = np.array([result.values - answer for result in results])
    bars = np.array([result.stderr for result in results])
    assert (np.abs(errors) <= 1.96 * bars + 1e-12).mean() >= coverage
    assert (bars**2).mean() <= width**2 * (errors**2).mean()


class Logged:
    def __init__(self):
        self.asked = []

    def __call__(self, S):
        self.asked += map(bytes, S)
        return game(S)


@each_sampler
@each_estimand
def test_the_budget_holds_nothing_repeats_and_a_larger_budget_extends(sampler, estimand):
    small, large = Logged(), Logged()
    for logged, budget in ((small, 75), (large, 131)):
        result = ap.solve(logged, N, estimand=estimand, estimator=sampler, budget=budget)
        assert len(set(logged.asked)) == len(logged.asked) == result.manifest.evaluations == budget
        assert (result.manifest.estimator, result.manifest.estimand) == (sampler, estimand)
    assert set(small.asked) < set(large.asked)


@each_sampler
def test_the_seed_decides_the_numbers_and_reanalysis_repeats_them(sampler):
    a, b, c = (ap.solve(game, N, estimator=sampler, budget=90, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(a.values, b.values)
    np.testing.assert_allclose(a.reanalyze(estimand="shapley").values, a.values, atol=1e-9)
    assert not np.allclose(a.values, c.values)


@each_sampler
@each_estimand
@pytest.mark.parametrize("n", [1, 2, 3, 4, 6])
def test_the_whole_table_is_exact(sampler, estimand, n):
    table = np.random.default_rng(n).normal(size=2**n)
    options = {"estimand": estimand, "estimator": sampler, "budget": "all"}
    result = ap.solve(lambda S: table[S @ (1 << np.arange(n))], n, **options)
    assert result.exact
    np.testing.assert_allclose(result.values, bf.semivalue(table, WEIGHTS[estimand]), atol=1e-10)


@each_sampler
@each_estimand
def test_the_least_budget_gives_every_player_a_bar_and_less_is_refused(sampler, estimand):
    options = {"estimand": estimand, "estimator": sampler}
    budget, logged = least(sampler, N, estimand), Logged()
    results = [ap.solve(game, N, budget=budget, seed=seed, **options) for seed in range(20)]
    assert all((result.stderr > 0).all() for result in results)
    assert_honest(results, truth(WEIGHTS[estimand]), coverage=0.88, width=30)
    budget = 8 if sampler == "surrogate" else budget  # it has a sparse model for fewer
    with pytest.raises(BudgetError, match=f"at least {budget}"):
        ap.solve(logged, N, budget=budget - 1, **options)
    assert not logged.asked


@each_sampler
@each_estimand
def test_additive_games_are_exact(sampler, estimand):
    weights = np.random.default_rng(0).normal(size=70)
    options = {"estimand": estimand, "estimator": sampler, "budget": least(sampler, 70, estimand)}
    result = ap.solve(lambda S: S @ weights + 5, 70, **options)
    np.testing.assert_allclose(result.values, weights, atol=1e-6)


@each_sampler
def test_a_tolerance_stops_early_and_a_cap_is_reported(sampler):
    result = ap.solve(game, 14, estimator=sampler, tolerance=0.1)
    assert result.converged
    assert result.manifest.evaluations < 4000
    assert np.linalg.norm(result.stderr) <= 0.1 * np.linalg.norm(result.values)
    assert not ap.solve(game, 14, estimator=sampler, tolerance=1e-6, budget=150).converged


@each_classic
@each_estimand
@pytest.mark.parametrize("n", [N, N + 1])
def test_error_bars_cover_the_definition_without_being_wide(sampler, estimand, n):
    options = {"estimand": estimand, "estimator": sampler, "budget": 400}
    results = [ap.solve(game, n, seed=seed, **options) for seed in range(20)]
    assert_honest(results, truth(WEIGHTS[estimand], n))


@pytest.mark.parametrize("sampler", ["permutation", "regression", "complementary"])
def test_shapley_values_add_up(sampler):
    result = ap.solve(game, N + 1, estimator=sampler, budget=101)
    np.testing.assert_allclose(result.values.sum(0), result.prediction - result.base_value)


@each_classic
def test_a_thousand_players(sampler):
    weights = np.linspace(-1, 1, 1000)
    answer = weights + np.isin(np.arange(1000), [0, 1]) / 2
    result = ap.solve(lambda S: S @ weights + S[:, :2].all(1), 1000, estimator=sampler, budget=5200)
    assert (np.abs(result.values - answer) <= 3 * result.stderr + 1e-8).all()
    assert np.abs(result.values - answer).max() < 0.5


@each_classic
@pytest.mark.parametrize("source", CLASSIC)
@pytest.mark.parametrize("sampled", WEIGHTS)
def test_reanalysis_is_honest_or_refused_with_the_remedy(sampler, source, sampled):
    options = {"estimand": sampled, "estimator": source, "budget": 1000}
    wanted = "banzhaf" if sampled == "shapley" else "shapley"
    results, refusals = [], []
    for seed in range(6):
        result = ap.solve(game, N, seed=seed, **options)
        try:
            results.append(result.reanalyze(estimand=wanted, estimator=sampler))
        except BudgetError as error:
            refusals.append(str(error))
    assert all("run again" in refusal for refusal in refusals)
    if sampled == "shapley" and sampler == source:
        assert not refusals
    if results:
        assert_honest(results, truth(WEIGHTS[wanted]), coverage=0.85, width=8)


@each_classic
def test_coalitions_that_keep_groups_together_are_not_read_as_uniform(sampler):
    owen = ap.Owen([[0, 1, 2], [3, 4]])
    result = ap.solve(game, N, estimand=owen, estimator="permutation", budget=300)
    with pytest.raises(BudgetError, match="run again"):
        result.reanalyze(estimand="shapley", estimator=sampler)


@pytest.mark.parametrize(
    ("sampler", "estimand"),
    [
        ("regression", ap.Banzhaf(0.2)),
        ("regression", ap.ShapleyInteractions()),
        ("complementary", ap.BetaShapley(4, 1)),
        ("complementary", ap.Owen([[0, 1]])),
        ("stratified", ap.BanzhafInteractions()),
    ],
)
def test_an_estimand_out_of_reach_is_refused(sampler, estimand):
    with pytest.raises(InputError, match=f"{sampler} estimator needs .* cannot estimate"):
        ap.solve(game, N, estimand=estimand, estimator=sampler, budget=200)


@pytest.mark.parametrize(
    ("sampler", "estimand", "answer"),
    [
        ("permutation", ap.BetaShapley(4, 1), truth(bf.beta_weight(4, 1))),
        ("permutation", ap.ShapleyInteractions(), bf.interactions(game(bf.coalitions(N)))),
        ("complementary", ap.BetaShapley(3, 3), truth(bf.beta_weight(3, 3))),
        ("stratified", ap.BetaShapley(4, 1), truth(bf.beta_weight(4, 1))),
        ("stratified", ap.Banzhaf(0.3), truth(bf.banzhaf_weight(0.3))),
    ],
)
def test_further_estimands(sampler, estimand, answer):
    options = {"estimand": estimand, "estimator": sampler, "budget": 300 * estimand.order**2}
    assert_honest([ap.solve(game, N, seed=seed, **options) for seed in range(12)], answer, width=3)


@pytest.mark.parametrize("sampler", ["permutation", "stratified"])
def test_leave_one_out_stops_once_it_is_known(sampler):
    result = ap.solve(game, N, estimand="leave-one-out", estimator=sampler, budget=500)
    assert result.manifest.evaluations == N + 2
    np.testing.assert_allclose(result.values, truth(bf.banzhaf_weight(1)), atol=1e-12)
    np.testing.assert_allclose(result.stderr, 0, atol=1e-12)


def test_permutations_of_a_restricted_order_are_unbiased():
    order = ap.AsymmetricShapley([[4], [0, 1, 2, 3, 5, 6]])
    answer = bf.over_orders(game(bf.coalitions(7)), lambda players: players[0] == 4)
    options = {"estimand": order, "estimator": "permutation", "budget": 14}
    values = np.array([ap.solve(game, 7, seed=seed, **options).values for seed in range(200)])
    assert (np.abs(values.mean(0) - answer) <= 3.5 * values.std(0) / np.sqrt(200) + 1e-12).all()


def test_neyman_allocation_follows_the_variance():
    def noisy_at_size_four(S):
        sizes.extend(S.sum(1))
        return np.sin(S @ np.arange(20.0) ** 2) * (S.sum(1) == 4)

    sizes = []
    ap.solve(noisy_at_size_four, 20, estimator="complementary", budget=2000)
    counts = np.bincount(sizes)
    assert counts[4] > 3 * counts[5:10].max()


def majority(S):
    return (S.sum(1) > S.shape[1] / 2) * 1.0


def test_stratified_shapley_and_banzhaf_diverge_on_identical_samples():
    shapley = ap.solve(majority, 9, estimator="stratified", budget=400)
    banzhaf = shapley.reanalyze(estimand="banzhaf")
    assert (shapley.exact, banzhaf.manifest.estimand) == (False, "banzhaf")
    np.testing.assert_allclose(shapley.values, 1 / 9)
    np.testing.assert_allclose(banzhaf.values, 70 / 256)
    assert "only when every coalition" in str(shapley.manifest.notes)


def test_a_plain_mean_over_uniform_coalitions_is_never_labelled_shapley():
    banzhaf = ap.solve(majority, 31, estimand="banzhaf", estimator="stratified", budget=3000)
    assert banzhaf.values.mean() > 4 / 31
    with pytest.raises(BudgetError, match="not a shapley value"):
        banzhaf.reanalyze(estimand="shapley")
