"""Each kind of model file, with tables whose files say nothing of their categories."""

import pickle
import re
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
import xgboost
from sklearn.calibration import CalibratedClassifierCV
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


NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
OUTCOME = NUMBERS.a * NUMBERS.b + NUMBERS.c
ON_NUMBERS = "t.csv --background t.csv --allow-pickle --json"


def fitted(model, y=OUTCOME):
    """The model, and the name of its file."""
    NUMBERS[:6].to_csv("t.csv", index=False)
    if isinstance(model, lightgbm.LGBMModel):
        model.set_params(n_estimators=3, verbose=-1).fit(NUMBERS, y).booster_.save_model("m.txt")
        return model, "m.txt"
    if isinstance(model, xgboost.XGBModel):
        model.set_params(n_estimators=3).fit(NUMBERS, y).save_model("m.json")
    else:
        model.set_params(iterations=3, verbose=0, allow_writing_files=False)
        model.fit(NUMBERS, y).save_model("m.json", format="json")
    return model, "m.json"


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (lightgbm.LGBMRegressor(linear_tree=True), OUTCOME),
        (lightgbm.LGBMRegressor(min_child_samples=150), OUTCOME),
        (lightgbm.LGBMClassifier(), OUTCOME.round() % 3),
        (xgboost.XGBRegressor(tree_method="exact", gamma=3), OUTCOME),
        (xgboost.XGBRegressor(booster="dart"), OUTCOME),
        (xgboost.XGBRegressor(booster="gblinear"), OUTCOME),
        (xgboost.XGBRegressor(multi_strategy="multi_output_tree"), NUMBERS),
        (xgboost.XGBClassifier(), OUTCOME.round() % 3),
        (catboost.CatBoostRegressor(), OUTCOME),
    ],
)
def test_unusual_boosters_are_not_taken_for_damaged(command, model, y):
    model, file = fitted(model, y)
    expected = ap.explain(model, NUMBERS[:6], background=NUMBERS[:6]).values.ravel()
    assert command(f"explain {file} {ON_NUMBERS}").values == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "part", "damage"),
    [
        (lightgbm.LGBMRegressor, r"(?s)Tree=2.*", ""),
        (lightgbm.LGBMRegressor, r"(?s)\[max_depth.*", "[max"),
        (lightgbm.LGBMRegressor, r"left_child=-?\d+", "left_child=99999"),
        (lightgbm.LGBMRegressor, r"split_feature=\d", "split_feature=99999"),
        (lightgbm.LGBMRegressor, r"leaf_value=\S+ ", "leaf_value="),
        (xgboost.XGBRegressor, r'"left_children":\[1', '"left_children":[99999'),
        (xgboost.XGBRegressor, r'"id":1', '"id":0'),
        (catboost.CatBoostRegressor, r'(?s)"scale_and_bias".*', ""),
    ],
)
def test_a_damaged_booster_is_refused(command, kind, part, damage):
    file = Path(fitted(kind())[1])
    file.write_text(re.sub(part, damage, file.read_text(), count=1))
    done = command(f"explain {file} {ON_NUMBERS}")
    assert done.code == 2 and "Could not load" in done.err


def test_a_torch_module_and_its_weights_alone(command):
    NUMBERS[:6].to_csv("t.csv", index=False)
    layer = torch.nn.Linear(3, 1)
    torch.save(layer, "m.pt")
    expected = (NUMBERS[:6] - NUMBERS[:6].mean()).to_numpy() * layer.weight.detach().numpy()
    assert command(f"explain m.pt {ON_NUMBERS}").values == pytest.approx(expected.ravel(), abs=1e-5)
    torch.save(layer.state_dict(), "m.pt")
    assert "Save the whole model" in command(f"explain m.pt {ON_NUMBERS}").err


def test_a_fraction_is_not_rounded_to_a_category(command, people):
    file = lightgbm_file(*people)[1]
    people[0][:2].assign(zone=[10, 20.5]).to_csv("t.csv", index=False)
    assert "line 3, column 'zone'" in command(f"explain {file} t.csv --absence path").err


@pytest.mark.parametrize("named", [True, False])
def test_an_offset_is_added_to_the_raw_score(command, monkeypatch, named):
    monkeypatch.setattr("apportion.cli.streaming.run.BLOCK_PAYOFFS", 0)
    table, margin = NUMBERS[:40], np.linspace(-1, 1, 40)
    inputs = table if named else table.to_numpy()
    model = xgboost.XGBRegressor(n_estimators=3).fit(inputs, OUTCOME[:40], base_margin=margin)
    Path("mine.py").write_text("import xgboost\nm = xgboost.Booster(model_file='m.json')")
    model.save_model("m.json")
    table.assign(margin=margin)[["margin", *table]].to_csv("t.csv", index=False)
    done = command("explain mine:m t.csv --background t.csv --offset margin --out v.csv")
    assert done.code == 0, done.err
    lines = pd.read_csv("v.csv").query("player == 'margin'")
    assert lines.value.to_numpy() == pytest.approx(margin, abs=1e-5)
    expected = model.predict(inputs, base_margin=margin)
    assert lines.prediction.to_numpy() == pytest.approx(expected, abs=1e-5)


def test_a_wrapper_gives_its_members_categories(command, people):
    table, y = people
    booster = xgboost.XGBClassifier(n_estimators=3, enable_categorical=True)
    model = CalibratedClassifierCV(booster, cv=2).fit(table, y > y.median())
    Path("m.pkl").write_bytes(pickle.dumps(model))
    table[:4].to_csv("t.csv", index=False)
    expected = ap.explain(model, table[:4], background=table[:4]).values.ravel()
    assert command(f"explain m.pkl {ON_NUMBERS}").values == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("names", [["Zürich", "Genève", "Bern"], ["東京", "大阪", "京都"]])
def test_names_that_xgboost_garbles_need_parquet(command, people, names):
    table, y = people
    table = table.assign(zone=table.zone.cat.rename_categories(names))
    model, file = xgboost_file(table, y)
    rows = table[table.zone != names[0]][:6]
    rows.to_csv("t.csv", index=False)
    refused = command(f"explain {file} t.csv --background t.csv")
    assert refused.code == 2 and re.search("'zone'.*not ASCII.*Parquet", refused.err)
    rows.to_parquet("t.parquet", index=False)
    done, predictions = (
        command(f"explain {file} t.parquet --background t.parquet --json"),
        model.predict(rows),
    )
    sums = done.values.reshape(len(rows), -1).sum(1)
    assert sums == pytest.approx(predictions - predictions.mean(), abs=1e-4) and not done.err
