"""`explain`, `show` and `reanalyze`: their options, their files and their exit codes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import apportion as ap
from apportion.files import atomically

MODULE = """
import numpy as np
import apportion as ap

def score(t):
    return t.iloc[:, 0] * t.iloc[:, 1] * t.iloc[:, 2] + t.iloc[:, 0]

def wavy(t):
    return np.sin(t.sum(axis=1))

def judge(first, second):
    return len(first) * len(second)

class Quarter(ap.Semivalue):
    name = "quarter"
    def rule(self, n):
        return np.array([0.25]), np.ones(1)
"""
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["a", "b", "c, d"])
EXPLAIN = "explain mine:score rows.csv --background train.csv"


def score(table):
    return table.iloc[:, 0] * table.iloc[:, 1] * table.iloc[:, 2] + table.iloc[:, 0]


def expected(**options):
    result = ap.explain(score, TABLE[:2], **{"background": TABLE} | options)
    return pytest.approx(result.values.ravel())


@pytest.fixture(autouse=True)
def files(command):
    Path("mine.py").write_text(MODULE)
    TABLE.to_csv("train.csv", index=False)
    TABLE[:2].to_csv("rows.csv", index=False)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ([], {}),
        (["--estimand", "Banzhaf(p=0.3)"], {"estimand": ap.Banzhaf(0.3)}),
        (["--estimand", "mine:Quarter"], {"estimand": ap.Banzhaf(0.25)}),
        (["--estimand", "owen([['a', 'b']])"], {"estimand": ap.Owen([["a", "b"]])}),
        (["--absence", "local(5)", "--budget", "100%"], {"absence": ap.Local(5)}),
        (["--scale", "decision(0.5)"], {"scale": ap.Decision(0.5)}),
        (["--scale", "numpy:tanh"], {"scale": np.tanh}),
        (["--group", 'g=a, "c, d"'], {"groups": {"g": ["a", "c, d"]}}),
    ],
)
def test_options_reach_the_library(command, words, options):
    assert command(f"{EXPLAIN} --json", *words).values == expected(**options)


def test_dependent_games(command):
    done = command(f"{EXPLAIN} --absence conditional --sampler copula --seed 3 --json")
    assert done.values == expected(absence=ap.Conditional("copula"), seed=3)
    population = {"mean": [0, 1, 0], "cov": (np.eye(3) / 2 + 0.5).tolist()}
    Path("normal.json").write_text(json.dumps(population))
    line = "explain mine:score rows.csv --background normal.json --absence causal --json"
    done = command(f"{line} --confounded --order a,b --order", '"c, d"')
    causal = ap.Causal([["a", "b"], ["c, d"]], confounded=True)
    assert done.values == expected(background=ap.Gaussian(**population), absence=causal)


def test_columns_of_labels_outcomes_and_weights(command):
    weights = np.arange(30.0)
    TABLE.assign(w=weights, note="x").to_csv("train.csv", index=False)
    TABLE[:2].assign(ID=["007", "008"], truth=[1.0, 2.0]).to_csv("rows.csv", index=False)
    done = command(f"{EXPLAIN} --index id --y truth --scale loss --weights w --ignore note --json")
    background = ap.Background(TABLE, weights)
    assert done.values == expected(background=background, scale="loss", y=[1.0, 2.0])
    assert done.data["values"][0]["row"] == "007"


def test_options_from_a_file_in_another_folder(command):
    Path("jobs").mkdir()
    Path("jobs/run.toml").write_text(
        'model = "mine:score"\nrows = "../rows.csv"\nbackground = "../train.csv"\njson = true\n'
        '[explain]\nestimand = "banzhaf"\nseed = 1\n[explain.group]\ng = ["a", "c, d"]\n'
    )
    groups = {"g": ["a", "c, d"]}
    assert command("explain --config jobs/run.toml").values == expected(
        groups=groups, estimand="banzhaf"
    )
    done = command("explain --config jobs/run.toml --estimand leave-one-out")
    assert done.values == expected(groups=groups, estimand="leave-one-out")
    Path("bad.toml").write_text('estimnd = "banzhaf"')
    assert "Did you mean 'estimand'" in command(f"{EXPLAIN} --config bad.toml").err


@pytest.mark.parametrize(
    ("kind", "read"),
    [
        ("csv", pd.read_csv),
        ("tsv", pd.read_table),
        ("xlsx", pd.read_excel),
        ("parquet", pd.read_parquet),
        ("json", lambda name: pd.DataFrame(json.loads(Path(name).read_text())["values"])),
    ],
)
def test_files_hold_the_values(command, kind, read):
    assert command(f"{EXPLAIN} --out v.{kind}").code == 0
    frame = read(f"v.{kind}")
    assert frame.value.to_numpy() == expected()
    assert frame.groupby("row").prediction.first().to_numpy() == pytest.approx(score(TABLE[:2]))


def test_names_stay_text(command):
    names = ["=1+1", "<script>x</script>", "[red]\x1b[2J"]
    TABLE.set_axis(names, axis=1).to_csv("t.csv", index=False)
    for kind in ("csv", "xlsx", "html"):
        done = command(f"explain mine:score t.csv --background t.csv --out v.{kind} --plot v.png")
    assert "[red]\\x1b[2J" in done.out and "\x1b" not in done.out
    assert pd.read_csv("v.csv").player[0] == "'=1+1"
    cell = openpyxl.load_workbook("v.xlsx").active["B2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    assert names[1] not in Path("v.html").read_text() and "&lt;script" in Path("v.html").read_text()
    assert Path("v.png").read_bytes().startswith(b"\x89PNG")


def test_an_archive_is_shown_and_reanalysed_without_its_model(command):
    first = command(f"{EXPLAIN} --archive run.apportion")
    Path("mine.py").unlink()
    assert command("show run.apportion").out == first.out
    assert command("reanalyze run.apportion --estimand banzhaf --save b.apportion").code == 0
    assert command("show b.apportion --json").values == expected(estimand="banzhaf")


def test_a_prompt_is_shown_and_scored_by_the_users_function(command):
    result = ap.explain_prompt(lambda prompts: prompts, "a bbb", players="words", value="tfidf")
    result.save("chat.apportion")
    assert "response: a bbb" in command("show chat.apportion").out
    assert command("show chat.apportion --json").data["response"] == "a bbb"
    values = command("reanalyze chat.apportion --value mine:judge --json").values
    assert values == pytest.approx(result.reanalyze(value=lambda a, b: len(a) * len(b)).values)


def test_a_missed_tolerance_still_writes_its_file(command):
    pd.DataFrame(np.random.default_rng(0).normal(size=(4, 12))).to_csv("t.csv", index=False)
    done = command(
        "explain mine:wavy t.csv --background t.csv --tolerance 1e-9 --budget 200 --out v.csv"
    )
    assert done.code == 3 and "NOT reached" in done.out and Path("v.csv").exists()


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("explain", 2, "Missing argument"),
        (f"{EXPLAIN} --seed x", 2, "--seed"),
        (f"{EXPLAIN} --out rows.csv", 2, "would replace"),
        (f"{EXPLAIN} --out v.doc", 2, ".parquet"),
        (f"{EXPLAIN} --out nowhere/v.csv", 2, "folder"),
        (f"{EXPLAIN} --estimand banzaf", 2, "Did you mean"),
        (f"{EXPLAIN} --estimand banzhaf(q=1)", 2, "wrong parameters"),
        (f"{EXPLAIN} --estimand banzhaf(open('x','w'))", 2, "must be numbers"),
        (f"{EXPLAIN} --estimator tree", 2, "Pass a background and --estimator auto."),
        (f"{EXPLAIN} --scale loss", 2, "--scale loss needs --y"),
        (f"{EXPLAIN} --threads 0", 2, "--threads"),
        ("explain mine:score rows.csv", 2, "Pass --background, a sample"),
        (f"{EXPLAIN} --order a", 2, "does not use '--order'"),
        (f"{EXPLAIN} --absence causal", 2, "--order"),
        (f"{EXPLAIN} --budget lots", 2, "--budget"),
        (f"{EXPLAIN} --ignore z", 2, "'z'"),
        (f"{EXPLAIN} --sheet z", 2, "workbook"),
        (f"{EXPLAIN} --ignore a", 1, "IndexError"),
        ("explain mine:nothing rows.csv", 2, "Could not import"),
        ("explain rows.csv rows.csv", 2, "no known kind of model"),
        ("explain mine:score none.csv --background train.csv", 2, "none.csv"),
        ("show rows.csv", 1, "not an archive"),
        ("reanalyze rows.csv", 2, "Say what to change"),
    ],
)
def test_mistakes_give_one_line(command, line, code, message):
    done = command(line)
    assert (done.code, done.out, done.err.count("\n")) == (code, "", 1) and message in done.err


def test_a_failed_write_leaves_the_old_file(tmp_path):
    old, before = Path("rows.csv").read_text(), set(tmp_path.iterdir())
    with pytest.raises(ap.ApportionError, match="unchanged"), atomically(Path("rows.csv")) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert Path("rows.csv").read_text() == old and set(tmp_path.iterdir()) == before


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from apportion.cli.app import run; run(['explain', '--help']); "
        "print(sorted({'numpy', 'pandas', 'matplotlib', 'numba', 'jinja2'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "Examples:" in output and output.endswith("[]\n")
