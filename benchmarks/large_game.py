"""The default sampler's own time and the process's peak memory on a game of many players.

python benchmarks/large_game.py [players] [budget]
"""

import resource
import sys
import time

import numpy as np
from games import relative_error, sum_of_products

import apportion as ap


def main(n=1000, budget=20_000):
    rng = np.random.default_rng(0)
    factors = rng.lognormal(0, n**-0.5, (2, 50, n))
    game = sum_of_products("products", rng.normal(size=50), *factors)
    in_game = 0.0

    def play(coalitions):
        nonlocal in_game
        began = time.perf_counter()
        payoffs = game.play(coalitions)
        in_game += time.perf_counter() - began
        return payoffs

    began = time.perf_counter()
    result = ap.solve(play, n, budget=budget)
    seconds = time.perf_counter() - began - in_game
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    truth = game.exact(ap.Shapley())
    errors = result.values - truth
    print(f"{n} players, {result.manifest.evaluations} calls: {seconds:.1f} s, {peak / 1e9:.2f} GB")
    print(f"relative squared error {relative_error([errors], truth):.3g}")
    print(f"95% intervals cover {np.mean(np.abs(errors) <= 1.96 * result.stderr):.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
