"""Each argument is honoured, or refused with a reason."""

import inspect
import subprocess
import sys

import catboost
import numpy as np
import pytest
import shap as theirs
import torch
import xgboost

import apportion as ap
import apportion.shap as shap

ROWS = np.random.default_rng(0).normal(size=(8, 20))
NETWORK = torch.nn.Sequential(torch.nn.Linear(20, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))
BOOSTER = xgboost.XGBRegressor(n_estimators=2).fit(ROWS, ROWS[:, 0])


def bumpy(rows):
    return np.sin(rows.sum(1))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: shap.TreeExplainer(BOOSTER, feature_perturbation="interventional"), "without"),
        (lambda: shap.TreeExplainer(BOOSTER, ROWS, "raw", "tree_path_dependent"), "with data"),
        (lambda: shap.TreeExplainer(BOOSTER, model_output="margin"), "model_output"),
        (lambda: shap.TreeExplainer(BOOSTER).shap_values(ROWS, tree_limit=1), "tree_limit"),
        (lambda: shap.TreeExplainer(BOOSTER)(ROWS, approximate=True), "Saabas"),
        (lambda: shap.TreeExplainer(BOOSTER)(ROWS, y=ROWS[:, 0]), "log_loss"),
        (lambda: shap.TreeExplainer(BOOSTER, feature_names=["a"])(ROWS), "1 names for 20"),
        (lambda: shap.TreeExplainer(BOOSTER)(xgboost.DMatrix(ROWS, base_margin=[1] * 8)), "offset"),
        (lambda: shap.TreeExplainer(BOOSTER)(catboost.Pool([["x"]], cat_features=[0])), "Pool"),
        (lambda: shap.TreeExplainer(bumpy).expected_value, "no trees"),
        (lambda: shap.Explainer(bumpy), "needs a background"),
        (lambda: shap.Explainer(bumpy, ROWS, algorithm="partition"), "Owen"),
        (lambda: shap.Explainer(bumpy, shap.maskers.Partition(ROWS)), "Owen"),
        (lambda: shap.Explainer(bumpy, lambda mask, x: x * mask), "ap.Absence"),
        (lambda: shap.Explainer(bumpy, ROWS, shap.links.logit, linearize_link=False), "mean"),
        (lambda: shap.Explainer(bumpy, ROWS)(ROWS, main_effects=True), "main_effects"),
        (lambda: shap.Explainer(bumpy, ROWS, outputs=[0]), "outputs"),
        (lambda: shap.KernelExplainer(bumpy, ROWS).shap_values(ROWS, l1_reg="aic"), "l1_reg"),
        (lambda: shap.DeepExplainer((NETWORK, NETWORK[1]), ROWS), "whole network"),
        (lambda: shap.DeepExplainer(NETWORK, [ROWS, ROWS])([ROWS, ROWS]), "several inputs"),
        (lambda: shap.DeepExplainer(NETWORK, ROWS).shap_values(ROWS[:, :3]), "shape"),
        (lambda: shap.GradientExplainer(NETWORK, ROWS, local_smoothing=1), "local_smoothing"),
    ],
)
def test_refusals(call, named):
    with pytest.raises(ap.InputError, match=named):
        call()


def test_an_unknown_option_is_an_error():
    with pytest.raises(TypeError, match="max_eval"):
        shap.Explainer(bumpy, ROWS)(ROWS, max_eval=100)


@pytest.mark.parametrize("name", shap.__all__)
def test_arguments_come_in_shaps_order(name):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    mine, other = getattr(shap, name), getattr(theirs, name)
    assert positional(mine) == positional(other.__init__)[1:]
    if name != "Explainer":
        expected = [name for name in positional(other.shap_values) if name != "from_call"]
        assert positional(mine.shap_values) == expected


def test_budgets_seeds_batches_and_names():
    sizes = []

    def counted(rows):
        sizes.append(len(rows))
        return np.c_[bumpy(rows), rows[:, 0]]

    names = {"feature_names": list("abcdefghijklmnopqrst"), "output_names": ["wave", "first"]}
    explainer = shap.Explainer(counted, ROWS[:4], seed=3, max_evals=200, **names)
    assert isinstance(explainer, shap.Explainer) and explainer.result is None
    called = explainer(ROWS[6:], batch_size=2, check_additivity=False)
    assert max(sizes) == 8
    direct = ap.explain(counted, ROWS[6:], background=ROWS[:4], budget=200, seed=3)
    np.testing.assert_allclose(called.values, direct.values)
    np.testing.assert_allclose(called.error_std, direct.stderr)
    np.testing.assert_allclose(called[:, "b", "wave"].values, direct.values[:, 1, 0])
    assert explainer.result.statement() == direct.statement()


def test_a_networks_variances_are_its_squared_standard_errors():
    explainer = shap.GradientExplainer(NETWORK, ROWS[:4])
    values, variances = explainer.shap_values(ROWS[6:], 1, rseed=1, return_variances=True)
    np.testing.assert_allclose(variances, explainer.result.stderr**2)
    own = NETWORK(torch.tensor(ROWS[6:]).float()).detach()
    np.testing.assert_allclose(values.sum(1) + explainer.expected_value, own, atol=1e-5)
    assert variances.all() and not np.allclose(values, explainer.shap_values(ROWS[6:], 1, rseed=2))


def test_other_names_are_shaps_own_and_values_need_no_shap():
    from apportion.shap import plots

    assert plots is theirs.plots and shap.__version__ == theirs.__version__
    code = """
import sys
sys.modules["shap"] = None
import apportion.shap as shap
explainer = shap.KernelExplainer(lambda t: t[:, 0], [[0.0, 0.0]])
print(explainer.shap_values([[2.0, 1.0]]), flush=True)
shap.plots"""
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert child.stdout == "[[2. 0.]]\n" and "pip install shap" in child.stderr
