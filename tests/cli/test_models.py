"""Each kind of model file, with tables whose files say nothing of their categories."""

import pickle
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import apportion as ap


def xgboost_file(table, y, name="model.json"):
    model = xgboost.XGBRegressor(n_estimators=8, enable_categorical=True, n_jobs=1).fit(table, y)
    model.save_model(name)
    return model, name


def xgboost_binary(table, y):
    return xgboost_file(table, y, "model.ubj")


def xgboost_stopped_early(table, y):
    model = xgboost.XGBRegressor(enable_categorical=True, early_stopping_rounds=5, n_jobs=1)
    model.fit(table, y, eval_set=[(table, 0.5 * y + 0.5 * y.mean())], verbose=False)
    model.save_model("model.json")
    return model, "model.json"


def lightgbm_file(table, y):
    model = lightgbm.LGBMRegressor(n_estimators=8, min_data_per_group=5, verbose=-1, n_jobs=1)
    model.fit(table, y).booster_.save_model("model.txt")
    return model, "model.txt"


def catboost_file(table, y):
    model = catboost.CatBoostRegressor(
        iterations=8, cat_features=["job", "zone"], verbose=0, allow_writing_files=False
    )
    model.fit(table, y).save_model("model.cbm")
    return model, "model.cbm"


def pipeline_file(table, y):
    branch = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    encoder = make_column_transformer(
        (branch, ["job"]), (OneHotEncoder(), [3]), remainder="passthrough"
    )
    model = make_pipeline(encoder, LinearRegression()).fit(table, y)
    skops.io.dump(model, "model.skops")
    return model, "model.skops"


def histogram_file(table, y):
    model = HistGradientBoostingRegressor(max_iter=8).fit(table, y)
    Path("model.pkl").write_bytes(pickle.dumps(model))
    return model, "model.pkl --allow-pickle"


SAVERS = [xgboost_file, xgboost_binary, xgboost_stopped_early, lightgbm_file, catboost_file]


@pytest.mark.parametrize("save", [*SAVERS, pipeline_file, histogram_file])
def test_files_give_the_values_of_the_library(command, people, save):
    table, y = people
    model, file = save(table, y)
    # One row knows a single category of each column, and the background lacks another.
    rows, background = table[table.job == "None"][:1], table[table.job != "nurse"][:40]
    expected = ap.explain(model, rows, background=background).values.ravel()
    assert abs(expected[1]) > 0.01
    background.to_csv("train.csv", index=False)
    rows.to_csv("rows.csv", index=False)
    rows.to_excel("rows.xlsx", index=False)
    rows.astype({"job": str, "zone": int}).to_parquet("rows.parquet")
    for kind in ("csv", "xlsx", "parquet"):
        done = command(f"explain {file} rows.{kind} --background train.csv --json")
        assert done.values == pytest.approx(expected, abs=1e-5)
        assert not done.err


def test_lightgbm_with_ordered_and_integer_categories(command, people):
    table, y = people
    table = table.assign(job=table.job.cat.as_ordered())
    model, file = lightgbm_file(table, y)
    table[:30].to_csv("t.csv", index=False)
    expected = ap.explain(model, table[:30], background=table[:30]).values.ravel()
    assert command(f"explain {file} t.csv --background t.csv --json").values == pytest.approx(
        expected
    )


def test_categories_match_in_any_case_and_strangers_are_named(command, people):
    table, y = people
    model, file = lightgbm_file(table, y)
    table[:20].assign(job=" " + table.job.str.upper()).to_csv("t.csv", index=False)
    expected = ap.explain(model, table[:20], absence="path").values.ravel()
    assert command(f"explain {file} t.csv --absence path --json").values == pytest.approx(expected)
    table[:2].assign(job="pilot").to_csv("t.csv", index=False)
    assert "never saw 'pilot'" in command(f"explain {file} t.csv --absence path").err


def test_a_model_without_names_takes_columns_by_position(command, people):
    numbers = people[0][["net income", "age"]][:20]
    model = LogisticRegression().fit(numbers.to_numpy(), np.where(numbers.age > 40, "Old", "young"))
    skops.io.dump(model, "model.skops")
    numbers.to_csv("t.csv", index=False)
    done = command("explain model.skops t.csv --background t.csv --target old --json")
    expected = ap.explain(model, numbers.to_numpy(), background=numbers.to_numpy(), target="Old")
    assert done.values == pytest.approx(expected.values.ravel()) and not done.err
    assert done.data["manifest"]["players"] == ["net income", "age"]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("name", ["model.pkl", "model.json", "model.txt", "model.skops"])
def test_a_pickle_does_not_run_without_the_flag(command, name):
    Path(name).write_bytes(pickle.dumps(Trap()))
    assert command(f"explain {name} rows.csv").code == 2
    assert not Path("ran").exists()


def test_skops_types_are_trusted_one_by_one(command):
    table = pd.DataFrame({"a": [1.0, 2.0, 4.0]})
    model = make_pipeline(FunctionTransformer(pd.DataFrame.abs), LinearRegression())
    skops.io.dump(model.fit(table, table.a), "model.skops")
    table.to_csv("t.csv", index=False)
    refused = command("explain model.skops t.csv --background t.csv")
    assert refused.code == 2 and "--trust" in refused.err and "abs" in refused.err
