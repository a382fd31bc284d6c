"""A plan names the route that the call then takes, and bounds its cost, without running it."""

import numpy as np
import pytest
from archived_runs import FOREST, Counted, X, Y, curved
from sklearn.linear_model import LinearRegression

import apportion as ap

BACKGROUND = X[20:50]
CALLS = {
    "enumeration": {},
    "budget": {"budget": 100},
    "tolerance": {"tolerance": 0.05},
    "leave-one-out": {"estimand": "leave-one-out", "budget": 50},
    "a sampler": {"estimator": "regression", "budget": 80},
    "neighbours": {"absence": ap.Local(5), "budget": 60},
    "random draws": {"absence": ap.Conditional("gaussian"), "budget": 200},
}


@pytest.mark.parametrize("options", CALLS.values(), ids=CALLS)
def test_the_call_follows_its_plan(options, tmp_path):
    model = Counted(curved)
    explainer = ap.Explainer(model, background=BACKGROUND, archive=tmp_path / "run", **options)
    plan = explainer.plan(X[:3])
    assert model.rows < 150 and not list(tmp_path.iterdir())
    model.rows = 0
    result = explainer(X[:3])
    assert (plan.route, plan.budget, plan.tolerance, plan.exact) == (
        result.manifest.estimator,
        result.manifest.budget,
        result.manifest.tolerance,
        result.exact,
    )
    assert 0.5 * plan.min_model_rows <= model.rows <= plan.max_model_rows + 150
    assert plan.route in str(plan) and f"{plan.max_model_rows:,}" in str(plan)


@pytest.mark.parametrize(
    ("model", "options", "route"),
    [
        (FOREST, {}, "tree"),
        (FOREST, {"estimand": ap.Owen([[0, 1]])}, "enumeration"),
        (LinearRegression().fit(X, Y), {}, "linear"),
    ],
)
def test_a_closed_form_is_foreseen(model, options, route):
    explainer = ap.Explainer(model, background=BACKGROUND, **options)
    assert explainer.plan(X[:2]).route == route == explainer(X[:2]).manifest.estimator


def test_a_plan_names_the_conditional_method_that_was_chosen():
    table = X.iloc[:, :3]
    explainer = ap.Explainer(curved, background=table, absence="conditional", tolerance=0.5)
    chosen = explainer.plan(table[:1]).absence_parameters
    assert chosen == explainer(table[:1]).manifest.absence_parameters and chosen["method"] != "auto"


def test_a_plan_refuses_what_the_call_would():
    with pytest.raises(ap.BudgetError, match="too small for 9 players"):
        ap.Explainer(curved, background=BACKGROUND, budget=10).plan(X[:1])
    with pytest.raises(ap.InputError, match="needs y"):
        ap.Explainer(np.sum, background=BACKGROUND, scale="loss").plan(X[:1])
