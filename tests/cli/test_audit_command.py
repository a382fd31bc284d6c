"""`audit`, and the report that `demo` writes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import apportion as ap

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(120, 2)).round(3), columns=["a", "b"])
TABLE["sex"] = np.where(TABLE.a + 0.5 * RNG.normal(size=120) > 0, "m", "f")
AUDIT = "audit mine:score rows.csv --background train.csv --sampled-rows 4"


def score(table):
    return 2 * table.a + table.a * table.b


@pytest.fixture(autouse=True)
def files(command):
    Path("mine.py").write_text("def score(t):\n    return 2 * t.a + t.a * t.b\n")
    TABLE.to_csv("train.csv", index=False)
    TABLE[:40].to_csv("rows.csv", index=False)
    TABLE[TABLE.a > 0].to_csv("high.csv", index=False)


def test_the_command_gives_the_librarys_audit(command):
    data = command(
        f"{AUDIT} --backgrounds high=high.csv --protected sex --purpose causal --top 1 --seed 3 "
        "--order sex --order a,b --confounded --sampler copula --scales decision(0) --json "
        "--direction down --cutoff -0.5"
    ).data
    expected = ap.audit(
        score,
        TABLE[:40],
        background=TABLE,
        backgrounds={"high": TABLE[TABLE.a > 0]},
        protected="sex",
        direction="down",
        cutoff=-0.5,
        purpose="causal",
        order=ap.Causal([["sex"], ["a", "b"]], True, "copula"),
        sampler="copula",
        scales=[ap.Decision(0)],
        top=1,
        sampled_rows=4,
        seed=3,
    )
    for topic, answer in json.loads(expected.to_json())["answers"].items():
        assert data["answers"][topic]["finding"] == answer["finding"]
        assert data["answers"][topic]["tables"] == answer["tables"]


def test_a_config_file_names_the_backgrounds_and_the_report(command):
    Path("run.toml").write_text(
        '[audit]\nmodel = "mine:score"\nrows = "rows.csv"\nbackground = "train.csv"\n'
        'backgrounds = { high = "high.csv" }\nout = "report.html"\nsampled_rows = 2\n'
        'absence = "conditional"\nsampler = "copula"\n'
    )
    code, out, _ = command("audit --config run.toml")
    assert code == 0
    assert "absence: conditional (method=copula)" in out
    assert "Against &#34;high&#34;" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("--backgrounds high.csv", "approved=yes.csv"),
        ("--out report.pdf", "endings"),
        ("--protected race", "race"),
        ("--purpose fun", "diagnostic"),
        ("--cutoff 0.5", "--direction up"),
        ("--confounded", "needs an order"),
    ],
)
def test_a_mistake_is_one_line(command, more, words):
    code, out, err = command(f"{AUDIT} {more}")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert words in err


def test_the_demo_writes_a_report_beside_a_file_of_that_name(command):
    Path("apportion-audit.html").write_text("mine")
    code, out, _ = command("demo")
    assert code == 0
    assert "Wrote apportion-audit-2.html" in out
    assert "patients over 55" in Path("apportion-audit-2.html").read_text()
    assert Path("apportion-audit.html").read_text() == "mine"
