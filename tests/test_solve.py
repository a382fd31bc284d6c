"""Plain games, estimands and the result."""

import dataclasses
import pickle
from itertools import pairwise

import numpy as np
import pytest
from brute_force import banzhaf_weight, coalitions, interactions, over_orders, rough_game, semivalue

import apportion as ap

TABLE = rough_game(coalitions(6))
NAMES = list("abcdef")


def together(*groups):
    return lambda order: all(np.ptp([order.index(p) for p in g]) == len(g) - 1 for g in groups)


def in_turn(*groups):
    return lambda order: all(
        order.index(a) < order.index(b)
        for first, then in pairwise(groups)
        for a in first
        for b in then
    )


OTHER_ESTIMANDS = [
    (
        ap.Owen({"g": ["a", "c", "f"], "h": ["b", "d"]}),
        over_orders(TABLE, together([0, 2, 5], [1, 3])),
    ),
    (
        ap.AsymmetricShapley([["f", "b"], "a", [2, 3, 4]]),
        over_orders(TABLE, in_turn([5, 1], [0], [2, 3, 4])),
    ),
    (ap.ShapleyInteractions(), interactions(TABLE)),
    (ap.BanzhafInteractions(0.3), interactions(TABLE, banzhaf_weight(0.3))),
]


def test_the_majority_game_gives_two_estimands_from_the_same_evaluations():
    asked = []

    def majority(S):
        asked.extend(S)
        return S.sum(1) >= 2

    shapley = ap.solve(majority, 3)
    banzhaf = shapley.reanalyze(estimand="banzhaf")
    np.testing.assert_allclose([shapley.values, banzhaf.values], [[1 / 3] * 3, [1 / 2] * 3])
    assert (len(asked), shapley.manifest.estimand, banzhaf.manifest.estimand) == (
        8,
        "shapley",
        "banzhaf",
    )


@pytest.mark.parametrize(("estimand", "expected"), OTHER_ESTIMANDS)
def test_orders_and_interactions_by_their_definitions(estimand, expected):
    result = ap.solve(rough_game, NAMES, estimand=estimand)
    np.testing.assert_allclose(result.values, expected, atol=1e-12)
    np.testing.assert_allclose(result.reanalyze().values, expected, atol=1e-12)


