"""Files explained in blocks: equal to whole runs, resumable, and never mixed with other work."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

import apportion as ap
from apportion.cli.reading import delimited, parquet
from apportion.cli.streaming import run
from apportion.cli.streaming.store import work_on

# The model logs the rows that it explains, and fails or dies at the row that a file names.
MODULE = """
import os, pathlib, signal

def score(t):
    here = pathlib.Path(__file__).parent
    if len(t) > 100:
        with open(here / "log", "a") as log:
            print(*t.a.unique(), file=log)
        if (here / "stop").exists() and (t.a == 250).any():
            if (here / "stop").read_text() == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("no licence")
    return t.a * t.b * t.c + (t.a == 20) * float((here / "bonus").read_text())

def wavy(t):
    import numpy as np
    return np.column_stack([np.sin(t.sum(axis=1)), t.max(axis=1)])
"""
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"a": np.arange(300), "b": RNG.normal(size=300), "c": RNG.normal(size=300)})
EXPLAIN = "explain mine:score rows.csv --background train.csv --out v.csv"
WORK = Path("v.csv.apportion-work")


@pytest.fixture(autouse=True)
def files(command, monkeypatch):
    """Blocks of 40 rows, from batches of other lengths."""
    monkeypatch.setattr(run, "BLOCK_PAYOFFS", 0)
    monkeypatch.setattr(run, "LEAST_BLOCK", 40)
    monkeypatch.setattr(delimited, "CHUNK", 999)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 0)
    monkeypatch.setattr(parquet, "LEAST_ROWS", 70)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text(MODULE)
    Path("bonus").write_text("0")
    ROWS.to_csv("rows.csv", index=False)
    ROWS[:9].assign(a=-1).to_csv("train.csv", index=False)


def explained_rows():
    log = Path("log")
    rows = {int(row) for row in log.read_text().split()} - {-1} if log.exists() else set()
    log.unlink(missing_ok=True)
    return rows


def whole(command, line, out="v.csv"):
    """A run with an archive is not cut into blocks."""
    done = command(line.replace(out, f"whole{out}"), "--archive", "whole.apportion")
    assert done.code in (0, 3), done.err
    Path("whole.apportion").unlink()
    return Path(f"whole{out}")


def assert_same(ours, theirs):
    read = pd.read_parquet if str(ours).endswith("parquet") else pd.read_csv
    pd.testing.assert_frame_equal(read(ours), read(theirs), rtol=1e-9, atol=1e-12)


def fail_late(command):
    Path("stop").write_text("raise")
    done = command(EXPLAIN)
    assert done.code == 1 and "no licence" in done.err and "rows 241 to 280" in done.err
    assert WORK.exists() and not Path("v.csv").exists()
    Path("stop").unlink()
    explained_rows()


@pytest.mark.parametrize("out", ["v.csv", "v.parquet"])
@pytest.mark.parametrize("rows", ["rows.csv", "rows.parquet"])
def test_blocks_give_the_librarys_values(command, people, rows, out):
    """A gap, a category and a time of day each first show in the last rows."""
    table, y = people
    model = lightgbm.LGBMRegressor(n_estimators=8, min_data_per_group=5, verbose=-1, n_jobs=1)
    model.fit(table, y).booster_.save_model("model.txt")
    table[:50].to_csv("train.csv", index=False)
    days = pd.date_range("2020-01-01", periods=299).append(pd.DatetimeIndex(["2021-01-01 09:30"]))
    table = table.sort_values("job").assign(age=[*table.age[:-1], np.nan]).set_axis(days)
    table.to_csv("rows.csv")
    table.astype({"job": str}).to_parquet("rows.parquet", row_group_size=100)
    line = f"explain model.txt {rows} --background train.csv --out {out}"
    done = command(line, "--plot", "v.svg")
    assert done.code == 0, done.err
    assert_same(out, whole(command, line, out))
    expected = ap.explain(model, table, background=people[0][:50])
    frame = pd.read_csv(out) if out == "v.csv" else pd.read_parquet(out)
    assert frame.value.to_numpy() == pytest.approx(expected.values.ravel())
    assert list(pd.to_datetime(frame.row[::5])) == list(days)
    assert done.out.splitlines()[1:] == str(expected).splitlines()[1:]
    assert "over 300 rows" in Path("v.svg").read_text()
    assert not list(Path().glob("*apportion*"))


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--budget 40 --tolerance 1e-9 --seed 3", 3),
        ("--absence conditional --sampler gaussian --budget 100 --tolerance 9 --group g=2,3,4", 0),
        ("--estimand shapley-interactions --ignore 0 --ignore 1", 0),
    ],
)
def test_sampled_values_and_several_outputs(command, options, code):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 7)))
    table.to_csv("rows.csv", index=False)
    table[:12].to_csv("train.csv", index=False)
    line = f"explain mine:wavy rows.csv --background train.csv --out v.csv {options}"
    assert command(line).code == code
    assert_same("v.csv", whole(command, line))


def test_outcomes_follow_their_rows(command):
    ROWS.assign(truth=ROWS.a % 7).to_csv("rows.csv", index=False)
    line = f"{EXPLAIN} --scale loss --y truth"
    assert command(line).code == 0
    assert_same("v.csv", whole(command, line))


def test_labels_of_text_follow_their_rows(command):
    labels = [f"id{i}" for i in range(300)]
    ROWS.assign(id=labels).to_csv("rows.csv", index=False)
    assert command(f"{EXPLAIN} --index id").code == 0
    assert list(pd.read_csv("v.csv").row[::3]) == labels


def test_a_late_bad_cell_is_named_before_any_work(command):
    ROWS.assign(b=[*ROWS.b[:-1], "oops"]).to_csv("rows.csv", index=False)
    done = command(EXPLAIN)
    assert done.code == 2 and "line 301, column 'b': 'oops'" in done.err
    assert not explained_rows() and not WORK.exists()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_run_resumes(command):
    Path("v.csv").write_text("old")
    Path("stop").write_text("kill")
    script = (
        "from apportion.cli.streaming import run; run.BLOCK_PAYOFFS, run.LEAST_BLOCK = 0, 40; "
        "from apportion.cli.app import main; main()"
    )
    line = [sys.executable, "-B", "-c", script, *EXPLAIN.split()]
    assert subprocess.run(line).returncode == -9 and Path("v.csv").read_text() == "old"
    Path("stop").unlink()
    explained_rows()
    assert subprocess.run(line).returncode == 0
    assert explained_rows() == set(range(240, 300)) and not WORK.exists()
    resumed = Path("v.csv").read_bytes()
    assert command(EXPLAIN).code == 0 and Path("v.csv").read_bytes() == resumed


@pytest.mark.parametrize(
    ("change", "more", "again"),
    [
        (lambda: None, "", []),
        (lambda: None, "--estimand banzhaf", range(240)),
        (lambda: None, "--seed 1", range(240)),
        (lambda: ROWS[1:10].assign(a=-1).to_csv("train.csv", index=False), "", range(240)),
        (lambda: Path("mine.py").write_text(f"{MODULE}\n# edited"), "", range(240)),
        (lambda: Path("bonus").write_text("5"), "", range(40)),
        (
            lambda: ROWS.replace(ROWS.b[50], 0.5).to_csv("rows.csv", index=False),
            "",
            range(40, 80),
        ),
    ],
)
def test_only_unchanged_work_is_reused(command, change, more, again):
    fail_late(command)
    change()
    assert command(f"{EXPLAIN} {more}").code == 0
    assert explained_rows() == {*again, *range(240, 300)} and not WORK.exists()
    assert_same("v.csv", whole(command, f"{EXPLAIN} {more}"))


def test_a_second_run_leaves_the_first_alone(command):
    fail_late(command)
    with pytest.raises(KeyboardInterrupt), work_on(Path("v.csv")):
        done = command(EXPLAIN)
        raise KeyboardInterrupt
    assert done.code == 1 and "Another run" in done.err
    assert command(EXPLAIN).code == 0 and explained_rows() == set(range(240, 300))


def test_a_cluster_gives_the_local_results(command):
    """The workers cannot import the model's module."""
    distributed = pytest.importorskip("distributed")
    audit = "audit mine:score rows.csv --background train.csv --max-rows 9 --sampler gaussian"
    lines = [EXPLAIN, EXPLAIN.replace("--out v.csv", "--json"), audit]
    local = [command(line).out for line in lines]
    expected = Path("v.csv").read_bytes()
    Path("v.csv").unlink()
    sys.path.remove(str(Path.cwd()))
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        for line, out in zip(lines, local, strict=True):
            done = command(f"{line} --scheduler {cluster.scheduler_address} --threads 1")
            assert done.code == 0, done.err
            assert done.out.partition('"versions"')[0] == out.partition('"versions"')[0]
    assert Path("v.csv").read_bytes() == expected


def test_a_scheduler_that_cannot_be_used(command, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("apportion.cli.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = command(f"{EXPLAIN} --scheduler 127.0.0.1:{closed.getsockname()[1]}")
        assert done.code == 2 and "Could not reach" in done.err
        monkeypatch.setitem(sys.modules, "distributed", None)
        done = command(f"{EXPLAIN} --scheduler 127.0.0.1:{closed.getsockname()[1]}")
        assert "apportion[dask]" in done.err
