"""Each figure draws the result's numbers, under its question, inside its frame."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection, PathCollection
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

import apportion as ap

# As a formula, the first would fail to parse.
NAMES = ["$5^ to $10_", "_" + "a long name " * 9, *(f"c{i}" for i in range(98))]
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(60, 100)), columns=NAMES, index=range(100, 160))
TARGET = TABLE.iloc[:, 0] * TABLE.iloc[:, 1] + TABLE.iloc[:, :3].sum(axis=1)


def game(coalitions):
    together = coalitions[:, :3].all(1)
    return np.tanh(coalitions @ np.linspace(-1, 1.5, coalitions.shape[1])) + together


@pytest.fixture(scope="module")
def results():
    forest = RandomForestRegressor(5, max_depth=4, random_state=0).fit(TABLE, TARGET)
    mixed = TABLE.iloc[:, :9].assign(kind=list("ab$$cd" * 10), c1=TABLE.c1.mask(TABLE.c1 > 1))

    def opaque(table):
        return np.tanh(table.iloc[:, :9].sum(axis=1)) + (table.kind == "a")

    def talk(prompts):
        return [[("good" in p) - ("bad" in p), len(p) / 9] for p in prompts]

    return {
        "wide": ap.explain(forest, TABLE, background=TABLE[:20]),
        "pairs": ap.explain(forest, TABLE[:2], absence="path", estimand="shapley-interactions"),
        "drawn": ap.explain(opaque, mixed[:20], background=mixed[:8], budget=64),
        "game": ap.solve(game, NAMES[:10], budget=120, estimator="regression"),
        "prompt": ap.explain_prompt(talk, "A good $x^$ one. " + "So bad " * 30 + "\n" + "z" * 200),
    }


def caption(ax):
    (text,) = (child for child in ax.texts if child.get_gid() == "caption")
    return " ".join(text.get_text().split())


def assert_fits(ax):
    ax.figure.canvas.draw()
    drawn, frame = ax.get_tightbbox(), ax.figure.bbox.padded(2)
    assert frame.contains(*drawn.min) and frame.contains(*drawn.max)
    (text,) = (child for child in ax.texts if child.get_gid() == "caption")
    above = ax.xaxis.get_tightbbox() if ax.axison else ax.bbox
    assert text.get_window_extent().y1 < above.y0
    assert all(frame.contains(*each.get_window_extent().min) for each in ax.texts)
    assert all(frame.contains(*each.get_window_extent().max) for each in ax.texts)


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(
    ("name", "plot", "options"),
    [
        ("wide", "bar", {}),
        ("wide", "waterfall", {"row": -1}),
        ("wide", "beeswarm", {}),
        ("wide", "heatmap", {}),
        ("wide", "violin", {"by": np.arange(60) % 3}),
        ("wide", "force", {"row": 0}),
        ("wide", "force", {}),
        ("wide", "decision", {}),
        ("wide", "dependence", {"player": NAMES[0], "colour": NAMES[1]}),
        ("wide", "deletion", {"row": 0}),
        ("pairs", "interactions", {"row": 0}),
        ("pairs", "interactions", {"top": 20}),
        ("pairs", "beeswarm", {}),
        ("drawn", "beeswarm", {}),
        ("drawn", "heatmap", {"by": "kind"}),
        ("drawn", "violin", {}),
        ("drawn", "bar", {"by": "kind"}),
        ("drawn", "force", {"row": 0}),
        ("drawn", "force", {"by": "kind"}),
        ("drawn", "decision", {"by": "kind"}),
        ("drawn", "dependence", {"player": "kind", "colour": "c1"}),
        ("drawn", "dependence", {"player": "c1", "colour": "kind"}),
        ("game", "bar", {}),
        ("game", "waterfall", {"top": 3}),
        ("game", "convergence", {}),
        ("game", "force", {}),
        ("game", "decision", {}),
        ("prompt", "bar", {}),
        ("prompt", "conversation", {"output": 0}),
        ("prompt", "token_map", {}),
    ],
)
def test_a_figure_states_its_question_and_fits(results, name, plot, options):
    result = results[name]
    ax = getattr(result.plot, plot)(**options)
    assert caption(ax).startswith(result.statement())
    assert ("standard error" in caption(ax)) == (not result.exact or plot == "deletion")
    assert_fits(ax)


@pytest.mark.parametrize(
    "change",
    [
        lambda ax: ax.set_title("A title\nof two lines"),
        lambda ax: ax.set_ylabel("A label\nof two lines", fontsize=20),
        lambda ax: ax.figure.set_size_inches(9, 4),
        lambda ax: ax.figure.colorbar(ax.scatter([0], [0], c=[1]), ax=ax),
        lambda ax: ax.figure.add_axes((0.7, 0.3, 0.2, 0.2)),
        lambda ax: ax.figure.savefig(io.BytesIO(), format="svg", bbox_inches="tight"),
    ],
)
def test_a_figure_still_fits_after_the_user_changes_it(results, change):
    ax = results["wide"].plot.bar()
    ax.figure.canvas.draw()
    change(ax)
    assert_fits(ax)


def test_bars_and_their_errors(results):
    result, own = results["game"], pyplot.subplots(1, 2)[1][1]
    assert result.plot.bar(top=4, ax=own) is own
    order = np.argsort(-np.abs(result.values))[:4]
    assert [bar.get_width() for bar in own.patches] == pytest.approx(result.values[order])
    (errors,) = (c for c in own.collections if isinstance(c, LineCollection))
    spans = [np.ptp(segment[:, 0]) for segment in errors.get_segments()]
    assert spans == pytest.approx(2 * 1.96 * result.stderr[order])
    assert "4 of 10" in caption(own)


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
def test_a_waterfall_ends_at_the_prediction_and_shows_any_gap(estimand):
    result = ap.solve(game, 6, estimand=estimand)
    ax = result.plot.waterfall(top=3)
    first, last = ax.patches[0], ax.patches[-1]
    assert first.get_x() == pytest.approx(result.base_value)
    assert last.get_x() + last.get_width() == pytest.approx(result.prediction)
    assert labels(ax)[-2].startswith("gap" if estimand == "banzhaf" else "3 other")


def test_a_row_is_named_with_its_entries(results):
    ax = results["wide"].plot.bar(row=2, top=100)
    assert f"c0 = {TABLE.c0.iloc[2]:.4g}" in labels(ax) and "row: 102" in caption(ax)


def test_dots_and_cells_are_the_values(results):
    wide, pairs = results["wide"], results["pairs"]
    (dots,) = (c for c in wide.plot.dependence("c0").collections if isinstance(c, PathCollection))
    assert set(map(tuple, dots.get_offsets())) == set(zip(TABLE.c0, wide.values[:, 2], strict=True))
    strongest = np.abs(wide.values).mean(0).argmax()
    cells = wide.plot.heatmap().images[0].get_array()[0]
    assert sorted(cells) == sorted(wide.values[:, strongest])
    ax = pairs.plot.interactions(top=2)
    first, second = sorted(NAMES.index(n) if n in NAMES else 1 for n in labels(ax))
    term = pairs.terms.index((NAMES[first], NAMES[second]))
    assert ax.images[0].get_array()[0, 1] == pytest.approx(np.abs(pairs.values[:, term]).mean())


@pytest.mark.parametrize("kind", ["forest", "linear", "function"])
def test_a_deletion_curve_is_the_model_on_mixed_rows(kind):
    table = TABLE.iloc[:, :4]
    model = RandomForestRegressor(5, random_state=0) if kind != "linear" else LinearRegression()
    model.fit(table, TARGET)
    result = ap.explain(model.predict if kind == "function" else model, table[:3], background=table)
    mixed, expected = table.iloc[[1] * 60].set_axis(table.index), [result.prediction[1]]
    for column in table.columns[np.argsort(-result.values[1])]:
        mixed[column] = table[column]
        expected.append(model.predict(mixed).mean())
    assert result.plot.deletion(row=1).lines[0].get_ydata() == pytest.approx(expected)


def test_convergence_ends_at_the_result_and_takes_other_runs(results):
    result = results["game"]
    line = result.plot.convergence(top=1).lines[0]
    assert line.get_xdata()[-1] == 120 and len(line.get_xdata()) > 4
    assert abs(line.get_ydata()[-1]) == np.abs(result.values).max()
    smaller = ap.solve(game, NAMES[:10], budget=60, estimator="regression")
    assert list(result.plot.convergence([smaller]).lines[0].get_xdata()) == [60, 120]
    with pytest.raises(ap.InputError, match=r"ap\.compare"):
        result.plot.convergence([ap.solve(game, NAMES[:10], estimand="banzhaf")])


@pytest.mark.parametrize(
    ("name", "plot", "options", "message"),
    [
        ("wide", "waterfall", {}, "Pass row="),
        ("wide", "bar", {"row": 60}, "from 0 to 59"),
        ("wide", "bar", {"top": 0}, "top must"),
        ("wide", "bar", {"output": 1}, "one output"),
        ("wide", "interactions", {}, "shapley-interactions"),
        ("wide", "convergence", {"row": 0}, "exact"),
        ("wide", "conversation", {}, "shows a prompt"),
        ("wide", "dependence", {"player": "nobody"}, "Unknown player"),
        ("wide", "dependence", {"player": "c0", "color": "nothing"}, "color= is 'nothing'"),
        ("wide", "dependence", {"player": "c0", "color": [1, 2]}, "60 rows"),
        ("wide", "dependence", {"player": "c0", "color": "c1", "by": "c2"}, "only one"),
        ("wide", "bar", {"row": 102}, r"result.loc\[102\]"),
        ("wide", "bar", {"row": "A-1"}, "No rows have the label"),
        ("wide", "bar", {"row": [0, 1]}, "one row"),
        ("wide", "bar", {"row": 0, "by": "c0"}, "row= or by="),
        ("wide", "bar", {"players": []}, "empty"),
        ("wide", "bar", {"players": ["C0"]}, "Did you mean 'c0'"),
        ("wide", "bar", {"color": "no colour"}, "color="),
        ("wide", "beeswarm", {"color": "red"}, "colormap"),
        ("wide", "force", {"top": 7}, "6 colours"),
        ("wide", "force", {"row": 0, "by": "c0"}, "has one"),
        ("game", "bar", {"by": "c0"}, "rows of a table"),
        ("game", "beeswarm", {}, "rows of a table"),
        ("game", "deletion", {}, "not sampled"),
        ("prompt", "waterfall", {}, "Pass output="),
    ],
)
def test_a_refusal_names_the_remedy_and_leaves_no_figure(results, name, plot, options, message):
    with pytest.raises(ap.ApportionError, match=message):
        getattr(results[name].plot, plot)(**options)
    assert not pyplot.get_fignums()


def test_notebooks_get_the_question_as_html(results):
    for result in results.values():
        assert result.statement() in result._repr_html_()
