"""Parsed models under links and inside wrappers, against brute force on the user's own call."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import permutations

import brute_force as bf
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.special import expit, logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier

import apportion as ap
from apportion.errors import ArchiveError
from apportion.estimators.journal import Journal
from apportion.estimators.replicates.base import Replicates
from apportion.estimators.replicates.bits import pack, unpack
from apportion.estimators.replicates.walks import BalancedOrderings, UniformWalks
from apportion.exact.interpolation import Interpolation
from apportion.exact.logistic import both_classes
from apportion.exact.trees import leaf_masks
from apportion.exact.trees.interleavings import LEADING, Grids, Leaves, Work, failures_of
from apportion.exact.trees.walk_scores import scores_by_descent, scores_by_masks
from apportion.game import Batch
from apportion.models import adapt
from apportion.tables.parsed import links
from apportion.tables.parsed.links import LinkedGame

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(400, 6)) * (RNG.random((400, 6)) > 0.4)).round(2)
SCORE = X[:, 0] * X[:, 1] + X[:, 2:].sum(1) + RNG.normal(size=400) / 2
Y, THREE, SIZE = 1 * (SCORE > 0), np.digitize(SCORE, [-0.5, 0.5]), np.exp(SCORE / 2)
ROWS, BACKGROUND = X[:3], X[3:15]


def xgb():
    return XGBClassifier(n_estimators=8, max_depth=4, n_jobs=1)


def boosting():
    return GradientBoostingClassifier(n_estimators=6, learning_rate=0.5, random_state=0)


def tree():
    return DecisionTreeRegressor(max_leaf_nodes=150, random_state=0)  # takes three words of leaves


def calibrated(model, method="sigmoid", **options):
    return CalibratedClassifierCV(model, method=method, **{"cv": 2} | options)


def truth_of(own, rows=ROWS, background=BACKGROUND):
    """(rows, players, outputs)"""
    present = bf.coalitions(rows.shape[1])[:, None, None]
    mixed = np.where(present, rows[:, None], background)
    payoffs = np.reshape(own(mixed.reshape(-1, rows.shape[1])), (*mixed.shape[:3], -1))
    return np.moveaxis(bf.semivalue(payoffs.mean(2, dtype=float)), 0, 1)


def chance(model, target=1):
    return lambda table: model.predict_proba(table)[:, target]


def labels(model):
    return lambda table: model.predict(table) == 1


def odds(model):
    return lambda table: logit(model.predict_proba(table)[:, 1].astype(float))


def every_chance(model):
    return model.predict_proba


def prediction(model):
    return model.predict


CHANCE, LABEL, ODDS = ({"scale": scale} for scale in ("probability", "prediction", "log-odds"))
FROZEN = FrozenEstimator(xgb().fit(X, Y))
FIVE_TREES = RandomForestRegressor(5, random_state=0)
LOGARITHM = {"func": np.log, "inverse_func": np.exp}
LINKED = {
    "sigmoid": (xgb(), Y, CHANCE, chance),
    "first class": (xgb(), Y, CHANCE | {"target": 0}, lambda model: chance(model, 0)),
    "softmax": (xgb(), THREE, CHANCE, every_chance),
    "exp": (
        HistGradientBoostingRegressor(loss="poisson", max_iter=5),
        SIZE,
        LABEL,
        prediction,
    ),
    "labels": (xgb(), THREE, LABEL, lambda model: lambda t: np.eye(3)[model.predict(t)]),
    "tied votes": (RandomForestClassifier(2, random_state=0), Y, LABEL, labels),
    "frozen isotonic": (calibrated(FROZEN, "isotonic"), Y, {}, chance),
    "folds": (calibrated(boosting(), cv=3), Y, {}, chance),
    "isotonic folds": (calibrated(xgb(), "isotonic", cv=3), Y, {}, chance),
    "calibrated first class": (calibrated(xgb()), Y, {"target": 0}, lambda m: chance(m, 0)),
    "calibrated votes": (calibrated(RandomForestClassifier(3), "isotonic"), Y, {}, chance),
    "folds of three classes": (calibrated(xgb(), "isotonic"), THREE, {}, every_chance),
    "around pipelines": (
        calibrated(make_pipeline(StandardScaler(), LogisticRegression())),
        Y,
        {},
        chance,
    ),
    "in a pipeline": (make_pipeline(StandardScaler(), calibrated(xgb())), Y, CHANCE, chance),
    "decision": (
        calibrated(xgb(), "isotonic"),
        Y,
        {"scale": ap.Decision(0.5)},
        lambda model: lambda t: model.predict_proba(t)[:, 1] >= 0.5,
    ),
    "log target": (TransformedTargetRegressor(tree(), **LOGARITHM), SIZE, {}, prediction),
    "clipped target": (
        TransformedTargetRegressor(tree(), func=np.abs, inverse_func=lambda y: y.clip(0, 1e4)),
        SIZE,
        {},
        prediction,
    ),
    "floored target": (
        TransformedTargetRegressor(FIVE_TREES, func=np.floor, inverse_func=np.floor),
        np.round(SCORE),
        {},
        prediction,
    ),
    "threshold's chance": (FixedThresholdClassifier(xgb(), threshold=0.3), Y, {}, chance),
    "threshold": (FixedThresholdClassifier(xgb(), threshold=0.3, pos_label=0), Y, LABEL, labels),
    "tuned": (
        TunedThresholdClassifierCV(boosting(), cv=0.5, response_method="decision_function"),
        Y,
        LABEL,
        labels,
    ),
    "calibrated threshold": (FixedThresholdClassifier(calibrated(xgb())), Y, LABEL, labels),
}
AFFINE = {
    "scaled target": (
        TransformedTargetRegressor(tree(), transformer=StandardScaler()),
        SIZE,
        {},
        prediction,
    ),
    "two targets": (
        TransformedTargetRegressor(
            Ridge(), func=lambda y: y / 9 - 1, inverse_func=lambda y: 9 * y + 9
        ),
        np.c_[SIZE, SCORE],
        {},
        prediction,
    ),
    "sigmoid": (
        make_pipeline(StandardScaler(), calibrated(boosting(), ensemble=False)),
        Y,
        ODDS,
        odds,
    ),
    "threshold": (FixedThresholdClassifier(xgb(), threshold=0.3), Y, ODDS, odds),
    "forest": (FixedThresholdClassifier(RandomForestClassifier(3)), Y, {}, chance),
}


@pytest.fixture
def played(monkeypatch):
    """The games that were played inside a parsed model."""
    games, start = [], LinkedGame.__init__
    monkeypatch.setattr(LinkedGame, "__init__", lambda *a: (games.append(a[0]), start(*a))[1])
    return games


@pytest.mark.parametrize("name", LINKED)
def test_tables_and_single_payoffs_are_those_of_the_own_call(name, played, monkeypatch):
    model, y, options, own = LINKED[name]
    truth = truth_of(own(model.fit(X, y)))
    for _ in ("by tables", "by payoffs"):
        result = ap.explain(model, ROWS, background=BACKGROUND, **options)
        assert result.exact and not result.manifest.notes
        np.testing.assert_allclose(result.values.reshape(truth.shape), truth, atol=2e-6)
        monkeypatch.setattr(LinkedGame, "table_cost", 0)
    assert len(played) == 2


@pytest.mark.parametrize("name", AFFINE)
def test_an_affine_scale_has_a_closed_form(name):
    model, y, options, own = AFFINE[name]
    truth = truth_of(own(model.fit(X, y)))
    result = ap.explain(model, ROWS, background=BACKGROUND, **options)
    assert result.manifest.estimator in ("tree", "linear")
    np.testing.assert_allclose(result.values.reshape(truth.shape), truth, atol=5e-6)


@pytest.mark.skipif("temperature" not in CalibratedClassifierCV.__doc__, reason="is too old")
def test_a_temperature_reads_a_forests_votes_as_probabilities():
    model = calibrated(RandomForestClassifier(5, random_state=0), "temperature").fit(X, THREE)
    result = ap.explain(model, ROWS, background=BACKGROUND)
    np.testing.assert_allclose(result.values, truth_of(model.predict_proba), atol=1e-5)


@pytest.mark.parametrize("background", [BACKGROUND, X[np.argsort(SCORE)[-2:]]])
def test_rounding_never_leaves_the_domain_of_an_inverse(background):
    model = TransformedTargetRegressor(FIVE_TREES, func=np.square, inverse_func=np.sqrt)
    rows = X[np.argsort(SCORE)[-40:-20]]
    result = ap.explain(model.fit(X, SCORE.clip(0)), rows, background=background)
    truth = truth_of(model.predict, rows, background)[..., 0]
    np.testing.assert_allclose(result.values, truth, atol=1e-7)


def test_a_wrapper_that_does_something_else_is_called():
    model = calibrated(FROZEN).fit(X, Y)
    fold = model.calibrated_classifiers_[0]
    fold.predict_proba = lambda table, own=fold.predict_proba: own(table)[:, ::-1]
    result = ap.explain(model, ROWS, background=BACKGROUND)
    assert "not the usual function" in result.manifest.notes[0]
    np.testing.assert_allclose(result.values, truth_of(chance(model))[..., 0], atol=1e-9)


def test_groups_weights_and_a_loss_reach_the_tables():
    model, weights, y = FROZEN.estimator, np.arange(12), Y[:3]
    game = {"background": ap.Background(BACKGROUND, weights), "groups": {"some": [0, 3, 4]}}
    ours = ap.explain(model, ROWS, scale="loss", y=y, **game)
    for row, label in enumerate(y):

        def own(table, label=label):
            return -np.log(model.predict_proba(table)[:, label])

        called = ap.explain(own, ROWS[[row]], **game)
        np.testing.assert_allclose(ours.values[row], called.values[0], atol=1e-6)


@pytest.mark.parametrize("absence", ["interventional", ap.Local(5)])
def test_tables_of_16_players_may_take_their_references_in_parts(absence, monkeypatch):
    monkeypatch.setattr(links, "_MOST_FAILURES", 3 * 64 * 16)
    wide = np.hstack([X, RNG.random((400, 10)) < np.linspace(0.05, 0.5, 10)])
    model = xgb().set_params(colsample_bytree=0.5).fit(wide, (Y + wide[:, 6:].sum(1)) % 2)
    game = {"background": wide[-7:], "absence": absence, "scale": "probability"}
    ours = ap.explain(model, wide[:2], **game)
    assert ours.evidence.entries()[-1].arrays["payoffs"].shape == (2, 2**16, 1)
    called = ap.explain(chance(model), wide[:2], budget="all", **game)
    np.testing.assert_allclose(ours.values, called.values, atol=1e-6)


SAMPLED = {"background": np.tile(X, (3, 1)), "scale": "probability", "tolerance": 0.1}


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf", ap.Owen([[0, 1, 2], [3, 4]])])
def test_whole_walks_centre_on_the_own_call(estimand, monkeypatch):
    model = calibrated(FROZEN, "isotonic").fit(X, Y)
    truth = ap.explain(chance(model), ROWS, background=X, budget="all", estimand=estimand)
    result = ap.explain(model, ROWS, estimand=estimand, **SAMPLED)
    assert result.evidence.journal.entries("walks")
    assert (np.abs(result.values - truth.values) < 4 * result.stderr).all()
    if estimand != "banzhaf":
        np.testing.assert_allclose(result.values.sum(1), truth.values.sum(1), atol=1e-7)
    monkeypatch.setattr(links, "_LEAST_DESCENDED", 0)
    descended = ap.explain(model, ROWS, estimand=estimand, **SAMPLED)
    np.testing.assert_allclose(descended.values, result.values, atol=1e-9)


def test_whole_walks_are_archived_reanalysed_and_sent_to_workers(tmp_path):
    rows, path = X[:16], tmp_path / "run"
    ap.explain(FROZEN, rows, archive=path, seed=1, **SAMPLED)
    first = ap.explain(FROZEN, rows, **SAMPLED)
    with ThreadPoolExecutor(2) as executor:
        again = ap.explain(FROZEN, rows, archive=path, executor=executor, **SAMPLED)
    np.testing.assert_array_equal(again.values, first.values)
    served = pickle.loads(pickle.dumps(ap.Explainer(FROZEN, **SAMPLED)))
    np.testing.assert_array_equal(served(rows[[5]]).values, first.values[[5]])
    taken = ap.load(path)[[9, 2, 9]]
    np.testing.assert_allclose(taken.reanalyze().stderr, first.stderr[[9, 2, 9]])
    banzhaf = taken.reanalyze(estimand="banzhaf")
    game = {"background": X, "scale": "probability", "estimand": "banzhaf"}
    truth = ap.explain(FROZEN, rows[[9, 2, 9]], **game)
    assert truth.exact
    assert (np.abs(banzhaf.values - truth.values) < 4 * banzhaf.stderr).all()
    entries = taken.evidence.entries()
    kept = [entry for entry in entries if entry.topic != "walks" or entry.row != 1]
    with pytest.raises(ArchiveError, match="missing"):
        replace(taken.evidence, journal=Journal(kept)).solve(ap.Shapley(), None, taken.manifest)


@pytest.mark.parametrize("game", [{"background": X[:5]}, {"background": X, "absence": "mean"}])
def test_trees_of_many_columns_are_walked_against_any_background(game):
    def widened(table):
        return np.hstack([table, np.sin(table @ np.arange(6 * 14).reshape(6, 14))])

    model = xgb().set_params(colsample_bytree=0.5).fit(widened(X), Y)
    game = game | {"background": widened(game["background"]), "scale": "probability"}
    result = ap.explain(model, widened(X[5:7]), **game)
    assert result.converged and result.evidence.journal.entries("walks")
    called = ap.explain(chance(model), widened(X[5:7]), **game)
    bars = np.hypot(result.stderr, called.stderr)
    assert (np.abs(result.values - called.values) < 4 * bars).all()


@pytest.mark.parametrize("n", [3, 7, 32])
def test_a_grid_gives_the_mean_of_all_interleavings_and_its_own_walks(n):
    rng = np.random.default_rng(n)
    cells = rng.normal(size=(500, n))
    model = xgb().set_params(colsample_bytree=0.5, max_depth=6)
    parsed = adapt(model.fit(cells, np.digitize(cells.sum(1), [-1, 1]))).parse()
    ours, owners = parsed.encode(cells[:1]), np.arange(n)
    live = owners >= n - 7  # with 32 players, these take the highest bits
    theirs = np.where(live, parsed.encode(cells[1:2]), ours)
    score = parsed.terms.bound(lambda scores: scores, owners, n).predict

    def payoffs_along(orders):
        places = np.zeros((len(orders), n), int)
        np.put_along_axis(places, orders, np.arange(live.sum()), 1)
        mixed = np.where(places[:, None] < np.arange(live.sum() + 1)[:, None], ours, theirs)
        return np.sin(score(mixed.reshape(-1, n)) @ [1, 2, 3]).reshape(len(orders), -1)

    masks, zeros = leaf_masks.mask_tables(parsed.terms.forests, owners), np.zeros(2, int)
    lines = Replicates(np.array([live, live]), np.arange(2, dtype=np.uint64), zeros, zeros, zeros)
    outline, leaves = BalancedOrderings().outline(lines), Leaves.of(masks, np.zeros(3))
    ((_, grids),) = Grids.in_parts(zeros, zeros, outline, 1000)
    failures = (failures_of(masks, rows, n) for rows in (ours, theirs))
    payoffs = np.sin([1, 2, 3] @ grids.scores(leaves, *failures, Work.of(leaves, 1000)))
    walked, gains = np.empty(outline.starts[-1]), np.zeros((2, n))
    grids.read(payoffs, outline.starts, walked, gains)

    orders, every = outline.orders[..., : live.sum()], np.array([*permutations(owners[live])])
    np.testing.assert_allclose(walked, payoffs_along(np.vstack(orders)).ravel(), atol=1e-12)
    steps = np.take_along_axis(np.diff(payoffs_along(every)), every.argsort(1), 1)
    follows = grids.leading[0] >> owners & 1 == 0
    assert (~follows).sum() == min(n, LEADING)
    others = every[follows[every]].reshape(len(every), -1)
    for own, found in zip(orders, gains, strict=True):
        means = [steps[(others == order[follows[order]]).all(1)].mean(0) for order in own]
        np.testing.assert_allclose(found[live], np.mean(means, 0), atol=1e-12)
        assert not found[~live].any()


@pytest.mark.parametrize("name", ["softmax", "isotonic folds", "exp"])
def test_interleaved_orderings_centre_on_the_own_call_and_are_archived(name, tmp_path, monkeypatch):
    monkeypatch.setattr(LinkedGame, "table_cost", 0)
    wide = np.hstack([X, X[:, :4] * X[:, 2:] + X[::-1, :4]])
    model, y, options, own = LINKED[name]
    rows, weights = wide[:3], np.arange(40) % 4  # the first row is in the background too
    game = {"background": ap.Background(wide[39::-1], weights)} | options
    truth = truth_of(own(model.fit(wide, y)), rows, wide[39::-1].repeat(weights, 0))
    result = ap.explain(model, rows, archive=tmp_path / "run", **game)
    assert result.converged and "gains" in result.evidence.journal.entries("walks")[0].arrays
    truth = truth.reshape(result.values.shape)
    # An interaction that few orderings meet can leave a value several bars off, by a tiny amount.
    assert (np.abs(result.values - truth) < 2 * result.stderr + 1e-6).mean() > 0.85
    assert np.linalg.norm(result.values - truth) < 0.02 * np.linalg.norm(truth)
    np.testing.assert_allclose(result.values.sum(1), truth.sum(1), atol=1e-6)
    np.testing.assert_array_equal(ap.explain(model, rows[[2]], **game).values, result.values[[2]])
    taken = ap.load(tmp_path / "run")[[2, 0]]
    np.testing.assert_allclose(taken.reanalyze().values, result.values[[2, 0]], atol=1e-12)
    banzhaf = taken.reanalyze(estimand="banzhaf")
    exact = ap.explain(model, rows[[2, 0]], estimand="banzhaf", budget="all", **game)
    assert (np.abs(banzhaf.values - exact.values) < 4 * banzhaf.stderr + 1e-6).all()


@pytest.mark.parametrize("scale", ["loss", "log-odds"])
def test_groups_and_other_scales_are_interleaved(scale, monkeypatch):
    monkeypatch.setattr(LinkedGame, "table_cost", 0)
    wide = np.hstack([X, X[::-1]])
    model = calibrated(xgb().set_params(colsample_bytree=0.5)).fit(wide, Y)
    game = {"background": wide[-40:], "groups": {"some": [0, 3, 4]}, "scale": scale}
    game |= {"y": [0, 1]} if scale == "loss" else {}
    result, truth = (ap.explain(model, wide[:2], budget=b, **game) for b in (None, "all"))
    assert result.evidence.journal.entries("walks")[0].header["interleaved"]
    assert (np.abs(result.values - truth.values) <= 4 * result.stderr + 1e-6).all()


def test_shapley_values_leave_the_tables_sooner_for_their_cheaper_sample():
    wide = RNG.normal(size=(400, 15))
    game = {"background": wide[:100], "scale": "probability"}
    model = xgb().set_params(colsample_bytree=0.5).fit(wide, wide.sum(1) > 0)
    plans = [ap.Explainer(model, estimand=e, **game).plan(wide[:1]) for e in ("shapley", "banzhaf")]
    assert [plan.route for plan in plans] == ["per-draw", "enumeration"]


def test_a_fine_tolerance_makes_the_tables_worth_their_cost():
    game = {"background": np.tile(X, (5, 1)), "scale": "probability"}
    plans = [ap.Explainer(FROZEN, tolerance=t, **game).plan(ROWS) for t in (None, 0.005)]
    assert [plan.route for plan in plans] == ["per-draw", "enumeration"]


def test_the_trees_enumerate_what_a_function_samples_in_any_threads(tmp_path):
    wide = np.hstack([X, RNG.normal(size=(400, 6))])
    model = xgb().set_params(colsample_bytree=0.5).fit(wide, Y)
    game = {"background": wide[-40:], "scale": "probability"}
    assert not ap.Explainer(chance(model), **game).plan(wide[:1]).exact
    result = ap.explain(model, wide[:70], threads=2, **game)
    assert result.manifest.estimator == "enumeration"
    truth = truth_of(chance(model), wide[69:70], wide[-40:])
    np.testing.assert_allclose(result.values[69:], truth[..., 0], atol=1e-6)
    for _ in range(2):
        stored = ap.explain(model, wide[:70], archive=tmp_path / "run", **game)
        np.testing.assert_array_equal(stored.values, result.values)
    again = ap.load(tmp_path / "run")[[69, 0]].reanalyze()
    np.testing.assert_allclose(again.values, result.values[[69, 0]], atol=1e-12)


@pytest.mark.parametrize("method", [{"budget": 30}, {"tolerance": 0.1}])
def test_threads_do_not_change_a_sample(method):
    game = {"background": np.tile(X, (3, 1)), "scale": "probability"} | method
    one, two = (ap.explain(FROZEN, X[:5], threads=count, **game) for count in (1, 2))
    assert not one.exact
    np.testing.assert_array_equal(one.values, two.values)
    np.testing.assert_allclose(two.reanalyze().values, one.values, atol=1e-12)


def test_any_coalitions_and_walks_are_scored_with_many_players_categories_and_gaps(monkeypatch):
    monkeypatch.setattr(leaf_masks, "_TABLE_WORDS", 16)
    table = pd.DataFrame(RNG.normal(size=(600, 70))).add_prefix("x")
    table = table.mask(RNG.random(table.shape) < 0.1).assign(c=RNG.integers(40, size=600))
    y = (table.iloc[:, :70].sum(axis=1) + 6 * np.sin(7.0 * table.c)) > 0
    model = LGBMClassifier(n_estimators=12, num_leaves=90, min_child_samples=2, verbose=-1)
    model.set_params(min_data_per_group=2, cat_smooth=1).fit(table, y, categorical_feature=["c"])
    parsed, cells = adapt(model).parse(), table.to_numpy()
    assert parsed.terms.forests[0].set_start.any()
    cells[:7, -1] = [-2, -1, -0.5, 63.7, 64, np.nan, np.inf]
    cells[7, :70], cells[8, :70] = np.inf, -np.inf
    features = parsed.encode(cells)
    owners = np.arange(features.shape[1])
    row, draw = RNG.integers(12, size=(2, 200)).repeat(RNG.integers(1, 9, 200), axis=1)
    present = RNG.random((len(row), len(owners))) < RNG.random((len(row), 1))
    batch = Batch(row, draw, pack(present), len(owners))
    masks = leaf_masks.mask_tables(parsed.terms.forests, owners)
    walked = parsed.terms.bound(lambda scores: scores, owners, len(owners)).predict
    expected = walked(np.where(present, features[row], features[draw]))
    assert len(masks[0]) > 1
    found = leaf_masks.mixture_scores(masks, features, features, batch)
    np.testing.assert_allclose(found, expected, atol=1e-12)

    ours, theirs = features[:12], features[[0, *range(11)]]
    live, numbers = ours.view(np.int64) != theirs.view(np.int64), np.arange(12)
    replicates = Replicates(live, numbers.astype(np.uint64), numbers, numbers + 1, numbers)
    outline, layout = UniformWalks().outline(replicates), UniformWalks().lay_out(replicates)
    pair = numbers.repeat(np.diff(layout.starts))
    expected = walked(np.where(unpack(layout.coalitions, len(owners)), ours[pair], theirs[pair]))
    for found in (
        scores_by_masks(masks, ours, theirs, outline),
        scores_by_descent(parsed.terms.forests, owners, ours, theirs, outline),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 300])
def test_interpolation_is_numpys(count):
    knots, heights = np.sort(RNG.normal(size=count) ** 5), RNG.random(count)
    x = np.r_[RNG.normal(size=3000) ** 5, knots, np.nextafter(knots, 0), -1e300, 1e300]
    Interpolation(knots, heights).overwrite(found := x.copy())
    np.testing.assert_allclose(found, np.interp(x, knots, heights), rtol=0, atol=1e-12)


def test_the_vectorised_logistic_function_holds_everywhere():
    scores = np.r_[
        np.linspace(-40, 40, 2001), np.outer([1, -1], np.geomspace(40, 1e300, 99)).ravel()
    ]
    found = both_classes(scores[:, None])
    np.testing.assert_allclose(found, expit(np.c_[-scores, scores]), rtol=0, atol=1e-13)
    np.testing.assert_allclose(found[:2001, 1], expit(scores[:2001]), rtol=1e-6)
