"""The error of sampled interactions of order 3, and the coverage of their intervals.

python -m benchmarks.studies.higher_orders [seeds]
"""

import sys

import numpy as np
import pandas as pd

import apportion as ap
from benchmarks.studies.games import UNFAMILIAR, measure

BUDGET = 512
KINDS = (ap.ShapleyInteractions, ap.FaithShapley, ap.ShapleyTaylor)


def main(seeds=1):
    games = [make(np.random.default_rng(0)) for make in UNFAMILIAR]
    table = pd.DataFrame(
        {"game": game.name, "estimand": kind.name} | measure(game, kind(order=3), BUDGET, seeds)
        for game in games
        for kind in KINDS
    )
    print(table.to_string(index=False, float_format="%.3g"))
    print(table.groupby("estimand").coverage.agg(["mean", "min"]).round(3))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
