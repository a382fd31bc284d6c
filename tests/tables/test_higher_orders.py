"""Interactions above pairs in parsed models, and results that keep only some of their terms."""

import numpy as np
import pytest
from interaction_truth import indices
from sklearn.ensemble import ExtraTreesRegressor
from table_truth import numeric_table, path_payoffs, truth

import apportion as ap
from apportion.exact.trees import summaries

SAMPLE = [0, 33, 69]


def forest(depth, width):
    X, y = numeric_table(400, width)
    return ExtraTreesRegressor(2, max_depth=depth, max_features=1, random_state=0).fit(X, y), X


def check_every_index(result, games, orders=(3,)):
    for estimand, expected in (pair for order in orders for pair in indices(order)):
        values = result.reanalyze(estimand=estimand).values[SAMPLE]
        np.testing.assert_allclose(values, [expected(game) for game in games], atol=1e-9)


@pytest.mark.parametrize(("depth", "width", "orders"), [(4, 5, (1, 2, 4, 6)), (None, 9, (3,))])
def test_interventional_game(depth, width, orders, monkeypatch):
    monkeypatch.setattr(summaries, "PIECE_PATTERNS", 1000)  # which cuts a deep tree
    (model, X), weights = forest(depth, width), np.random.default_rng(0).random(40)
    result = ap.explain(model, X[:70], background=ap.Background(X[-40:], weights))
    games = truth(np.array, model.predict, X.iloc[SAMPLE], X[-40:], weights=weights)
    check_every_index(result, games, orders)


@pytest.mark.parametrize(("depth", "width", "orders"), [(4, 6, (2, 4)), (None, 8, (3,))])
def test_path_game_with_a_group(depth, width, orders):
    (model, X), owner = forest(depth, width), [0, *range(width - 1)]
    result = ap.explain(model, X[:70], absence="path", groups={"first": ["x0", "x1"]})
    games = [
        np.mean([path_payoffs(tree, row, owner) for tree in model.estimators_], axis=0)
        for row in X.to_numpy()[SAMPLE]
    ]
    check_every_index(result, games, orders)


def test_rows_with_their_own_neighbours():
    model, X = forest(5, 5)
    options = {"background": X[-60:], "absence": ap.Local(k=4), "estimand": indices(3)[2][0]}
    called = ap.explain(lambda rows: model.predict(rows), X[:3], budget="all", **options)
    parsed = ap.explain(model, X[:3], background=X[-60:], absence=ap.Local(k=4))
    parsed = parsed.reanalyze(estimand=options["estimand"])
    assert parsed.manifest.estimator == "tree"
    np.testing.assert_allclose(parsed.values, called.values, atol=1e-11)
