"""CatBoost's combinations of categories, against brute force through the model's own output."""

import json
import pickle
from functools import partial

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pytest
from brute_force import banzhaf_weight, beta_weight, coalitions, interactions, semivalue
from catboost_models import CATEGORIES, X, Y, fitted, raw, shops, unfitted
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from table_truth import truth

import apportion as ap
from apportion.exact.combinations import interventional
from apportion.exact.combinations.grouping import append_digits, group

ROWS, BACKGROUND = X[20:25], X[:12]
ESTIMANDS = [
    (ap.Banzhaf(0.3), partial(semivalue, weight=banzhaf_weight(0.3))),
    (ap.BetaShapley(4, 1), partial(semivalue, weight=beta_weight(4, 1))),
    (ap.LeaveOneOut(), partial(semivalue, weight=banzhaf_weight(1.0))),
    (ap.ShapleyInteractions(), interactions),
    (ap.BanzhafInteractions(), partial(interactions, weight=banzhaf_weight())),
]


def assert_exact(model, rows=ROWS, background=BACKGROUND, kind="combination", output=None):
    result = ap.explain(model, rows, background=background)
    assert (result.manifest.estimator, result.evidence.kind) == ("tree", kind), result
    expected = truth(semivalue, output or raw(model), rows, background)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(result.values, expected, atol=1e-11)
    return result


MODELS = {
    "defaults": {"iterations": 200}
    | dict.fromkeys(["learning_rate", "max_ctr_complexity", "model_size_reg"]),
    "regression": {},
    "binary": {"target": "binary"},
    "three classes": {"target": "three"},
    "two numbers": {"target": "two numbers", "loss_function": "MultiRMSE"},
    "missing high": {"nan_mode": "Max"},
    "one-hot": {"one_hot_max_size": 4},
    "deep": {"depth": 9, "iterations": 10},
    "means": {"combinations_ctr": ("BinarizedTargetMeanValue:TargetBorderCount=3",)},
    "buckets": {"combinations_ctr": ("Buckets:TargetBorderCount=2:Prior=0.3",)},
    "borders": {"combinations_ctr": ("Borders:TargetBorderCount=3:CtrBorderCount=40",)},
    "counts": {"combinations_ctr": ("Counter",)},
    "pruned tables": {"ctr_leaf_count_limit": 9},
}


@pytest.mark.parametrize("name", MODELS)
def test_models_that_combine(name):
    assert_exact(fitted(**MODELS[name]))


def test_the_models_combine_categories_with_numbers_and_one_hot_values():
    model = ap.explain(fitted(nan_mode="Max"), ROWS, absence="path").evidence.model
    low, high, missing = model.statistics[-3:]
    assert np.isnan(low).any() and np.isinf(high).any() and np.isfinite(high).any()
    assert missing.any()


@pytest.mark.parametrize("policy", ["Lossguide", "Depthwise"])
@pytest.mark.parametrize("target", ["number", "three"])
def test_trees_that_are_not_symmetric(policy, target):
    assert_exact(fitted(target, grow_policy=policy, min_data_in_leaf=15), kind="tree")


@pytest.mark.parametrize(("estimand", "estimate"), ESTIMANDS)
def test_estimands_with_groups_and_weights(estimand, estimate):
    model, weights = fitted("three"), np.arange(1.0, 13)
    result = ap.explain(
        model,
        ROWS,
        background=ap.Background(BACKGROUND, weights),
        groups={"shop": ["shop", "plan"]},
        estimand=estimand,
    )
    assert result.manifest.estimator == "tree"
    owner = [0, 1, 1, 2, 3, 4]
    expected = truth(estimate, raw(model), ROWS, BACKGROUND, weights=weights, owner=owner)
    np.testing.assert_allclose(result.values, expected, atol=1e-11)


def test_unseen_categories_unread_columns_and_another_order():
    model = fitted()
    rows = ROWS.assign(shop=["new", "", "s1", "new", "s2"], aisle=[9, 0, 2**40, -1, 1], id=1.0)
    background = BACKGROUND.assign(plan=["gold", "plus"] * 6, id=2.0)
    result = assert_exact(
        model, rows[rows.columns[::-1]], background, output=lambda t: raw(model)(t[X.columns])
    )
    assert result.unread == ("id",)


