"""How often +-1.96 standard errors of the default sampler hold the true value.

python -m benchmarks.studies.surrogate_coverage [--seeds 6] [--first-seed 100] [--families ...]

Each seed draws a new game of each family. The error bars were developed on the familiar families,
with seeds below 100. The width is the norm of the standard errors over that of the errors.
"""

import argparse

import numpy as np
import pandas as pd

import apportion as ap
from benchmarks.studies.games import FAMILIAR, UNFAMILIAR

FAMILIES = {"familiar": FAMILIAR, "unfamiliar": UNFAMILIAR, "all": FAMILIAR + UNFAMILIAR}
MOST_PLAYERS = 16
CALLS_PER_PLAYER = (2.5, 4, 16, 64)


def estimands(n):
    """By name, each with the terms that are scored."""
    players, pairs = slice(n), slice(n, None)
    return {
        "Shapley": (ap.Shapley(), players),
        "Banzhaf": (ap.Banzhaf(), players),
        "Beta(4, 1)": (ap.BetaShapley(4, 1), players),
        "Owen": (ap.Owen([list(range(start, n, 4)) for start in range(4)]), players),
        "Shapley pairs": (ap.ShapleyInteractions(), pairs),
        "Banzhaf pairs": (ap.BanzhafInteractions(), pairs),
    }


def runs(make, seed):
    rng = np.random.default_rng([seed, *make.__name__.encode()])
    game = make(rng, min(make.__defaults__[0], MOST_PLAYERS))
    for name, (estimand, terms) in estimands(game.n).items():
        truth = game.exact(estimand.bind(range(game.n)))
        slack = 1e-9 * np.abs(truth).max() + 1e-15
        for calls in CALLS_PER_PLAYER:
            budget = int(calls * game.n)
            result = ap.solve(game.play, game.n, estimand=estimand, budget=budget, seed=seed)
            errors, bars = np.abs(result.values - truth)[terms], result.stderr[terms] + slack
            yield {
                "family": game.name,
                "estimand": name,
                "calls": calls,
                "covered": np.mean(errors <= 1.96 * bars),
                "past 4": np.mean(errors > 4 * bars),
                "width": np.linalg.norm(bars) / np.linalg.norm(errors + slack),
            }


def report(table):
    for across in ("estimand", "calls"):
        covered = table.pivot_table("covered", "family", across, sort=False, margins=True)
        print(covered.to_string(float_format="{:.0%}".format), end="\n\n")
    cells = table.groupby(["estimand", "family", "calls"], sort=False).covered.mean()
    measures = {"covered": "mean", "past 4": "mean", "width": "median"}
    print(table.groupby("estimand", sort=False).agg(measures).round(4), end="\n\n")
    print(f"{np.mean(cells < 0.9):.0%} of {len(cells)} cells cover under 90%. The worst:")
    print(cells.nsmallest(8).round(2).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--families", choices=FAMILIES, default="all")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    makers = FAMILIES[options.families]
    report(pd.DataFrame(run for make in makers for seed in seeds for run in runs(make, seed)))


if __name__ == "__main__":
    main()
