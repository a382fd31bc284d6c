"""How often the error bars of conditional games cover the truth.

python -m benchmarks.studies.conditional_coverage [draws | fits] [--seeds 60]

"draws" measures stderr. Over a known Gaussian, the truth comes from closed forms. For a fitted
method it is a long run of the same game, since stderr leaves the fit out. Those games cost more,
and get a quarter of the seeds.

"fits" measures total_stderr, with a new population, model and background for each seed. The truth
is that of the population itself, so a method that cannot represent it misses.
"""

import argparse
from math import comb

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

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
        payoffs = []
        for S in coalitions(len(self.a)):
            slopes = self.cov[:, S] @ np.linalg.inv(self.cov[np.ix_(S, S)])
            means, cov = self.table[:ROWS, S] @ slopes.T, self.cov - slopes @ self.cov[S]
            payoffs.append(wave_and_step(self.a, self.b, means, cov))
        return semivalues(payoffs, estimand)


def coalitions(n):
    return (np.arange(1 << n)[:, None] >> np.arange(n) & 1).astype(bool)


def wave_and_step(a, b, means, cov):
    """The model's mean over a normal distribution."""
    wave = np.cos(means @ a + 0.5) * np.exp(-a @ cov @ a / 2)
    return wave + ndtr((means @ b - 0.2) / np.sqrt(max(b @ cov @ b, 1e-20)))


def semivalues(payoffs, estimand="shapley"):
    """(rows, n) from each coalition's payoffs, by the definition."""
    n = len(payoffs).bit_length() - 1
    member, payoffs, values = coalitions(n), np.array(payoffs), []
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


class Population:
    """Five numbers from two factors, around the centre of a group. The model is as in `Case`.

    The table can show the group and an unrelated category, have gaps in a column that the model
    does not read, or hold the numbers' exponentials.
    """

    def __init__(self, seed, groups=1, shown=False, gaps=0.0, skewed=False):
        self.rng = rng = np.random.default_rng([1, seed])
        self.shown, self.gaps, self.skewed = shown, gaps, skewed
        loadings = rng.normal(0, 0.6, (5, 2))
        self.cov = loadings @ loadings.T + np.diag(rng.uniform(0.1, 0.5, 5))
        self.centres = rng.normal(size=(groups, 5)) * (groups > 1)
        self.shares = rng.dirichlet(np.full(groups, 8))
        self.a, self.b = rng.normal(0, 0.5, (2, 5)) * [1, 1, 1, 1, 0]

    def __call__(self, table):
        X = table.iloc[:, :4].to_numpy(float)
        X = np.log(X.clip(1e-9)) if self.skewed else X
        return np.cos(X @ self.a[:4] + 0.5) + (X @ self.b[:4] > 0.2)

    def draw(self, count, gaps):
        """The numbers, the groups, and the table that shows them."""
        group = self.rng.choice(len(self.shares), count, p=self.shares)
        X = self.rng.multivariate_normal(np.zeros(5), self.cov, count) + self.centres[group]
        table = pd.DataFrame(np.exp(X) if self.skewed else X).add_prefix("x")
        table["x4"] = table.x4.mask(self.rng.random(count) < gaps)
        if self.shown:
            table["group"] = pd.Categorical(group, range(len(self.shares)))
            table["unrelated"] = self.rng.choice(list("abcd"), count)
        return X, group, table

    def payoff(self, X, group, present):
        S, centres = present[:5], self.centres
        inverse, gaps = np.linalg.inv(self.cov[np.ix_(S, S)]), (X[:, None] - centres)[..., S]
        chances = softmax(np.log(self.shares) - (gaps @ inverse * gaps).sum(2) / 2, axis=1)
        if self.shown and present[5]:
            chances = np.eye(len(centres))[group]
        slopes = self.cov[:, S] @ inverse
        means = wave_and_step(
            self.a, self.b, centres + gaps @ slopes.T, self.cov - slopes @ self.cov[S]
        )
        return (chances * means).sum(1)


MIXED = {"groups": 4, "shown": True, "gaps": 0.2}
FITS = [
    ("normal", {}, 100, "gaussian"),
    ("normal", {}, 1000, "gaussian"),
    ("skewed", {"skewed": True}, 1000, "copula"),
    ("hidden groups", {"groups": 3}, 1000, "auto"),
    ("categories and gaps", MIXED, 1000, "auto"),
    ("the same, skewed", MIXED | {"skewed": True}, 1000, "auto"),
    ("categories and gaps", MIXED, 1000, "forest"),
    ("categories and gaps", MIXED, 1000, "empirical"),
    ("categories and gaps", MIXED, 1000, "surrogate"),
]


def study_fits(seeds):
    print(f"{'':44}  error  stderr covers  total_stderr covers  warned")
    for name, options, count, method in FITS:
        figures = []
        for seed in range(seeds):
            population = Population(seed, **options)
            X, group, rows = population.draw(ROWS, gaps=0)
            game = {"background": population.draw(count, population.gaps)[2]}
            result = ap.explain(
                population, rows, **game, absence=ap.Conditional(method), tolerance=0.05
            )
            truth = semivalues([population.payoff(X, group, S) for S in coalitions(rows.shape[1])])
            errors = np.abs(result.values - truth).round(12)
            covered = [
                (errors <= 1.96 * bar).mean() for bar in (result.stderr, result.total_stderr)
            ]
            error = np.linalg.norm(errors) / np.linalg.norm(truth)
            figures.append([error, *covered, bool(result.manifest.warnings)])
        shown = (
            f"{figure:{width}.2f}"
            for figure, width in zip(np.mean(figures, 0), (6, 14, 20, 7), strict=True)
        )
        print(f"{f'{name}, {count} rows, {method}':44}", *shown, flush=True)


def study_draws(seeds):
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=["draws", "fits"], default="draws")
    parser.add_argument("--seeds", type=int, default=60)
    arguments = parser.parse_args()
    (study_fits if arguments.study == "fits" else study_draws)(arguments.seeds)


if __name__ == "__main__":
    main()
