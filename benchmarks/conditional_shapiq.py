"""Gaussian and copula games of a boosted model: the time to reach the error of shapiq's imputers.

python benchmarks/conditional_shapiq.py [--rows 20] [--columns 12]

Needs shapiq and lightgbm. Each library runs with two seeds, and its error is their distance over
sqrt(2), relative to the values' norm. So each is held to its own game, and `gap` shows how far
apart the two libraries' answers are. apportion's tolerance is lowered until its error is no larger
than shapiq's. Its time includes fitting and parsing.
"""

import argparse
import time
import warnings

import numpy as np
import shapiq
from conditional_cases import boosted_case, relative_error
from shapiq.imputer import GaussianCopulaImputer, GaussianImputer

import apportion as ap

IMPUTERS = {"gaussian": GaussianImputer, "copula": GaussianCopulaImputer}
# Coalitions, and draws for each. 100 draws is shapiq's default.
SETTINGS = [(256, 100), (1024, 100), (512, 500)]


def with_shapiq(model, rows, background, method, budget, draws, seed):
    n, values = rows.shape[1], []
    imputer = IMPUTERS[method](
        model.booster_.predict, background, sample_size=draws, random_state=seed
    )
    for row in rows:
        imputer.fit(row)
        kernel = shapiq.KernelSHAP(n, pairing_trick=True, random_state=seed)
        values.append(kernel.approximate(budget, imputer).get_n_order_values(1))
    return np.array(values)


def with_apportion(model, rows, background, method, tolerance, seed):
    game = {"background": background, "absence": ap.Conditional(method)}
    return ap.explain(model, rows, **game, tolerance=tolerance, seed=seed).values


def measured(run, *arguments):
    """The seconds of one run, its error, and the mean of two runs' values."""
    start = time.perf_counter()
    first, second = run(*arguments, 0), run(*arguments, 1)
    seconds = (time.perf_counter() - start) / 2
    return seconds, relative_error(first, second) / np.sqrt(2), (first + second) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20)
    parser.add_argument("--columns", type=int, default=12)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    model, X = boosted_case(options.columns)
    print("method    coalitions draws | shapiq s  error | apportion s  error | speed-up   gap")
    for method in IMPUTERS:
        case = model, X[: options.rows], X[-2000:], method
        with_apportion(*case, 0.5, 0)  # compiles the kernels
        for budget, draws in SETTINGS:
            their_time, their_error, theirs = measured(with_shapiq, *case, budget, draws)
            tolerance, error = their_error / 0.85, np.inf
            while error > their_error:
                tolerance *= 0.85
                seconds, error, ours = measured(with_apportion, *case, tolerance)
            print(
                f"{method:9} {budget:10} {draws:5} | {their_time:8.2f} {their_error:6.3f} | "
                f"{seconds:11.2f} {error:6.3f} | {their_time / seconds:8.1f} "
                f"{relative_error(theirs, ours):5.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
