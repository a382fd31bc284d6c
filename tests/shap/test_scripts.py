"""Typical scripts, in which only the import has changed."""

import matplotlib
import numpy as np
import pytest
import shap as theirs
from matplotlib import pyplot
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import apportion.shap as ours


def boosted_classifier(shap):
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    model = XGBClassifier(n_estimators=10, max_depth=3).fit(X, y)
    values = shap.Explainer(model, shap.utils.sample(X, 50))(X[:40])
    shap.plots.waterfall(values[0], show=False)
    shap.plots.beeswarm(values, show=False)
    shap.plots.scatter(values[:, "worst area"], color=values, show=False)
    shap.plots.bar(values.cohorts(np.where(y[:40], "benign", "not")).abs.mean(0), show=False)
    shap.plots.heatmap(values, show=False)
    return values.abs.mean(0).values, values[:, "worst area"].data, values.base_values


def forest_in_the_older_style(shap):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    explainer = shap.TreeExplainer(RandomForestRegressor(5, max_depth=4, random_state=0).fit(X, y))
    base, rows = explainer.expected_value[0], X[:30]
    values, pairs = explainer.shap_values(rows), explainer.shap_interaction_values(rows)
    shap.summary_plot(values, rows, plot_type="bar", show=False)
    shap.dependence_plot("bmi", values, rows, show=False)
    shap.dependence_plot(("bmi", "s5"), pairs, rows, show=False)
    shap.decision_plot(base, values, rows, show=False)
    assert "bmi" in shap.force_plot(base, values[0], rows.iloc[0]).html()
    return base, values, pairs


def pipeline_as_a_function(shap):
    X, y = load_iris(return_X_y=True)
    model = make_pipeline(StandardScaler(), SVC()).fit(X, y)
    explainer = shap.KernelExplainer(model.decision_function, shap.kmeans(X, 8))
    one, many = explainer.shap_values(X[0]), explainer.shap_values(X[::15], nsamples=100)
    shap.force_plot(explainer.expected_value[0], one[:, 0], X[0], matplotlib=True, show=False)
    shap.summary_plot(many[..., 2], X[::15], show=False)
    return explainer.expected_value, one, many


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "script", [boosted_classifier, forest_in_the_older_style, pipeline_as_a_function]
)
def test_a_script_gives_shaps_numbers(script):
    matplotlib.use("Agg")
    try:
        for mine, expected in zip(script(ours), script(theirs), strict=True):
            np.testing.assert_allclose(mine, expected, atol=1e-4)
            assert np.shape(mine) == np.shape(expected)
    finally:
        pyplot.close("all")
