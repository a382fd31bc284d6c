"""The per-draw estimator: its values, error bars and stopping, against the definitions."""

from dataclasses import dataclass

import brute_force as bf
import numpy as np
import pytest
from mixed_rows import MixedRows, rough_rows, run

import apportion as ap
from apportion.errors import BudgetError, InputError
from apportion.estimands import Estimand, RandomOrder, Semivalue
from apportion.estimators.per_draw import driver
from apportion.estimators.replicates.balanced import balanced_group
from apportion.estimators.replicates.choice import least_budget

N = 7


class Extremes(Semivalue):
    name = "extremes"

    def rule(self, n):
        return np.array([0.9, 0.2]), np.array([0.25, 0.75])


def extremes_weight(size, others):
    return 0.25 * bf.banzhaf_weight(0.9)(size, others) + 0.75 * bf.banzhaf_weight(0.2)(size, others)


@dataclass(frozen=True)
class OwnOrders(RandomOrder):
    """Shapley values, through the protocol that a user's estimand would follow."""

    name = "own-orders"
    orders = staticmethod(ap.Shapley().orders)
    coefficients = staticmethod(ap.Shapley().coefficients)
    of_products = staticmethod(ap.Shapley().of_products)


def together(order):
    return all(np.ptp([order.index(p) for p in g]) == len(g) - 1 for g in ([0, 3], [1, 2, 5]))


DEFINITIONS = [
    (ap.Shapley(), bf.semivalue),
    (ap.Banzhaf(), lambda t: bf.semivalue(t, bf.banzhaf_weight())),
    (ap.Banzhaf(0.3), lambda t: bf.semivalue(t, bf.banzhaf_weight(0.3))),
    (ap.BetaShapley(4, 1), lambda t: bf.semivalue(t, bf.beta_weight(4, 1))),
    (Extremes(), lambda t: bf.semivalue(t, extremes_weight)),
    (OwnOrders(), bf.semivalue),
    (ap.Owen([[0, 3], [1, 2, 5], [4], [6]]), lambda t: bf.over_orders(t, together)),
    (
        ap.AsymmetricShapley([[4, 1], [0, 2, 3, 5, 6]]),
        lambda t: bf.over_orders(t, lambda order: set(order[:2]) == {1, 4}),
    ),
    (ap.ShapleyInteractions(), bf.interactions),
    (ap.BanzhafInteractions(), lambda t: bf.interactions(t, bf.banzhaf_weight())),
]
each_definition = pytest.mark.parametrize(
    ("estimand", "definition"), DEFINITIONS, ids=[estimand.name for estimand, _ in DEFINITIONS]
)


@each_definition
def test_a_full_budget_is_exact(estimand, definition):
    game = rough_rows(N, rows=2, draws=12)
    solution = run(game, estimand, 2**N)
    assert solution.stderr is None
    np.testing.assert_allclose(solution.values, game.truth(definition), atol=1e-10)


@each_definition
def test_samples_centre_on_the_definition_within_their_bars(estimand, definition):
    game = rough_rows(N, rows=3, draws=40, ties=0.1)
    budget = least_budget(estimand, N) + 16
    solutions = [run(game, estimand, budget, seed=seed) for seed in range(25)]
    errors = np.array([solution.values for solution in solutions]) - game.truth(definition)
    bars = np.array([solution.stderr for solution in solutions])
    assert (np.abs(errors) <= 1.96 * bars + 1e-12).mean() > 0.92
    assert (bars**2).mean() < 4 * (errors**2).mean()
    assert (errors.mean(0) ** 2).mean() < 0.15 * (errors**2).mean()
    if estimand.efficient:
        for solution in solutions:
            total = solution.prediction - solution.base_value
            np.testing.assert_allclose(solution.values[:, :N].sum(1), total, atol=1e-10)


