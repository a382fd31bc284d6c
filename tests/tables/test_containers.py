"""A model receives rows in the container and dtypes that the user passed."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from brute_force import semivalue
from lightgbm import LGBMRegressor
from sklearn.linear_model import Ridge
from table_truth import mixed_table, numeric_table, truth
from xgboost import XGBRegressor

import apportion as ap
from apportion.data.table import Table

X, Y = numeric_table()
X = X.where(X.abs() > 0.5, 0.0)
CONTAINERS = {
    "numpy": pd.DataFrame.to_numpy,
    "list": lambda frame: frame.to_numpy().tolist(),
    "polars": pl.from_pandas,
    "csr": sp.csr_matrix,
    "csc array": sp.csc_array,
}


@pytest.mark.parametrize("route", ["auto", "enumeration"])
@pytest.mark.parametrize("model", [Ridge(), LGBMRegressor(n_estimators=5, verbose=-1)])
@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_every_container_gives_the_same_values(name, model, route):
    convert = CONTAINERS[name]
    model.fit(X.to_numpy(), Y)
    result = ap.explain(model, convert(X[20:23]), background=convert(X[:9]), estimator=route)
    expected = truth(semivalue, lambda t: model.predict(t.to_numpy()), X[20:23], X[:9])
    np.testing.assert_allclose(result.values, expected, atol=1e-10)
    assert not result.manifest.notes


AWKWARD = pd.DataFrame(
    {
        "small": np.array([1, 2, 3, 4], dtype="int8"),
        "single": np.array([0.1, np.nan, 0.3, 0.4], dtype="float32"),
        "huge": [2**60 + 1, 2**60 + 2, 5, 6],
        "flag": [True, False, True, False],
        "nullable": pd.array([1, None, 3, 4], dtype="Int64"),
        "text": pd.array(["a", "b", None, "d"], dtype="string"),
        "grade": pd.Categorical(["lo", "hi", None, "lo"], ["lo", "mid", "hi"], ordered=True),
        "when": pd.date_range("2020-01-01", periods=4, tz="Europe/Oslo"),
    }
)


@pytest.mark.parametrize("table", [AWKWARD, pl.from_pandas(AWKWARD)], ids=["pandas", "polars"])
def test_dtypes_and_values_survive_mixing(table):
    def cells(frame):
        return [set(map(str, frame[name].to_list())) for name in frame.columns]

    seen = [set() for _ in table.columns]

    def model(batch):
        assert type(batch) is type(table)
        assert list(batch.dtypes) == list(table.dtypes)
        for known, new in zip(seen, cells(batch), strict=True):
            known |= new
        return np.array(batch["small"].to_list()) * 2.0

    result = ap.explain(model, table[:2], background=table[2:])
    assert seen == cells(table)
    np.testing.assert_allclose(result.values, np.c_[[-5, -3], np.zeros((2, 7))], atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "int16", "bool", object])
def test_arrays_keep_their_dtype(dtype):
    table = np.array([[1, 0], [0, 1], [0, 0]]).astype(dtype)

    def model(batch):
        assert batch.dtype == table.dtype
        return batch[:, 0] * 3.0

    np.testing.assert_allclose(ap.explain(model, table[0], background=table[1:]).values, [[3, 0]])


def test_an_object_array_of_text_and_numbers():
    table = np.array([["a", 1], ["b", 2], ["b", 6]], dtype=object)
    result = ap.explain(
        lambda t: (t[:, 0] == "a") + t[:, 1], table[:1], background=table, absence="mean"
    )
    np.testing.assert_allclose(result.values, [[1, -2]])


def test_whole_numbers_widen_to_hold_the_background():
    rows, background = pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [0.5], "a": [0.25]})
    result = ap.explain(lambda t: t.a + t.b, rows, background=background)
    np.testing.assert_allclose(result.values, [[0.75, 1.5]])


def test_rows_and_background_may_be_in_different_containers():
    table, y = mixed_table()
    model = XGBRegressor(n_estimators=5, enable_categorical=True).fit(table, y)
    expected = ap.explain(model, table[20:23], background=table[:9])
    result = ap.explain(model, table[20:23], background=pl.from_pandas(table[:9]))
    np.testing.assert_allclose(result.values, expected.values)


def test_an_array_takes_the_models_column_names():
    model = XGBRegressor(n_estimators=3).fit(X, Y)
    result = ap.explain(model, X[:2].to_numpy(), background=X[X.columns[::-1]])
    assert result.players == tuple(X.columns)
    np.testing.assert_allclose(result.values, ap.explain(model, X[:2], background=X).values)


def test_a_model_that_writes_to_its_input_changes_nothing():
    def model(batch):
        batch *= 2
        return batch.sum(1)

    table = np.arange(12.0).reshape(4, 3)
    result = ap.explain(model, table[:1], background=table[1:])
    np.testing.assert_allclose(result.values, [[-12, -12, -12]])
    assert table[1, 0] == 3


@pytest.mark.parametrize("dtype", ["str", "string", "string[python]", "object"])
@pytest.mark.parametrize("repeats", [1, 20])
def test_text_with_gaps_is_rebuilt_as_it_came_in_short_tables_and_long(dtype, repeats):
    frame = pd.DataFrame({"text": pd.Series(["b", None, "", "b", "nan"] * repeats, dtype=dtype)})
    frame["count"] = np.arange(len(frame), dtype=np.uint8)
    pd.testing.assert_frame_equal(Table.read(frame, "rows").native(), frame)
