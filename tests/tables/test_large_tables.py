"""Tables that are long enough to be read, encoded and hashed in pieces, on several threads."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor

import apportion as ap
from apportion.data.cells import THREADED_CELLS

WIDTH = 8
ROWS = THREADED_CELLS // WIDTH + 1001


@pytest.fixture
def frame():
    numbers = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)
    return pd.DataFrame(numbers.astype(float)).add_prefix("x")


def test_a_linear_model_has_its_closed_form_and_one_question_on_any_number_of_threads(frame):
    model = Ridge().fit(frame[:100], frame[:100] @ np.arange(1.0, WIDTH + 1))
    one, many = (ap.explain(model, frame, background=frame[:50], threads=n) for n in (1, 3))
    expected = (frame - frame[:50].mean()).to_numpy() * model.coef_
    np.testing.assert_allclose(many.values, expected, atol=1e-12)
    assert many.manifest == one.manifest


@pytest.mark.parametrize("rounded", [slice(0), slice(-5, None)])
def test_rows_are_held_once_only_where_encoding_changes_none(frame, rounded):
    model = DecisionTreeRegressor(max_depth=8).fit(frame[:2000], frame[:2000].sum(axis=1))
    frame.iloc[rounded] += 1e-9
    result = ap.explain(model, frame, absence="path", threads=3)
    encoded, given = result.evidence.query.rows, frame.to_numpy(copy=True)
    np.testing.assert_array_equal(encoded, given.astype(np.float32))
    assert np.shares_memory(encoded, result.subject.cells) == (rounded == slice(0))
    frame.iloc[:] = 0.0
    np.testing.assert_array_equal(result.data, given)


def test_a_network_fitted_on_a_frame_keeps_its_names_and_gives_no_warning(frame):
    with warnings.catch_warnings(action="ignore"):
        model = MLPRegressor(max_iter=2, random_state=0).fit(frame[:100], frame.x0[:100])
    rows, background = frame[:2], frame[2:50]
    with warnings.catch_warnings(action="error"):
        ours = ap.explain(model, rows[rows.columns[::-1]], background=background, threads=3)
        plain = ap.explain(lambda table: model.predict(table), rows, background=background)
    np.testing.assert_allclose(ours.values[:, ::-1], plain.values, atol=1e-12)
    assert list(model.feature_names_in_) == list(frame.columns)
