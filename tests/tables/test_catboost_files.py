"""CatBoost's files and hashes, whole and damaged."""

import json

import catboost
import numpy as np
import pandas as pd
import pytest
from brute_force import semivalue
from catboost_models import X, Y, fitted, raw, unfitted
from table_truth import truth

import apportion as ap
from apportion.estimators.journal import Journal
from apportion.models.catboost.hashing import category_hash

ROWS, BACKGROUND = X[20:22], X[:3]
SMALL = {
    "combined": {"iterations": 4, "depth": 4},
    "one column at a time": {"iterations": 3, "depth": 3, "max_ctr_complexity": 1},
    "not symmetric": {"target": "three", "iterations": 2, "grow_policy": "Lossguide"},
}


def reloaded(model, path, form="cbm"):
    model.save_model(str(path), format=form)
    return catboost.CatBoost().load_model(str(path), format=form)


def test_categories_of_every_length_hash_as_in_catboost(tmp_path):
    rng = np.random.default_rng(0)
    levels = ["".join(rng.choice(list("abc é"), size)) for size in range(200)]
    table = pd.DataFrame({"level": [*levels, -17, 2**63 - 1, True, b"bytes"]})
    model = unfitted(iterations=1, cat_features=[0]).fit(table, np.arange(len(table)))
    pool = catboost.Pool(table, cat_features=[0])
    model.save_model(str(tmp_path / "model.json"), format="json", pool=pool)
    own = json.loads((tmp_path / "model.json").read_bytes())["features_info"]["cat_features_hash"]
    assert {category_hash(x) % 2**32 for x in table.level} == {entry["hash"] for entry in own}


@pytest.mark.parametrize("form", ["cbm", "json"])
@pytest.mark.parametrize("name", SMALL)
def test_saved_models_keep_the_route(name, form, tmp_path):
    model = fitted(**SMALL[name])
    result = ap.explain(reloaded(model, tmp_path / "model", form), ROWS, background=BACKGROUND)
    assert result.manifest.estimator == "tree", result
    expected = truth(semivalue, raw(model), ROWS, BACKGROUND)
    np.testing.assert_allclose(result.values, expected, atol=1e-11)


@pytest.mark.parametrize("target", ["binary", "three", "counts"])
def test_a_loaded_model_predicts_as_the_one_that_was_saved(target, tmp_path):
    counts = unfitted(loss_function="Poisson", iterations=5)
    model = counts.fit(X, np.abs(Y).round()) if target == "counts" else fitted(target)
    ours, theirs = (
        ap.explain(m, ROWS, background=BACKGROUND, scale="prediction")
        for m in (reloaded(model, tmp_path / "model"), model)
    )
    np.testing.assert_allclose(ours.values, theirs.values)
    np.testing.assert_allclose(ours.prediction, theirs.prediction)


def test_a_file_without_parameters_or_weights_is_called(tmp_path):
    model, path = fitted(**SMALL["combined"]), tmp_path / "model.json"
    model.save_model(str(path), format="json")
    content = json.loads(path.read_bytes()) | {"model_info": {}}
    for tree in content["oblivious_trees"]:
        del tree["leaf_weights"]
    path.write_text(json.dumps(content))
    bare = catboost.CatBoost().load_model(str(path), format="json")
    result = ap.explain(bare, ROWS, background=BACKGROUND)
    np.testing.assert_allclose(
        result.values, truth(semivalue, raw(model), ROWS, BACKGROUND), atol=1e-11
    )
    with pytest.raises(ap.ModelError, match="no weights"):
        ap.explain(bare, ROWS, absence="path")


def damaged(content, rng):
    """Cut short, or with a few bytes changed, or a word that may be a size or a position."""
    data = np.frombuffer(content, np.uint8).copy()
    kind = rng.integers(4)
    if kind == 0:
        return content[: rng.integers(len(content))]
    words = data[: len(data) // 4 * 4].view("<i4")
    structure = np.flatnonzero((np.abs(words) < 1 << 20) & (words != 0))
    place = rng.choice(structure)
    if kind == 1:
        data[rng.integers(len(data), size=8)] = rng.integers(256, size=8)
    elif kind == 2:
        words[place] += rng.choice([-4, -1, 1, 4])
    else:
        words[place] = rng.choice([0, -1, 17, 1 << 16, 2**31 - 1, -(2**31)])
    return data.tobytes()


@pytest.mark.parametrize("name", SMALL)
def test_a_damaged_export_gives_the_right_values_by_one_route_or_the_other(name, monkeypatch):
    model, rng = fitted(**SMALL[name]), np.random.default_rng(0)
    content, expected = model._serialize_model(), truth(semivalue, raw(model), ROWS, BACKGROUND)
    routes = set()
    for _ in range(60):
        export = damaged(content, rng)
        monkeypatch.setattr(type(model), "_serialize_model", lambda self, export=export: export)
        result = ap.explain(model, ROWS, background=BACKGROUND)
        np.testing.assert_allclose(result.values, expected, atol=1e-10)
        assert (result.manifest.estimator == "tree") != ("model calls" in str(result))
        routes.add(result.manifest.estimator)
    assert routes == {"tree", "enumeration"}


def test_stored_trees_that_do_not_fit_together_are_refused():
    evidence = ap.explain(fitted(**SMALL["combined"]), ROWS, background=BACKGROUND).evidence
    game, *parts = evidence.entries()
    for position, part in enumerate(parts):
        for name, array in part.arrays.items():
            changes = [array[..., :-1], array.astype(np.complex128), array[None]]
            if array.dtype.kind == "i" and name not in ("keys", "factor"):
                changes += [array - 10**6, array + 10**6]
            for change in changes:
                entries = [game, *parts]
                entries[position + 1] = part._replace(arrays=part.arrays | {name: change})
                with pytest.raises(ap.ArchiveError, match="damaged"):
                    type(evidence).from_journal(Journal(entries))
    with pytest.raises(ap.ArchiveError, match="damaged"):
        type(evidence).from_journal(Journal([game, *parts[:2]]))
