"""A small mixed table, and the command run inside the test's own folder."""

import json
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from apportion.cli.app import run


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def values(self):
        return np.array([line["value"] for line in self.data["values"]])


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def invoke(line, *more):
        capsys.readouterr()
        return Run(run([*line.split(), *more]), *capsys.readouterr())

    yield invoke
    sys.modules.pop("mine", None)


@pytest.fixture(scope="session")
def people():
    """The categories are in no sorted order, and "None" is one of them."""
    rng = np.random.default_rng(0)
    jobs = ["nurse", "None", "clerk", "chef"]
    table = pd.DataFrame(
        {
            "net income": rng.normal(2000, 500, 300).round(2),
            "job": pd.Categorical(rng.choice(jobs, 300), jobs),
            "age": rng.integers(18, 70, 300),
            "zone": pd.Categorical(rng.choice([30, 10, 20], 300), [30, 10, 20]),
            "owner": rng.random(300) < 0.5,
        }
    )
    score = table["net income"] / 500 + table.job.cat.codes % 2 * 2 + (table.zone == 10) * 2
    return table, score + table.owner * table.age / 30
