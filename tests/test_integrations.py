"""The recipes of docs/integrations.md, each where its library is installed."""

import re
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parent.parent / "docs" / "integrations.md").read_text()


@pytest.fixture
def run_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")

    def run(library):
        pytest.importorskip(library)
        start, *recipes = re.findall(r"^```py(?:thon)?\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
        names = {}
        exec(start + next(recipe for recipe in recipes if library in recipe), names)
        return names

    return run


def test_mlflow(run_recipe):
    names = run_recipe("mlflow")
    mlflow, result, run_id = names["mlflow"], names["result"], names["run"].info.run_id
    logged = mlflow.get_run(run_id).data
    assert logged.tags["question"] == result.statement()
    assert logged.metrics["importance/bmi"] == pytest.approx(np.abs(result.values[:, 2]).mean())
    files = {file.path for file in mlflow.MlflowClient().list_artifacts(run_id)}
    assert files == {"beeswarm.png", "values.html", "values.apportion"}
    np.testing.assert_allclose(names["banzhaf"].values, result.reanalyze(estimand="banzhaf").values)


def test_shapash(run_recipe):
    names = run_recipe("shapash")
    dashboard, result = names["dashboard"], names["result"]
    np.testing.assert_array_equal(dashboard.explainer.contributions, result.values)
    top = dashboard.to_pandas(max_contrib=1)
    assert list(top.feature_1) == [result.players[i] for i in np.abs(result.values).argmax(1)]
    dashboard.init_app()
    layout = dashboard.smartapp.server.test_client().get("/_dash-layout")
    assert layout.status_code == 200 and "interventional" in layout.text