@each_definition
def test_the_budget_holds_and_no_payoff_is_bought_twice(estimand, definition):
    for budget in (least_budget(estimand, N), 70, 2**N - 1):
        game = rough_rows(N, rows=3, draws=9)
        solution = run(game, estimand, budget)
        lines = game.evaluated()
        row, draw, present = lines[:, 0], lines[:, 1], lines[:, 2:].astype(bool)
        live = game.inputs[row] != game.background[draw]
        assert len(np.unique(lines, axis=0)) == len(lines)
        assert not (present & ~live).any()
        assert (present.any(1) & (present != live).any(1)).all()
        spent = np.bincount(row).max() + 2 * game.draws
        assert solution.evaluations == np.ceil(spent / game.draws) <= budget


def test_leave_one_out_needs_no_sampling():
    game = rough_rows(12, rows=2, draws=5)
    solution = run(game, ap.LeaveOneOut(), 26)
    assert solution.stderr is None
    truth = game.truth(lambda table: bf.semivalue(table, bf.banzhaf_weight(1)))
    np.testing.assert_allclose(solution.values, truth, atol=1e-10)


@pytest.mark.parametrize("estimand", [ap.Shapley(), ap.Banzhaf(), ap.BetaShapley(16, 1)])
@pytest.mark.parametrize(("n", "draws"), [(1, 3), (3, 3), (70, 1), (1000, 3)])
def test_additive_games_are_exact_at_the_least_budget(estimand, n, draws):
    rng = np.random.default_rng(0)
    inputs, background = rng.normal(size=(2, n)), rng.normal(size=(draws, n))
    slopes = rng.normal(size=n)
    solution = run(MixedRows(lambda X: X @ slopes + 5, inputs, background), estimand, 2 * n + 2)
    truth = slopes * (inputs - background.mean(0))
    np.testing.assert_allclose(solution.values[..., 0], truth, atol=1e-9)


def test_pairs_with_few_live_players_are_enumerated_and_idle_rows_cost_nothing():
    inputs, background = np.zeros((2, 200)), np.zeros((1, 200))
    inputs[0, [3, 70, 199]] = 1
    game = MixedRows(lambda X: 6 * X[:, [3, 70, 199]].prod(1), inputs, background)
    solution = run(game, budget=402, tolerance=0.5)
    assert (solution.stderr, solution.converged, len(game.evaluated())) == (None, True, 6)
    np.testing.assert_allclose(solution.values[..., 0], 2 * inputs)


def test_one_ordering_gives_wide_bars_even_to_the_players_it_missed():
    game = MixedRows(lambda X: X.sum(1) > 5, np.ones((1, 11)), np.zeros((1, 11)))
    solution = run(game, budget=24)
    assert (np.abs(solution.values - 1 / 11) < 1.96 * solution.stderr).all()


def test_differences_between_draws_are_not_error():
    rng = np.random.default_rng(0)
    game = MixedRows(lambda X: X.sum(1) ** 2, rng.normal(size=(2, 12)), rng.normal(size=(50, 12)))
    solution = run(game, budget=4000, tolerance=0.05)
    assert solution.converged
    assert solution.evaluations < 150  # the draws' own spread would never fall to 5%
    np.testing.assert_allclose(solution.values, game.truth(bf.semivalue), atol=1e-9)


def test_a_tolerance_is_met_with_little_overshoot():
    game = rough_rows(12, rows=8, draws=20, ties=0)
    solution = run(game, budget=4000, tolerance=0.01)
    norm = np.linalg.norm(solution.values, axis=(1, 2))
    claimed = np.linalg.norm(solution.stderr, axis=(1, 2)) / norm
    actual = np.linalg.norm(solution.values - game.truth(bf.semivalue), axis=(1, 2)) / norm
    assert solution.converged
    assert 0.0085 < claimed.mean() <= claimed.max() <= 0.01
    assert np.sqrt((actual**2).mean()) < 0.012


def test_a_tolerance_out_of_reach_or_a_constant_sample_ends_at_the_cap():
    assert not run(rough_rows(12), budget=100, tolerance=1e-4).converged
    constant = MixedRows(lambda X: np.ones(len(X)), np.ones((1, 30)), np.zeros((2, 30)))
    solution = run(constant, budget=2000, tolerance=0.1)
    assert (solution.converged, solution.evaluations > 1500) == (False, True)


