"""Runs over draws are replayed from their journals."""

import numpy as np
import pandas as pd
import pytest

import apportion as ap
from apportion.plots.replay import replay

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 9))).add_prefix("x")
# Against this row, draws have 0, 3 or 9 players that matter.
TABLE.iloc[4, 3:] = TABLE.iloc[1, 3:]


def model(table):
    return np.tanh(table.sum(axis=1)) + table.x0 * table.x1 * table.x2


@pytest.mark.parametrize(
    "options",
    [
        {"budget": 200},
        {"tolerance": 0.005},
        {"budget": 200, "estimand": "banzhaf"},
        {"absence": ap.Conditional("gaussian"), "budget": 4000},
    ],
    ids=["budget", "with enumerated draws", "banzhaf", "conditional"],
)
def test_a_row_converges_to_its_values_within_its_bands(options):
    result = ap.explain(model, TABLE[:3], background=TABLE, **options)
    *earlier, last = replay(result, 1)
    np.testing.assert_allclose(last.values[0, :, 0], result.values[1], atol=1e-12)
    assert len(earlier) >= 3 and earlier[0].evaluations < last.evaluations / 1.5
    scores = np.array([(fit.values - last.values) / fit.stderr for fit in earlier])
    assert 0.2 < np.sqrt(np.mean(scores**2)) < 1.5

    line = result.plot.convergence(row=1, top=1).lines[0]
    assert (np.diff(line.get_xdata()) > 0).all()
    assert abs(line.get_ydata()[-1]) == pytest.approx(np.abs(result.values[1]).max())


def test_the_least_run_has_nothing_to_replay():
    result = ap.explain(model, TABLE[:1], background=TABLE[5:8], budget=40)
    with pytest.raises(ap.InputError, match="other budgets"):
        result.plot.convergence()
