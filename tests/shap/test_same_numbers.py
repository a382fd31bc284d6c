"""Where shap is exact, the same call gives its numbers in its shapes."""

import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap as theirs
import torch
import xgboost
from sklearn import ensemble, linear_model, tree

import apportion.shap as ours

pytestmark = pytest.mark.filterwarnings("ignore")

QUIET = {"verbose": 0, "allow_writing_files": False}
MODELS = {
    "xgboost": (xgboost.XGBRegressor, xgboost.XGBClassifier, {"n_estimators": 4, "max_depth": 3}),
    "lightgbm": (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier, {"n_iter": 4, "verbose": -1}),
    "catboost": (
        catboost.CatBoostRegressor,
        catboost.CatBoostClassifier,
        {"iterations": 4} | QUIET,
    ),
    "tree": (tree.DecisionTreeRegressor, tree.DecisionTreeClassifier, {"max_depth": 4}),
    "forest": (
        ensemble.RandomForestRegressor,
        ensemble.RandomForestClassifier,
        {"n_estimators": 3, "max_depth": 4, "random_state": 0},
    ),
    "histogram": (
        ensemble.HistGradientBoostingRegressor,
        ensemble.HistGradientBoostingClassifier,
        {"max_iter": 3},
    ),
    "linear": (linear_model.Ridge, linear_model.LogisticRegression, {}),
}
TREES = [name for name in MODELS if name != "linear"]
TASKS = pytest.mark.parametrize("task", ["number", "two", "three"])


@pytest.fixture
def fit(frame, outcomes):
    def fitted(name, task):
        regressor, classifier, options = MODELS[name]
        return (regressor if task == "number" else classifier)(**options).fit(frame, outcomes[task])

    return fitted


def assert_same(mine, expected, atol=1e-5):
    for a, b in zip(mine, expected, strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, atol=atol)


def agree(numbers):
    assert_same(numbers(ours), numbers(theirs))


def everything(explainer, rows):
    values, called = explainer.shap_values(rows), explainer(rows)
    assert type(called) is theirs.Explanation
    assert values.flags.writeable and called.values.flags.writeable
    return values, explainer.expected_value, called.values, called.base_values, called.data


def enumerated(function, background, rows):
    called = theirs.ExactExplainer(function, background)(rows)
    return called.values, called.base_values