def test_thousands_of_levels_and_blocks_of_rows_and_references():
    table, y = shops(3000, levels=2000)
    table["aisle"] = np.arange(3000) % 700
    model = unfitted(iterations=4, depth=6).fit(table, y)
    result = ap.explain(model, table, background=table)
    assert result.evidence.kind == "combination"
    expected = truth(semivalue, raw(model), table[::2999], table)
    np.testing.assert_allclose(result.values[::2999], expected, atol=1e-11)
    np.testing.assert_allclose(result.values.sum(1) + result.base_value, model.predict(table))


def test_keys_that_would_overflow_stay_apart():
    digits = np.random.default_rng(0).integers(2, size=(7, 300)) << 31
    keys, span = np.zeros(300, np.int64), 1
    for line in digits:
        span = append_digits(keys, span, line, 1 << 32)
    firsts = group(keys)
    np.testing.assert_array_equal(digits[:, firsts[keys]], digits)
    assert len(firsts) == np.unique(digits, axis=1).shape[1]


@pytest.mark.parametrize(
    "options",
    [
        {"absence": ap.Local(5)},
        {"absence": ap.Local(5), "estimand": ap.ShapleyInteractions()},
        {"absence": "mean"},
        {"target": 0},
        {"scale": "probability"},
        {"estimand": ap.Owen([["x", "shop"], ["plan", "gappy", "city", "aisle"]])},
    ],
    ids=["local", "local pairs", "mean", "target", "probability", "owen"],
)
@pytest.mark.parametrize("target", ["binary", "three"])
def test_other_games_equal_those_of_model_calls(target, options, monkeypatch):
    monkeypatch.setattr(interventional, "_CHUNK_BYTES", 2000)
    explain = partial(ap.explain, fitted(target), ROWS, background=X[:30], **options)
    result, expected = explain(), explain(estimator="enumeration")
    assert result.exact and not result.manifest.notes
    np.testing.assert_allclose(result.values, expected.values, atol=1e-11)
    np.testing.assert_allclose(result.base_value, expected.base_value, atol=1e-11)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.astype(dict.fromkeys(CATEGORIES, "category")),
        lambda t: t.astype({"aisle": str}),
        lambda t: t.to_numpy(dtype=object),
        pl.from_pandas,
    ],
    ids=["declared", "text for numbers", "numpy", "polars"],
)
def test_containers(convert):
    result = ap.explain(fitted(), convert(ROWS), background=convert(BACKGROUND))
    assert result.manifest.estimator == "tree"
    np.testing.assert_allclose(result.values, assert_exact(fitted()).values, atol=1e-12)


def test_a_missing_category_is_the_models_own_error():
    with pytest.raises(ap.ModelError, match=r"cat_features must be integer or string|NoneType"):
        ap.explain(fitted(), ROWS.assign(shop=ROWS.shop.shift()), background=BACKGROUND)


def test_a_pipeline_keeps_the_route():
    pipeline = make_pipeline(
        FunctionTransformer(pd.DataFrame.fillna, kw_args={"value": -3}), unfitted()
    )
    assert_exact(pipeline.fit(X, Y), output=pipeline.predict)


def test_one_model_per_output_is_a_sum_of_them():
    members = [fitted(), fitted(nan_mode="Max")]
    model = MultiOutputRegressor(unfitted())
    model.estimators_ = members
    assert_exact(model, kind="sum", output=model.predict)


def test_summed_shrunk_and_rescaled_models():
    model = catboost.sum_models([fitted(), fitted(**MODELS["defaults"])], weights=[0.5, 2])
    assert_exact(model)
    model = fitted().copy()
    model.shrink(20, 4)
    model.set_scale_and_bias(-2.0, 7.0)
    assert_exact(model)


def test_trees_of_too_many_players_are_sampled_unless_asked_for(monkeypatch):
    monkeypatch.setattr(interventional, "_CHEAP_COALITIONS", 2)
    explain = partial(ap.explain, fitted(), ROWS, background=BACKGROUND)
    result, asked = explain(), explain(estimator="tree")
    assert (result.manifest.estimator, asked.manifest.estimator) == ("enumeration", "tree")
    np.testing.assert_allclose(result.values, asked.values, atol=1e-11)


