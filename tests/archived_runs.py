"""One small run of each kind that an archive can hold."""

from pathlib import Path

import numpy as np
from brute_force import rough_game
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from table_truth import numeric_table

import apportion as ap

STORED = Path(__file__).parent / "fixtures" / "format-1"
X, Y = numeric_table(200, 9)
FOREST = RandomForestClassifier(3, max_depth=5, random_state=0).fit(X, np.digitize(Y, [-1, 1]))


class Counted:
    """A function that counts the rows that it is given, and fails once it has had `limit`."""

    def __init__(self, function, limit=np.inf):
        self.function, self.limit, self.rows = function, limit, 0

    def __call__(self, batch):
        if self.rows >= self.limit:
            raise KeyboardInterrupt
        self.rows += len(batch)
        return self.function(batch)


def curved(table):
    return np.tanh(table.sum(axis=1)) + table.x0 * table.x1 * table.x2


def lengths(prompts):
    return [len(prompt) ** 2 for prompt in prompts]


def combinations(**arguments):
    from catboost import CatBoost
    from catboost_models import X as SHOPS

    model = CatBoost().load_model(STORED / "combinations.cbm")
    return ap.explain(model, SHOPS[:3], background=SHOPS[9:20], **arguments)


def assert_same(first, second):
    assert type(first) is type(second)
    assert (first.exact, first.converged) == (second.exact, second.converged)
    # A manifest lists every library that is loaded, so a later one may list more.
    ours, theirs = dict(first.manifest), dict(second.manifest)
    earlier, later = sorted([ours.pop("versions"), theirs.pop("versions")], key=len)
    assert ours == theirs and earlier.items() <= later.items()
    for name in ("values", "stderr", "base_value", "prediction"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), atol=1e-12)


RUNS = {
    "enumerated game": lambda **a: ap.solve(rough_game, 7, **a),
    "sampled game": lambda budget=150, **a: ap.solve(rough_game, 14, budget=budget, **a),
    "trees": lambda **a: ap.explain(FOREST, X[:3], background=X[9:40], **a),
    "trees by path": lambda **a: ap.explain(FOREST, X[:3], absence="path", **a),
    "trees by neighbours": lambda **a: ap.explain(
        FOREST, X[:3], background=X, absence=ap.Local(4), **a
    ),
    "combinations": combinations,
    "linear": lambda **a: ap.explain(LinearRegression().fit(X, Y), X[:3], background=X, **a),
    "enumerated table": lambda **a: ap.explain(curved, X[:3], background=X[9:15], **a),
    "per-draw": lambda budget=100, **a: ap.explain(
        curved, X[:3], background=X[9:30], budget=budget, **a
    ),
    "conditional": lambda **a: ap.explain(
        curved, X.iloc[:2, :3], background=X.iloc[:, :3], absence=ap.Conditional("copula"), **a
    ),
    "prompt": lambda **a: ap.explain_prompt(lengths, "Ann has a cat.", players="words", **a),
    "table by a sampler": lambda budget=100, **a: ap.explain(
        curved, X[:2], background=X[9:15], budget=budget, estimator="surrogate", **a
    ),
}
