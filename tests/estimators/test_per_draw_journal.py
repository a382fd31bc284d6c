"""Resuming, extending and reanalysing a per-draw run from its journal."""

import brute_force as bf
import numpy as np
import pytest
from mixed_rows import refit_draws, rough_rows, run

import apportion as ap
from apportion.errors import ArchiveError, BudgetError
from apportion.estimators.journal import Journal
from apportion.estimators.per_draw import driver

N = 10
ESTIMANDS = [ap.Shapley(), ap.Banzhaf(), ap.Owen([[0, 1], [2, 3, 4]]).bind(range(N))]


class Killed(Exception):
    pass


def assert_same(one, other):
    for field in ("values", "stderr", "base_value", "prediction", "evaluations"):
        np.testing.assert_array_equal(getattr(one, field), getattr(other, field))


@pytest.mark.parametrize("estimand", ESTIMANDS)
@pytest.mark.parametrize("batches", [1, 4, 9])
def test_a_killed_run_resumes_to_the_same_numbers(estimand, batches, monkeypatch):
    monkeypatch.setattr(driver, "_SHARD_PAIRS", 12)
    fresh, game, written = rough_rows(N), rough_rows(N), []
    expected, function = run(fresh, estimand, 400, 0.03), game.function

    def mortal(batch):
        if len(game.calls) == batches:
            raise Killed
        return function(batch)

    game.function = mortal
    with pytest.raises(Killed):
        run(game, estimand, 400, 0.03, journal=Journal(write=written.append))
    game.function, journal = function, Journal(written)
    assert_same(run(game, estimand, 400, 0.03, journal=journal), expected)
    assert 0 < len(game.evaluated()) - len(fresh.evaluated()) <= 8 + len(fresh.evaluated()) / 64
    assert_same(refit_draws(journal, N, estimand, 0), expected)


@pytest.mark.parametrize("estimand", ESTIMANDS)
@pytest.mark.parametrize(("first", "then"), [((40, None), (150, None)), ((900, 0.1), (900, 0.01))])
def test_a_larger_budget_or_tighter_tolerance_extends_a_run(estimand, first, then):
    fresh, game, journal = rough_rows(N), rough_rows(N), Journal()
    run(game, estimand, *first, journal=journal)
    assert_same(run(game, estimand, *then, journal=journal), run(fresh, estimand, *then))
    assert 0 < len(game.evaluated()) - len(fresh.evaluated()) <= 8 + len(fresh.evaluated()) / 64


def test_the_journal_of_another_game_is_refused_and_left_alone():
    game, journal = rough_rows(N), Journal()
    run(game, budget=40, journal=journal)
    count, function = len(journal.entries()), game.function
    game.function = lambda batch: 1.01 * function(batch)
    with pytest.raises(ArchiveError, match="another game"):
        run(game, budget=80, journal=journal)
    assert len(journal.entries()) == count


def test_enumerated_pairs_give_any_estimand_exactly():
    game, journal = rough_rows(7), Journal()
    run(game, ap.Banzhaf(), 128, journal=journal)
    solution = refit_draws(journal, 7, ap.ShapleyInteractions(), 0)
    assert solution.stderr is None
    np.testing.assert_allclose(solution.values, game.truth(bf.interactions), atol=1e-10)


@pytest.mark.parametrize(
    ("estimand", "weight"),
    [(ap.Banzhaf(), bf.banzhaf_weight()), (ap.BetaShapley(4, 1), bf.beta_weight(4, 1))],
)
def test_shapley_orderings_give_other_semivalues_with_honest_bars(estimand, weight):
    game, covered = rough_rows(N, rows=3, draws=60), []
    truth = game.truth(lambda table: bf.semivalue(table, weight))
    for seed in range(10):
        run(game, budget=70, seed=seed, journal=(journal := Journal()))
        solution = refit_draws(journal, N, estimand, seed)
        covered.append(np.abs(solution.values - truth) <= 1.96 * solution.stderr)
        assert np.linalg.norm(solution.stderr) < 0.25 * np.linalg.norm(truth)
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize(
    ("sampled", "wanted", "draws"),
    [
        (ap.Shapley(), ap.ShapleyInteractions(), 30),
        (ap.Banzhaf(), ap.Shapley(), 30),
        (ap.Shapley(), ap.Banzhaf(), 1),
    ],
)
def test_a_sample_that_does_not_determine_the_estimand_is_refused(sampled, wanted, draws):
    journal = Journal()
    run(rough_rows(N, draws=draws), sampled, 60, journal=journal)
    with pytest.raises(BudgetError, match="Explain again"):
        refit_draws(journal, N, wanted, 0)