@pytest.mark.parametrize("estimand", [ap.Shapley(), ap.Banzhaf(0.3), OwnOrders()])
def test_a_row_depends_on_the_seed_but_not_on_other_rows_or_batches(estimand, monkeypatch):
    game = rough_rows(10, rows=5)
    whole = run(game, estimand, 500, 0.03)
    assert not np.array_equal(whole.values, run(game, estimand, 500, 0.03, seed=1).values)
    monkeypatch.setattr("apportion.game.BATCH_CELLS", 700)
    game.inputs, game.rows = game.inputs[[3, 1]], 2
    part = run(game, estimand, 500, 0.03)
    np.testing.assert_array_equal(part.values, whole.values[[3, 1]])
    np.testing.assert_array_equal(part.stderr, whole.stderr[[3, 1]])


def test_a_row_with_many_draws_is_cut_into_shards_and_still_meets_its_tolerance(monkeypatch):
    monkeypatch.setattr(driver, "_SHARD_PAIRS", 50)
    game = rough_rows(9, rows=2, draws=230, ties=0)
    game.background = np.sort(game.background, axis=0)
    solution = run(game, budget=500, tolerance=0.005)
    assert max(len(np.unique(draw)) for _, draw, _ in game.calls) <= 2 * 50
    assert solution.converged
    assert (
        np.abs(solution.values - game.truth(bf.semivalue)) <= 2.5 * solution.stderr
    ).mean() > 0.9


def test_draws_without_weight_are_not_evaluated():
    game = rough_rows(8, draws=3)
    game.weights = np.array([0.5, 0, 0.5])
    solution = run(game, budget=256)
    assert set(game.evaluated()[:, 1]) == {0, 2}
    np.testing.assert_allclose(solution.values, game.truth(bf.semivalue), atol=1e-10)


@pytest.mark.parametrize("k", [6, 16, 40])
def test_balanced_orderings_share_fewer_middles_than_independent_ones(k):
    places = balanced_group(k).places
    assert (np.sort(places) == np.arange(k)).all()
    triples = np.random.default_rng(0).random((4000, k)).argsort(1)[:, :3]
    middles = places[:, triples].argsort(2)[..., 1]
    shared = (middles[:, None] == middles).mean(2)[np.triu_indices(len(places), 1)]
    assert shared.mean() < 0.305


def test_what_cannot_be_sampled_is_refused_before_any_call():
    class Other(Estimand):
        name = "other"
        coefficients = staticmethod(ap.Shapley().coefficients)

    game = rough_rows(10)
    with pytest.raises(BudgetError, match="at least 20"):
        run(game, budget=19)
    with pytest.raises(InputError, match="neither a Semivalue"):
        run(game, Other())
    assert not game.calls


def rule_game(passed, draws):
    """Three conditions that 1% of rows pass together. The row passes the first `passed`."""
    background = np.random.default_rng(0).random((draws, 9))
    row = np.where(np.arange(9) < passed, 0.9, 0.1)[None]
    return MixedRows(lambda X: (X[:, :3] > 0.785).all(1), row, background)


@pytest.mark.parametrize("passed", [2, 3])
def test_a_rare_rule_is_covered_without_bias(passed):
    game = rule_game(passed, draws=1000)
    truth = game.truth(bf.semivalue)[:, :3]
    runs = [run(game, budget=400, tolerance=0.02, seed=seed) for seed in range(30)]
    errors = np.array([solution.values[:, :3] - truth for solution in runs])
    bars = np.array([solution.stderr[:, :3] for solution in runs])
    assert (np.abs(errors) <= 1.96 * bars).mean() >= 0.93
    assert (np.abs(errors.mean(0)) < 0.55 * errors.std(0)).all()  # three standard errors
    assert bars.mean() < 2 * errors.std()


def test_a_step_that_no_coalition_met_is_still_within_the_bars():
    def rule(X):
        return (X[:, :5] > 0).all(1) & (X[:, 5:] == 0).all(1)

    game = MixedRows(rule, np.ones((1, 10)), np.zeros((2, 10)))
    solution = run(game, budget=100)
    assert not solution.values.any()
    assert (np.abs(game.truth(bf.semivalue)) < 1.96 * solution.stderr).all()
    assert "every payoff seen was equal" in solution.notes[0]
