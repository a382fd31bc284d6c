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


def conjunction(rng, n=16):
    """A gently curved score, and a prize for one set of five to seven players."""
    weights, needed = rng.normal(0, 0.2, n), rng.permutation(n)[: rng.integers(5, 8)]
    return enumerated(
        "conjunction", n, lambda S: np.tanh(S @ weights / 2) + 2.0 * S[:, needed].all(1)
    )


def logistic(rng, n=15):
    weights = rng.normal(0, 0.7, n)
    return enumerated("logistic", n, lambda S: expit(S @ weights - weights.sum() / 2 + 1))


def facilities(rng, n=15):
    """Each of six customers goes to the best site that is open."""
    gains = rng.lognormal(0, 1, (6, n))
    return enumerated("facilities", n, lambda S: sum((S * row).max(1) for row in gains))


def retrieval(rng, n=16):
    """An answer needs any of three sets of passages, and the others distract a little."""
    needed = rng.random((3, n)).argsort(1) < np.array([[2], [3], [4]])
    distraction = rng.normal(0, 0.15, n)

    def play(S):
        found = (~S @ needed.T == 0).any(1)
        return -np.logaddexp(0, 3 - 6.0 * found + S @ distraction)

    return enumerated("retrieval", n, play)


def market(rng, n=16):
    """Output is limited by the scarcest of three goods that the players hold."""
    goods = rng.exponential(size=(n, 3)) * (np.arange(n)[:, None] % 3 == np.arange(3))
    return enumerated("market", n, lambda S: (S @ goods).min(1))


def bankruptcy(rng, n=15):
    """A coalition gets what is left of an estate once the others' claims are met."""
    claims = rng.lognormal(0, 0.7, n)
    return enumerated("bankruptcy", n, lambda S: np.maximum(0.35 * claims.sum() - ~S @ claims, 0))


def fit_quality(rng, n=13):
    """The share of variance that a linear model explains with the columns present."""
    X, y = regression_data(n, rng, rows=100)
    gram, moments = X.T @ X, X.T @ y

    def play(S):
        grams = np.where(S[:, None] & S[:, :, None], gram, np.eye(n))
        return (np.linalg.solve(grams, (S * moments)[..., None])[..., 0] @ moments) / (y @ y)

    return enumerated("fit quality", n, play)


def neighbours(rng, n=14):
    """The accuracy of a nearest-neighbour rule that is trained on the points present."""
    points = rng.normal(size=(n + 20, 2))
    labels = points[:, 0] + rng.normal(0, 0.6, n + 20) > 0
    distances = np.linalg.norm(points[n:, None] - points[:n], axis=2)

    def play(S):
        nearest = np.where(S[:, None], distances, np.inf).argmin(2)
        return np.where(S.any(1), (labels[nearest] == labels[n:]).mean(1), 0.5)

    return enumerated("neighbours", n, play)


def circuit(rng, n=16):
    """Whether the links present join the first of eight nodes to the last."""
    links = rng.permutation(np.transpose(np.triu_indices(8, 1)))[:n]

    def play(S):
        reached = np.tile(np.arange(8) == 0, (len(S), 1))
        for link in np.tile(np.arange(n), 7):
            reached[:, links[link]] |= (S[:, link] & reached[:, links[link]].any(1))[:, None]
        return 1.0 * reached[:, -1]

    return enumerated("circuit", n, play)


# The games on which accuracy is compared with the peers'.
COMPARED = (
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
# With those, the families on which the default sampler's error bars were developed.
FAMILIAR = (*COMPARED, conjunction, logistic, facilities, retrieval)
UNFAMILIAR = (market, bankruptcy, fit_quality, neighbours, circuit)


def all_games():
    return [make(np.random.default_rng(seed)) for seed, make in enumerate(COMPARED)]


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
