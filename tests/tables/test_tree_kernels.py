"""Each tree kernel, at sizes that reach each of its branches, against brute force."""

from functools import partial

import numpy as np
import pytest
from brute_force import (
    banzhaf_weight,
    beta_weight,
    coalitions,
    interactions,
    semivalue,
    shapley_weight,
)
from catboost import CatBoostRegressor
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.tree import DecisionTreeRegressor
from table_truth import numeric_table, path_payoffs, truth

import apportion as ap

ESTIMANDS = [
    (ap.Shapley(), semivalue),
    (ap.Banzhaf(0.3), partial(semivalue, weight=banzhaf_weight(0.3))),
    (ap.Banzhaf(0), partial(semivalue, weight=banzhaf_weight(0))),
    (ap.BetaShapley(4, 0.5), partial(semivalue, weight=beta_weight(4, 0.5))),
    (ap.LeaveOneOut(), partial(semivalue, weight=banzhaf_weight(1))),
    (ap.ShapleyInteractions(), interactions),
    (ap.BanzhafInteractions(1), partial(interactions, weight=banzhaf_weight(1))),
]


def random_forest(seed):
    rng = np.random.default_rng(seed)
    X, y = numeric_table(700, int(rng.integers(4, 9)), seed)
    depth = [2, 5, 9, None][seed % 4]
    model = ExtraTreesRegressor(3, max_depth=depth, max_features=2, random_state=seed).fit(X, y)
    joined = seed % 3 == 0
    owner = [0, *range(X.shape[1] - 1)] if joined else None
    return model, X, {"first": ["x0", "x1"]} if joined else None, owner


