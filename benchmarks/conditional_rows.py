"""Many rows of a 20-column boosted model, in the conditional game at tolerance=0.05.

python benchmarks/conditional_rows.py [--rows 1000] [--methods auto copula forest]

Needs lightgbm. The time includes choosing and fitting the method. `error` compares the first 20
rows with a run of another seed at a fifth of the tolerance.
"""

import argparse
import time

from conditional_cases import boosted_case, relative_error

import apportion as ap

CHECKED_ROWS = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--methods", nargs="+", default=["auto"])
    options = parser.parse_args()
    model, X = boosted_case(20)
    rows = X[: options.rows]
    for method in options.methods:
        game = {"background": X[-2000:], "absence": ap.Conditional(method)}
        reference = ap.explain(model, rows[:CHECKED_ROWS], **game, tolerance=0.01, seed=1)
        start = time.perf_counter()
        result = ap.explain(model, rows, **game, tolerance=0.05)
        seconds = time.perf_counter() - start
        error = relative_error(result.values[:CHECKED_ROWS], reference.values)
        print(
            f"{method} ({result.manifest.absence_parameters['method']}): {len(rows):,} rows in "
            f"{seconds:.1f} s, converged {result.converged}, error {error:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