def test_a_model_that_departs_from_its_file_is_called():
    class Shifted(catboost.CatBoostRegressor):
        def predict(self, table, **options):
            return super().predict(table, **options) + (table.shop == "s1") * (table.x > 0)

    model = Shifted().load_model(blob=fitted()._serialize_model())
    result = ap.explain(model, ROWS, background=BACKGROUND)
    assert "predict method is overridden" in str(result)
    np.testing.assert_allclose(result.values, truth(semivalue, model.predict, ROWS, BACKGROUND))


@pytest.mark.parametrize(
    "options",
    [{}, {"target": "three"}, {"one_hot_max_size": 4}],
    ids=str,
)
def test_the_path_game_is_catboosts_and_says_how_it_shares(options):
    model, rows = fitted(**options), X[:300]
    result = ap.explain(model, rows, absence="path")
    own = model.get_feature_importance(
        catboost.Pool(rows, cat_features=CATEGORIES), type="ShapValues"
    )
    ours = np.concatenate([result.values, result.base_value[:, None]], axis=1)
    np.testing.assert_allclose(ours, np.moveaxis(own, -1, 1), atol=1e-10)
    assert "shared evenly" in str(result)


@pytest.mark.parametrize("policy", ["Depthwise", "Lossguide"])
def test_the_path_game_of_trees_that_are_not_symmetric(policy, tmp_path):
    """CatBoost's own values for these trees do not add up, so its JSON is played by brute force."""
    table = X[["x", "gappy", "aisle"]].fillna(-3)
    model = unfitted(grow_policy=policy, iterations=3, cat_features=None).fit(table, Y)
    model.save_model(str(tmp_path / "model.json"), format="json")
    present, row = coalitions(3), table.iloc[0].to_numpy()

    def played(node):
        """Its weight, and each coalition's payoff."""
        if "value" in node:
            return node["weight"], node["value"]
        (low, left), (high, right) = played(node["left"]), played(node["right"])
        column, border = node["split"]["float_feature_index"], node["split"]["border"]
        share = np.where(present[:, column], row[column] > border, high / (low + high))
        return low + high, share * right + (1 - share) * left

    trees = json.loads((tmp_path / "model.json").read_text())["trees"]
    expected = semivalue(sum(played(tree)[1] for tree in trees))
    np.testing.assert_allclose(ap.explain(model, table[:1], absence="path").values[0], expected)


def test_the_path_game_has_pairs_only_where_groups_hold_the_combinations():
    with pytest.raises(ap.InputError, match="cannot compute shapley-interactions"):
        ap.explain(fitted(), ROWS, absence="path", estimand="shapley-interactions")
    with pytest.raises(ap.BudgetError, match="and a background"):
        ap.explain(fitted(), ROWS, absence="path").reanalyze(estimand="shapley-interactions")

    table = X[["shop", "city", "x"]]
    model = unfitted(cat_features=[0, 1], depth=2, iterations=10, ignored_features=[2]).fit(
        table, Y
    )
    grouped = partial(
        ap.explain, model, table[:9], absence="path", groups={"place": ["shop", "city"]}
    )
    result = grouped(estimand="shapley-interactions")
    assert result.evidence.kind == "combination" and not result.manifest.notes
    np.testing.assert_allclose(result.values[:, :2], grouped().values)
    np.testing.assert_allclose(
        result.values[:, :2].sum(1) + result.base_value, model.predict(table[:9])
    )


@pytest.mark.parametrize(
    "game",
    [
        {"background": BACKGROUND},
        {"background": X[:40], "absence": ap.Local(4)},
        {"absence": "path"},
    ],
    ids=["interventional", "local", "path"],
)
def test_results_save_load_and_reanalyze(game, tmp_path):
    explainer = ap.Explainer(fitted("three"), **game)
    result = explainer(ROWS)
    result.save(tmp_path / "saved.sqlite")
    for _ in range(2):
        ap.explain(fitted("three"), ROWS, archive=tmp_path / "run.sqlite", **game)
    banzhaf = ap.explain(fitted("three"), ROWS, estimand="banzhaf", **game)
    copies = [ap.load(path) for path in tmp_path.iterdir()] + [pickle.loads(pickle.dumps(result))]
    for copy in copies:
        np.testing.assert_array_equal(copy.values, result.values)
        again = copy.reanalyze(estimand="banzhaf")
        np.testing.assert_allclose(again.values, banzhaf.values, atol=1e-13)
        assert again.manifest.notes == result.manifest.notes
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(explainer))(ROWS).values, result.values)
