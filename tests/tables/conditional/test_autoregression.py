"""The conditional game of a series, against that of the known process which made it."""

import numpy as np
import pytest
from brute_force import coalitions, semivalue
from scipy.linalg import solve_discrete_lyapunov

import apportion as ap

STEPS = 6
# Two channels and two lags, as one step of the state (x[t], x[t - 1]).
TRANSITION = np.array([[0.5, 0.3, 0.3, 0], [-0.2, 0.6, 0, -0.3], [1, 0, 0, 0], [0, 1, 0, 0]])
STATE = solve_discrete_lyapunov(TRANSITION, np.diag([1, 0.5, 0, 0]))
LAGGED = [(np.linalg.matrix_power(TRANSITION, lag) @ STATE)[:2, :2] for lag in range(STEPS)]
COV = np.block(
    [[LAGGED[s - t] if s >= t else LAGGED[t - s].T for t in range(STEPS)] for s in range(STEPS)]
)
MEAN = np.c_[np.arange(STEPS), np.full(STEPS, -3)].ravel()


def sample(count, seed):
    return np.random.default_rng(seed).multivariate_normal(MEAN, COV, count).reshape(-1, STEPS, 2)


def model(x):
    return x[:, -1, 0] * x[:, 2, 1]


def true_values(row):
    payoffs, (i, j) = [], (10, 5)
    for known in coalitions(STEPS).repeat(2, axis=1):
        slopes = np.linalg.solve(COV[np.ix_(known, known)], COV[known]).T
        mean, cov = MEAN + slopes @ (row.ravel() - MEAN)[known], COV - slopes @ COV[known]
        payoffs.append(mean[i] * mean[j] + cov[i, j])
    return semivalue(np.array(payoffs))


def test_values_are_those_of_the_true_process_within_their_errors(tmp_path):
    rows, background = sample(6, 0), sample(600, 1)
    options = {"absence": ap.Autoregressive(), "groups": ap.Along(1), "archive": tmp_path / "run"}
    result = ap.explain(model, rows, background=background, **options)
    truth = np.array(list(map(true_values, rows)))
    assert result.manifest.absence_parameters == {"method": "autoregressive", "axis": 1, "lags": 2}
    assert np.linalg.norm(result.values - truth) < 0.08 * np.linalg.norm(truth)
    assert (np.abs(result.values - truth) < 2 * result.total_stderr).mean() >= 0.85
    np.testing.assert_allclose(ap.load(tmp_path / "run").reanalyze().values, result.values)

    options = {"absence": ap.Autoregressive(axis=2), "groups": ap.Along(2)}
    flipped = ap.explain(lambda x: model(x.mT), rows.mT, background=background.mT, **options)
    assert np.linalg.norm(flipped.values - truth) < 0.08 * np.linalg.norm(truth)


def test_flags_constants_and_other_inputs_keep_values_that_they_have():
    series = sample(60, 0)
    series = np.dstack([series, series[..., 1] > -3, np.full((60, STEPS), 0.1)])
    ids = np.arange(60) % 3 * 5

    def checking(series, ids):
        assert np.isin(series[..., 2], [0, 1]).all() and (series[..., 3] == 0.1).all()
        assert np.isin(ids, [0, 5, 10]).all() and ids.dtype.kind == "i"
        return ids + 0.0

    options = {"absence": ap.Autoregressive(lags=1), "groups": {0: ap.Lags()}}
    result = ap.explain(checking, (series[2:3], ids[2:3]), background=(series, ids), **options)
    np.testing.assert_allclose(result.values, [[0, 0, 0, 5]], atol=0.3)


@pytest.mark.parametrize(
    ("background", "rule", "message"),
    [
        (sample(9, 0), ap.Autoregressive(lags=6), "more steps than lags"),
        (sample(9, 0), ap.Autoregressive(axis=3), "none of the cells' axes"),
        (sample(9, 0).astype(int), ap.Autoregressive(), "for ids"),
        (sample(9, 0) * [1, np.nan], ap.Autoregressive(), "no gaps"),
    ],
)
def test_what_is_no_series_of_numbers_is_refused(background, rule, message):
    with pytest.raises(ap.InputError, match=message):
        ap.explain(lambda x: x[:, 0, 0], background[:1], background=background, absence=rule)
