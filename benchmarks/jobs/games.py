"""A plain game that costs next to nothing, so that the time is the estimator's own."""

import numpy as np

import apportion as ap
from benchmarks.jobs.base import Job

PRODUCTS = 50


class Solve(Job):
    """A sum of products of one factor per player, whose values have a closed form."""

    def __init__(self, players, budget, estimator="auto", estimand="shapley"):
        self.players, self.count = players, budget
        self.estimator, self.estimand = estimator, estimand

    def read(self):
        from benchmarks.studies.games import sum_of_products

        rng = np.random.default_rng(0)
        factors = rng.lognormal(0, self.players**-0.5, (2, PRODUCTS, self.players))
        self.game = sum_of_products("products", rng.normal(size=PRODUCTS), *factors)

    def truth(self):
        if self.estimator == "enumeration":
            return None
        estimand = ap.Shapley() if self.estimand == "shapley" else ap.ShapleyInteractions()
        return self.load().game.exact(estimand)[None]

    def run(self):
        method = {"budget": self.count, "estimator": self.estimator, "estimand": self.estimand}
        return ap.solve(self.game.play, self.players, **method).values[None]
