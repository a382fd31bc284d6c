"""A result's page in a browser: its rows, its size, and how it reads on a phone or on paper."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import apportion as ap
from apportion.plots import lookup
from apportion.plots.html import render

MARKUP = """</script><img src=x onerror=console.log(1)>' &amp; $5 to $6"""
RNG = np.random.default_rng(0)
WEIGHTS = np.linspace(2, 0.1, 19)
NAMES = [MARKUP, "a_name_without_any_space" * 3, *(f"column {k}" for k in range(17))]
TABLE = pd.DataFrame(RNG.normal(size=(150, 19)), [f"A-{k}" for k in range(149)] + [MARKUP], NAMES)
HEBREW = "iPhone הוא טלפון טוב. אני לומד Machine Learning היום."
A4_TEXT_WIDTH = 673


@pytest.fixture(scope="module")
def results():
    from sklearn.linear_model import LinearRegression

    def classes(rows):
        odds = np.exp(5 * np.eye(9)[rows.kind.astype(int)] + rows.noise.to_numpy()[:, None] / 9)
        return odds / odds.sum(1, keepdims=True)

    kinds = pd.DataFrame({"kind": np.arange(9), "noise": RNG.normal(size=9)})
    linear = LinearRegression().fit(TABLE, TABLE @ WEIGHTS)
    prices = LinearRegression().fit(TABLE, 2.043e5 * TABLE.iloc[:, 0])
    return {
        "rows": ap.explain(linear, TABLE, background=TABLE),
        "prices": ap.explain(prices, TABLE[:2], background=TABLE),
        "classes": ap.explain(classes, kinds, background=kinds),
        "hebrew": ap.explain_prompt(lambda texts: [len(t) for t in texts], HEBREW + "\nGood. Yes."),
    }


@pytest.fixture
def show(visit, tmp_path):
    def open_page(html):
        (tmp_path / "page.html").write_text(html, encoding="utf-8")
        return visit(tmp_path / "page.html")

    return open_page


def lines(table):
    cells = table.locator("tbody tr, tfoot tr").evaluate_all(
        "lines => lines.map(line => [line.cells[0].textContent, line.cells[1].textContent])"
    )
    return {name: float(number.split("±")[0].replace(",", "")) for name, number in cells}


@pytest.mark.parametrize("row", [14, 149])
def test_a_row_is_found_and_shows_its_entries_and_the_remaining_terms(show, results, row):
    page = show(results["rows"].to_html(page=True))
    page.fill("[type=search]", TABLE.index[row].lower())
    assert page.text_content(".row thead") == f"row: {TABLE.index[row]}"
    values = (TABLE.iloc[row] - TABLE.mean()) * WEIGHTS
    ranked = values.abs().sort_values(ascending=False).index
    expected = {f"{name} = {TABLE[name].iloc[row]:.4g}": values[name] for name in ranked[:15]}
    expected["4 other players"] = values[ranked[15:]].sum()
    expected |= {"base value": TABLE.mean() @ WEIGHTS, "prediction": TABLE.iloc[row] @ WEIGHTS}
    assert lines(page.locator(".row")) == pytest.approx(expected, abs=6e-4)
    assert page.locator("img").count() == 0
    alone = show(results["rows"][row].to_html(page=True))
    assert lines(alone.locator("table")) == pytest.approx(expected, abs=6e-4)
    assert alone.text_content("thead th") == f"row: {TABLE.index[row]}"


def test_rows_can_be_sorted_picked_and_missed(show, results):
    page, order = show(results["rows"].to_html(page=True)), (TABLE @ WEIGHTS).sort_values().index
    page.get_by_label("Sort").select_option("lowest prediction first")
    page.focus(".rows")
    page.keyboard.press("ArrowDown")
    assert page.text_content(".row thead") == f"row: {order[1]}"
    page.fill("[type=search]", "nobody")
    assert page.text_content(".row") == "" and "0 of 150" in page.text_content("[role=status]")


def test_results_on_one_page_stay_apart_and_survive_being_copied(show, results):
    html = results["rows"].to_html()
    page = show(f'<meta charset="utf-8">{html}{html}{results["classes"].to_html()}')
    page.evaluate("document.body.append(document.querySelector('.apportion').cloneNode(true))")
    page.locator("[type=search]").nth(1).fill("A-7")
    page.locator("[type=search]").nth(3).fill("A-9")
    headings = page.locator(".row thead").all_text_contents()
    assert headings == ["row: A-0", "row: A-7", "row: 0 | output: 0", "row: A-9"]


def test_the_predicted_class_is_shown_first(show, results):
    result = results["classes"]
    for row in (7, 8):
        page = show(result.to_html(page=True))
        page.fill("[type=search]", str(row))
        assert page.text_content(".row thead") == f"row: {row} | output: {row}"
        assert lines(page.locator(".row"))["prediction"] > 0.94
        page.get_by_label("Output").select_option(index=1)
        assert lines(page.locator(".row"))["prediction"] < 0.01
        alone = show(result[row].to_html(page=True))
        assert alone.text_content("th.series") == f"output: {row}"


