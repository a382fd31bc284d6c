"""Games with known values, built from seeded synthetic data, and how samplers are scored."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

import apportion as ap


class Game(NamedTuple):
    name: str
    n: int
    play: Callable  # coalitions (k, n) -> payoffs (k,)
    exact: Callable  # an estimand -> its values


def enumerated(name, n, play):
    table = play((np.arange(1 << n)[:, None] >> np.arange(n) & 1).astype(bool))

    def look_up(coalitions):
        return table[coalitions @ (1 << np.arange(n))]

    return Game(name, n, look_up, lambda estimand: estimand.of_table(table[:, None])[:, 0])


def sum_of_products(name, weights, present, absent):
    """v(S) = sum_m weights[m] prod_j (present[m, j] if j in S else absent[m, j]), factors >= 0."""
    inside, outside = (np.log(np.maximum(factors, 1e-300)).T for factors in (present, absent))

    def play(coalitions):
        return np.exp(coalitions @ inside + ~coalitions @ outside) @ weights

    def exact(estimand):
        return weights @ estimand.of_products(present, absent)

    return Game(name, present.shape[1], play, exact)


def regression_data(n, rng, rows=1500):
    X = rng.normal(size=(rows, n)) + 0.5 * rng.normal(size=(rows, 1))
    scores = X @ (rng.normal(size=(n, 3)) / np.sqrt(1 + np.arange(n))[:, None])
    return X, scores[:, 0] + scores[:, 1] * np.tanh(scores[:, 2]) + 0.3 * rng.normal(size=rows)


def tree_game(name, trees, row, background):
    """The interventional game of a sum of trees: one product per leaf and background row."""
    products = []

    def descend(tree, node, present, absent):
        if tree.children_left[node] < 0:
            products.extend((tree.value[node].item(), present, other) for other in absent)
            return
        j, cut = tree.feature[node], tree.threshold[node]
        for child, left in ((tree.children_left[node], True), (tree.children_right[node], False)):
            inside, outside = present.copy(), absent.copy()
            inside[j] *= (row[j] <= cut) == left
            outside[:, j] *= (background[:, j] <= cut) == left
            descend(tree, child, inside, outside)

    for tree in trees:
        descend(tree.tree_, 0, np.ones(len(row)), np.ones(background.shape))
    reached = [product for product in products if (product[1] + product[2]).all()]
    return sum_of_products(name, *map(np.array, zip(*reached, strict=True)))


def forest(rng, n=14):
    X, y = regression_data(n, rng)
    model = RandomForestRegressor(15, max_depth=7, max_features=0.5, random_state=0).fit(X, y)
    return tree_game("forest", model.estimators_, X[0], X[1:6])


def boosting(rng, n=40):
    X, y = regression_data(n, rng)
    model = GradientBoostingRegressor(
        n_estimators=60, max_depth=5, max_features=0.3, random_state=0
    )
    return tree_game("boosting", model.fit(X, y).estimators_[:, 0], X[0], X[1:3])


def kernel_machine(rng, n=60):
    X, y = regression_data(n, rng, rows=300)
    gram = np.exp(-((X[2:, None] - X[2:]) ** 2).sum(2) / (2 * n))
    weights = np.linalg.solve(gram + 0.1 * np.eye(len(gram)), y[2:])
    present, absent = (np.exp(-((X[2:] - x) ** 2) / (2 * n)) for x in X[:2])
    return sum_of_products("kernel machine", weights, present, absent)


def network(rng, n=16):
    """The probability that a random ReLU network gives, against four background rows."""
    layers = [rng.normal(size=(a, b)) * np.sqrt(2 / a) for a, b in ((n, 32), (32, 16), (16, 1))]
    row, *background = rng.normal(size=(5, n)) * rng.lognormal(0, 0.5, n)

    def probability(X):
        return expit(np.maximum(np.maximum(X @ layers[0], 0) @ layers[1], 0) @ layers[2])[:, 0]

    return enumerated(
        "network", n, lambda S: np.mean([probability(np.where(S, row, b)) for b in background], 0)
    )


def words(rng, n=13):
    """A saturating score with phrases, a negation, and noise that is largest in short texts."""
    weights = rng.laplace(size=n)

    def play(S):
        phrases = (S[:, 1:] & S[:, :-1]) @ rng.normal(0, 0.5, n - 1)
        score = S @ weights + phrases - 4.0 * (S[:, 3] & S[:, 4])
        noise = rng.normal(size=len(S)) / (1 + S.sum(1))
        return 4 * np.tanh(score / np.sqrt(1 + S.sum(1))) + noise

    return enumerated("words", n, play)


def vote(rng, n=18):
    weights = rng.lognormal(0, 0.8, n)
    return enumerated("vote", n, lambda S: 1.0 * (S @ weights > 0.6 * weights.sum()))


def two_chambers(rng, n=16):
    weights = rng.lognormal(0, 0.8, (n, 2))
    return enumerated("two chambers", n, lambda S: 1.0 * (S @ weights > weights.sum(0) / 2).all(1))


def unanimity(rng, n=30, terms=40):
    """A sum of games that each pay when all of one to five players are present."""
    needed = rng.random((terms, n)).argsort(1) < rng.integers(1, 6, (terms, 1))
    return sum_of_products("unanimity", rng.normal(size=terms), np.ones((terms, n)), 1.0 - needed)


def airport(rng, n=25):
    """A coalition pays the largest of its members' costs."""
    steps = rng.exponential(size=n)
    weights = np.concatenate([[steps.sum()], -steps])
    present = np.vstack([np.ones(n), np.tri(n, n, -1)])  # a step is saved if nobody needs it
    return sum_of_products("airport", weights, present, np.ones((n + 1, n)))


