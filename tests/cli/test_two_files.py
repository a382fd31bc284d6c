"""The rows and the background need agree only on what the model reads."""

import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from apportion.cli.streaming import run

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)).round(4), columns=["a", "b"])
EXPECTED = ((TABLE - TABLE.mean()) * [2, -1]).to_numpy().ravel()
CONTENTS = {
    "numbers": range(40),
    "text": [f" id {i}" for i in range(40)],
    "mixed": [*map(str, range(39)), "#REF!"],
    "unclear": ["1,234"] * 40,
    "empty": [None] * 40,
    "flags": [True, None] * 20,
    "dates": pd.date_range("2024-01-01", periods=40),
    "formulas": ["=1+1"] * 40,
    "nulls": ["x\0"] * 40,
    "lists": [[1, 2], None] * 20,
    "records": [{"x": 1}] * 40,
    "bytes": [b"\xff"] * 40,
    "decimals": [Decimal("1.5")] * 40,
}


@pytest.fixture(autouse=True)
def model(command, monkeypatch):
    monkeypatch.setattr(run, "BLOCK_PAYOFFS", 0)
    monkeypatch.setattr(run, "LEAST_BLOCK", 15)
    Path("m.pkl").write_bytes(pickle.dumps(LinearRegression().fit(TABLE, 2 * TABLE.a - TABLE.b)))


def saved(name, form):
    content, _, kind = form.partition(".")
    table = TABLE if content == "absent" else TABLE.assign(note=CONTENTS[content])
    writers = {"csv": table.to_csv, "xlsx": table.to_excel, "parquet": table.to_parquet}
    writers[kind](f"{name}.{kind}", index=False)
    return f"{name}.{kind}"


def check(command, rows, background):
    """Streamed and whole. Returns the players and the warnings."""
    line = f"explain m.pkl {rows} --background {background} --allow-pickle"
    done = command(f"{line} --out v.csv")
    assert done.code == 0, done.err
    for frame in (pd.read_csv("v.csv"), pd.DataFrame(command(f"{line} --json").data["values"])):
        read = frame.player.isin(["a", "b"])
        assert frame.value[read].to_numpy() == pytest.approx(EXPECTED)
        assert not frame.value[~read].any()
    return set(frame.player), done.err


@pytest.mark.parametrize("other", ["absent.csv", "numbers.csv"])
@pytest.mark.parametrize(
    "form",
    [
        *(f"{name}.csv" for name in ("text", "mixed", "unclear", "empty", "flags", "nulls")),
        *(
            f"{name}.parquet"
            for name in ("dates", "flags", "lists", "records", "bytes", "decimals")
        ),
        "formulas.xlsx",
    ],
)
def test_an_unread_column_may_hold_anything(command, form, other):
    for rows, background in ((form, other), (other, form)):
        players, warned = check(command, saved("rows", rows), saved("train", background))
        assert ("note" in players) == (other != "absent.csv")
        assert ("Left out 'note'" in warned) if background == "absent.csv" else not warned


def test_an_unread_column_may_be_empty_in_one_file(command):
    check(command, saved("rows", "text.parquet"), saved("train", "empty.csv"))


def test_unread_columns_need_no_proper_names_or_encoding(command):
    table = TABLE.assign(x="é", y=1, z=2, w=3)[["a", "x", "y", "z", "w", "b"]]
    table.set_axis(["a", "", "n", "n", "é", "b"], axis=1).to_csv(
        "t.csv", index=False, encoding="cp1252"
    )
    check(command, "t.csv", "t.csv")


def test_a_column_that_a_pipeline_drops_is_unread(command):
    steps = make_column_transformer(("passthrough", ["a", "b"])), LinearRegression()
    model = make_pipeline(*steps).fit(TABLE.assign(note=1), 2 * TABLE.a - TABLE.b)
    Path("m.pkl").write_bytes(pickle.dumps(model))
    for background in ("absent.csv", "numbers.csv"):
        check(command, saved("rows", "mixed.csv"), saved("train", background))


@pytest.mark.parametrize("population", ["TABLE", "TABLE.to_numpy()"])
def test_a_background_from_code_may_lack_an_unread_column(command, population):
    saved("train", "absent.csv")
    Path("mine.py").write_text(
        f"import pandas\nTABLE = pandas.read_csv('train.csv')\nx = {population}"
    )
    assert check(command, saved("rows", "text.csv"), "mine:x")[0] == {"a", "b"}


def test_an_unread_column_still_gets_credit_in_a_conditional_game(command):
    TABLE.assign(note=np.where(TABLE.a > 0, "1", "2"))[:1].to_csv("rows.csv", index=False)
    TABLE.assign(note=[*np.where(TABLE.a > 0, "1", "2")[:-1], "unknown"]).to_csv(
        "t.csv", index=False
    )
    line = "explain m.pkl rows.csv --background t.csv --allow-pickle --absence conditional --json"
    assert TABLE.a[0] > 0 and command(line).values[2] > 0.1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "shift_jis", "iso2022_jp"])
@pytest.mark.parametrize("utf8", ["utf-8", "utf-8-sig"])
def test_an_encoding_leaves_a_utf8_file_alone(command, encoding, utf8):
    town = "Köln" if encoding == "cp1252" else "東京"
    Path("mine.py").write_text(f"def f(t): return t.a + (t.town == {town!r})", encoding="utf-8")
    for ours, theirs in ((encoding, utf8), (utf8, encoding)):
        Path("rows.csv").write_text(f"a,town\n1,{town}\n", encoding=ours)
        Path("train.csv").write_text(f"a,town\n0,{town}\n0,Oslo\n", encoding=theirs)
        line = "explain mine:f rows.csv --background train.csv --json"
        assert list(command(f"{line} --encoding {encoding}").values) == pytest.approx([1, 0.5])
    if encoding != "iso2022_jp":
        assert "--encoding" in command(line).err