def test_errors_and_gaps_are_shown(show):
    table = TABLE.iloc[:2, 2:16]
    options = {"background": TABLE.iloc[2:5, 2:16], "estimand": "banzhaf", "budget": 80}
    result = ap.explain(lambda t: np.tanh(t.sum(axis=1)), table, **options)
    page = show(result.to_html(page=True))
    gap = result.prediction[0] - result.base_value[0] - result.values[0].sum()
    assert lines(page.locator(".row"))["gap: given to no player"] == pytest.approx(gap, abs=1e-3)
    error = 1.96 * result.stderr[0, np.abs(result.values[0]).argmax()]
    assert float(page.text_content(".row .error")[3:]) == pytest.approx(error, abs=1e-3)


def test_a_page_is_bounded_and_says_so(results, monkeypatch):
    result = results["rows"]
    assert "The first 20 of the 150 rows" in result.to_html(rows=20)
    assert "A-0" not in result.to_html(rows=0) and "<script" not in result.to_html(rows=0)
    with pytest.raises(ap.InputError, match="rows="):
        result.to_html(rows=-1)
    monkeypatch.setattr(lookup, "IN_NOTEBOOK", (2000, 20_000))
    html = result._repr_html_()
    assert 15_000 < len(re.search("data-rows='(.*?)'", html)[1]) <= 20_000
    assert "of the 150 rows" in html and "of the 150 rows" not in result.to_html(page=True)


def test_numbers_have_no_exponent(show, results):
    result = results["prices"]
    for each in (result, result[0], ap.compare(result, replace(result))):
        text = show(each.to_html()).inner_text("body")
        assert re.search(r"\d,\d{3}", text) and not re.search(r"\de[+-]\d", text)


def test_right_to_left_text_keeps_its_order_on_a_page(show, results):
    page = show(results["hebrew"].to_html(page=True))
    place = """(root, word) => {
        const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range();
        while (!walker.nextNode().data.includes(word));
        const at = walker.currentNode.data.indexOf(word);
        range.setStart(walker.currentNode, at);
        range.setEnd(walker.currentNode, at + word.length);
        return range.getBoundingClientRect().x;
    }"""
    assert_reads_in_order(lambda word: page.locator(".passage").evaluate(place, word))
    assert page.text_content(".passage") == f"prompt: {HEBREW}\nGood. Yes."
    assert page.locator("tbody bdi", has_text="iPhone").get_attribute("dir") == "rtl"


def test_right_to_left_text_keeps_its_order_in_a_figure(results):
    texts = results["hebrew"].plot.conversation().texts
    assert_reads_in_order(
        lambda word: next(t.get_position()[0] for t in texts if word in t.get_text())
    )


def assert_reads_in_order(x):
    words = HEBREW.replace(".", "").split()
    words[6:8] = "Learning", "Machine"
    assert sorted(words, key=x, reverse=True) == words
    assert x("Good") < x("Yes")


@pytest.fixture(params=["rows", "classes", "hebrew", "lab"])
def page(request, show, results):
    name = request.param
    return show(render("lab.html") if name == "lab" else results[name].to_html(page=True))


def test_a_page_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    widths = page.eval_on_selector_all("tbody th", "cells => cells.map(cell => cell.offsetWidth)")
    assert min(widths) >= 90


def brightness(page):
    """Of the ground, and of each visible text that stands on it."""
    colours = page.evaluate("""() => [
        getComputedStyle(document.body).backgroundColor,
        ...[...document.querySelectorAll("h1, p, th, td, b, output, [type=search], .rows")]
            .map((element) => getComputedStyle(element).color)]""")
    linear = (np.array([re.findall(r"\d+", colour)[:3] for colour in colours], float) / 255) ** 2.2
    ground, *texts = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    return ground, np.array(texts)


def test_a_page_reads_in_dark_mode_and_prints_dark_on_white(page):
    page.emulate_media(color_scheme="dark")
    ground, texts = brightness(page)
    assert (texts / ground).min() >= 4.5
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
    ground, texts = brightness(page)
    assert (ground / texts).min() >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") == A4_TEXT_WIDTH
    assert page.locator(".controls:visible").count() == 0
    assert page.locator("table").last.is_visible()


def test_sparse_rows_groups_and_times_show_their_entries(show):
    cells = sparse.csr_matrix([[0, 2.5, 0], [7, 0, 0]])
    page = show(ap.explain(lambda x: x @ np.ones(3), cells, background=cells).to_html())
    assert list(lines(page.locator(".row")))[:3] == ["0 = 0", "1 = 2.5", "2 = 0"]
    index = pd.MultiIndex.from_product([["a"], pd.date_range("2024-01-01", periods=2)])
    table = pd.DataFrame({"on": index.levels[1], "x": [2.0, 4], "y": 1, "kind": [None, "b"]}, index)
    result = ap.explain(lambda t: t.x, table, background=table, groups={"xy": ["x", "y"]})
    page = show(result.to_html())
    assert page.text_content(".row thead") == "row: a, 2024-01-01"
    assert set(lines(page.locator(".row"))) >= {"xy", "on = 2024-01-01", "kind = missing"}
