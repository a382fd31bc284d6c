"""A request that cannot finish is refused, with the remedy, before the model is called."""

import numpy as np
import pytest
from scipy.sparse import eye_array
from sklearn.linear_model import LinearRegression

import apportion as ap

PAIRS = {"estimand": "shapley-interactions"}
TOO_MANY_FOR_40 = [
    ({"estimator": "enumeration"}, "Pass a budget or a tolerance"),
    ({"estimator": "enumeration", "budget": 1000}, "Pass a budget or a tolerance"),
    ({"budget": "all"}, "Pass a budget or a tolerance"),
    ({"budget": "all", "estimand": ap.Owen([[0, 1]])}, "Pass a budget or a tolerance"),
    ({"budget": 10**5000}, "Pass a budget or a tolerance"),
    ({"budget": ap.Share(0.5)}, "smaller budget"),
    ({"budget": 10**11}, "smaller budget"),
    ({"budget": "all", "estimator": "permutation"}, "smaller budget"),
]


def never_called(*arguments):
    pytest.fail("The model was called.")


def table(rows, width):
    return np.random.default_rng(rows).normal(size=(rows, width))


def on_table(rows, references, width, **game):
    def explain(model, **method):
        background = table(references, width)
        return ap.explain(model, table(rows, width), background=background, **game, **method)

    return explain


def on_prompt(n):
    def explain(model, **method):
        prompt = " ".join(f"w{i}" for i in range(n))
        return ap.explain_prompt(model, prompt, players="words", **method)

    return explain


def on_game(players):
    return lambda model, **method: ap.solve(model, players, **method)


@pytest.fixture
def assert_refused(tmp_path):
    def check(explain, method, remedy):
        with pytest.raises(ap.BudgetError, match=remedy):
            explain(never_called, archive=tmp_path / "run", **method)
        assert not list(tmp_path.iterdir())

    return check


@pytest.mark.parametrize(("method", "remedy"), TOO_MANY_FOR_40, ids=range(len(TOO_MANY_FOR_40)))
@pytest.mark.parametrize(
    "explain",
    [
        on_game(40),
        on_prompt(40),
        on_table(2, 50, 40),
        on_table(2, 50, 40, absence=ap.Local(3)),
        on_table(2, 50, 40, absence="conditional"),
        on_table(2, 50, 40, absence=ap.Causal([range(40)]), scale="rank"),
    ],
    ids=["game", "prompt", "table", "neighbours", "conditional", "causal"],
)
def test_most_coalitions_of_40_players(explain, method, remedy, assert_refused):
    assert_refused(explain, method, remedy)


@pytest.mark.parametrize("method", [{}, PAIRS], ids=["default", "pairs"])
@pytest.mark.parametrize(
    "explain",
    [on_game(100_000), on_prompt(100_000), on_table(1, 2, 100_000)],
    ids=["game", "prompt", "table"],
)
def test_100_000_players(explain, method, assert_refused):
    assert_refused(explain, method, "players into groups")


@pytest.mark.parametrize(
    ("explain", "method", "remedy"),
    [
        (on_game(20_000), {"budget": 10**7}, "lower a budget"),
        (on_game(20_000), {"budget": ap.Share(0.5), "estimator": "enumeration"}, "to sample"),
        (on_game(20_000), PAIRS, "into groups"),
        (on_table(1, 9, 3000), PAIRS, "into groups"),
        (on_table(1, 9, 40), {"budget": "all", "estimator": "per-draw"}, "smaller budget"),
        (on_table(2000, 2000, 25), {"budget": "all"}, "smaller background or fewer rows"),
        (on_table(9000, 9000, 20), {"budget": 10**5}, "smaller background"),
        (on_table(9000, 9000, 20), {"budget": 10**5, "estimator": "regression"}, "fewer rows"),
        (on_table(400_000, 400_000, 8), {"budget": "all"}, "smaller background"),
        (on_table(1, 50, 3000, absence="conditional"), {}, "groups="),
        (on_table(1, 50, 3000, absence=ap.Conditional("forest")), {}, "groups="),
        (on_table(1, 50, 3000, absence=ap.Causal([range(3000)])), {}, "groups="),
    ],
)
def test_too_much_work_in_all(explain, method, remedy, assert_refused):
    assert_refused(explain, method, remedy)


def test_the_other_entry_points():
    model, wide = never_called, table(50, 3000)
    for request in (
        lambda: ap.audit(model, wide[:2], background=wide),
        lambda: ap.compare_conditionals(model, wide),
        lambda: ap.Explainer(model, background=wide, budget="all")(wide),
        lambda: ap.solve(model, range(10**12)),
    ):
        with pytest.raises(ap.ApportionError, match=r"limit|at most|from 1 to"):
            request()


def test_a_parsed_model_is_not_called_either(monkeypatch):
    wide = table(3, 47_000)
    model = LinearRegression().fit(wide, [0, 1, 2])
    result = ap.explain(model, wide[:1], background=wide, budget="all")
    monkeypatch.setattr(LinearRegression, "predict", never_called)
    for request in (
        lambda: ap.explain(model, wide[:1], background=wide, estimator="per-draw", **PAIRS),
        lambda: ap.explain(model, wide[:1], background=wide, scale="loss", y=[0], budget="all"),
        lambda: result.reanalyze(estimand=ap.ShapleyInteractions(order=5)),
    ):
        with pytest.raises(ap.BudgetError, match="players into groups"):
            request()


def test_a_wide_table_is_taken_if_its_rows_differ_in_few_columns():
    rows = eye_array(2, 70_000, format="csr")
    result = ap.explain(lambda t: t[:, :2] @ [2.0, 3.0], rows[:1], background=rows[1:])
    np.testing.assert_allclose(result.values[0, :3], [2, -3, 0])