@TASKS
@pytest.mark.parametrize("name", TREES)
def test_the_path_game(name, task, fit, frame):
    model, rows = fit(name, task), frame[:5]
    agree(lambda shap: everything(shap.TreeExplainer(model), rows))
    agree(lambda shap: [shap.TreeExplainer(model).shap_interaction_values(rows)])
    explainer = ours.TreeExplainer(model)
    before = explainer.expected_value
    assert before.shape == (np.size(theirs.TreeExplainer(model)(rows).base_values) // 5,)
    np.testing.assert_allclose(before, explainer(rows).base_values[0])


@TASKS
@pytest.mark.parametrize("name", ["lightgbm", "forest", "linear"])
def test_a_background(name, task, fit, frame):
    model, background = fit(name, task), frame[-30:]
    if (name, task) == ("lightgbm", "three"):
        model = model.booster_
        expected = enumerated(lambda t: model.predict(t, raw_score=True), background, frame[:5])
        return assert_same(everything(ours.Explainer(model, background), frame[:5])[2:4], expected)
    agree(lambda shap: [shap.Explainer(model, background).expected_value])
    return agree(lambda shap: everything(shap.Explainer(model, background), frame[:5]))


def test_rows_at_a_threshold_go_the_way_that_the_model_sends_them(frame, outcomes):
    frame = frame.round(1)
    model = ensemble.RandomForestClassifier(20, random_state=0).fit(frame, outcomes["two"])
    called = ours.Explainer(model, frame[-30:])(frame[:5])
    expected = enumerated(model.predict_proba, frame[-30:], frame[:5])
    assert_same([called.values, called.base_values], expected)


def test_model_outputs_are_those_of_the_models_own_calls(fit, frame, outcomes):
    model, background, rows = fit("xgboost", "two"), frame[-30:], frame[:5]

    def called(output, **options):
        explainer = ours.TreeExplainer(model, background, model_output=output)
        before, result = explainer.expected_value, explainer(rows, **options)
        return before, result.values, result.base_values

    values, bases = enumerated(model.predict_proba, background, rows)
    assert_same(called("predict_proba"), [bases[0], values, bases])
    assert_same(called("probability"), [bases[0, 1], values[..., 1], bases[:, 1]])
    expected, *numbers = called("log_loss", y=[0] * 5)
    losses = enumerated(lambda t: -np.log(model.predict_proba(t)[:, 0]), background, rows)
    assert_same([*numbers, expected(0)], [*losses, losses[1][0]])


@pytest.mark.parametrize("link", ["logit", theirs.links.logit, lambda p: np.log(p / (1 - p))])
def test_a_link_applies_to_each_output(link, fit, frame):
    model, background, rows = fit("linear", "two"), frame[-30:], frame[:5]
    called = ours.KernelExplainer(model.predict_proba, background, link=link)(rows)
    expected = enumerated(model.decision_function, background, rows)
    assert_same([called.values[..., 1], called.base_values[:, 1]], expected)


def test_the_log_odds_of_both_classes_mirror_each_other(frame, outcomes):
    forest = ensemble.RandomForestClassifier(3, min_samples_leaf=60, random_state=0)
    model, background, rows = forest.fit(frame, outcomes["two"]), frame[-30:], frame[:5]
    called = ours.Explainer(model, background, link=theirs.links.logit)(rows)
    expected = enumerated(lambda t: theirs.links.logit(model.predict_proba(t)), background, rows)
    assert_same([called.values, called.base_values], expected)


@pytest.mark.parametrize("kind", ["predict", "predict_proba", "column"])
def test_functions_with_weighted_centres_and_sampled_maskers(kind, fit, frame):
    model = fit("forest", "three")
    function = getattr(model, kind, lambda array: array[:, :1] * array[:, 1:2])
    centres = ours.kmeans(frame, 5)
    agree(lambda shap: [shap.KernelExplainer(function, centres).expected_value])
    agree(lambda shap: everything(shap.KernelExplainer(function, centres), frame[:3]))
    agree(lambda shap: [shap.KernelExplainer(function, centres).shap_values(frame.iloc[0])])
    masker = ours.maskers.Independent(frame.to_numpy(), max_samples=20)
    agree(lambda shap: [shap.Explainer(function, masker)(frame[:3].to_numpy()).values])


def test_a_function_gets_the_container_that_shap_gives_it(frame):
    for make in (
        lambda shap, f: shap.KernelExplainer(f, frame[:3]),
        lambda shap, f: shap.Explainer(f, frame[:3]),
        lambda shap, f: shap.Explainer(f, frame[:3].to_numpy()),
    ):
        seen = {ours: set(), theirs: set()}
        for shap, kinds in seen.items():
            make(shap, lambda t, k=kinds: k.add(type(t)) or np.asarray(t)[:, 0])(frame[5:7])
        assert seen[ours] == seen[theirs]


def test_coefficients_and_moments(frame):
    model, moments = (np.arange(4.0), 2.0), (frame.mean().to_numpy(), frame.cov().to_numpy() + 1)
    rows = frame[:3].to_numpy()
    agree(lambda shap: everything(shap.LinearExplainer(model, moments), rows))
    options = {"feature_perturbation": "correlation_dependent", "nsamples": 1000}
    explainer = ours.LinearExplainer(model, moments, **options)
    np.random.seed(0)
    expected = theirs.LinearExplainer(model, moments, **options)
    assert_same([explainer.expected_value], [expected.expected_value], 0.02)
    assert_same(everything(explainer, rows), everything(expected, rows), 0.1)
    assert explainer.result.manifest.absence == "conditional"


def test_the_boosters_own_containers(fit, frame):
    holes = frame.mask(frame > 1).mask(frame < -1, 0)[:20]
    booster, model = fit("xgboost", "two").get_booster(), fit("catboost", "two")
    for subject, rows in (booster, xgboost.DMatrix(holes)), (model, catboost.Pool(holes)):
        agree(lambda shap, m=subject, r=rows: [shap.TreeExplainer(m).shap_values(r)])
        assert ours.TreeExplainer(subject)(rows).feature_names == list(frame)


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
@pytest.mark.parametrize("outputs", [1, 3])
def test_networks_whose_gradients_are_exact(shape, outputs):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, outputs))
    background, rows = torch.randn(5, *shape), torch.randn(2, *shape)
    agree(lambda shap: [shap.DeepExplainer(network, background).expected_value])
    agree(lambda shap: [shap.DeepExplainer(network, background).shap_values(rows)])
    agree(lambda shap: [shap.DeepExplainer(network, background)(rows).values])
    agree(lambda shap: [shap.GradientExplainer(network, background[:1]).shap_values(rows, 20)])
    if outputs > 1:
        options = {"ranked_outputs": 2, "output_rank_order": "max_abs", "check_additivity": False}
        agree(lambda shap: shap.DeepExplainer(network, background).shap_values(rows, **options))


def test_categories_and_missing_values_reach_the_model(frame, outcomes):
    frame = frame.assign(kind=pd.Categorical(np.where(frame.a > 0, "x", "y")), b=frame.b[::2])
    model = lightgbm.LGBMRegressor(n_iter=5, verbose=-1).fit(frame, outcomes["number"] + frame.a)
    agree(lambda shap: [shap.TreeExplainer(model)(frame[:5]).values])
    expected = ours.Explainer(model, frame[:30])(frame[:5]).values
    explainer = pickle.loads(pickle.dumps(ours.Explainer(model, frame[:30])))
    assert_same([explainer(frame.iloc[0]).values], [expected[0]])
    masked = ours.Explainer(model, ours.maskers.Independent(frame[:30]))
    assert_same([masked.expected_value], [explainer.expected_value])
    assert_same([masked(frame[:5]).values], [expected])
