"""What a reviewer reads: graded findings, gaps, approval rates and the reasons that are sent."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import apportion as ap

RNG = np.random.default_rng(0)
COUNT, READ = 3000, ["hours", "debt", "age", "savings"]
TABLE = pd.DataFrame(RNG.normal(size=(COUNT, 4)), [f"id{k}" for k in range(COUNT)], READ)
TABLE["sex"] = RNG.choice([0, 1], COUNT, p=[0.4, 0.6])
TABLE["race"] = RNG.choice([1, 2, 3, 4], COUNT, p=[0.7, 0.2, 0.08, 0.02])
TABLE["hours"] += 2 * TABLE.sex
# The smallest group has the widest gap, and one group has none.
TABLE["debt"] += TABLE.race.map({1: 0, 2: 0.8, 3: 0, 4: 2.5})
REPAID = TABLE[READ] @ [1, -1, 0.5, 0.3] + RNG.logistic(size=COUNT) > 0
MODEL = LogisticRegression().fit(TABLE[READ], REPAID)
CHANCE = MODEL.predict_proba(TABLE[READ])[:, 1]


def audited(model=MODEL, rows=TABLE, **options):
    quick = {"background": TABLE, "sampler": "gaussian", "scales": [], "sampled_rows": 30, "top": 2}
    return ap.audit(model, rows, **quick | options)


@pytest.fixture(scope="module")
def found():
    return audited(
        protected=["race", "sex"],
        direction="down",
        cutoff=0.6,
        scales=None,
        backgrounds={"approved": TABLE[CHANCE >= 0.6]},
    )


def test_the_gravest_findings_come_first_each_with_a_next_step(found):
    assert [f.title for f in found.findings if f.severity == "high"] == [
        'Approval rates differ by "race"',
        'Approval rates differ by "sex"',
        '"hours" acts as a proxy for "sex"',
        '"debt" acts as a proxy for "race"',
    ]
    grades = [["high", "medium", "low"].index(f.severity) for f in found.findings]
    assert grades == sorted(grades) and grades[-1] == 2
    assert all(f.evidence and f.next_step for f in found.findings)
    assert json.loads(found.to_json())["findings"][0]["title"] == found.findings[0].title
    assert pd.DataFrame(found.findings).severity[0] == found.proxies.severity == "high"


@pytest.mark.parametrize("show", [repr, ap.Audit._repr_html_, ap.Audit.to_html])
def test_every_view_leads_with_the_findings_in_plain_words(found, show):
    text = " ".join(show(found).split())
    assert text.index("Approval rates differ") < text.index("Which score is explained")
    assert not re.search(r"\b(game|player|coalition)s?\b", text, re.IGNORECASE)


def test_every_gap_beyond_noise_is_named(found):
    evidence = next(f.evidence for f in found.findings if f.title.endswith('by "race"'))
    assert [line[:3] for line in evidence if "mean log-odds" in line] == ['"2"', '"4"']
    assert 'lower for "2" and "4" than for "1"' in found.proxies.finding


def test_approval_rates_are_the_models_own(found):
    rates = found.proxies.tables["approvals"].query("column == 'race'")
    expected = pd.Series(CHANCE >= 0.6).groupby(TABLE.race.to_numpy()).mean()
    assert rates.rate.tolist() == pytest.approx(expected.tolist())


def test_the_side_of_the_cutoff_follows_the_score(found):
    def points(log_odds):
        return 600 - 20 * log_odds

    for options in (
        {"target": False, "cutoff": 0.4},
        {"scale": points, "cutoff": points(np.log(1.5)), "scales": ["raw"], "max_rows": 30},
    ):
        other = audited(protected=["race", "sex"], direction="up", **options)
        assert other.proxies.tables["approvals"].equals(found.proxies.tables["approvals"])
    # Points run against the log-odds, and yet give the same reasons.
    assert other.scale.tables["changes"].changed.item() == 0


def test_every_row_has_the_reasons_that_would_be_sent(found):
    rows = found.stability.tables["rows"]
    sent = ap.explain(MODEL, TABLE, background=TABLE).reasons(2, "down")
    audited = [(row, name) for row, own in zip(rows.row, rows.reasons, strict=True) for name in own]
    assert audited == list(zip(sent.row, sent.player, strict=True))
    assert rows.refused.tolist() == (CHANCE < 0.6).tolist()
    assert found.background_stderr.shape == (COUNT, 6)


def test_only_refused_rows_count_and_noise_never_exceeds_change(found):
    refused, line = CHANCE < 0.6, found.stability.tables["backgrounds"].iloc[0]
    assert line.rows == refused.sum()
    changed = found.stability.comparison.changed("approved", 2, "down")
    assert line.changed == pytest.approx(changed[refused].mean())
    assert (found.scale.comparison.results["probability"].prediction < 0.6).all()
    by_size = audited(backgrounds={"far": TABLE + 1.5}, top=4).stability.tables["backgrounds"]
    assert by_size.flipped.item() > 0.5  # with every column a reason, only signs can change
    for table in (by_size, found.scale.tables["changes"], found.absence.tables["changes"]):
        assert (table[["beyond_noise", "flipped"]].max(axis=1) <= table.changed).all()


def test_a_protected_column_that_the_model_uses_leads():
    columns = [*READ, "sex"]
    model = LinearRegression().fit(TABLE[columns], TABLE[columns] @ [1, 1, 1, 1, 0.5])
    first = audited(model, protected="sex").findings[0]
    assert (first.severity, first.title) == ("high", 'The model uses the protected column "sex"')
    assert '"hours" acts as a proxy' in first.evidence[1]


def test_proxies_that_cancel_are_mentioned():
    table = TABLE.assign(debt=TABLE.age + 2 * TABLE.sex).drop(columns="race")
    model = LinearRegression().fit(table[READ[:2]], table.hours - table.debt)
    finding = audited(model, table, background=table, protected="sex").proxies.finding
    assert 'does use "hours" and "debt", closely tied to' in finding


def test_a_sound_model_has_no_findings():
    table = TABLE.assign(sex=RNG.permutation(TABLE.sex), race=RNG.permutation(TABLE.race))
    clean = audited(
        rows=table, background=table, protected=["sex", "race"], direction="down", cutoff=0.6, top=1
    )
    assert clean.proxies.verdict == clean.grouping.verdict == "holds"
    assert all(finding.severity == "low" for finding in clean.findings)


def test_a_finding_on_an_unconverged_estimate_says_so(monkeypatch):
    def bent(rows):
        return rows.hours * rows.debt + np.sin(3 * rows.age) * rows.savings

    monkeypatch.setattr("apportion.auditing.study.Study.budget", lambda *_: 14)
    table = TABLE[:100].assign(age=TABLE.hours + 0.3 * TABLE.age)
    answer = audited(bent, table, background=table, tolerance=1e-4, top=1).absence
    assert not answer.comparison.results["conditional"].converged
    assert "did not reach the tolerance" in answer.finding
    assert "did not reach the tolerance" in answer.findings[0].evidence[-1]


def test_numbered_columns_odd_labels_and_missing_groups():
    table = TABLE[:600].set_axis(range(6), axis=1)
    table.index = pd.MultiIndex.from_product([["x", "y"], pd.date_range("2024", periods=300)])
    table[5] = table[5].where(table[5] != 1)
    model = LinearRegression().fit(table.to_numpy()[:, :4], table[0] - table[1])

    def score(rows):
        return model.predict(rows.to_numpy()[:, :4])

    options = {"protected": [0, 5], "direction": "up", "cutoff": 1, "sampled_rows": 8}
    odd = audited(
        score, table, background=table, groups={"pair": [0, 2]}, sampler="forest", **options
    )
    gaps = odd.proxies.tables["gaps"]
    assert gaps[gaps.column == 5].against.iloc[0] == "2" and "(missing)" in gaps.group.tolist()
    assert gaps[gaps.column == 0].beyond_noise.tolist() == [True] * 3
    assert set(odd.stability.tables["rows"].row) <= set(table.index[score(table) >= 1])
    assert "2024-" in odd.to_html() and json.loads(odd.to_json())["cutoff"] == 1
