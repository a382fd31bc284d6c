"""Interactions above pairs in parsed models, and results that keep only some of their terms."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from interaction_truth import indices
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor
from table_truth import numeric_table, path_payoffs, truth

import apportion as ap
from apportion.cli.app import run
from apportion.exact.trees import summaries

SAMPLE = [0, 33, 69]
STORED = Path(__file__).parents[1] / "fixtures"
TRIPLES = ap.FaithShapley(order=3)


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
    options = {"background": X[-60:], "absence": ap.Local(k=4), "estimand": ap.FaithShapley(3)}
    called = ap.explain(lambda rows: model.predict(rows), X[:3], budget="all", **options)
    parsed = ap.explain(model, X[:3], **options)
    assert parsed.manifest.estimator == "tree"
    np.testing.assert_allclose(parsed.values, called.values, atol=1e-11)


@pytest.mark.parametrize(
    "name", ["trees", "trees-by-path", "combinations", "linear", "enumerated-table"]
)
def test_a_released_archive_gives_higher_orders(name):
    """Divided evenly among their players, terms that add up give Shapley values."""
    old = ap.load(STORED / "format-1" / f"{name}.sqlite")
    shapley = old.as_cube(old.reanalyze(estimand="shapley").values)
    for estimand, _ in indices(3)[2:]:
        result = old.reanalyze(estimand=estimand)
        np.testing.assert_allclose(result.by_player(old.as_cube(result.values)), shapley, atol=1e-9)


def test_a_conditional_game_adds_up():
    normal, row = ap.Gaussian(np.zeros(5), np.eye(5) + 0.5), np.linspace(-1, 1, 5)
    game = {"background": normal, "absence": "conditional", "tolerance": 0.2}
    for estimand in (ap.ShapleyInteractions(), ap.ShapleyInteractions(3), ap.ShapleyTaylor(3)):
        results = [
            ap.explain(
                lambda x: np.tanh(x).prod(1) + x[:, 0] ** 2,
                row,
                estimand=estimand,
                estimator=name,
                **game,
            )
            for name in ("enumeration", "per-draw")
        ]
        for result in results:
            total = result.values[0, : estimand.summands(5)].sum()
            assert total == pytest.approx(result.prediction[0] - result.base_value[0])
        one, other = results
        assert (abs(one.values - other.values) < 4 * np.hypot(one.stderr, other.stderr)).all()


def wide(seed, estimand=TRIPLES, **options):
    """A model that reads six of 300 columns, and its result with and without the others."""
    X, y = numeric_table(200, 6, seed)
    names = [f"x{i}" for i in range(300)]
    table = X.reindex(columns=sorted(names), fill_value=0.0)
    model = ExtraTreesRegressor(2, max_depth=4, random_state=seed).fit(table, y)
    result = ap.explain(model, table[:5], background=table[-9:], estimand=estimand, **options)

    def narrow(rows):
        return model.predict(rows.reindex(columns=table.columns, fill_value=0.0))

    return result, ap.explain(narrow, X[:5], background=X[-9:], estimand=estimand).to_wide()


def check_kept(result, expected):
    kept = result.to_wide()
    assert 300 < len(result.terms) < 350
    names = kept.columns.union(expected.columns)
    frames = (frame.reindex(columns=names, fill_value=0).to_numpy() for frame in (kept, expected))
    np.testing.assert_allclose(*frames, atol=1e-10)


def test_a_wide_model_keeps_the_terms_on_its_paths(tmp_path):
    with ThreadPoolExecutor(2) as executor:
        (first, one), (second, other) = wide(0), wide(1, executor=executor)
    check_kept(first, one)
    check_kept(second[[3, 1]], other.iloc[[3, 1]])
    assert first.terms != second.terms and "not listed are zero" in str(first)
    ap.concat([first, second]).save(tmp_path / "both")
    both = ap.load(tmp_path / "both")
    for result in (both, both.reanalyze()):
        check_kept(result, pd.concat([one, other]))
    assert len(both.reanalyze(estimand="shapley-interactions").terms) == 300 * 301 // 2
    assert len(both.importance()) == len(both.terms)
    check_kept(*wide(0, ap.BanzhafInteractions(order=4)))


def test_a_wide_linear_model_keeps_its_players():
    X, y = numeric_table(20, 400)
    model = Ridge().fit(X, y)
    result = ap.explain(model, X[:2], background=X, estimand=TRIPLES)
    np.testing.assert_allclose(result.values, model.coef_ * (X[:2] - X.mean()))
    with pytest.raises(ap.BudgetError, match="would have 10,667,000 terms"):
        ap.explain(lambda rows: 1 / 0, X[:2], background=X, estimand=TRIPLES)


def test_terms_that_add_up_are_shown_whole(tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model, X = forest(5, 5)
    result = ap.explain(model, X[:20], background=X[-9:], estimand=TRIPLES)
    shapley = result.reanalyze(estimand="shapley")
    pd.testing.assert_frame_equal(result.reasons(), shapley.reasons())
    assert str(result).startswith("Faith-Shapley interactions (order=3)")
    assert list(result.to_frame())[:4] == ["row", "player", "partner", "partner_2"]
    change = ap.drift(result[:10], result[10:]).to_frame().change.sum()
    assert change == pytest.approx(result.prediction[10:].mean() - result.prediction[:10].mean())

    steps = result.plot.waterfall(row=0, top=20)
    names = [label.get_text() for label in steps.get_yticklabels()]
    assert names[-2] == "5 other terms" and any(name.count(" x ") == 2 for name in names)
    widths = [bar.get_width() for bar in steps.patches]
    assert sum(widths) == pytest.approx(result.prediction[0] - result.base_value[0])
    largest = result.plot.interactions(top=3).get_yticklabels()[0].get_text()
    assert largest == result.to_wide().iloc[:, 5:].abs().mean().idxmax()
    pyplot.close("all")
    with pytest.raises(ap.InputError, match="no form for"):
        result.reanalyze(estimand=ap.ShapleyInteractions(3)).to_shap()

    shapley.save(tmp_path / "run")
    words = ["--estimand", "faith-shapley(order=3)", "--out", str(tmp_path / "values.csv")]
    assert run(["reanalyze", str(tmp_path / "run"), *words]) == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "values.csv").value, result.values.ravel())


@pytest.mark.parametrize("absence", ["interventional", "path"])
def test_paths_of_more_than_sixteen_players(absence):
    flags = np.vstack([np.eye(20), np.zeros(20)])
    tree = DecisionTreeRegressor().fit(flags, np.r_[2.0 ** -np.arange(20), 0])
    rows = 1.0 * (np.random.default_rng(0).random((8, 20)) < 0.1)
    game = {"absence": absence, "background": None if absence == "path" else rows}
    pairs = ap.explain(tree, rows, estimand="shapley-interactions", **game)
    triples = pairs.reanalyze(estimand=ap.ShapleyInteractions(3))
    assert tree.get_depth() > 16
    np.testing.assert_allclose(triples.values[:, :210], pairs.values, atol=1e-12)
    whole = pairs.reanalyze(estimand=TRIPLES)
    np.testing.assert_allclose(whole.by_player(whole.values), pairs.values[:, :20], atol=1e-12)
