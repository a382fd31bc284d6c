"""The kernels check no bounds, so damage must be refused before they run, or change no value."""

import copy
import re
from contextlib import suppress

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from table_truth import numeric_table
from xgboost import XGBRegressor

import apportion as ap
from apportion.errors import ArchiveError, ModelError
from apportion.estimators.journal import Journal
from apportion.models.ubjson import from_ubjson

ROUNDS = 100
X, Y = numeric_table(400, 4)
WITH_LEVELS = X.assign(kind=np.arange(400) % 40).astype({"kind": "category"})
BY_LEVEL = Y + 3 * np.sin(np.arange(400) % 40)
ODD_INTEGERS = [-(2**31), -2, -1, 0, 1, 2, 3, 7, 64, 10**6, 2**31 - 1]
ODD_FLOATS = [np.nan, np.inf, -np.inf, -1.0, 1e30]


def refusals(model, damage):
    """Only what the readers see is damaged, so the model's own output is the truth."""
    rng, count = np.random.default_rng(0), 0

    def values():
        options = {"background": WITH_LEVELS[::4], "estimator": "tree"}
        return ap.explain(model, WITH_LEVELS[:100], **options).values

    expected = values()
    for _ in range(ROUNDS):
        with pytest.MonkeyPatch.context() as patch:
            damage(patch, rng)
            try:
                np.testing.assert_allclose(values(), expected, atol=0.02)
            except ModelError:
                count += 1
    return count


def damaged_bytes(data, rng):
    data, at = bytearray(data), rng.integers(len(data))
    match rng.integers(4):
        case 0:
            data[at] = rng.integers(256)
        case 1:
            data[at] = rng.choice(list(b"{}[$#SLl\xff\x7f\x00"))
        case 2:
            del data[at : at + rng.choice([1, 4, len(data)])]
        case _:
            data[at : at + 4] = int(rng.choice(ODD_INTEGERS)).to_bytes(4, signed=True)
    return data


@pytest.mark.filterwarnings("ignore:invalid value")
def test_damaged_xgboost_bytes():
    model = XGBRegressor(n_estimators=3, max_depth=4, enable_categorical=True, n_jobs=1)
    booster = model.fit(WITH_LEVELS, BY_LEVEL).get_booster()
    whole = booster.save_raw("ubj")

    def damage(patch, rng):
        patch.setattr(booster, "save_raw", lambda form: damaged_bytes(whole, rng))

    assert refusals(model, damage) > ROUNDS // 3


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"{",
        b"[#L" + b"\x7f" * 8,
        b"[$d#L" + b"\xff" * 8,
        b"SL" + b"\xff" * 8,
        b"TT",
        (b"[#L" + (1).to_bytes(8)) * 5000 + b"T",
    ],
    ids=lambda text: repr(text[:6]),
)
def test_malformed_ubjson(text):
    with pytest.raises(ValueError, match="malformed"):
        from_ubjson(text)


def test_damaged_lightgbm_text():
    model = LGBMRegressor(n_estimators=3, num_leaves=8, min_data_per_group=5, verbose=-1, n_jobs=1)
    booster = model.fit(WITH_LEVELS, BY_LEVEL).booster_
    write = booster.model_to_string
    whole = write()
    numbers = list(re.finditer(r"(?<=[= ])-?\d\S*", whole[: whole.index("end of trees")]))

    def damage(patch, rng):
        number = numbers[rng.integers(len(numbers))]
        odd = rng.choice([*map(str, ODD_INTEGERS + ODD_FLOATS), "", "1 1", "9" * 30])
        text = whole[: number.start()] + odd + whole[number.end() :]
        patch.setattr(booster, "model_to_string", lambda **first: write(**first) if first else text)

    assert refusals(model, damage) > ROUNDS // 4


def with_odd_entry(array, rng):
    array = array.copy()
    odd = np.array(rng.choice(ODD_FLOATS if array.dtype.kind == "f" else ODD_INTEGERS))
    array.flat[rng.integers(array.size)] = odd.astype(array.dtype)
    return array


def test_damaged_scikit_learn_nodes():
    from apportion.models.sklearn import estimators as sklearn

    model = HistGradientBoostingRegressor(max_iter=3, max_leaf_nodes=8).fit(WITH_LEVELS, BY_LEVEL)
    read = sklearn.read_trees

    def damage(patch, rng):
        broken = copy.deepcopy(model)
        nodes = broken._predictors[rng.integers(3)][0].nodes
        field = rng.choice(["left", "right", "is_leaf", "feature_idx", "bitset_idx", "value"])
        nodes[field] = with_odd_entry(nodes[field], rng)
        patch.setattr(sklearn, "read_trees", lambda model: read(broken))

    assert refusals(model, damage) > ROUNDS // 4


def test_covers_that_are_no_weights_close_the_path_game():
    model = RandomForestRegressor(1, max_depth=3, random_state=0).fit(X, Y)
    model.estimators_[0].tree_.weighted_n_node_samples[1] = -1
    with pytest.raises(ModelError, match="covers"):
        ap.explain(model, X[:2], absence="path")


def damaged_entries(entries, rng):
    entries, which = list(entries), rng.integers(len(entries))
    arrays = dict(entries[which].arrays)
    name = rng.choice(list(arrays))
    match rng.integers(8):
        case 0:
            del arrays[name]
        case 1:
            arrays[name] = np.atleast_1d(arrays[name])[:-1]
        case 2:
            arrays[name] = arrays[name].astype(rng.choice(["f4", "i2", "U3", ">i8", "c16"]))
        case 3:
            arrays[name] = arrays[name][None]
        case _ if name not in ("rows", "references", "threshold", "words", "missing_left"):
            arrays[name] = with_odd_entry(np.asarray(arrays[name]), rng)
    entries[which] = entries[which]._replace(arrays=arrays)
    return entries


@pytest.mark.parametrize(
    "game",
    [
        {"absence": "path"},
        {"background": WITH_LEVELS[:50]},
        {"background": WITH_LEVELS[:50], "absence": ap.Local(3)},
    ],
    ids=["path", "interventional", "local"],
)
def test_damaged_stored_trees(game):
    model = LGBMRegressor(n_estimators=3, num_leaves=8, min_data_per_group=5, verbose=-1)
    result = ap.explain(model.fit(WITH_LEVELS, BY_LEVEL), WITH_LEVELS[:40], **game)
    rng, opened = np.random.default_rng(1), 0
    for _ in range(4 * ROUNDS):
        journal = Journal(damaged_entries(result.evidence.entries(), rng))
        with suppress(ArchiveError):
            evidence = type(result.evidence).from_journal(journal)
            values = evidence.solve(ap.Shapley(), None, result.manifest).values
            np.testing.assert_allclose(values.sum(1)[:, 0], result.values.sum(1), atol=1e-9)
            opened += 1
    assert 0 < opened < 2 * ROUNDS


def test_damaged_linear_terms():
    result = ap.explain(Ridge().fit(X, Y), X[:3], background=X)
    rng, opened = np.random.default_rng(2), 0
    for _ in range(ROUNDS):
        journal = Journal(damaged_entries(result.evidence.entries(), rng))
        with suppress(ArchiveError):  # one finite number for another is left to the checksums
            evidence = type(result.evidence).from_journal(journal)
            values = evidence.solve(ap.Shapley(), None, result.manifest).values
            assert values.shape == (3, 4, 1) and np.isfinite(values).all()
            opened += 1
    assert opened < ROUNDS // 3
