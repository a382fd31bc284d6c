"""The error of a conditional fit reaches the command's output, from every block."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import apportion as ap
from apportion.cli.streaming import run


def test_blocks_keep_fit_stderr(command, monkeypatch):
    monkeypatch.setattr(run, "BLOCK_PAYOFFS", 0)
    monkeypatch.setattr(run, "LEAST_BLOCK", 5)
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)), columns=["a", "b"])
    rows.to_csv("rows.csv", index=False)
    Path("product.py").write_text("def score(t):\n    return t.a * t.b\n")
    command(
        "explain product:score rows.csv --background rows.csv --absence conditional --out v.csv"
    )
    whole = ap.explain(lambda t: t.a * t.b, rows, background=rows, absence="conditional")
    written = pd.read_csv("v.csv").fit_stderr.to_numpy()
    assert written == pytest.approx(whole.fit_stderr.ravel(), rel=1e-4)
    assert written.min() > 0
