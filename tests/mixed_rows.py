"""A small averaged game: a function of rows whose absent columns come from a background row."""

import zlib

import numpy as np
from brute_force import coalitions, rough_game

from apportion.core.evidence import StoredEvaluations
from apportion.core.manifest import Manifest
from apportion.core.method import Method
from apportion.core.planner import GameSize, plan_game
from apportion.estimands import Shapley
from apportion.estimators.journal import Journal
from apportion.game import Game, Outcome, Pairs


class MixedRows(Game):
    draw_kind = "listed"

    def __init__(self, function, inputs, background, weights=None):
        self.function, self.inputs, self.background = function, inputs, background
        (self.rows, self.n), self.draws = inputs.shape, len(background)
        weights = np.ones(self.draws) if weights is None else np.asarray(weights)
        self.weights = weights / weights.sum()
        self.calls = []  # (rows, draws, coalitions) of each batch

    def seeds(self, rows):
        return np.array([zlib.crc32(self.inputs[row].tobytes()) for row in rows], dtype=np.uint64)

    def pairs(self, rows):
        row, draw = np.repeat(rows, self.draws), np.tile(np.arange(self.draws), len(rows))
        return Pairs(row, draw, self.weights[draw], self.inputs[row] != self.background[draw])

    def ends(self, pairs):
        return self._pay(self.background[pairs.draw]), self._pay(self.inputs[pairs.row])

    def evaluate(self, batch):
        row, draw, present = batch.row, batch.draw, batch.coalitions
        payoffs = self._pay(np.where(present, self.inputs[row], self.background[draw]))
        self.calls.append((row, draw, present))
        yield Outcome(slice(None), payoffs)

    def evaluated(self):
        """A line (row, draw, coalition) for each payoff asked for."""
        lines = [np.column_stack(call) for call in self.calls]
        return np.vstack([np.empty((0, self.n + 2), dtype=int), *lines])

    def truth(self, definition):
        """Values (rows, terms, outputs), from `definition` of each row's full table."""
        present = coalitions(self.n)
        tables = [
            sum(
                weight * self._pay(np.where(present, row, other))
                for weight, other in zip(self.weights, self.background, strict=True)
            )
            for row in self.inputs
        ]
        return np.moveaxis(definition(np.stack(tables, axis=1)), 1, 0)

    def _pay(self, batch):
        return np.asarray(self.function(batch), dtype=float).reshape(len(batch), -1)


def rough_rows(n, rows=3, draws=20, ties=0.3):
    """Two outputs with interactions of every order; `ties` of the cells are 0, so often idle."""
    rng = np.random.default_rng(n)
    table = rng.normal(size=(rows + draws, n)) * (rng.random((rows + draws, n)) > ties)

    def function(X):
        return np.column_stack([np.tanh(X.sum(1) / 2) + X[:, 0], rough_game(X > 0.2)])

    return MixedRows(function, table[:rows], table[rows:], rng.uniform(1, 3, draws))


def run(game, estimand=None, budget=100, tolerance=None, seed=0, journal=None):
    method = Method(estimand or Shapley(), "per-draw", budget, tolerance, seed, None)
    plan = plan_game(GameSize.of_table(game), tuple(range(game.n)), method)
    return plan.run(game, journal or Journal())


def refit_draws(journal, n, estimand, seed):
    method = {"estimand": "shapley", "estimator": "per-draw", "evaluations": 0, "seed": seed}
    manifest = Manifest(kind="table", players=range(n), **method)
    return StoredEvaluations(journal, "per-draw").solve(estimand, None, manifest)
