"""How often +-1.96 standard errors hold the true value, for each named sampler and per-draw.

python -m benchmarks.studies.sampler_coverage [--seeds 20]

The games are small enough to enumerate. A cell gives the coverage, then the width: the root mean
square of the standard errors over that of the errors. Exact results are left out.
"""

import argparse

import numpy as np

import apportion as ap

N = 14
SAMPLERS = ("permutation", "regression", "complementary", "stratified")
ESTIMANDS = ("shapley", "banzhaf")
BUDGETS = (2 * N + 2, 6 * N, 20 * N, 100 * N)


def models():
    """Functions of N columns. On coalitions they are games; on rows, table models."""
    rng = np.random.default_rng(0)
    weights, votes = rng.normal(size=N), rng.integers(1, 10, size=N)
    hidden, readout = rng.normal(size=(N, 12)), rng.normal(size=12)
    rules = [rng.choice(N, rng.integers(1, 6), replace=False) for _ in range(20)]
    prizes = rng.normal(size=20)
    return {
        "logistic": lambda X: 1 / (1 + np.exp(-X @ weights)),
        "network": lambda X: np.tanh(X @ hidden - hidden.sum(0) / 2) @ readout,
        "rules": lambda X: np.stack([(X[:, rule] > 0.3).all(1) for rule in rules], 1) @ prizes,
        "vote": lambda X: (X @ votes > votes.sum() / 2) * 1.0,
        "maximum": lambda X: (X * votes).max(1),
    }


def cell(run, truth, seeds):
    try:
        results = [result for result in map(run, range(seeds)) if not result.exact]
    except ap.ApportionError:
        return None
    errors = np.array([result.values - truth for result in results])
    bars = np.array([result.stderr for result in results])
    width = np.sqrt((bars**2).mean() / (errors**2).mean())
    return (np.abs(errors) <= 1.96 * bars + 1e-9).mean(), width


def report(label, cells):
    """`cells` holds a list for each budget, with a cell for each game."""
    columns = []
    for by_game in cells:
        if None in by_game:
            columns.append("refused")
        else:
            coverage, width = np.transpose(by_game)
            columns.append(f"{coverage.mean():.0%} ({coverage.min():.0%}), {np.median(width):.1f}")
    print("|", label, "|", " | ".join(columns), "|", flush=True)


def measure(label, ask, options, seeds):
    """`ask(model, **method)` solves one game."""
    games = [(model, ask(model, budget="all").values) for model in models().values()]
    report(
        label,
        [
            [
                cell(lambda s, m=model, b=budget: ask(m, budget=b, seed=s, **options), truth, seeds)
                for model, truth in games
            ]
            for budget in BUDGETS
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = parser.parse_args().seeds
    table = np.random.default_rng(1).random((54, N))
    print("Mean coverage over five games (the worst game's), and the median width.\n")
    print("| Estimator, estimand |", " | ".join(f"Budget {budget}" for budget in BUDGETS), "|")
    print("|---" * (len(BUDGETS) + 1) + "|")
    for estimand in ESTIMANDS:

        def solve(model, estimand=estimand, **method):
            return ap.solve(lambda S: model(S * 1.0), N, estimand=estimand, **method)

        for sampler in SAMPLERS:
            measure(f"{sampler}, {estimand}", solve, {"estimator": sampler}, seeds)
        for draws in (1, 50):

            def explain(model, estimand=estimand, background=table[-draws:], **method):
                return ap.explain(
                    model, table[:4], background=background, estimand=estimand, **method
                )

            label = f"per-draw, {estimand}, background of {draws}"
            measure(label, explain, {"estimator": "per-draw"}, seeds)


if __name__ == "__main__":
    main()
