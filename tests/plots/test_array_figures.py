"""The figures of series and images show the values where their cells are."""

import numpy as np
import pytest
from array_truth import normal
from matplotlib import pyplot

import apportion as ap

SERIES, IMAGES = normal(3, 6, 2).astype(float), normal(3, 3, 8, 12).astype(float)
WEIGHTS = normal(6, 2, seed=1)


def weighted(x):
    return (x * WEIGHTS).sum((1, 2))


def corner(x):
    return x[:, :, :4, 8:].sum((2, 3))[:, :2]


@pytest.fixture(scope="module")
def series():
    groups = ap.Along(1) * ap.Along(2, ["wind", "$sun$"])
    return ap.explain(weighted, SERIES, background=0 * SERIES[:1], groups=groups)


@pytest.fixture(scope="module")
def images():
    return ap.explain(corner, IMAGES + 1, background=0 * IMAGES[:1], groups=ap.Blocks((4, 4)))


def test_a_time_map_has_the_cells_and_their_totals(series):
    ax, values = series.plot.time_map(row=1), (SERIES * WEIGHTS)[1].T
    np.testing.assert_allclose(ax.images[0].get_array(), values)
    steps, channels = ax.containers
    for lengths, totals in (
        ([-bar.get_height() for bar in steps], values.sum(0)),
        ([bar.get_width() for bar in channels], values.sum(1)),
    ):
        np.testing.assert_allclose(lengths / np.abs(lengths).max(), totals / np.abs(totals).max())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["wind", "$sun$"]
    sizes = series.plot.time_map(axis=2).images[0].get_array()
    np.testing.assert_allclose(sizes, np.abs(SERIES * WEIGHTS).mean(0))


@pytest.mark.parametrize(
    ("options", "axis", "label", "last"),
    [
        ({}, None, "axis 2", "5"),
        ({}, 2, "time step", "t"),
        ({"groups": ap.Along(1) * ap.Lags(2, growth=1)}, None, "time step", "t"),
        ({"absence": ap.Autoregressive(axis=-1, lags=1), "tolerance": 9}, None, "time step", "t"),
    ],
)
def test_channels_that_come_first_are_never_called_time(options, axis, label, last):
    rows = normal(40, 2, 6)
    result = ap.explain(lambda x: x[:, 0, -1], rows[:1], background=rows, **options)
    for ax in (result.plot.time_map(row=0, axis=axis), result.plot.series(axis=axis)):
        np.testing.assert_allclose(ax.images[0].get_array(), result.values.reshape(2, 6))
        ticks = {tick.get_position()[0]: tick.get_text() for tick in ax.get_xticklabels()}
        assert (ax.get_xlabel(), ticks[5]) == (label, last)


def test_a_series_is_drawn_over_its_values(series):
    ax, values = series.plot.series(row=2, top=1), (SERIES * WEIGHTS)[2].T
    channel = np.abs(values).sum(1).argmax()
    np.testing.assert_allclose(ax.images[0].get_array(), values[[channel]])
    assert np.corrcoef(ax.lines[0].get_ydata(), SERIES[2, :, channel])[0, 1] == pytest.approx(-1)


def test_an_overlay_tints_only_the_patch_that_matters(images):
    ax = images.plot.overlay(row=0, output=0, top=1)
    is_tinted = np.ptp(ax.images[0].get_array(), axis=2) > 0.1
    assert is_tinted[:4, 8:].all() and is_tinted.sum() == 16
    assert float(ax.texts[0].get_text()) == pytest.approx(corner(IMAGES + 1)[0, 0], rel=0.01)


def test_what_a_figure_cannot_show_is_refused(series, images):
    with pytest.raises(ap.InputError, match="row"):
        series.plot.series()
    with pytest.raises(ap.InputError, match="none of the inputs"):
        series.plot.time_map(input="static")
    with pytest.raises(ap.InputError, match="needs images"):
        ap.explain(np.ravel, np.ones((1, 1)), background=np.zeros((1, 1))).plot.overlay()


def test_the_plots_of_tables_and_of_shap_take_arrays(series, images):
    shap = pytest.importorskip("shap")
    for result, output in ((series, None), (images, 0)):
        result.plot.beeswarm(output=output)
        result.plot.waterfall(row=0, output=output)
        assert str(result.players[1]) in result.to_html()
    pyplot.figure()
    shap.plots.beeswarm(series.to_shap(), show=False)
    np.testing.assert_array_equal(series.to_shap().data, SERIES.reshape(3, -1))
    pictures = images.to_shap()
    np.testing.assert_allclose(pictures.values, np.moveaxis(images.to_array(), 1, 3))
    assert (pictures.data.min(), pictures.data.max()) == (0, 1)
    patch = (IMAGES + 1)[:, :, :4, :4].mean((1, 2, 3))
    np.testing.assert_allclose(images.to_shap(image=False).data[:, 0], patch, rtol=1e-5)
    shap.plots.image(pictures[:2], show=False)
    assert pictures.shape == (3, 8, 12, 3, 2) and images.to_shap(image=False).shape == (3, 6, 2)
