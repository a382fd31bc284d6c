"""Each exact route gives the values of brute force, for random models, tables and games."""

from itertools import count

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost
from properties.cases import Case
from properties.estimands import ORDERS, PAIRS, SEMIVALUES, random_estimand
from properties.models import TREES
from properties.seeds import over_seeds, pick
from table_truth import path_payoffs

import apportion as ap

DIAGONAL, EVERY = SEMIVALUES + PAIRS, SEMIVALUES + PAIRS + ORDERS
SCALES = ("raw", "prediction", "probability", "log-odds", "loss", "rank", "decision", "function")


def first_case(seed, names, suits):
    """A model without a pipeline, for which `suits` holds."""
    cases = (Case(seed + 1000 * len(names) * attempt, names) for attempt in count())
    return next(case for case in cases if not case.piped and suits(case))


@over_seeds(16)
def test_trees_by_background(seed):
    case = Case(seed, TREES, references=(1, 40)).varied()
    result = case.check(DIAGONAL)
    assert (result.manifest.estimator, result.manifest.notes) == ("tree", ())
    estimand, of_payoffs = random_estimand(case.rng, case.players, DIAGONAL)
    case.compare(result.reanalyze(estimand=estimand), of_payoffs)


@over_seeds(6)
def test_linear_models(seed):
    assert Case(seed, ["linear"]).varied().check(EVERY).manifest.estimator == "linear"


def gower(row, background):
    total = np.zeros(len(background))
    for name in background:
        ours, theirs = row[name].iloc[0], background[name]
        if not pd.api.types.is_numeric_dtype(theirs):
            total += theirs.notna() if pd.isna(ours) else theirs != ours
            continue
        ours, theirs = float(ours), theirs.astype(float)
        span = theirs.max() - theirs.min()
        gaps = ((theirs - ours).abs() / (span or np.nan)).fillna(1)
        total += gaps.mask((theirs == ours) | (theirs.isna() & np.isnan(ours)), 0)
    return np.asarray(total)


@over_seeds(9)
def test_neighbours(seed):
    case = Case(seed, references=(8, 30)).vary_target().vary_groups()
    case.options["absence"] = ap.Local(k := int(case.rng.integers(1, 6)))

    def neighbours(row):
        seen = np.float32 if case.container == "numpy float32" else case.rows.dtypes
        distances = gower(case.rows.iloc[[row]].astype(seen), case.background.astype(seen))
        return case.background[distances <= np.sort(distances)[k - 1] * (1 + 1e-12)], None

    case.references = neighbours
    assert case.check(DIAGONAL).manifest.estimator == case.family.route


@over_seeds(8)
def test_missing_values_as_absence(seed):
    names = ["xgboost", "lightgbm", "tree", "histograms"]
    case = first_case(seed, names, lambda case: case.takes_missing).vary_target().vary_groups()
    case.options |= {"absence": "missing", "background": None}
    whole = [name for name in case.rows if case.rows[name].dtype.kind in "ib"]
    case.rows = case.rows.astype(dict.fromkeys(whole, float))
    case.references = lambda row: (case.rows[:1].mask(np.ones((1, case.rows.shape[1]), bool)), None)
    case.check(DIAGONAL, estimator=pick(case.rng, "tree", "enumeration"))


@over_seeds(8)
def test_the_path_game_by_its_definition(seed):
    names = ["tree", "forest", "extra trees", "boosting"]
    case = first_case(
        seed,
        names,
        lambda case: (
            not case.classes and case.labels.ndim == 1 and case.rows.notna().all(axis=None)
        ),
    )
    case.vary_groups().options |= {"absence": "path", "background": None}
    trees = np.ravel(getattr(case.model, "estimators_", [case.model]))
    weight = getattr(case.model, "learning_rate", 1 / len(trees))
    rows = case.rows.to_numpy(dtype=float)
    games = [weight * sum(path_payoffs(tree, row, case.owner) for tree in trees) for row in rows]
    offsets = case.raw(case.rows)[:, 0] - np.array(games)[:, -1]
    case.games = lambda: games + offsets[:, None]
    case.check(DIAGONAL)


@over_seeds(9)
def test_the_path_game_by_each_boosters_own_values(seed):
    names = ["xgboost", "lightgbm", "catboost"]

    def suits(case):
        # CatBoost's values for its other trees are not those of the path game's definition.
        symmetric = case.model.get_params().get("grow_policy") not in ("Depthwise", "Lossguide")
        return symmetric and case.classes < 3 and case.labels.ndim == 1

    case = first_case(seed, names, suits)
    model, rows = case.model, case.convert(case.rows)
    if case.name == "xgboost":
        matrix = xgboost.DMatrix(rows, missing=model.missing, enable_categorical=True)
        theirs = model.get_booster().predict(matrix, pred_contribs=True)
    elif case.name == "lightgbm":
        theirs = model.predict(rows, pred_contrib=True)
    else:
        pool = catboost.Pool(rows, cat_features=model.get_cat_feature_indices())
        theirs = model.get_feature_importance(pool, type="ShapValues", thread_count=1)
    theirs = theirs.toarray() if hasattr(theirs, "toarray") else theirs
    result = ap.explain(model, rows, absence="path")
    np.testing.assert_allclose(np.c_[result.values, result.base_value], theirs, atol=1e-5)


@over_seeds(18)
def test_enumeration_on_any_scale(seed):
    """With "auto", mixtures are scored in the parsed model where the scale allows."""
    case = Case(seed).varied().vary_scale(*SCALES)
    result = case.check(EVERY, estimator=pick(case.rng, "auto", "enumeration"), budget="all")
    assert result.exact


@over_seeds(9)
def test_parsed_scoring_on_other_scales(seed):
    case = Case(seed).varied().vary_scale("probability", "log-odds", "loss")
    result = case.check(EVERY, budget="all")
    assert result.exact and not result.manifest.notes


@over_seeds(9)
def test_a_function_of_the_rows(seed):
    case = Case(seed).vary_groups().vary_background()
    model, dtypes = case.model, getattr(case.convert(case.rows), "dtypes", None)

    def function(table):
        assert type(table) is type(case.convert(case.rows))
        assert dtypes is None or list(table.dtypes) == list(dtypes)
        return model.predict(table)

    case.model = function
    case.output = lambda frame, row: model.predict(case.convert(frame))
    assert case.check(EVERY).exact


@over_seeds(8)
def test_enumerated_games(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 7))
    table = rng.normal(size=(2**n, *pick(rng, (), (3,)))) + pick(rng, 0, 1e6)
    estimand, of_payoffs = random_estimand(rng, n)
    result = ap.solve(lambda S: table[S @ 2 ** np.arange(n)], n, estimand=estimand)
    assert 2**n == result.manifest.evaluations
    np.testing.assert_allclose(result.values, of_payoffs(table), atol=1e-8)


def test_a_column_that_a_group_absorbed_is_not_taken_for_a_position():
    rows, game = np.eye(4), {"groups": {"both": [0, 2]}, "estimand": ap.Owen([[1, 2]])}
    with pytest.raises(ap.InputError, match="player 2 does not exist"):
        ap.explain(lambda table: table.prod(1), rows, background=rows + 1, **game)