def all_games():
    makers = (
        forest,
        boosting,
        kernel_machine,
        network,
        words,
        vote,
        two_chambers,
        unanimity,
        airport,
    )
    return [make(np.random.default_rng(seed)) for seed, make in enumerate(makers)]


def measure(game, estimand, budget, seeds, terms=slice(None)):
    """The default sampler's relative squared error, coverage, and ratio of stderr to error."""
    truth = game.exact(estimand)[terms]
    options = {"estimand": estimand, "budget": budget}
    results = [ap.solve(game.play, game.n, seed=seed, **options) for seed in range(seeds)]
    errors = np.array([result.values[terms] - truth for result in results])
    stderr = np.array([result.stderr[terms] for result in results])
    covered = np.abs(errors) <= 1.96 * stderr + 1e-9 * np.abs(truth).max()
    return {
        "error": relative_error(errors, truth),
        "coverage": covered.mean(),
        "width": np.sqrt((stderr**2).sum() / (errors**2).sum()),
    }


def relative_error(errors, truth):
    return np.mean(np.sum(np.square(errors), axis=1)) / (truth @ truth)


def peer_error(make, game, truth, terms, budget, seeds):
    """The relative squared error on `terms` of the shapiq approximators `make(n, seed)`."""
    with warnings.catch_warnings(action="ignore"):
        results = [make(game.n, seed).approximate(budget, game.play) for seed in range(seeds)]
    return relative_error([[result[term] for term in terms] - truth for result in results], truth)


def print_cells(cells):
    """A table of `measure` results that also hold the best peer's error."""
    table = pd.DataFrame(cells)
    table["gain"] = (table.peer_error / table.error).clip(upper=100)
    print(table.to_string(index=False, float_format="%.3g"))
    gain, coverage = np.exp(np.log(table.gain).mean()), table.coverage
    print(f"gain, capped at 100: geometric mean {gain:.2f}, least {table.gain.min():.2f}")
    print(f"coverage: mean {coverage.mean():.3f}, least {coverage.min():.3f}")
    print(f"stderr over error: median {table.width.median():.2f}")
