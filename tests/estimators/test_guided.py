"""The guided sampler against enumeration. Rows are equal but for their seeds, so are repeats."""

from functools import cache

import numpy as np
import pytest
from brute_force import banzhaf_weight, beta_weight, coalitions, semivalue, shapley_weight

import apportion as ap
from apportion.estimators.base import Stopping
from apportion.estimators.guided import Guided, guide_share, sample
from apportion.estimators.journal import Journal
from apportion.estimators.store import Store
from apportion.game import Game, Outcome, Pairs

N, DRAWS = 10, 40
RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.normal(size=(N, 16)) / 2, RNG.normal(size=(16, 2))
ROW, REFERENCES = RNG.normal(size=N) + 0.5, RNG.normal(size=(DRAWS, N))
REFERENCES[:, 0], REFERENCES[3:, 1] = ROW[:2]  # a player that is never live, and one that seldom is
WEIGHTS = RNG.dirichlet(np.full(DRAWS, 3))
GUIDES = {
    "gradient": lambda changes, points: changes,
    "zero": lambda changes, points: 0 * changes,
    "garbage": lambda changes, points: 50 * np.sin(999 * points.cumsum(1))[..., None] + 0 * changes,
    "blind to a player": lambda changes, points: changes * (np.arange(N) != 4)[:, None],
}


def network(points):
    return np.maximum(points @ FIRST, 0) @ SECOND


class Repeats(Game):
    draw_kind, n, draws, guide_cost = "listed", N, DRAWS, 3.8

    def __init__(self, rows, guide="gradient"):
        self.rows, self.lines, self._guide = rows, np.zeros(rows, int), GUIDES[guide]

    def pairs(self, rows):
        row, draw = rows.repeat(DRAWS), np.tile(np.arange(DRAWS), len(rows))
        return Pairs(row, draw, WEIGHTS[draw], (ROW != REFERENCES)[draw])

    def steps(self, pairs):
        return ROW - REFERENCES[pairs.draw]

    def ends(self, pairs):
        return network(REFERENCES[pairs.draw]), network(np.tile(ROW, (len(pairs.row), 1)))

    def points(self, batch):
        np.add.at(self.lines, batch.row, 1)
        return np.where(batch.coalitions, ROW, REFERENCES[batch.draw])

    def evaluate(self, batch):
        return [Outcome(slice(None), network(self.points(batch)))]

    def guide(self, batch):
        points = self.points(batch)
        gradients = FIRST @ ((points @ FIRST > 0)[..., None] * SECOND)
        guides = self._guide(gradients * self.steps(batch)[..., None], points)
        lines = np.concatenate([network(points)[:, None], guides], axis=1)
        return [Outcome(slice(None), lines.reshape(len(points), -1))]


@cache
def table():
    mixed = np.where(coalitions(N)[:, None], ROW, REFERENCES)
    return np.einsum("d,sdo->so", WEIGHTS, network(mixed))


def truth(weight=shapley_weight):
    return np.stack([semivalue(output, weight) for output in table().T], axis=-1)


def run(game, estimand=None, budget=10_000, tolerance=None, journal=None):
    store = Store(game, journal or Journal())
    return Guided().run(store, estimand or ap.Shapley(), Stopping(budget, tolerance), 0)


def assert_unbiased_and_covered(solution, expected, bias_share=0.0):
    """Weights and slopes are fitted, which leaves a `bias_share` of the error in a tiny sample."""
    errors = solution.values - expected
    bias = np.abs(errors.mean(0))
    assert (bias <= (bias_share + 4 / np.sqrt(len(errors))) * errors.std(0) + 1e-12).all()
    assert (np.abs(errors) <= 1.96 * solution.stderr + 1e-12)[:, 1:].mean() >= 0.92
    assert 0.5 < np.linalg.norm(errors) / np.linalg.norm(solution.stderr) < 1.08


@pytest.mark.parametrize("guide", GUIDES)
@pytest.mark.parametrize("budget", [8, 60])
def test_any_guide_gives_unbiased_values_that_add_up_within_the_budget(guide, budget):
    game = Repeats(300, guide)
    solution = run(game, budget=budget)
    assert_unbiased_and_covered(solution, truth(), 0.1 if budget == 8 else 0)
    np.testing.assert_allclose(solution.values.sum(1), np.tile(truth().sum(0), (300, 1)))
    assert not solution.values[:, 0].any() and not solution.stderr[:, 0].any()
    assert (
        0.7 * (budget - 2) * DRAWS < game.lines.mean() <= game.lines.max() <= (budget - 2) * DRAWS
    )
    assert solution.evaluations <= budget


@pytest.mark.parametrize(
    ("estimand", "weight"),
    [
        (ap.Banzhaf(), banzhaf_weight()),
        (ap.Banzhaf(0.2), banzhaf_weight(0.2)),
        (ap.BetaShapley(4, 1), beta_weight(4, 1)),
    ],
)
def test_other_semivalues_are_sampled_or_read_from_shapleys_sample(estimand, weight):
    assert_unbiased_and_covered(run(Repeats(200), estimand, budget=40), truth(weight))
    run(Repeats(200), budget=60, journal=(journal := Journal()))
    game = Repeats(200)
    again = Guided().refit(Store(game, journal), estimand, 0)
    assert_unbiased_and_covered(again, truth(weight))
    assert not game.lines.any()


@pytest.mark.parametrize("guide", ["gradient", "blind to a player"])
@pytest.mark.parametrize("tolerance", [0.3, 0.05])
def test_the_true_error_meets_the_tolerance(guide, tolerance):
    solution = run(Repeats(100, guide), tolerance=tolerance)
    error = np.linalg.norm(solution.values - truth()) / np.sqrt(100) / np.linalg.norm(truth())
    assert solution.converged and tolerance / 2 < error < 1.05 * tolerance


def test_a_budget_that_ends_first_is_reported():
    assert not run(Repeats(2), budget=10, tolerance=0.01).converged


def test_a_row_does_not_depend_on_other_rows_or_on_batches(monkeypatch):
    alone = run(Repeats(1), tolerance=0.1)
    monkeypatch.setattr(sample, "BATCH_CELLS", 1 << 16)
    np.testing.assert_allclose(run(Repeats(60), tolerance=0.1).values[:1], alone.values)


def test_a_trial_tells_a_useful_guide_from_a_useless_one():
    shares = {guide: guide_share(Repeats(3, guide)) for guide in GUIDES}
    assert shares["gradient"] > 0.5 and shares["zero"] == 0 and shares["garbage"] < 0.2