@pytest.mark.parametrize(("rows", "references"), [(1, 1), (3, 70), (40, 40), (700, 33), (700, 2)])
@pytest.mark.parametrize("seed", range(4))
def test_interventional_game(seed, rows, references):
    model, X, groups, owner = random_forest(seed)
    weights = np.random.default_rng(seed).random(references)
    background = ap.Background(X[-references:], weights)
    result = ap.explain(model, X[:rows], background=background, groups=groups, estimator="tree")
    sample = sorted({0, rows // 2, rows - 1})
    games = truth(
        np.array, model.predict, X.iloc[sample], X[-references:], weights=weights, owner=owner
    )
    for estimand, expected in ESTIMANDS:
        values = result.reanalyze(estimand=estimand).values
        np.testing.assert_allclose(values[sample], [expected(game) for game in games], atol=1e-11)


@pytest.mark.parametrize("seed", range(6))
def test_path_game(seed):
    model, X, groups, owner = random_forest(seed)
    result = ap.explain(model, X[:70], absence="path", groups=groups)
    sample = [0, 31, 32, 69]
    games = [
        np.mean([path_payoffs(tree, row, owner) for tree in model.estimators_], axis=0)
        for row in X.to_numpy()[sample]
    ]
    np.testing.assert_allclose(result.base_value[sample], [game[0] for game in games])
    for estimand, expected in ESTIMANDS:
        values = result.reanalyze(estimand=estimand).values
        np.testing.assert_allclose(values[sample], [expected(game) for game in games], atol=1e-11)


def chain(length):
    """A tree that tests one rare flag after another, and rows that raise a few of them."""
    rng = np.random.default_rng(length)
    flags = np.vstack([np.eye(length), np.zeros((2 * length, length))])
    model = DecisionTreeRegressor().fit(flags, np.r_[1 + rng.random(length), np.zeros(2 * length)])
    assert model.get_depth() == length
    return model, (rng.random((300, length)) < 2 / length).astype(float)


@pytest.mark.parametrize("length", [17, 40, 64, 65, 300])
def test_deep_paths_against_the_few_columns_that_differ(length):
    model, X = chain(length)
    estimand = ap.ShapleyInteractions() if length < 100 else ap.Shapley()
    result = ap.explain(model, X[:200], background=X[200:], estimand=estimand)
    position = {term: i for i, term in enumerate(result.terms)}
    for row in (0, 199):
        expected = np.zeros(len(position))
        for other in X[200:]:
            if len(live := np.flatnonzero(other != X[row])):
                mixed = np.tile(other, (1 << len(live), 1))
                mixed[:, live] = np.where(coalitions(len(live)), X[row, live], other[live])
                terms = [(a,) for a in live] + [(a, b) for a in live for b in live if a < b]
                for term, value in zip(
                    terms, interactions(model.predict(mixed), shapley_weight), strict=True
                ):
                    if term in position:
                        expected[position[term]] += value / 100
        np.testing.assert_allclose(result.values[row], expected, atol=1e-12)


def test_the_path_game_is_stable_at_depth_600():
    model, X = chain(600)
    result = ap.explain(model, X[:40], absence="path")
    np.testing.assert_allclose(
        result.values.sum(1), model.predict(X[:40]) - result.base_value, atol=1e-10
    )


def test_many_rows_and_many_terms_are_split_into_chunks_that_agree():
    X, y = numeric_table(40_000, 40)
    model = ExtraTreesRegressor(4, max_depth=7, max_features=1, random_state=0).fit(
        X[:999], y[:999]
    )
    for game in (
        {"background": X[:30]},
        {"background": X[:30], "absence": ap.Local(2)},
        {"absence": "path"},
    ):
        whole, part = (ap.explain(model, rows, **game) for rows in (X, X[-5:]))
        np.testing.assert_allclose(whole.values[-5:], part.values, atol=1e-12)
        np.testing.assert_allclose(
            whole.values.sum(1) + whole.base_value, model.predict(X), atol=1e-10
        )


@pytest.mark.parametrize("depth", [4, 6])
def test_symmetric_trees_give_the_same_values_through_their_tables(depth):
    X, y = numeric_table(2500, 6)
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    model = CatBoostRegressor(iterations=12, depth=depth, verbose=0, allow_writing_files=False).fit(
        X, y
    )
    result = ap.explain(model, X, background=X[-37:], estimator="tree")
    games = truth(np.array, model.predict, X[:2], X[-37:])
    many, few = (ap.explain(model, rows, absence="path") for rows in (X, X[:2]))
    for estimand, expected in ESTIMANDS:
        values = result.reanalyze(estimand=estimand).values
        np.testing.assert_allclose(values[:2], [expected(game) for game in games], atol=1e-11)
        values = many.reanalyze(estimand=estimand).values
        np.testing.assert_allclose(values[:2], few.reanalyze(estimand=estimand).values, atol=1e-11)


def test_a_deep_tree_against_a_background_that_is_summarised_in_pieces():
    X, y = numeric_table(40_000, 20)
    model = ExtraTreesRegressor(1, max_features=1, random_state=0).fit(X[:2500], y[:2500])
    weights = np.random.default_rng(0).random(len(X))
    result = ap.explain(model, X[:24], background=ap.Background(X, weights))
    assert any(key[1] for key in result.evidence.model._ensembles[0]._summaries.kept)
    # A lone row is walked with each reference, which shares no code with the summaries.
    walked = ap.explain(model, X[:1], background=ap.Background(X, weights))
    assert not walked.evidence.model._ensembles[0]._summaries.kept
    np.testing.assert_allclose(result.values[:1], walked.values, atol=1e-11)


@pytest.mark.parametrize("references", [600, 5000, 40_000])
@pytest.mark.parametrize("seed", range(4))
def test_a_large_background_is_counted_by_subtree(seed, references):
    model, X, groups, owner = random_forest(seed)
    rng = np.random.default_rng(seed)
    # Repeats of a few rows, so that brute force needs only their total weights.
    drawn, weights = rng.integers(60, size=references), rng.random(references)
    background = ap.Background(X.iloc[drawn], weights)
    result = ap.explain(model, X[-40:], background=background, groups=groups)
    assert result.evidence.model._ensembles[0]._summaries.kept
    totals = np.bincount(drawn, weights, 60) / weights.sum()
    expected = truth(semivalue, model.predict, X[-2:], X[:60], weights=totals, owner=owner)
    np.testing.assert_allclose(result.values[-2:], expected, atol=1e-10)


@pytest.mark.parametrize("absence", ["interventional", "path"])
def test_threads_that_each_take_chunks_of_rows(absence):
    model, X, groups, _ = random_forest(1)
    options = {"absence": absence, "groups": groups, "estimand": "shapley-interactions"}
    options |= {"background": X[:50]} if absence == "interventional" else {}
    drawn = np.random.default_rng(0).integers(len(X), size=120_000)
    result = ap.explain(model, X.iloc[drawn], threads=2, **options)
    expected = ap.explain(model, X, threads=1, **options)
    np.testing.assert_allclose(result.values, expected.values[drawn], atol=1e-11)
    np.testing.assert_allclose(result.prediction, expected.prediction[drawn], atol=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_many_rows_of_the_path_game_share_their_patterns(seed):
    model, X, groups, owner = random_forest(seed)
    result = ap.explain(model, X.iloc[np.arange(6000) % len(X)], absence="path", groups=groups)
    assert result.evidence.model._ensembles[0]._summaries.kept
    rows = X.to_numpy(np.float32)[:2]
    games = [np.mean([path_payoffs(tree, row, owner) for tree in model], 0) for row in rows]
    for estimand, expected in ESTIMANDS:
        values = result.reanalyze(estimand=estimand).values
        np.testing.assert_allclose(values[:2], [expected(game) for game in games], atol=1e-11)


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("walked", [False, True])
@pytest.mark.parametrize("pairs", [False, True])
def test_a_forest_is_solved_once_for_all_its_classes(count, walked, pairs, monkeypatch):
    X, y = numeric_table(300, 5)
    classes = np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8]))
    model = RandomForestClassifier(3, max_depth=6, random_state=0).fit(X, classes)
    monkeypatch.setattr("apportion.exact.trees.ensemble.MOST_SLOTS", 0 if walked else 64)
    monkeypatch.setattr("apportion.exact.trees.paths._REACH", 3.0)  # walks seem costly
    game = {"background": X[50:70], "estimand": "shapley-interactions" if pairs else "shapley"}
    result = ap.explain(model, X[:count], **game)
    solved = result.evidence.model
    assert bool(solved._joint._summaries.kept) != walked
    assert not any(each._summaries.kept for each in solved._ensembles)
    estimate = interactions if pairs else semivalue
    expected = truth(estimate, model.predict_proba, X[:2], X[50:70])
    np.testing.assert_allclose(result.values[:2], expected, atol=1e-12)
    alone = ap.explain(model, X[:count], target=3, **game)
    np.testing.assert_allclose(result.values[..., 3], alone.values, atol=1e-12)
