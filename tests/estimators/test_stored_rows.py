"""Stored evaluations are cut by rows, and shared between routes."""

import numpy as np
import pytest
from archived_runs import STORED, Counted, X, curved

import apportion as ap

ROUTES = {
    "tables": {"budget": "all"},
    "per-draw": {"tolerance": 0.05},
    "plain": {"estimator": "regression", "budget": 80},
    "drawn": {"absence": ap.Conditional("gaussian"), "tolerance": 0.1},
}


def refitted(evidence, result, estimand):
    solution = evidence.solve(estimand, None, result.manifest)
    return solution.values[..., 0]


@pytest.mark.parametrize("kind", ROUTES)
def test_rows_are_taken_in_any_order(kind, tmp_path):
    options = ROUTES[kind] | {"background": X[20:60], "archive": tmp_path / "run"}
    ap.explain(curved, X[:5], **options | {"estimand": "banzhaf"})  # an earlier run in the file
    result = ap.explain(curved, X[:5], **options).reanalyze()
    taken, expected = result.evidence.take(np.array([3, 0, 3, 4])), result.values[[3, 0, 3, 4]]
    assert taken.kind == kind
    np.testing.assert_allclose(refitted(taken, result, ap.Shapley()), expected, atol=1e-12)
    again = taken.take(np.array([2, 1]))
    np.testing.assert_allclose(refitted(again, result, ap.Shapley()), expected[[2, 1]], atol=1e-12)


@pytest.mark.parametrize(
    "name", ["per-draw", "conditional", "enumerated-table", "table-by-a-sampler"]
)
def test_rows_of_format_1_are_taken(name):
    result = ap.load(STORED / f"{name}.sqlite")
    taken = result.evidence.take(np.array([1, 0]))
    expected = result.reanalyze(estimand="banzhaf").values[[1, 0]]
    np.testing.assert_allclose(refitted(taken, result, ap.Banzhaf()), expected, atol=1e-12)


def test_a_sample_and_an_enumeration_reuse_each_others_payoffs(tmp_path):
    options = {"rows": X[:2], "background": X[20:40]}
    whole, model = Counted(curved), Counted(curved)
    exact = ap.explain(whole, **options)
    ap.explain(model, **options, budget=300, archive=tmp_path / "run")
    np.testing.assert_allclose(
        ap.explain(model, **options, archive=tmp_path / "run").values, exact.values
    )
    ap.explain(model, **options, budget=200, seed=1, archive=tmp_path / "run")
    assert model.rows < whole.rows + 500