@pytest.mark.parametrize(("estimand", "expected"), OTHER_ESTIMANDS)
def test_a_table_with_one_baseline_plays_the_same_game(estimand, expected):
    import pandas as pd

    row, baseline = (pd.DataFrame([[flag] * 6], columns=NAMES) for flag in (True, False))
    result = ap.explain(
        lambda t: rough_game(t.to_numpy()), row, background=baseline, estimand=estimand
    )
    np.testing.assert_allclose(result.values[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    "estimand", [ap.BetaShapley(2, 5), ap.LeaveOneOut(), *dict(OTHER_ESTIMANDS)]
)
def test_products_agree_with_their_tables(estimand):
    rng = np.random.default_rng(0)
    present, absent = rng.normal(size=(2, 20, 6)) * (rng.random((2, 20, 6)) < 0.9)
    table, bound = np.where(coalitions(6)[:, None], present, absent).prod(2), estimand.bind(NAMES)
    np.testing.assert_allclose(
        bound.of_products(present, absent), bound.of_table(table).T, atol=1e-12
    )


def test_a_large_alpha_favours_small_coalitions():
    def anyone(S):
        return S.any(1)

    small, large = (ap.solve(anyone, 5, estimand=ap.BetaShapley(*p)) for p in ((16, 1), (1, 16)))
    assert small.values[0] == pytest.approx(16 / 20)
    assert large.values[0] < 1e-3


def test_a_users_own_estimand_that_is_no_semivalue():
    class Alone(ap.Estimand):
        name = "alone"

        def coefficients(self, coalitions):
            return coalitions * (coalitions.sum(1, keepdims=True) == 1.0)

    result = ap.solve(lambda S: rough_game(S) + 7, 6, estimand=Alone())
    np.testing.assert_allclose(result.values, TABLE[1 << np.arange(6)] + 7)
    assert str(result).startswith("Alone values")


def test_several_outputs_and_labels():
    result = ap.solve(
        lambda S: np.c_[rough_game(S), S[:, 0]], NAMES, estimand="shapley-interactions"
    )
    assert (result.values.shape, result.base_value.shape, result.outputs) == ((21, 2), (2,), (0, 1))
    assert result.terms[5:7] == (("f",), ("a", "b"))
    frame = result.to_frame().set_index(["player", "partner", "output"])
    assert frame.value["a", "f", 0] == pytest.approx(1)


def test_a_high_level_does_not_drown_the_differences():
    result = ap.solve(lambda S: 1e15 + S @ np.arange(10), 10)
    np.testing.assert_allclose(result.values, np.arange(10), atol=1e-9)


def test_a_result_cannot_be_changed_and_can_be_pickled():
    result = ap.solve(rough_game, 6, estimand="banzhaf")
    with pytest.raises(ValueError, match="read-only"):
        result.values[0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.exact = False
    with pytest.raises(TypeError):
        result.manifest.estimand_parameters["p"] = 1
    copy = pickle.loads(pickle.dumps(result))
    np.testing.assert_allclose(copy.reanalyze(estimand="shapley").values, semivalue(TABLE))


def test_a_printed_name_cannot_steer_the_terminal():
    assert "\x1b" not in str(ap.solve(lambda S: S.sum(1), ["\x1b[2J", "b"]))


def test_budgets_and_tolerances():
    assert ap.solve(rough_game, 10, budget=ap.Share(0.25)).manifest.evaluations == 256
    met = ap.solve(rough_game, 14, tolerance=0.05)
    assert met.converged
    assert np.linalg.norm(met.stderr) <= 0.05 * np.linalg.norm(met.values)
    assert met.manifest.evaluations < 2000
    capped = ap.solve(rough_game, 14, tolerance=1e-9, budget=200, estimator="permutation")
    assert not capped.converged
    assert "NOT reached" in str(capped)


def test_a_constant_sample_proves_nothing():
    result = ap.solve(
        lambda S: np.ones(len(S)), 30, tolerance=0.1, budget=400, estimator="regression"
    )
    assert (result.converged, result.manifest.evaluations) == (False, 400)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"players": 0}, "count from 1"),
        ({"players": "abc"}, "list of names"),
        ({"players": ["a", "a"]}, "'a' repeat"),
        ({"game": 3}, "must be a function"),
        ({"game": lambda S: np.full(len(S), np.nan)}, "finite"),
        ({"game": lambda S: S.sum()}, "whole batch"),
        ({"game": lambda S: np.zeros((len(S), len(S)))}, "same outputs"),
        ({"estimand": "shapely"}, "Did you mean 'shapley'"),
        ({"estimand": "beta-shapley"}, r"ap.BetaShapley\(alpha, beta\)"),
        ({"estimand": ap.Shapley}, "instance"),
        ({"estimand": type("Tilted", (ap.Shapley,), {})()}, "name of its own"),
        ({"estimand": ap.AsymmetricShapley([[0, 1]])}, "leaves out 2"),
        ({"estimand": ap.Owen([["z"]])}, "'z' does not exist"),
        ({"estimator": "tree"}, "for tables"),
        ({"budget": 2.5}, "positive integer"),
        ({"budget": 5}, "needs at least"),
        ({"tolerance": 0}, "positive number"),
        ({"seed": None}, "seed must be"),
        ({"players": 40, "budget": "all"}, "limit is 25"),
        ({"players": 100_000, "estimand": "banzhaf-interactions"}, "Merge players"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ap.ApportionError, match=message):
        ap.solve(**{"game": rough_game, "players": 6} | arguments)


@pytest.mark.parametrize(
    "make", [lambda: ap.Banzhaf(2), lambda: ap.BetaShapley(0, 1), lambda: ap.Share(0)]
)
def test_bad_parameters(make):
    with pytest.raises(ap.InputError, match="must be"):
        make()


def test_leave_one_out_is_exact_from_its_own_coalitions():
    result = ap.solve(rough_game, 40, estimand="leave-one-out")
    expected = rough_game(np.ones((1, 40), dtype=bool)) - rough_game(~np.eye(40, dtype=bool))
    np.testing.assert_allclose(result.values, expected)
    assert (result.exact, result.manifest.evaluations) == (True, 42)
    with pytest.raises(ap.InputError, match="cannot estimate shapley"):
        result.reanalyze(estimand="shapley")
