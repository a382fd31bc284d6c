"""The mixture on numbers, categories and missing values together."""

import brute_force as bf
import numpy as np
import pandas as pd
import pytest
from conditional_truth import chain_cov, moments_given
from scipy.stats import multivariate_normal

import apportion as ap

SLOPES = np.array([2.0, -2, 0, 1])
MIXTURE = ap.Conditional("mixture")


def linear(T):
    return np.nan_to_num(T.iloc[:, :4].to_numpy(float)) @ SLOPES


def true_values(x, level, means, cov):
    """The numbers are normal around their level's mean, and the last player is the level."""

    def payoff(present):
        S = present[:-1]
        chances = np.array(
            [multivariate_normal(m[S], cov[S][:, S]).pdf(x[S]) if S.any() else 1.0 for m in means]
        )
        chances = chances * (np.arange(len(means)) == level if present[-1] else 1)
        return np.average([moments_given(m, cov, x, S)[0] @ SLOPES for m in means], weights=chances)

    return bf.semivalue(np.array([payoff(S) for S in bf.coalitions(len(x) + 1)]))


@pytest.mark.parametrize(("shift", "gaps", "components"), [(0, 0, 1), (0, 0.4, 1), (0.7, 0.2, 3)])
def test_auto_finds_numbers_that_are_normal_within_levels(shift, gaps, components):
    rng, cov = np.random.default_rng(0), chain_cov(4, 0.9)
    means, levels = shift * rng.normal(size=(3, 4)), rng.integers(3, size=1205)
    X = rng.multivariate_normal(np.zeros(4), cov, 1205) + means[levels]
    truth = np.array([true_values(X[i], levels[i], means, cov) for i in range(5)])
    X[5:, 2] = np.where(rng.random(1200) < gaps, np.nan, X[5:, 2])
    table = pd.DataFrame(X).add_prefix("x").assign(region=np.array(list("nsw"))[levels])
    result = ap.explain(linear, table[:5], background=table[5:], absence="conditional")
    assert result.manifest.absence_parameters["components"] == components
    assert np.linalg.norm(result.values - truth) < 0.1 * np.linalg.norm(truth)
    assert (np.abs(result.values - truth) < 4 * result.total_stderr).all()
    if not shift:
        assert result.values[:, 4] == pytest.approx(0, abs=1e-12)


def test_an_unrelated_category_leaves_skewed_numbers_as_they_were():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(np.exp(rng.multivariate_normal(np.zeros(3), chain_cov(3, 0.8), 1500)))
    wider = table.assign(coin=rng.choice(list("abc"), 1500))

    def model(T):
        return np.log(T.iloc[:, 0].to_numpy(float))

    alone = ap.explain(model, table[:3], background=table, absence=ap.Conditional("copula"))
    beside = ap.explain(model, wider[:3], background=wider, absence="conditional")
    assert beside.values == pytest.approx(np.c_[alone.values, np.zeros(3)], abs=0.03)


def test_draws_are_values_that_the_columns_can_have():
    rng, count = np.random.default_rng(2), 400
    x = rng.normal(size=count)
    table = pd.DataFrame(
        {
            "age": (40 + 9 * x).round().astype(int),
            "gain": np.where(x > 0.8, np.exp(x), 0),
            "code": np.array([3.0, 7, 20])[rng.integers(3, size=count)],
            "ratio": np.where(x < -1, np.inf, np.exp(2 * rng.normal(size=count))),
            "empty": np.nan,
            "name": [f"n{i}" if i % 5 else None for i in range(count)],
            "flag": x > 0,
        }
    )
    calls = []

    def model(T):
        calls.append(T.copy())
        return T.age / 10 + T.gain

    result = ap.explain(model, table[:2], background=table, absence=MIXTURE, tolerance=0.3)
    seen = pd.concat(calls)
    assert len(seen) > 5 * count
    assert all(seen[name].dropna().isin(table[name]).all() for name in table)
    assert np.isfinite(result.fit_stderr).all()


def test_a_missing_value_can_be_a_signal():
    rng = np.random.default_rng(3)
    skipped = np.arange(1000) % 4 == 0
    X = np.c_[np.where(skipped, np.nan, rng.normal(size=1000)), rng.normal(4 * skipped)]
    result = ap.explain(lambda Z: Z[:, 1], [[np.nan, 4.0]], background=X, absence=MIXTURE)
    # The gap alone raises the expected output from 1 to 4, and comes first in half of the orders.
    assert result.values[0] == pytest.approx([1.5, 1.5], abs=0.12)


def test_a_causal_order_over_mixed_columns():
    rng = np.random.default_rng(4)
    side = rng.choice(["up", "down"], 1000)
    table = pd.DataFrame({"side": side, "x": rng.normal(np.where(side == "up", 1, -1))})
    row = pd.DataFrame({"side": ["up"], "x": [2.0]})
    for order, credit in ((["side", "x"], 0.5), (["x", "side"], 0)):
        rule = ap.Causal(order, method="mixture")
        result = ap.explain(lambda T: T.x, row, background=table, absence=rule)
        assert result.values[0] == pytest.approx([credit, 2 - credit], abs=0.08)
