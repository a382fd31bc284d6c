"""A result can be cut, joined, ranked and compared, and keeps its labels throughout."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from brute_force import semivalue
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from table_truth import mixed_table, numeric_table, payoffs

import apportion as ap

X, Y = numeric_table()
LIGHT = {"n_estimators": 8, "verbose": -1, "n_jobs": 1}
TREES = LGBMRegressor(**LIGHT).fit(X, Y)
CLASSES = LGBMClassifier(**LIGHT).fit(X, np.array(["a", "b", "c"])[np.digitize(Y, [-0.5, 0.5])])
WIDE = numeric_table(width=9)[0]
BACKGROUND = X[200:215]


def curved(table):
    return np.tanh(table.sum(axis=1)) + table.x0 * table.x1


ROUTES = {
    "tree": (TREES, X, {}),
    "classes": (CLASSES, X, {}),
    "path": (TREES, X, {"absence": "path", "background": None}),
    "neighbours": (TREES, X, {"absence": ap.Local(3)}),
    "linear": (LinearRegression().fit(X, Y), X, {}),
    "enumeration": (curved, X, {}),
    "per-draw": (curved, WIDE, {"budget": 60}),
    "sampler": (curved, WIDE, {"budget": 60, "estimator": "surrogate"}),
    "conditional": (curved, X, {"absence": ap.Conditional("gaussian"), "tolerance": 0.3}),
}


def explained(route, rows=slice(8)):
    model, table, options = ROUTES[route]
    return ap.explain(model, table[rows], **{"background": table[200:240]} | options)


def assert_same(one, other, rows=slice(None)):
    for name in ("values", "stderr", "fit_stderr", "base_value", "prediction"):
        np.testing.assert_allclose(getattr(one, name), getattr(other, name)[rows], atol=1e-9)
    assert one.index.equals(other.index[rows])
    pd.testing.assert_frame_equal(one.data, other.data.iloc[rows], check_index_type=False)


@pytest.mark.parametrize("route", ROUTES)
def test_a_selection_is_saved_and_reanalysed_like_the_whole(route, tmp_path):
    result, rows = explained(route), [5, 1, 5, 2]
    assert_same(result[rows], result, rows)
    result[rows].save(tmp_path / "part")
    part = ap.load(tmp_path / "part")
    assert_same(part, result, rows)
    assert_same(part.reanalyze(estimand="banzhaf"), result.reanalyze(estimand="banzhaf"), rows)


@pytest.mark.parametrize("route", ROUTES)
def test_joined_rows_are_saved_cut_and_reanalysed_like_their_parts(route, tmp_path):
    parts = [explained(route, slice(start, start + 3)) for start in (0, 3, 6)]
    ap.concat([ap.concat(parts[:2])[::-1][::-1], parts[2]]).save(tmp_path / "joined")
    joined = ap.load(tmp_path / "joined")
    assert joined.index.tolist() == list(range(9)) and "3 results" in joined.statement()
    again = joined[[7, 4]].reanalyze(estimand="banzhaf")
    assert_same(again[0], parts[2].reanalyze(estimand="banzhaf"), [1])
    assert_same(again[1], parts[1].reanalyze(estimand="banzhaf"), [1])


def test_folds_may_differ_in_model_background_and_route():
    other = LGBMRegressor(**LIGHT).fit(X[::2], Y[::2])
    first = ap.explain(TREES, X[:2], background=BACKGROUND)
    joined = ap.concat([first, ap.explain(other, X[2:4], background=X[:9])])
    assert "2 results, different models, 2 backgrounds" in joined.statement()
    assert ap.concat([first, first]).manifest.joined == "2 results"
    sampled = ap.explain(TREES, X[2:4], background=BACKGROUND, estimator="per-draw", budget=20)
    joined = ap.concat([first, sampled])
    assert (joined.exact, joined.manifest.estimator) == (False, "tree, per-draw")
    assert_same(joined.reanalyze(), joined)
    assert joined.plot.beeswarm() and joined[3].plot.waterfall()


def test_joined_categories_keep_their_labels():
    table = mixed_table(dtype=object)[0]
    parts = [table[table.shop == name][:2] for name in ("s03", "s01")]
    joined = ap.concat(ap.explain(lambda t: t.x0, part, background=part) for part in parts)
    assert joined.data.shop.tolist() == ["s03", "s03", "s01", "s01"]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"estimand": "banzhaf"}, "estimand"),
        ({"absence": "mean"}, "absence"),
        ({"scale": "rank"}, "scale"),
        ({"groups": {"pair": ["x0", "x1"]}}, "players"),
    ],
)
@pytest.mark.parametrize("combine", [lambda *both: ap.concat(both), ap.drift])
def test_another_question_is_refused(options, name, combine):
    with pytest.raises(ap.InputError, match=f"same {name}"):
        combine(explained("tree"), ap.explain(TREES, X[:2], background=X[200:240], **options))


def test_keys():
    result = ap.explain(TREES, X[:6].set_axis(list("abcdef")), background=BACKGROUND)
    mask = pd.Series([True, False, False, False, False, True], list("fedcba"))
    selections = {
        "f": [result[-1], result[np.int64(5)], result.loc["f"]],
        "bc": [result[1:3], result.loc["b":"c"], result.loc[["b", "c"]]],
        "af": [result[mask], result.loc[mask], result[mask.to_numpy()], result[[0, 5]]],
    }
    for labels, parts in selections.items():
        assert ["".join(part.index) for part in parts] == [labels] * len(parts)
    assert [len(row) for row in result] == [1] * len(result)
    for key, message in [
        ("x0", "to_wide"),
        ((0, 1), "positions"),
        (6, "no row 6"),
        ([True], "1 entries for 6"),
        (slice(0), "No row"),
    ]:
        with pytest.raises(ap.InputError, match=message):
            result[key]
    with pytest.raises(KeyError, match="No row has the label 'z'"):
        result.loc["z"]


def test_a_selection_does_not_replace_the_archive_of_the_whole(tmp_path):
    result = explained("tree")
    result.save(tmp_path / "run")
    with pytest.raises(ap.ArchiveError, match="another game"):
        result[:2].save(tmp_path / "run")


def test_sparse_rows_are_cut_and_joined():
    table = scipy.sparse.random(30, 200_000, 1e-4, "csr", random_state=0)
    model = LinearRegression().fit(table, np.arange(30))
    result = ap.explain(model, table[:25], background=table)
    joined = ap.concat([result[3], result[1]])
    np.testing.assert_array_equal(joined.data, table[[3, 1]].toarray())


HOURS = pd.date_range("2024-03-30 22:00", periods=4, freq="2h")


@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_arrays([list("aabb"), HOURS], names=["shop", None]),
        HOURS.tz_localize("UTC").tz_convert("Europe/Paris").rename("time"),
        pd.period_range("2024-01", periods=4, freq="M"),
        pd.Index([date(2024, 1, day) for day in range(1, 5)]),
        pd.CategoricalIndex(list("xyxz"), name=3),
        pd.interval_range(0, 4),
        pd.Index([2**60 + i for i in range(4)]),
    ],
)
def test_labels_survive(index, tmp_path):
    result = ap.explain(TREES, X[:4].set_axis(index), background=BACKGROUND)
    ap.concat([result[:1], result[1:]]).save(tmp_path / "run")
    for each in (result, ap.load(tmp_path / "run")):
        own = each.to_wide().index
        assert own.equals(index) and (type(own), own.names) == (type(index), index.names)
        assert each.to_frame().row.tolist()[::5] == index.tolist()
        assert set(each.reasons().row) <= set(index)
        assert each.loc[[index[1]]].index.tolist() == [index[1]]


def test_times_stay_times(tmp_path):
    opened = HOURS.tz_localize("Asia/Tokyo").insert(1, pd.NaT)
    table = pd.DataFrame({"opened": opened, "wait": pd.to_timedelta(range(5), "D")})
    ap.explain(lambda t: t.wait.dt.days, table[:3], background=table).save(tmp_path / "run")
    pd.testing.assert_frame_equal(ap.load(tmp_path / "run").data, table[:3], check_dtype=False)
    assert ap.load(tmp_path / "run").data.opened.dt.tz is not None


def test_wide_frames():
    result = explained("classes")
    np.testing.assert_array_equal(result.to_wide()["b"], result.values[..., 1])
    complete = result.to_wide(output="c", complete=True)
    assert list(complete) == [*X, "base_value", "prediction"]
    np.testing.assert_allclose(complete.iloc[:, :-1].sum(axis=1), complete.prediction)
    pairs = explained("tree").reanalyze(estimand="shapley-interactions")
    np.testing.assert_array_equal(pairs.to_wide()["x0 x x2"], pairs.values[:, 6])
    sampled = explained("per-draw")
    np.testing.assert_array_equal(sampled.to_wide(of="stderr"), sampled.stderr)
    with pytest.raises(ap.InputError, match="'a', 'b', 'c'"):
        result.to_wide(output="d")


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
def test_reasons_are_the_strongest_that_push_that_way(direction, sign):
    result = explained("classes", slice(40))
    frame = result.reasons(top=3, direction=direction)
    assert frame.settled.all() and frame.rival.isna().all()
    for (row, output), lines in frame.groupby(["row", "output"]):
        values = result.to_wide(output=output).loc[row]
        expected = (sign * values)[sign * values > 0].nlargest(3)
        assert lines.player.tolist() == expected.index.tolist()
        assert lines["rank"].tolist() == [1, 2, 3][: len(lines)]
        np.testing.assert_array_equal(lines.value, values[expected.index])
    assert len(frame) == (sign * result.values > 0).sum(1).clip(max=3).sum()


def additive(*values):
    row = pd.DataFrame([values], columns=list("abcde")[: len(values)], dtype=float)
    return ap.explain(lambda t: t.sum(axis=1), row, background=0 * row)


def test_a_code_is_given_once_and_a_tie_is_not_settled():
    frame = additive(5, 4, 3, 2, 0).reasons(top=5, codes={"a": "R1", "b": "R1", "c": "R2"})
    assert (frame.code.tolist(), frame.player.tolist()) == (["R1", "R2", "d"], ["a", "c", "d"])
    frame = additive(5, 3, 3).reasons(top=2)
    assert (frame.settled.tolist(), frame.rival[1] in "bc") == ([True, False], True)
    assert additive(-1, -2).reasons().empty
    for options in ({"codes": {"z": 1}}, {"codes": ["R1"]}, {"top": 0}, {"direction": "low"}):
        with pytest.raises(ap.InputError):
            additive(1, 2).reasons(**options)


def test_a_settled_reason_is_a_true_one():
    options = {"background": WIDE[200:210]}
    sampled = ap.explain(curved, WIDE[:100], budget=40, **options).reasons(top=2)
    exact = ap.explain(curved, WIDE[:100], **options).reasons(top=2)
    is_true = sampled.set_index(["row", "player"]).index.isin(
        exact.set_index(["row", "player"]).index
    )
    assert 0.3 < sampled.settled.mean() < 0.95
    assert is_true[sampled.settled].mean() > 0.98 > is_true[~sampled.settled].mean()


def test_cohorts():
    table = mixed_table()[0][:60].rename_axis("id")
    result = ap.explain(lambda t: t.x0 * t.visits, table, background=table[:5])
    sizes = result.to_wide().abs().groupby(table.plan)
    for by in ("plan", table.plan[::-1], table.plan.to_numpy()):
        frame = result.importance(by=by).query("player == 'x0'").set_index("cohort")
        np.testing.assert_allclose(frame.importance, sizes.mean().x0)
        np.testing.assert_allclose(frame["stderr"], sizes.sem().x0)
        assert frame.rows.tolist() == sizes.size().tolist()
    counts = result.cohorts("x2").value_counts()
    assert (len(counts), counts["missing"]) == (5, table.x2.isna().sum())
    assert len(result.cohorts("id").categories) == 60
    for by, message in (("height", "names no column"), ([1, 2], "60 rows")):
        with pytest.raises(ap.InputError, match=message):
            result.importance(by=by)


def test_drift_is_welchs_test_and_adds_up():
    explainer = ap.Explainer(TREES, background=BACKGROUND)
    before, after = explainer(X[:150]), explainer(X[150:].assign(x0=X.x0 + 1))
    moved = ap.drift(before, after)
    frame = moved.to_frame().set_index("player")
    assert frame.change.sum() == pytest.approx(after.prediction.mean() - before.prediction.mean())
    expected = stats.ttest_ind(after.values, before.values, equal_var=False).pvalue
    np.testing.assert_allclose(frame.p_value[X.columns], expected)
    assert frame.index[frame.significant].tolist() == ["x0"] and "x0 *" in str(moved)
    other = ap.explain(LGBMRegressor(**LIGHT).fit(X, -Y), X[:9], background=BACKGROUND)
    assert "models differ" in str(ap.drift(before, other)) and "models" not in str(moved)
    with pytest.raises(ap.InputError, match="different backgrounds"):
        ap.drift(before, ap.explain(TREES, X[:5], background=X[:9]))


def test_drift_rarely_cries_wolf():
    rng = np.random.default_rng(0)
    table = rng.exponential(size=(6000, 8))
    result = ap.explain(LinearRegression().fit(table, table.sum(1)), table, background=table[:9])
    halves = (np.split(rng.permutation(6000)[:200], 2) for _ in range(150))
    alarms = [ap.drift(result[a], result[b]).to_frame().significant.any() for a, b in halves]
    assert np.mean(alarms) < 0.1


@pytest.mark.parametrize("classifies", [False, True])
def test_sage_is_the_loss_of_the_mean_prediction(classifies):
    y, weights = (Y > 0) * 1 if classifies else Y, np.arange(15.0)
    model = LogisticRegression().fit(X, y) if classifies else TREES
    background = ap.Background(BACKGROUND, weights)
    result = ap.explain(model, X[:4], background=background, scale="loss-of-mean", y=y[:4])

    def losses(row):
        if not classifies:
            return (payoffs(model.predict, X[row : row + 1], BACKGROUND, weights) - y[row]) ** 2
        return -np.log(
            payoffs(model.predict_proba, X[row : row + 1], BACKGROUND, weights)[:, y[row]]
        )

    expected = np.array([semivalue(losses(row)) for row in range(4)])
    np.testing.assert_allclose(result.values, expected, atol=1e-9)
    frame = result.sage().set_index("player")
    np.testing.assert_allclose(frame.sage[X.columns], -expected.mean(0), atol=1e-9)
    assert set(frame.quantity) == {"loss of the mean prediction"}


def test_sampled_sage_covers_the_enumerated():
    options = {"background": WIDE[200:210], "scale": "loss-of-mean", "y": Y[:20]}
    exact, sampled = (ap.explain(curved, WIDE[:20], budget=b, **options) for b in ("all", 200))
    assert exact.exact and not sampled.exact
    assert (np.abs(sampled.values - exact.values) <= 1.96 * sampled.stderr).mean() > 0.88
    with pytest.raises(ap.InputError, match="only estimates the mean"):
        ap.explain(curved, WIDE[:20], absence="conditional", **options)


@pytest.mark.parametrize(
    ("index", "stored"),
    [
        (pd.Index(pd.cut([1, 2, 4], [0, 2, 3])), [pd.Interval(0, 2), pd.Interval(0, 2), None]),
        (pd.Index(["a", None, "b"], dtype=object), ["a", None, "b"]),
        (pd.Index([2**70, 1, 2]), [str(2**70), "1", "2"]),
        (pd.CategoricalIndex([1, "a", 1]), ["1", "a", "1"]),
    ],
)
def test_odd_labels_are_saved(index, stored, tmp_path):
    ap.explain(curved, X[:3].set_axis(index), background=BACKGROUND).save(tmp_path / "run")
    assert [None if pd.isna(x) else x for x in ap.load(tmp_path / "run").index] == stored


def test_odd_keys():
    result = explained("linear")
    assert result[(X.x0 > 0).astype(object)].index.equals(X[:8].query("x0 > 0").index)
    assert result[::-3].index.tolist() == [7, 4, 1]
    for key in (X[:8] > 0, slice("a", "b")):
        with pytest.raises(ap.InputError, match=r"result.loc\[label\]"):
            result[key]


def test_a_column_that_is_mostly_zero_has_two_cohorts():
    rows = pd.DataFrame({"gain": np.r_[np.zeros(80), 1:21]})
    cohorts = ap.explain(lambda t: t.gain, rows, background=rows[:1]).cohorts("gain")
    assert cohorts.value_counts().to_dict() == {"0": 80, "1 to 20": 20}


def test_folds_are_joined_whatever_their_conditional_models_chose(tmp_path):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(200, 2))
    bent = np.c_[normal[:, 0], normal[:, 0] ** 2 + normal[:, 1] / 10]
    folds = [
        ap.explain(lambda t: t.sum(axis=1), own[:2], background=own, absence="conditional")
        for own in (normal, bent)
    ]
    methods = [fold.manifest.absence_parameters["method"] for fold in folds]
    assert methods[0] != methods[1]
    ap.concat(folds).save(tmp_path / "run")
    joined = ap.concat([ap.load(tmp_path / "run"), folds[0]])
    assert f"method={methods[0]} or {methods[1]})" in joined.statement()
    expected = [fold.reanalyze(estimand="banzhaf").fit_stderr for fold in (*folds, folds[0])]
    np.testing.assert_allclose(joined.reanalyze(estimand="banzhaf").fit_stderr, np.vstack(expected))
    named = ap.explain(lambda t: t[:, 0], normal[:2], background=normal, absence=ap.Local(9))
    with pytest.raises(ap.InputError, match="same absence"):
        ap.concat([folds[0], named])


def test_ordered_categories_keep_their_order(tmp_path):
    grades = pd.Categorical(["high", "low", "mid", None], ["low", "mid", "high"], ordered=True)
    rows = X[:4].assign(grade=grades)
    result = ap.explain(lambda t: t.x0, rows, background=rows)
    result[:2].save(tmp_path / "run")
    joined = ap.concat([ap.load(tmp_path / "run"), result[2:]])
    pd.testing.assert_series_equal(joined.data.grade, rows.grade, check_index_type=False)
    assert joined.cohorts("grade").categories.tolist() == ["low", "mid", "high", "missing"]
