"""The lab and a result's page, in a browser."""

import numpy as np
import pytest

import apportion as ap
from apportion.cli.app import run
from apportion.cli.writing import write_result
from apportion.plots.html import image_source

GAMES = ("interventional", "conditional")


@pytest.fixture
def lab(visit, tmp_path):
    assert run(["lab", "--out", str(tmp_path / "lab.html")]) == 0
    return visit(tmp_path / "lab.html")


def readings(page):
    return [page.text_content(f"#{name}-x2") for name in (*GAMES, "linear")]


def library(game, estimand="shapley", *, b1, b2, g, r, x1, x2):
    def model(x):
        return b1 * x[:, 0] + b2 * x[:, 1] + g * x[:, 0] * x[:, 1]

    population = ap.Gaussian([0, 0], [[1, r], [r, 1]])
    row = np.array([[x1, x2]], dtype=float)
    return ap.explain(model, row, background=population, absence=game, estimand=estimand)


def test_the_lab_opens_on_the_reference_example_and_returns_to_it(lab):
    assert readings(lab) == ["0.000", "0.578", "0.000"]
    lab.focus("#r")
    lab.keyboard.press("Home")
    assert readings(lab) == ["0.000", "-0.762", "0.000"]
    lab.click("button")
    lab.locator("#conditional-x2", has_text="0.578").wait_for()
    assert lab.input_value("#r-typed") == "0.75"


@pytest.mark.parametrize(
    "setting",
    [
        {"b1": 1.4, "b2": 0.5, "g": 0, "r": 0, "x1": 1.2, "x2": 1.1},
        {"b1": -2.1, "b2": 0.8, "g": 1.3, "r": -0.6, "x1": 0.4, "x2": -2.5},
        {"b1": 3, "b2": -3, "g": -2, "r": 0.99, "x1": -3, "x2": 3},
    ],
)
def test_the_lab_agrees_with_the_library(lab, setting):
    def numbers(*ids):
        return pytest.approx([float(lab.text_content(f"#{name}")) for name in ids], abs=6e-4)

    for name, value in setting.items():
        lab.fill(f"#{name}", str(value))
    assert [setting["b2"] * setting["x2"]] == numbers("linear-x2")
    for game in GAMES:
        result = library(game, **setting)
        (first, second), whole = result.values[0], result.prediction[0]
        assert [first, second, second] == numbers(f"{game}-bar-1", f"{game}-bar-2", f"{game}-x2")
        alone = whole - library(game, "leave-one-out", **setting).values[0, ::-1]
        coalitions = (f"{game}-{name}" for name in ("none", "first", "second", "both"))
        assert [result.base_value[0], *alone, whole] == numbers(*coalitions)


def test_the_labs_lines_follow_the_library(lab):
    setting = {"b1": 1.4, "b2": 0.7, "g": -0.9, "x1": 1.2, "x2": 1.1}
    for name, value in setting.items():
        lab.fill(f"#{name}", str(value))
    heights, credits = [], []
    for game in GAMES:
        ends = [float(lab.get_attribute(f"#{game}-line", end)) for end in ("y1", "y2")]
        for r in (-0.8, 0.1, 0.9):
            heights.append(np.interp(r, [-1, 1], ends))
            credits.append(library(game, r=r, **setting).values[0, 1])
    assert np.corrcoef(heights, credits)[0, 1] == pytest.approx(-1, abs=1e-6)


def test_a_slider_is_wide_on_a_phone_and_can_be_set_to_zero(lab):
    lab.set_viewport_size({"width": 390, "height": 800})
    for name in ("b1", "r"):
        width = lab.locator(f"#{name}").bounding_box()["width"]
        assert width > 300
        lab.click(f"#{name}", position={"x": width / 2 + 3, "y": 14})
        assert lab.input_value(f"#{name}") == lab.input_value(f"#{name}-typed") == "0"
        lab.keyboard.press("ArrowRight")
        assert lab.input_value(f"#{name}-typed") == "0.01"


def test_a_setting_can_be_typed(lab):
    lab.fill("#b2-typed", "2")
    assert readings(lab)[0] == "2.200"
    lab.fill("#b2-typed", "70")
    lab.keyboard.press("Enter")
    assert lab.input_value("#b2-typed") == "3" and readings(lab)[0] == "3.300"


def test_a_figure_is_embedded_with_nothing_to_fetch(visit, tmp_path):
    ax = ap.solve(lambda coalitions: coalitions.sum(1), 3).plot.bar()
    (tmp_path / "page.html").write_text(f'<img src="{image_source(ax)}">')
    image = visit(tmp_path / "page.html").locator("img")
    assert image.evaluate("image => image.naturalWidth") == 160 * ax.figure.get_figwidth()


def test_a_prompt_stays_text_on_its_page(visit, tmp_path):
    text = 'Good </span><script>console.log(1)</script>.\n  Bad <img src="x.png">. Fine.'
    result = ap.explain_prompt(lambda texts: [("Good" in t) - ("Bad" in t) for t in texts], text)
    write_result(result, tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.text_content(".passage") == f"prompt: {text}"
    assert page.locator("script, img").count() == 0
    titles = [span.get_attribute("title") for span in page.locator(".passage span").all()]
    assert list(map(float, titles)) == pytest.approx(result.values)
