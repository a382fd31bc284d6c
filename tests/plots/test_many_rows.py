"""Force, decision, violin and beeswarm plots; labels, chosen players, cohorts and colours."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import to_hex
from matplotlib.dates import num2date
from matplotlib.patches import StepPatch

import apportion as ap

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "debt": RNG.normal(size=48),
        "age": RNG.integers(20, 70, 48),
        "home": RNG.choice(["own", "rent", "free"], 48),
        "since": pd.date_range("2021-03-01 06:00", periods=48, freq="9D", tz="Asia/Tokyo"),
    },
    index=[f"A-{k}" for k in range(48)],
)
HOME = {"own": -1.0, "rent": 2.0, "free": 0.5}
REGION = pd.Series(["north"] * 30 + ["south"] * 17 + ["isle"], TABLE.index, name="region")


def score(rows):
    home = rows.home.map(HOME).astype(float)
    return (
        rows.debt * rows.age / 40
        + home
        + rows.since.dt.month / 9
        + home * rows.debt * rows.age / 99
    )


@pytest.fixture(scope="module")
def result():
    return ap.explain(score, TABLE, background=TABLE[:6])


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def first(ax, kind):
    return next(each for each in ax.collections if isinstance(each, kind))


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
def test_a_force_plot_meets_at_the_prediction_and_nets_to_the_base_value(result, estimand):
    result = result.reanalyze(estimand=estimand)
    ax = result.plot.force(row=3, top=2)
    widths = np.array([bar.get_width() for bar in ax.patches])
    assert len(widths) == (4 if estimand == "banzhaf" else 3)
    assert widths.sum() == pytest.approx(result.prediction[3] - result.base_value[3])
    for bar in ax.patches:
        middle = bar.get_x() + bar.get_width() / 2
        assert (middle < result.prediction[3]) == (bar.get_width() > 0)


def test_a_force_plot_of_many_rows_stacks_every_value(result):
    steps = [
        patch.get_data() for patch in result.plot.force().patches if isinstance(patch, StepPatch)
    ]
    *areas, prediction, base = steps
    assert prediction.values == pytest.approx(np.sort(result.prediction))
    total = sum(area.values - area.baseline for area in areas)
    assert total == pytest.approx(prediction.values - base.values)


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
def test_each_path_of_a_decision_plot_ends_at_its_prediction(result, estimand):
    result = result.reanalyze(estimand=estimand)
    ax = result.plot.decision(players=["home", "debt"])
    paths = np.array(first(ax, LineCollection).get_segments())[..., 0]
    paths, order = paths[paths[:, -1].argsort()], result.prediction.argsort()
    assert paths[:, -1] == pytest.approx(result.prediction[order])
    assert paths[:, 0] == pytest.approx(result.base_value[order])
    assert paths[:, -1] - paths[:, -2] == pytest.approx(result.values[order, 2])
    assert labels(ax)[:3] == ["home", "debt", "2 other players"]
    assert sorted(legend(result[:3].plot.decision())) == ["A-0", "A-1", "A-2"]


def test_a_violin_spans_the_values_and_marks_their_median(result):
    ax, values = result.plot.violin(players="debt"), result.values[:, 0]
    x = np.concatenate([path.vertices[:, 0] for path in first(ax, PolyCollection).get_paths()])
    assert [x.min(), x.max()] == pytest.approx(
        [values.min(), values.max()], abs=np.ptp(values) / 99
    )
    assert first(ax, PathCollection).get_offsets()[0, 0] == pytest.approx(np.median(values))


def colours_by_key(ax):
    dots, key = (each for each in ax.collections if isinstance(each, PathCollection))
    names = [text.get_text() for text in ax.texts if text.get_gid() != "caption"]
    named = dict(zip(map(to_hex, key.get_facecolors()), names, strict=True))
    pairs = zip(dots.get_offsets()[:, 0], dots.get_facecolors(), strict=True)
    return names, {(x, named[to_hex(colour)]) for x, colour in pairs}


def test_a_beeswarms_categories_have_colours_and_a_key(result):
    names, dots = colours_by_key(result.plot.beeswarm(players="home"))
    assert names == ["own", "free", "rent"]
    assert dots == set(zip(result.values[:, 2], TABLE.home, strict=True))


def test_a_one_hot_group_is_shown_as_its_category():
    table = pd.get_dummies(TABLE[["debt", "home"]], prefix="", prefix_sep="")
    groups = {"home": ["own", "rent", "free"]}
    result = ap.explain(lambda t: t.debt + 2 * t.rent, table, background=table[:6], groups=groups)
    values = result.values[:, result.players.index("home")]
    _, dots = colours_by_key(result.plot.beeswarm(players="home"))
    assert dots == set(zip(values, TABLE.home, strict=True))
    assert f"home = {TABLE.home.iloc[0]}" in labels(result.plot.waterfall(row=0))


def test_a_row_is_found_by_its_label(result):
    ax = result.plot.waterfall(row="A-7", players=["since", "age"])
    assert labels(ax)[1:4] == [
        f"since = {TABLE.since.iloc[7]}",
        f"age = {TABLE.age.iloc[7]}",
        "2 other players",
    ]
    assert ax.patches[1].get_width() == pytest.approx(result.values[7, 1])


@pytest.mark.parametrize(
    ("index", "label"),
    [
        (pd.date_range("2024-01-01", periods=3), "2024-01-02"),
        (pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]), ("a", 2)),
    ],
)
def test_a_label_may_be_a_time_or_a_tuple_and_must_name_one_row(index, label):
    table = pd.DataFrame({"x": [1.0, 5.0, 9.0]}, index)
    result = ap.explain(lambda t: t.x, table, background=table[:1])
    assert result.plot.bar(row=label).patches[0].get_width() == 4
    with pytest.raises(ap.InputError, match=r"[23] rows have"):
        result.plot.bar(row=label[0] if isinstance(label, tuple) else "2024")


def test_cohorts_bars_are_their_importances(result):
    ax = result.plot.bar(by=REGION[::-1], players=["home", "debt"])
    assert legend(ax) == ["isle (1 row)", "north (30 rows)", "south (17 rows)"]
    sizes = pd.DataFrame(np.abs(result.values[:, [2, 0]])).groupby(REGION.to_numpy())
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(sizes.mean().values.ravel())
    north = [each for each in ax.collections if isinstance(each, LineCollection)][1]
    spans = [np.ptp(segment[:, 0]) for segment in north.get_segments()]
    assert spans == pytest.approx(2 * 1.96 * sizes.sem().loc["north"])


def test_each_cohort_has_its_own_line_and_block(result):
    ax = result.plot.beeswarm(by=REGION, players="debt")
    x, y = first(ax, PathCollection).get_offsets().T
    lines = np.abs(y[:, None] - ax.get_yticks()).argmin(1)
    assert labels(ax) == ["debt | isle", "north", "south"]
    assert sorted(x[lines == 2]) == sorted(result.values[30:47, 0])
    cells = result.plot.heatmap(by=REGION, players="debt").images[0].get_array()[0]
    assert list(cells[1:31]) == list(result.values[result.prediction[:30].argsort(), 0])


@pytest.mark.parametrize("plot", ["bar", "beeswarm", "violin", "heatmap", "force", "decision"])
def test_the_smallest_of_many_cohorts_are_merged(result, plot):
    ax = getattr(result.plot, plot)(by=np.arange(48) % 12)
    shown = [*labels(ax), *(label.get_text() for label in ax.get_xticklabels())]
    assert any("(others)" in text for text in shown + (legend(ax) if ax.get_legend() else []))


def test_times_get_a_time_axis_on_their_own_clock(result):
    ax = result.plot.dependence("since", color="black")
    x = first(ax, PathCollection).get_offsets()[:, 0]
    assert f"{num2date(x.min()):%Y-%m-%d %H}" == "2021-03-01 06"
    ax.figure.canvas.draw()
    assert "2022" in [label.get_text() for label in ax.get_xticklabels()]
    assert ax.get_xlabel() == "since (Asia/Tokyo)"


@pytest.mark.parametrize("option", ["color", "colour", "by"])
def test_a_series_that_is_no_column_colours_the_rows_with_its_labels(result, option):
    ax = result.plot.dependence("debt", **{option: REGION.sample(frac=1, random_state=0)})
    south = to_hex(ax.get_legend().legend_handles[2].get_color())
    dots = first(ax, PathCollection)
    chosen = [to_hex(colour) == south for colour in dots.get_facecolors()]
    assert legend(ax)[2].startswith("south")
    assert sorted(dots.get_offsets()[chosen, 0]) == sorted(TABLE.debt[30:47])


def test_colours_can_be_chosen(result):
    ax = result.plot.waterfall(row=0, color=("red", "green"))
    assert all(
        to_hex(bar.get_facecolor()) == ("#ff0000" if bar.get_width() > 0 else "#008000")
        for bar in ax.patches
    )
    assert {to_hex(bar.get_facecolor()) for bar in result.plot.bar(color="k").patches} == {
        "#000000"
    }
    dots = first(result.plot.beeswarm(players="debt", color="gray"), PathCollection)
    assert {"#000000", "#ffffff"} <= set(map(to_hex, dots.get_facecolors()))


@pytest.mark.parametrize("plot", ["bar", "beeswarm", "violin", "heatmap", "force", "decision"])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_constant_model_with_an_empty_column_is_drawn(plot, rows):
    table = pd.DataFrame({"a": np.arange(5.0), "b": np.nan})
    result = ap.explain(lambda t: np.full(len(t), 0.3), table[:rows], background=table)
    for ax in (getattr(result.plot, plot)(), result.plot.dependence("b")):
        ax.figure.canvas.draw()
        assert np.isfinite(ax.get_xlim()).all()
