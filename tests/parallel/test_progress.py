"""Every long route reports its progress, and only where that is wanted."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import apportion as ap
from apportion.parallel import progress

ROWS = np.random.default_rng(0).normal(size=(40, 8))
FOREST = RandomForestClassifier(3, max_depth=3, random_state=0).fit(ROWS, np.arange(40) % 3)


def wavy(rows):
    return np.sin(rows.sum(1))


def explain(model=wavy, rows=ROWS[:3], **options):
    return ap.explain(model, rows, **{"background": ROWS[20:], "progress": True} | options)


def on_threads(*arguments):
    with ThreadPoolExecutor(2) as executor:
        return explain(*arguments, executor=executor)


@pytest.fixture
def drawn(monkeypatch):
    """The shares that were drawn, for each unit."""
    shares, text = {}, progress.ProgressBar.text

    def recorded(bar, *arguments):
        shares.setdefault(bar.unit, []).append(bar.done / bar.total)
        return text(bar, *arguments)

    monkeypatch.setattr(progress, "INTERVAL", 0)
    monkeypatch.setattr(progress.ProgressBar, "text", recorded)
    return shares


ROUTES = {
    "enumeration": explain,
    "budget": lambda: explain(rows=ROWS[:1], budget=100),
    "tolerance": lambda: explain(tolerance=0.1),
    "sampler": lambda: explain(estimator="permutation", tolerance=0.5),
    "random draws": lambda: explain(absence=ap.Conditional("gaussian"), tolerance=0.2),
    "trees": lambda: explain(FOREST, ROWS),
    "path": lambda: explain(FOREST, ROWS, absence="path", background=None),
    "trees on an executor": lambda: on_threads(FOREST, ROWS.repeat(20, 0)),
    "calls on an executor": lambda: on_threads(wavy, ROWS),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_bar_fills_up_in_steps(route, drawn, capsys):
    ROUTES[route]()
    shares = drawn["rows"]
    assert shares[0] == 0 and shares[-1] == pytest.approx(1)
    assert route == "enumeration" or any(0.001 < share < 0.999 for share in shares)
    out, err = capsys.readouterr()
    assert not out and "100%|" in err and " left]" in err and err.endswith(" \r")


@pytest.mark.parametrize("absence", ["interventional", "path", ap.Local(5)])
def test_catboosts_combinations(absence, drawn):
    catboost = pytest.importorskip("catboost")
    rows = np.random.default_rng(0).integers(5, size=(300, 3))
    model = catboost.CatBoostRegressor(10, verbose=0, allow_writing_files=False)
    model.fit(rows, rows.prod(1) % 3, cat_features=[0, 1, 2])
    explain(model, rows[:9], absence=absence, background=None if absence == "path" else rows[:30])
    assert drawn["rows"][-1] == pytest.approx(1)


class Terminal(io.StringIO):
    def isatty(self):
        return True


Cell = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.mark.parametrize(
    ("option", "stream", "delay", "is_shown"),
    [
        ("auto", Terminal, 0, True),
        ("auto", Cell, 0, True),
        ("auto", Cell, 1e9, False),
        ("auto", io.StringIO, 0, False),
        (True, io.StringIO, 1e9, True),
        (False, Terminal, 0, False),
    ],
)
def test_where_it_shows(option, stream, delay, is_shown, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(sys, "stderr", stream())
    explain(progress=option)
    assert bool(sys.stderr.getvalue()) == is_shown


CALLS = {
    "coalitions": lambda **option: ap.solve(lambda present: present.sum(1) ** 2, 5, **option),
    "coalitions ": lambda **option: ap.explain_prompt(
        lambda prompts: [len(str(prompt)) for prompt in prompts], "One. Two. Three.", **option
    ),
    "folds": lambda **option: explain(absence="conditional", rows=ROWS[:1], tolerance=1, **option),
    "questions": lambda **option: ap.audit(wavy, ROWS[:5, :2], background=ROWS[:, :2], **option),
}


@pytest.mark.parametrize("unit", CALLS)
def test_every_entry_point_takes_the_option(unit, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    CALLS[unit](progress=False)
    assert not sys.stderr.getvalue()
    CALLS[unit](progress="auto")
    assert unit in sys.stderr.getvalue()


def test_a_failure_clears_the_line(capsys):
    def failing(rows):
        return wavy(rows) if len(rows) < 500 else None

    with pytest.raises(ap.ModelError):
        explain(failing)
    assert capsys.readouterr().err.endswith(" \r")


def test_a_wrong_option_is_refused():
    with pytest.raises(ap.InputError, match="progress"):
        ap.Explainer(wavy, background=ROWS, progress="yes")
