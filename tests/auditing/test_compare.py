"""Comparisons of explanations whose differences are known."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import apportion as ap
from apportion.auditing.compare import compare, top_reasons

ROWS = pd.DataFrame({"a": [3.0, 9.0], "b": [2.0, 2.0], "<c>": [1.0, 1.0]})
ZERO = ROWS[:1] * 0


def total(table):
    return table.sum(axis=1)


def explained(rows=ROWS, background=ZERO, **options):
    return ap.explain(total, rows, background=background, **options)


def test_agreement_counts_the_rows_whose_reasons_change():
    # Against a = 4, the value of a is -1 in the first row and 5 in the second.
    both = compare({"zero": explained(), "four": explained(background=ZERO.assign(a=4.0))})
    assert both.changed("four", top=1).tolist() == [True, False]
    assert both.flipped("four", top=1).tolist() == [True, False]
    line = both.agreement(top=2).iloc[0]
    assert line.distance == pytest.approx(np.sqrt(32 / 100))
    assert line.beyond_noise == pytest.approx(1 / 3)
    assert "change in 1 of 2 rows (50%)" in both.findings(top=1)[0]
    assert both.to_frame().groupby("result").value.sum().to_dict() == {"zero": 18, "four": 10}


def test_a_direction_ranks_only_what_pushes_that_way():
    # The values are (3, 2, 1) and (9, 2, 1), and against b = 9 the second of each is -7.
    both = compare({"zero": explained(), "nine": explained(background=ZERO.assign(b=9.0))})
    assert both.changed("nine", top=1).tolist() == [True, False]
    assert both.changed("nine", top=1, direction="up").tolist() == [False, False]
    assert both.agreement(top=1, direction="down").changed.item() == 1


def test_results_are_named_by_what_differs_and_aligned_by_player():
    turned = explained(ROWS[["b", "<c>", "a"]], estimand="banzhaf")
    both = compare(explained(), turned)
    assert both.names == ("shapley", "banzhaf (p=0.5)")
    assert both.values[0] == pytest.approx(both.values[1])
    assert compare([turned, turned]).names == ("enumeration #1", "enumeration #2")


def test_grouped_beside_separate():
    both = compare(explained(), explained(groups={"ab": ["a", "b"]}))
    assert both.names == ("separate", "grouped") and both.terms[-1] == ("ab",)
    np.testing.assert_allclose(both.values[:, 0], [[3, 2, 1, np.nan], [np.nan, np.nan, 1, 5]])
    ax = both.plot(row=0, ax=Figure().subplots())
    assert sorted(bar.get_width() for bar in ax.patches) == pytest.approx([1, 1, 2, 3, 5])
    assert "among the shared players" in repr(both)
    assert "&lt;c&gt;" in both.to_html() and "<c>" not in both.to_html()


def test_other_scales_are_compared_as_shares():
    both = compare(explained(), explained(scale=lambda score: 100 * score))
    assert np.isnan(both.agreement().distance[0]) and both.agreement().changed[0] == 0
    ax = both.plot(row=0, ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([1 / 2, 1 / 3, 1 / 6] * 2)


def test_ties_and_zeros_are_not_ranked_by_position():
    reasons = top_reasons(np.array([[1.0, -1.0, 0.5], [2.0, 0.0, 1e-17]]), top=1)
    assert reasons.tolist() == [[True, True, False], [True, False, False]]
    assert top_reasons(np.array([[2.0, 0.0, 1e-17]])).tolist() == [[True, False, False]]


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(ap.InputError, match="different inputs"):
        compare(explained(), explained(ROWS[::-1]))
    with pytest.raises(ap.InputError, match="two or more"):
        compare(explained())
    two = ap.solve(lambda coalitions: coalitions * [1.0, 2.0], 2)
    with pytest.raises(ap.InputError, match="Pass output="):
        compare(two, two)
    assert compare(two, two, output=1).values[0, 0].tolist() == [0, 2]
