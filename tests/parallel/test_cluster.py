"""A real Dask cluster of processes."""

import os
import signal

import numpy as np
import pandas as pd
import pytest

import apportion as ap

dd = pytest.importorskip("dask.dataframe")


def traced_model(folder, kills=False):
    """It notes each process that unpickles it, and may kill the first worker to get going."""
    home = os.getpid()

    class Traced:
        calls = 0

        def __setstate__(self, state):
            with (folder / "opened").open("a") as file:
                print(os.getpid(), file=file)

        def __getstate__(self):
            return {"weights": "large"}

        def __call__(self, t):
            self.calls += 1
            if kills and os.getpid() != home and self.calls > 6:
                try:
                    (folder / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileExistsError:
                    pass
            return (t.a * t.b * t.c + np.sin(t.d + t.e + t.h) + t.f * (t.g > t.i)).to_numpy()

    return Traced()


def openings(folder):
    return (folder / "opened").read_text().split()


@pytest.mark.parametrize("kills", [False, True])
def test_partitions_equal_the_local_result(cluster, table, tmp_path, kills):
    frame, _ = table
    cluster.wait_for_workers(2)
    explainer = ap.Explainer(traced_model(tmp_path, kills), background=frame[:20], budget=60)
    lines = cluster.compute(
        explainer.map_partitions(dd.from_pandas(frame, npartitions=16))
    ).result()
    expected = explainer(frame).to_frame(complete=True).assign(converged=True)
    expected = expected.astype({"player": lines["player"].dtype})
    pd.testing.assert_frame_equal(lines.reset_index(drop=True), expected, rtol=1e-9)
    assert (tmp_path / "killed").exists() == kills
    assert len(openings(tmp_path)) == len(set(openings(tmp_path))) <= 2 + kills


def test_an_executor_outlives_a_killed_worker(cluster, table, tmp_path):
    frame, _ = table
    cluster.wait_for_workers(2)
    model, options = traced_model(tmp_path, kills=True), {"background": frame, "tolerance": 0.05}
    spread = ap.explain(model, frame[:60], executor=cluster.get_executor(), **options)
    local = ap.explain(model, frame[:60], **options)
    assert (tmp_path / "killed").exists()
    assert len(openings(tmp_path)) == len(set(openings(tmp_path)))
    np.testing.assert_allclose(spread.values, local.values, 1e-9, 1e-12)
    np.testing.assert_allclose(spread.stderr, local.stderr, 1e-9, 1e-12)


def test_outcomes_categories_and_empty_partitions_without_a_cluster(table):
    lightgbm = pytest.importorskip("lightgbm")
    frame, outcome = table
    frame = frame.assign(kind=pd.Categorical(np.where(frame.a > 1, "rare", "usual")))
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1).fit(frame, outcome)
    explainer = ap.Explainer(model, background=frame[:10], scale="loss", budget=40)
    parts = dd.from_pandas(frame.assign(truth=outcome), npartitions=8)
    parts = parts.map_partitions(lambda part: part[part.index > 1000])
    lines = explainer.map_partitions(parts, y="truth").compute()
    kept = frame.index > 1000
    expected = explainer(frame[kept], y=outcome[kept]).to_frame()
    np.testing.assert_array_equal(lines["row"], expected["row"])
    np.testing.assert_allclose(lines["value"], expected["value"], atol=1e-12)


@pytest.mark.parametrize("groups", [None, {"both": [0, 1]}])
def test_labels_of_any_type_are_written_to_parquet(tmp_path, groups):
    days = pd.date_range("2020", periods=6, tz="Europe/Paris")
    frame = pd.DataFrame(np.arange(18.0).reshape(6, 3), days)
    options = {"background": frame, "estimand": "shapley-interactions", "groups": groups}
    explainer = ap.Explainer(lambda t: np.c_[t[0] * t[2], t[1]], **options)
    explainer.map_partitions(dd.from_pandas(frame, npartitions=2)).to_parquet(tmp_path)
    lines, expected = pd.read_parquet(tmp_path), explainer(frame).to_frame()
    assert list(lines["row"].unique()) == list(days)
    assert list(lines["output"]) == list(expected["output"])
    assert list(map(str, lines["player"])) == list(map(str, expected["player"]))
    assert list(lines["partner"].isna()) == list(expected["partner"].isna())
    np.testing.assert_allclose(lines["value"], expected["value"], atol=1e-12)


def test_mistakes_are_raised_before_any_work(table, tmp_path):
    frame, _ = table
    parts, model = dd.from_pandas(frame, npartitions=2), traced_model(tmp_path)
    explainer = ap.Explainer(model, background=frame)
    with pytest.raises(ap.InputError, match="lack"):
        explainer.map_partitions(parts[["a", "b"]])
    with pytest.raises(ap.InputError, match="Dask DataFrame"):
        explainer.map_partitions(frame)
    with pytest.raises(ap.InputError, match="map_partitions"):
        explainer(parts)
    with pytest.raises(ap.InputError, match="archive"):
        ap.Explainer(model, background=frame, archive=tmp_path / "run").map_partitions(parts)
