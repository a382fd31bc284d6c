"""How often +-1.96 standard errors hold the true value, for a decision that 1% of rows get.

python -m benchmarks.studies.decision_coverage [--seeds 20] [--models booster]

The default sampler runs at its default tolerance. Each model reads at most 12 of its table's
columns, so that the truth can be enumerated. Values that are truly zero are left out.
"""

import argparse

import numpy as np
from sklearn.datasets import make_friedman1
from xgboost import XGBRegressor

import apportion as ap

ROWS = 8000


def booster(X, y):
    model = XGBRegressor(n_estimators=50, max_depth=4, n_jobs=1).fit(X[:, :12], y).get_booster()
    return lambda X: model.inplace_predict(X[:, :12]), 12


def rule(X, _):
    """Its score is how far a row is from failing any of five conditions."""
    return lambda X: (X[:, :5] ** [1, 1, 2, 3, 0.5]).min(1), 5


def rules(X, _):
    """Any of three rules, which share some columns."""
    parts = [0, 1, 2], [2, 3, 4, 5], [0, 5, 6, 7, 8, 9]
    return lambda X: np.max([X[:, part].min(1) ** len(part) for part in parts], 0), 10


# The explained rows by rank: two in the top 1%, two just below it, and two further down.
RANKS = [10, 60, 120, 300, 1000, 2500]
MODELS = {
    "booster": (booster, 12, RANKS),
    "three rules": (rules, 16, RANKS),
    "one rule": (rule, 30, RANKS[:4]),
}


def measure(name, draws, seeds):
    fit, columns, chosen = MODELS[name]
    X, y = make_friedman1(ROWS, columns, noise=1, random_state=1)
    model, read = fit(X, y)
    ranks = np.argsort(-model(X))
    scale = ap.Decision(float(np.quantile(model(X), 0.99)))
    rows, background = X[ranks[chosen]], X[-draws:]
    truth = ap.explain(
        model, rows[:, :read], background=background[:, :read], scale=scale, budget="all"
    ).values
    results = [
        ap.explain(model, rows, background=background, scale=scale, tolerance=0.02, seed=seed)
        for seed in range(seeds)
    ]
    errors = np.array([result.values[:, :read] - truth for result in results])
    bars = np.array([result.stderr[:, :read] for result in results])
    covered = (np.abs(errors) <= 1.96 * bars + 1e-12).mean(0)[np.abs(truth) > 1e-12]
    width = np.sqrt((bars**2).mean() / (errors**2).mean())
    print(
        f"| {name} ({columns}) | {draws:,} | {covered.mean():.1%} | {covered.min():.0%} "
        f"| {width:.1f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    print("| Model (columns) | Background | Coverage | The worst value's | Width |")
    print("|---" * 5 + "|")
    for name in arguments.models:
        for draws in (100, 1000):
            measure(name, draws, arguments.seeds)


if __name__ == "__main__":
    main()
