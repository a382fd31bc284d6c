"""The checks on an archive let through whatever a run can write."""

import numpy as np
import pytest
from archived_runs import X, assert_same, curved
from properties.cases import Case
from properties.estimands import PAIRS, SEMIVALUES, random_estimand
from properties.seeds import over_seeds, pick

import apportion as ap


@over_seeds(12)
def test_a_random_run_reopens_and_resumes(seed, tmp_path):
    case = Case(seed, references=(3, 12)).varied().vary_scale("raw", "raw", "loss", "probability")
    estimand, _ = random_estimand(case.rng, case.players, SEMIVALUES + PAIRS)
    method = pick(
        case.rng,
        {},
        {"estimator": "enumeration"},
        {"estimator": "per-draw"},
        {"estimator": "permutation"},
        {"absence": ap.Local(2)},
        {"absence": "mean"},
        {"absence": ap.Conditional("empirical"), "tolerance": 1.0},
    )
    result = case.explain(estimand=estimand, archive=tmp_path / "run", **method)
    result.save(tmp_path / "saved")
    for path in (tmp_path / "run", tmp_path / "saved"):
        assert_same(ap.load(path), result)
        np.testing.assert_allclose(ap.load(path).reanalyze().values, result.values, atol=1e-9)
        assert_same(case.explain(estimand=estimand, archive=path, **method), result)


@pytest.mark.parametrize(
    "games",
    [
        [{"scale": ap.Decision(threshold)} for threshold in (1, 1.0)],
        [{"groups": {name: [f"x{name}"] for name in order}} for order in ("01", "10")],
    ],
    ids=["number", "order"],
)
def test_a_question_that_is_spelled_in_another_way(games, tmp_path):
    for game in games:
        result = ap.explain(curved, X[:1], background=X[5:7], archive=tmp_path / "run", **game)
    assert_same(ap.load(tmp_path / "run"), result)
