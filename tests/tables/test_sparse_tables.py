"""Sparse tables far too wide to hold dense, against the narrow tables that they are spread from."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from brute_force import semivalue
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, normalize
from xgboost import XGBRegressor

import apportion as ap
from apportion.errors import InputError

WIDTH = 60_000
PLACES = np.array([3, 700, 20_001, 41_000, WIDTH - 1])
rng = np.random.default_rng(0)
NARROW = rng.random((10_000, 5)) * (rng.random((10_000, 5)) < 0.5)
Y = NARROW @ np.arange(5) + 4 * NARROW[:, :3].prod(1) + (NARROW[:, 0] == 0)
MODELS = {
    "xgboost": lambda: XGBRegressor(n_estimators=3, max_depth=4),
    "lightgbm": lambda: LGBMRegressor(n_estimators=3, verbose=-1),
    "forest": lambda: RandomForestRegressor(2, max_depth=5, random_state=0),
    "ridge": Ridge,
    "scaled ridge": lambda: make_pipeline(MaxAbsScaler(), Ridge()),
}


def spread(narrow):
    table = sp.csr_matrix(narrow)
    columns = PLACES[table.indices].astype(np.int32)
    return sp.csr_matrix((table.data, columns, table.indptr), (len(narrow), WIDTH))


X = spread(NARROW)


def by_brute_force(model, row, references):
    present = np.arange(32)[:, None] >> np.arange(5) & 1 > 0
    mixtures = np.where(present[:, None], row, references).reshape(-1, 5)
    return semivalue(model.predict(spread(mixtures)).astype(float).reshape(32, -1).mean(1))


@pytest.mark.parametrize("name", MODELS)
def test_a_background_of_more_cells_than_a_dense_table_may_have(name):
    model = MODELS[name]().fit(X[:300], Y[:300])
    result = ap.explain(model, X[:3], background=X)
    assert result.manifest.estimator in ("tree", "linear")
    expected = np.zeros(WIDTH)
    expected[PLACES] = by_brute_force(model, NARROW[2], NARROW)
    np.testing.assert_allclose(result.values[2], expected, atol=1e-5)


def test_the_mean_game_and_mixed_containers():
    model = Ridge().fit(X[:300], Y[:300])
    weights = np.random.default_rng(1).random(len(NARROW))
    expected = (NARROW[:2] - np.average(NARROW, 0, weights)) * model.coef_[PLACES]
    result = ap.explain(model, X[:2], background=ap.Background(X, weights), absence="mean")
    np.testing.assert_allclose(result.values[:, PLACES], expected, atol=1e-12)
    expected = (NARROW[:2] - NARROW[:9].mean(0)) * model.coef_[PLACES]
    for rows, background in ((X[:2].toarray(), X[:9]), (X[:2].tocsc(), X[:9].toarray())):
        values = ap.explain(model, rows, background=background).values
        np.testing.assert_allclose(values[:, PLACES], expected, atol=1e-12)


def test_a_step_that_mixes_sparse_columns_is_found_out():
    table = sp.csr_matrix(NARROW[:50])
    for step, route in ((sp.csr_matrix.sqrt, "linear"), (normalize, "enumeration")):
        model = make_pipeline(FunctionTransformer(step), Ridge()).fit(table, Y[:50])
        assert ap.explain(model, table[:2], background=table).manifest.estimator == route


def test_a_game_that_needs_dense_rows_is_refused_with_the_remedy():
    with pytest.raises(InputError, match="Pass fewer rows"):
        ap.explain(Ridge().fit(X[:300], Y[:300]), X[:1], background=X, absence=ap.Local(2))


def test_sparse_rows_are_saved_and_shown(tmp_path):
    result = ap.explain(Ridge().fit(X[:300], Y[:300]), X[:80], background=X)
    result.save(tmp_path / "run")
    loaded = ap.load(tmp_path / "run")
    np.testing.assert_array_equal(loaded.column_of(700), NARROW[:80, 1])
    np.testing.assert_array_equal(loaded.data[PLACES], NARROW[:80])
    assert "matrix" not in loaded.subject.entry().arrays


def test_the_path_game_takes_more_cells_than_it_would_make_dense(monkeypatch):
    monkeypatch.setattr("apportion.data.cells.MOST_CELLS", WIDTH)
    model = MODELS["lightgbm"]().fit(X[:300], Y[:300])
    expected = model.predict(X[:80], pred_contrib=True).toarray()[:, :-1]
    np.testing.assert_allclose(
        ap.explain(model, X[:80], absence="path").values, expected, atol=1e-12
    )
    monkeypatch.setattr("apportion.tables.parsed.route.MOST_CELLS", 100)
    with pytest.raises(InputError, match="rows, not 80"):
        ap.explain(model, X[:80], absence="path")


def test_a_sparse_table_takes_the_names_of_its_columns(tmp_path):
    table, names = sp.csr_matrix(NARROW[:50]), np.array(list("abcde"), dtype=object)
    explain = partial(ap.explain, Ridge().fit(table, Y[:50]), table[:2], background=table)
    explain(feature_names=names, groups={"ae": ["a", "e"]}, archive=tmp_path / "a")
    result = ap.load(tmp_path / "a")
    assert result.players == ("ae", "b", "c", "d") and result.data.columns.tolist() == [*names]
    np.testing.assert_allclose(result.values, explain(groups={"ae": [0, 4]}).values)
    for wrong, message in (
        (names[1:], "4 names for 5"),
        (list("abcda"), "repeats 'a'"),
        (dict.fromkeys(names), "get_feature_names_out"),
    ):
        with pytest.raises(InputError, match=message):
            explain(feature_names=wrong)
    with pytest.raises(InputError, match="not the columns of the background"):
        explain(feature_names=names[::-1], background=pd.DataFrame(NARROW[:5], columns=names))
