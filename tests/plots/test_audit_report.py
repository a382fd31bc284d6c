"""The audit's report, in a browser."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import apportion as ap

MARKUP = '</td><script>console.log(1)</script><img src="x.png"> $5 to $6'
LONG = "a_name_without_any_space_" * 6
A4_TEXT_WIDTH = 673  # pixels, inside the report's margins


@pytest.fixture(scope="module")
def found():
    rng = np.random.default_rng(0)
    names = [MARKUP, LONG, *(f"column {k}" for k in range(16))]
    table = pd.DataFrame(rng.normal(size=(200, 18)), columns=names)
    table[LONG] += 3 * table[MARKUP]
    table.index = [MARKUP, *(f"A-{k}" for k in range(1, 200))]
    table["column 14"], table["column 15"] = (
        2e5 + table["column 14"],
        table["column 15"] - table["column 15"].mean(),
    )
    model = LinearRegression().fit(table, (table - table.mean()) @ np.linspace(1, 0.1, 18))
    table["group"] = np.where(table[LONG] > 0, MARKUP, LONG)
    return ap.audit(
        model,
        table,
        background=table,
        backgrounds={MARKUP: table[table[LONG] > 0], LONG: table[::2]},
        protected="group",
        direction="up",
        cutoff=0,
        sampler="copula",
        sampled_rows=6,
    )


@pytest.fixture(scope="module")
def report(found, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    found.save(path)
    return path


def test_the_findings_come_first_and_names_stay_text(visit, found, report):
    page = visit(report)
    assert page.locator("section").first.get_attribute("id") == "findings"
    titles = page.locator("#findings li b").all_text_contents()
    assert titles == [finding.title for finding in found.findings]
    grades = page.locator("#findings .grade").all_text_contents()
    assert grades == [finding.severity for finding in found.findings]
    answers = page.locator(".answer").all_text_contents()
    assert answers == [answer.finding for answer in found.answers.values()]
    assert found.sampling[0] in page.text_content(".sampling")
    assert MARKUP in found.grouping.finding
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_the_tables_hold_the_audits_numbers_plainly(visit, found, report):
    page = visit(report)
    cells = page.locator("#proxies-gaps td").all_text_contents()
    assert float(cells[4]) == pytest.approx(found.proxies.tables["gaps"].gap[0], rel=0.01)
    rows = found.stability.tables["rows"]
    lines = page.locator("#stability-rows tbody tr, #stability-rows + details tbody tr")
    assert lines.count() == (rows.in_doubt.notna() & rows.refused).sum()
    every = " ".join(page.locator("section:not(#record)").all_text_contents())
    assert "200,000" in every and not re.search(r"\de[-+]\d", every)


def test_any_row_can_be_looked_up(visit, found, report):
    page, rows = visit(report), found.stability.tables["rows"]
    for line in (rows.iloc[0], rows[rows.rival.notna()].iloc[-1]):
        page.fill("#label", line.row)
        assert page.locator("#found li bdi").all_text_contents() == list(line.reasons)
        assert f"Row {line.row}: " in page.text_content("#found")
        assert ("refused" in page.text_content("#found")) == line.refused
    assert f"{line.in_doubt} could give way to {line.rival}." in page.text_content("#found")
    page.fill("#label", "a-1")
    assert page.locator("#found ol").count() == 1
    page.fill("#label", "99")
    assert page.locator("#found b bdi").all_text_contents() == ["A-99", "A-199"]
    page.fill("#label", "nobody")
    assert "No row" in page.text_content("#found")


def test_a_phone_in_dark_mode_can_read_it(visit, report):
    page = visit(report)
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != "rgb(255, 255, 255)"
    widths = "cells => cells.map(cell => cell.getBoundingClientRect().width)"
    names = page.locator(".exhibit td, .charts tbody th").filter(has_text=LONG)
    assert min(names.evaluate_all(widths)) > 100
    assert max(page.locator(".charts table").evaluate_all(widths)) < 390


def test_nothing_runs_off_a_printed_page(visit, report):
    page = visit(report)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") == A4_TEXT_WIDTH
    assert page.pdf(format="A4").startswith(b"%PDF")


def test_a_report_needs_a_known_ending(found, tmp_path):
    with pytest.raises(ap.InputError, match="ending"):
        found.save(tmp_path / "report.pdf")
