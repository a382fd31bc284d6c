"""How often +-1.96 standard errors hold the true value, where draws of the background are sampled.

python -m benchmarks.studies.background_coverage [--seeds 10] [--tolerance 0.02] [--models softmax]

The truth is enumerated over the whole background. A model of too many columns for that is compared
with a run at a fifth of the tolerance, whose error counts against the coverage. Values that are
truly zero are left out.
"""

import argparse

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification, make_friedman1, make_friedman2
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

import apportion as ap

ROWS, TRAINING, BACKGROUND = 12, 3000, 10_000
SIZE, MOST_ENUMERATED = ROWS + TRAINING + BACKGROUND, 16
PROBABILITY = {"scale": "probability"}


def classes(columns, **options):
    informative = columns * 3 // 4
    return make_classification(SIZE, columns, n_informative=informative, random_state=5, **options)


def fitted(model, X, y, **game):
    return model.fit(X[ROWS:][:TRAINING], y[ROWS:][:TRAINING]), X, game


def booster(trees=60):
    return LGBMClassifier(n_estimators=trees, n_jobs=1, verbose=-1)


def poisson():
    X, y = make_friedman1(SIZE, 9, random_state=6)
    counts = np.random.default_rng(4).poisson(np.exp(y / 4 - 3))
    model = HistGradientBoostingRegressor(loss="poisson", max_iter=60)
    return fitted(model, X, counts, scale="prediction")


def log_target():
    X, y = make_friedman1(SIZE, 8, noise=1, random_state=7)
    tree = DecisionTreeRegressor(max_depth=9, random_state=4)
    model = TransformedTargetRegressor(tree, func=np.log, inverse_func=np.exp)
    return fitted(model, X, np.exp(y / 4))


def folds():
    member = GradientBoostingClassifier(n_estimators=30, random_state=4)
    return fitted(CalibratedClassifierCV(member, method="isotonic", cv=3), *classes(8))


def heavy_tail():
    X = np.random.default_rng(4).lognormal(size=(SIZE, 6))
    return lambda X: X[:, 0] * np.sqrt(X[:, 1]) / (1 + X[:, 2]) + X[:, 3:].max(1), X, {}


def rare_decision():
    X = np.random.default_rng(4).normal(size=(SIZE, 6))

    def score(X):
        return X[:, :3].sum(1) + X[:, 3] * X[:, 4] + np.abs(X[:, 5])

    # From the top 1% down to the top tenth.
    X[:ROWS] = X[np.argsort(-score(X))[np.geomspace(10, SIZE // 10, ROWS).astype(int)]]
    return score, X, {"scale": ap.Decision(float(np.quantile(score(X), 0.99)))}


def weighted():
    X = make_friedman2(SIZE, random_state=4)[0]
    weights = np.random.default_rng(4).lognormal(0, 2, BACKGROUND)
    background = ap.Background(X[-BACKGROUND:], weights)
    return lambda X: np.hypot(X[:, 0], X[:, 1] * X[:, 2] / X[:, 3]), X, {"background": background}


def against(count, model, columns, **options):
    X, y = classes(columns, **options)
    return fitted(model, X, y, background=X[-count:], **PROBABILITY)


def isotonic():
    return CalibratedClassifierCV(booster(), method="isotonic", cv=3, ensemble=False)


MODELS = {
    "sigmoid": lambda: fitted(booster(), *classes(10), **PROBABILITY),
    "sigmoid, 3% positive": lambda: fitted(booster(), *classes(9, weights=[0.97]), **PROBABILITY),
    "softmax": lambda: fitted(booster(20), *classes(8, n_classes=3), **PROBABILITY),
    "Poisson": poisson,
    "log target": log_target,
    "isotonic, 3 folds": folds,
    "function with heavy tails": heavy_tail,
    "function, decision of 1%": rare_decision,
    "function, uneven weights": weighted,
    "sigmoid, 100 background rows": lambda: against(100, booster(30), 100),
    "interleaved sigmoid, 100 background rows": lambda: against(100, booster(200), 16),
    "interleaved sigmoid, 30 background rows": lambda: against(30, booster(200), 16),
    "interleaved sigmoid, 3% positive": lambda: against(100, booster(), 16, weights=[0.97]),
    "interleaved softmax": lambda: against(100, booster(20), 16, n_classes=3),
    "interleaved isotonic": lambda: against(100, isotonic(), 16),
    "sigmoid, Banzhaf": lambda: fitted(booster(), *classes(10), **PROBABILITY, estimand="banzhaf"),
}


def measure(name, seeds, tolerance):
    model, X, game = MODELS[name]()
    rows, game = X[:ROWS], {"background": X[-BACKGROUND:]} | game
    long = {"budget": "all"} if X.shape[1] <= MOST_ENUMERATED else {"tolerance": tolerance / 5}
    truth = ap.explain(model, rows, seed=seeds, **game, **long).values
    results = [ap.explain(model, rows, seed=s, tolerance=tolerance, **game) for s in range(seeds)]
    errors = np.array([result.values - truth for result in results])
    bars = np.array([result.stderr for result in results])
    covered = (np.abs(errors) <= 1.96 * bars)[:, np.abs(truth) > 1e-12]
    squares = (errors**2).reshape(seeds, ROWS, -1).sum(2) / (truth**2).reshape(ROWS, -1).sum(1)
    draws = int(np.median([result.manifest.background_draws for result in results]))
    print(
        f"| {name} ({X.shape[1]}) | {covered.mean():.1%} | {np.sqrt(squares.mean()):.3f} "
        f"| {draws:,} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tolerance", type=float, default=0.02)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    print("| Model (columns) | Coverage | Relative error | Draws of the costliest row |")
    print("|---" * 4 + "|")
    for name in arguments.models:
        measure(name, arguments.seeds, arguments.tolerance)


if __name__ == "__main__":
    main()
