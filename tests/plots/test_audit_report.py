"""The audit's report, in a browser."""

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
    model = LinearRegression().fit(table, table @ np.linspace(1, 0.1, 18))
    table["group"] = np.where(table[LONG] > 0, MARKUP, LONG)
    return ap.audit(
        model,
        table,
        background=table,
        backgrounds={MARKUP: table[table[LONG] > 0], LONG: table[::2]},
        protected="group",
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
    answers = found.answers.values()
    assert page.locator("#findings li p").all_text_contents() == [a.finding for a in answers]
    assert page.locator("#findings .verdict").all_text_contents() == [a.verdict for a in answers]
    assert found.sampling[0] in page.text_content("#sampling")
    assert MARKUP in found.grouping.finding
    assert page.locator("script").count() == 0
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert widths == [1200] * 6


def test_the_tables_hold_the_audits_numbers(visit, found, report):
    page = visit(report)
    cells = page.locator("#proxies-gaps td").all_text_contents()
    assert float(cells[5]) == pytest.approx(found.proxies.tables["gaps"].gap[0], rel=0.01)
    lines = page.locator("#stability-rows tbody tr, #stability-rows + details tbody tr")
    assert lines.count() == 200
    assert "no" in lines.first.locator("td").all_text_contents()


def test_nothing_runs_off_a_printed_page(visit, report):
    page = visit(report)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") == A4_TEXT_WIDTH
    assert page.pdf(format="A4").startswith(b"%PDF")


def test_a_report_needs_a_known_ending(found, tmp_path):
    with pytest.raises(ap.InputError, match="ending"):
        found.save(tmp_path / "report.pdf")
