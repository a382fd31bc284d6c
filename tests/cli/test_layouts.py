"""Wide tables and reasons: whole, streamed and from an archive."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import apportion as ap
from apportion.cli.streaming import run

WEIGHTS = {"debt": 2.0, "=1+1": -1.0, "scale": 0.5, "a,b": 1.0}
ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 4)).round(3), columns=list(WEIGHTS))
VALUES = (ROWS - ROWS[:9].mean()) * pd.Series(WEIGHTS)
MODULE = f"""
import numpy as np
def score(t): return t.to_numpy() @ {list(WEIGHTS.values())}
def both(t): return np.c_[np.sin(t.prod(axis=1)), t.max(axis=1)]
"""
EXPLAIN = "explain mine:score rows.csv --background train.csv"


@pytest.fixture(autouse=True)
def files(command, monkeypatch):
    monkeypatch.setattr(run, "BLOCK_PAYOFFS", 0)
    monkeypatch.setattr(run, "LEAST_BLOCK", 40)
    Path("mine.py").write_text(MODULE)
    ROWS.to_csv("rows.csv", index=False)
    ROWS[:9].to_csv("train.csv", index=False)
    codes = "\ufeffPlayer;Code;Text\r\nDEBT;007;=cmd|x\r\nscale;007;Échelle\r\n=1+1;NA;\r\n"
    Path("codes.csv").write_text(codes, encoding="utf-8", newline="")


def read(name):
    if name.endswith("parquet"):
        return pd.read_parquet(name)
    reader = pd.read_excel if name.endswith("xlsx") else pd.read_csv
    return reader(name, dtype={"code": str}, keep_default_na=False)


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx"])
def test_a_linear_models_files(kind, command):
    done = command(f"{EXPLAIN} --wide w.{kind} --reasons r.{kind} --top 2 --codes codes.csv")
    assert done.code == 0, done.err
    wide, reasons, mark = read(f"w.{kind}"), read(f"r.{kind}"), "'" * (kind == "csv")
    players = ["debt", f"{mark}=1+1", "scale", "a,b"]
    question = ["estimand", "absence", "scale_", "background"]
    assert list(wide) == ["row", *players, "base_value", "prediction", *question]
    np.testing.assert_allclose(wide[players], VALUES, atol=1e-12)

    codes = {"debt": "007", "scale": "007", "=1+1": "NA", "a,b": "a,b"}
    expected = []
    for row, values in VALUES.iterrows():
        up = values[values > 0].sort_values(ascending=False)
        up = up[~up.index.map(codes).duplicated()][:2]
        expected += [(row, codes[player], round(value, 9)) for player, value in up.items()]
    assert list(zip(reasons.row, reasons.code, reasons.value.round(9), strict=True)) == expected
    assert set(reasons.query("code == '007'").text) == {f"{mark}=cmd|x", "Échelle"}
    if kind == "xlsx":
        sheets = (openpyxl.load_workbook(name).active for name in ("w.xlsx", "r.xlsx"))
        assert "f" not in {cell.data_type for sheet in sheets for line in sheet for cell in line}
    assert not list(Path().glob("*apportion*"))


def test_streamed_files_are_those_of_an_archive_and_of_the_library(command):
    line = EXPLAIN.replace("score", "both") + " --budget 12"
    assert (
        command(f"{line} --out v.csv --wide w.csv --reasons r.parquet --direction down").code == 0
    )
    assert command(f"{line} --archive run.apportion").code == 0
    assert (
        command("show run.apportion --wide w2.csv --reasons r2.parquet --direction down").code == 0
    )
    for streamed, whole in ("w.csv", "w2.csv"), ("r.parquet", "r2.parquet"):
        pd.testing.assert_frame_equal(read(streamed), read(whole))
    result, wide, reasons = ap.load("run.apportion"), read("w.csv"), read("r.parquet")
    assert result.stderr.any() and len(read("v.csv")) == result.values.size
    np.testing.assert_allclose(wide.query("output == 1").debt, result.values[:, 0, 1])
    np.testing.assert_allclose(wide["debt stderr"], result.stderr[:, 0].ravel())
    expected = result.reasons(direction="down")
    for name in ("row", "rank", "player", "settled"):
        assert list(reasons[name]) == list(expected[name])
    assert list(reasons.rival.fillna("")) == list(expected.rival.fillna(""))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_rows_without_reasons_leave_a_header(kind, command):
    ROWS[:1].to_csv("one.csv", index=False)
    line = f"explain mine:score one.csv --background one.csv --reasons r.{kind} --codes codes.csv"
    assert command(line).code == 0
    assert "text" in read(f"r.{kind}") and not len(read(f"r.{kind}"))


@pytest.mark.parametrize(
    ("options", "codes", "cause"),
    [
        ("--top 2", b"", "--reasons FILE"),
        ("--wide w.json", b"", "endings"),
        ("--wide w.csv --reasons w.csv", b"", "would replace"),
        ("--reasons c.csv --codes c.csv", b"", "would replace"),
        ("--reasons r.csv --codes c.csv", b"debt,1\nscale,2\n", "player"),
        ("--reasons r.csv --codes c.csv", b"player,code\ndept,1\n", "Did you mean 'debt'"),
        ("--reasons r.csv --codes c.csv", b"player,code\ndebt,1\ndebt,2\n", "again on line 3"),
        ("--reasons r.csv --codes c.csv", b"player,code\ndebt,\n", "line 2 lacks"),
        ("--reasons r.csv --codes c.csv", b"player,code\ndebt,\xe9\n", "UTF-8"),
        ("--reasons r.csv --codes c.csv --group g=debt,scale", b"player,code\ndebt,1\n", "'g'"),
    ],
)
def test_mistakes_are_refused_before_the_model_is_called(options, codes, cause, command):
    Path("c.csv").write_bytes(codes)
    Path("mine.py").write_text("def score(t): raise SystemExit")
    done = command(f"{EXPLAIN} {options}")
    assert done.code == 2 and cause in done.err


def test_progress_can_be_asked_for(command):
    assert "/90 rows" in command(f"{EXPLAIN} --wide w.csv --progress").err
    assert not command(f"{EXPLAIN} --wide w.csv --no-progress").err
