"""How often values +- 1.96 stderr cover the truth, where the draws are random.

python -m benchmarks.studies.conditional_coverage [--seeds 60]

Over a known Gaussian, the truth comes from closed forms. For a fitted method it is a long run of
the same game, since stderr leaves the fit out. Those games cost more, and get a quarter
of the seeds.
"""

import argparse
from math import comb

import numpy as np
from scipy.special import ndtr

import apportion as ap

ROWS = 6
STOPS = [{"budget": 8}, {"tolerance": 0.1}, {"tolerance": 0.03}]


class Case:
    """A cosine and a step of weighted sums, over correlated normal columns."""

    def __init__(self, n):
        rng = np.random.default_rng(n)
        self.a, self.b = rng.normal(size=(2, n)) / np.sqrt(n)
        self.cov = 0.6 ** np.abs(np.subtract.outer(range(n), range(n)))
        self.table = rng.multivariate_normal(np.zeros(n), self.cov, 1000 + ROWS)

    def __call__(self, X):
        return np.cos(X @ self.a + 0.5) + (X @ self.b > 0.2)

    def truth(self, estimand):
        n, a, b = len(self.a), self.a, self.b
        member, payoffs = (np.arange(1 << n)[:, None] >> np.arange(n) & 1).astype(bool), []
        for S in member:
            slopes = self.cov[:, S] @ np.linalg.inv(self.cov[np.ix_(S, S)])
            means, cov = self.table[:ROWS, S] @ slopes.T, self.cov - slopes @ self.cov[S]
            wave = np.cos(means @ a + 0.5) * np.exp(-a @ cov @ a / 2)
            payoffs.append(wave + ndtr((means @ b - 0.2) / np.sqrt(max(b @ cov @ b, 1e-20))))
        payoffs, values = np.array(payoffs), []
        shapley = np.array([1 / (n * comb(n - 1, size)) for size in range(n)])
        weight = shapley if estimand == "shapley" else np.full(n, 2.0 ** (1 - n))
        for i in range(n):
            without = np.flatnonzero(~member[:, i])
            gains = payoffs[without | 1 << i] - payoffs[without]
            values.append(weight[member[without].sum(1)] @ gains)
        return np.transpose(values)


def report(name, case, truth, seeds, **game):
    shares = []
    for stop in STOPS:
        runs = (ap.explain(case, case.table[:ROWS], **game, **stop, seed=s) for s in range(seeds))
        shares.append(np.mean([np.abs(run.values - truth) <= 1.96 * run.stderr for run in runs]))
    print(f"{name:32}", *(f"{share:15.3f}" for share in shares), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=60)
    seeds = parser.parse_args().seeds
    print(" " * 32, *(f"{f'{name}={value}':>15}" for stop in STOPS for name, value in stop.items()))
    for n, estimand in ((3, "shapley"), (6, "shapley"), (10, "shapley"), (10, "banzhaf")):
        case = Case(n)
        game = {"background": ap.Gaussian(np.zeros(n), case.cov), "absence": "conditional"}
        name = f"known, {n} columns, {estimand}"
        report(name, case, case.truth(estimand), seeds, **game, estimand=estimand)
    case = Case(7)
    rules = {name: ap.Conditional(name) for name in ("copula", "forest", "empirical")}
    rules["causal forest"] = ap.Causal([[0, 1], [2, 3, 4], [5, 6]], [True, False, False], "forest")
    for name, absence in rules.items():
        game = {"background": case.table[ROWS:], "absence": absence}
        truth = ap.explain(case, case.table[:ROWS], **game, budget=1500, seed=seeds).values
        report(f"{name}, 7 columns", case, truth, max(1, seeds // 4), **game)


if __name__ == "__main__":
    main()
