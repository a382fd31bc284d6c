"""Results handed to shap, and drawn by it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

import apportion as ap

shap = pytest.importorskip("shap")
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcd"))


@pytest.fixture(scope="module")
def forest():
    return RandomForestRegressor(5, random_state=0).fit(TABLE, TABLE.a * TABLE.b * TABLE.c)


def test_values_and_interactions_equal_shaps_own(forest):
    result, theirs = ap.explain(forest, TABLE, absence="path"), shap.TreeExplainer(forest)
    ours = result.to_shap()
    assert ours.values == pytest.approx(theirs(TABLE).values)
    assert ours.data == pytest.approx(TABLE.to_numpy()) and ours.feature_names == list("abcd")
    pairs = result.reanalyze(estimand="shapley-interactions").to_shap()
    assert pairs.values == pytest.approx(theirs.shap_interaction_values(TABLE))


def test_shap_draws_categories_groups_and_outputs():
    def model(table):
        return np.c_[table.a * (table.kind == "x"), table.b + table.c]

    table = TABLE.assign(kind=list("xy") * 20)
    result = ap.explain(model, table, background=table, groups={"bc": ["b", "c"]})
    first = result.to_shap()[..., 0]
    assert first.values == pytest.approx(result.values[..., 0])
    ax = shap.plots.waterfall(first[0], show=False)
    assert any(label.get_text() == "x = kind" for label in ax.figure.axes[0].get_yticklabels())
    assert shap.plots.beeswarm(first, show=False).collections


def test_banzhaf_never_passes_for_shapley(forest):
    result = ap.explain(forest, TABLE, background=TABLE, estimand="banzhaf")
    with pytest.raises(ap.InputError, match="relabel=True"):
        result.to_shap()
    named = result.to_shap(relabel=True)
    assert named.feature_names[0] == "a (banzhaf)" and named.feature_names[-1].startswith("gap")
    assert named.values[:, :4] == pytest.approx(result.values)
    assert named.base_values + named.values.sum(1) == pytest.approx(result.prediction)


def test_a_sampled_game_keeps_its_errors():
    result = ap.solve(lambda c: np.sqrt(c @ np.arange(9)), 9, budget=80, estimator="permutation")
    converted = result.to_shap()
    assert converted.values.shape == (9,) and converted.error_std == pytest.approx(result.stderr)


@pytest.mark.parametrize("outputs", [1, 2])
def test_shap_shows_a_prompts_text(outputs):
    def model(prompts):
        return [["<b>" in prompt, len(prompt)][:outputs] for prompt in prompts]

    named = ap.explain_prompt(model, "A <b>cat. Go", players={"x": "A <b>", "y": "cat."}).to_shap()
    assert (named.data.tolist(), named.feature_names) == (["A <b>", "cat. "], ["x", "y"])
    page = shap.plots.text(named, display=False)
    assert "A &lt;b&gt;" in page and "cat." in page
