"""An executor changes where the work runs, and nothing else."""

import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.linear_model import Ridge

import apportion as ap


def curved():
    """Made in a function, so that it travels by value, as a notebook's functions do."""
    return lambda t: (t.a * t.b * t.c + np.sin(t.d + t.e + t.h) + t.f * (t.g > t.i)).to_numpy()


def coarse(frame):
    """Rows that often agree, which makes them cheap to enumerate."""
    return (frame > 0.3).astype(float)


@pytest.fixture(scope="session")
def known():
    """Local results, which serve every executor."""
    return {}


def assert_same(spread, local):
    for name in ("values", "stderr", "base_value", "prediction"):
        np.testing.assert_allclose(getattr(spread, name), getattr(local, name), 1e-9, 1e-12)
    assert (spread.exact, spread.converged) == (local.exact, local.converged)
    assert spread.manifest.model_dump(exclude={"versions"}) == local.manifest.model_dump(
        exclude={"versions"}
    )


@pytest.mark.parametrize("options", [{}, {"budget": 80}, {"budget": 80, "estimator": "regression"}])
def test_a_plain_game(executor, options):
    def game(members):
        return np.c_[members[:, :3].all(1), (members @ np.arange(10.0)) ** 0.5]

    assert_same(ap.solve(game, 10, executor=executor, **options), ap.solve(game, 10, **options))


@pytest.mark.parametrize(
    ("rows", "background", "options"),
    [
        (2, 20, {}),
        (80, 400, {}),
        (2, 50, {"tolerance": 0.05}),
        (40, 50, {"tolerance": 0.05}),
        (40, 50, {"budget": 60, "absence": ap.Local(5), "estimand": "banzhaf"}),
        (2, 10, {"budget": 60, "estimator": "permutation"}),
        (20, 10, {"budget": 60, "estimator": "permutation"}),
        (3, 100, {"tolerance": 0.2, "absence": ap.Conditional("gaussian")}),
        (3, 100, {"tolerance": 0.2, "absence": ap.Conditional("forest")}),
    ],
)
def test_a_table_through_model_calls(executor, table, known, rows, background, options):
    frame, case = coarse(table[0]) if background == 400 else table[0], (rows, repr(options))
    options = options | {"background": frame[:background], "seed": 3}
    if case not in known:
        local = ap.explain(curved(), frame[-rows:], **options)
        known[case] = local, local.reanalyze()
    spread = ap.explain(curved(), frame[-rows:], executor=executor, **options)
    assert_same(spread, known[case][0])
    assert_same(spread.reanalyze(), known[case][1])


@pytest.mark.parametrize("options", [{}, {"absence": "path"}, {"absence": ap.Local(4)}])
def test_trees(executor, table, options):
    frame, outcome = table
    model = GradientBoostingRegressor(n_estimators=10, random_state=0).fit(frame, outcome)
    options = options | ({} if options.get("absence") == "path" else {"background": frame[:50]})
    spread = ap.explain(model, frame, executor=executor, **options)
    local = ap.explain(model, frame, **options)
    assert spread.manifest.estimator == "tree"
    assert_same(spread, local)
    assert_same(spread.reanalyze(estimand="banzhaf"), local.reanalyze(estimand="banzhaf"))


def test_parsed_models_on_other_routes(executor, table):
    frame, outcome = table
    trees = GradientBoostingClassifier(n_estimators=5, random_state=0).fit(frame, outcome > 0)
    linear = Ridge().fit(frame, outcome)
    for model, options in (
        (linear, {}),
        (linear, {"absence": ap.Conditional("gaussian")}),
        (trees, {"scale": "loss", "y": outcome[:30] > 0, "budget": 40}),
    ):
        options |= {"background": frame[:40]}
        spread = ap.explain(model, frame[:30], executor=executor, **options)
        assert_same(spread, ap.explain(model, frame[:30], **options))


def test_a_function_of_prompts(executor):
    def score(prompts):
        return [len(prompt) ** 0.5 + ("red" in prompt and "fox" in prompt) for prompt in prompts]

    options = {"prompt": "the quick red fox jumps over dogs", "players": "words"}
    spread = ap.explain_prompt(score, executor=executor, **options)
    assert_same(spread, ap.explain_prompt(score, **options))


def test_an_audit(table):
    frame = table[0][["a", "b", "c"]]
    options = {"background": frame[:30], "sampled_rows": 2, "tolerance": 0.5, "sampler": "gaussian"}
    callers = set()

    def model(rows):
        callers.add(threading.get_ident())
        return rows.a * rows.b + rows.c

    with ThreadPoolExecutor(2) as pool:
        spread = ap.audit(model, frame[:8], executor=pool, **options)
    assert len(callers) > 1
    assert str(spread) == str(ap.audit(model, frame[:8], **options))


class Counting:
    def __init__(self, fails_after=None):
        self.rows, self.fails_after, self.lock = 0, fails_after, threading.Lock()

    def __call__(self, rows):
        with self.lock:
            if self.fails_after is not None and self.rows > self.fails_after:
                raise RuntimeError("out of credit")
            self.rows += len(rows)
        return curved()(rows)


@pytest.mark.parametrize("first_spread", [False, True])
@pytest.mark.parametrize(
    ("rows", "background", "options"),
    [
        (90, 400, {}),
        (24, 30, {"tolerance": 0.1}),
        (24, 5, {"budget": 30, "estimator": "permutation"}),
    ],
)
def test_a_broken_run_resumes_with_or_without_workers(
    table, tmp_path, first_spread, rows, background, options
):
    frame = coarse(table[0]) if background == 400 else table[0]
    options = options | {"rows": frame[:rows], "background": frame[-background:]}
    whole = Counting()
    local = ap.explain(whole, **options)
    broken, rest, path = Counting(whole.rows // 2), Counting(), tmp_path / "run"
    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(ap.ModelError, match="out of credit"):
            ap.explain(broken, archive=path, executor=pool if first_spread else None, **options)
        resumed = ap.explain(rest, archive=path, executor=None if first_spread else pool, **options)
    assert_same(resumed, local)
    assert_same(ap.load(path).reanalyze(), local.reanalyze())
    assert broken.rows + rest.rows < 1.05 * whole.rows


def test_a_dead_process_is_named_and_the_archive_resumes(tmp_path):
    def game(members):
        return (members @ np.arange(9.0)) ** 2

    def fatal(members):
        if members[:, -1].any():
            os._exit(1)
        return game(members)

    with (
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
        pytest.raises(ap.WorkerError, match="run again"),
    ):
        ap.solve(fatal, 9, executor=pool, archive=tmp_path / "run")
    assert_same(ap.solve(game, 9, archive=tmp_path / "run"), ap.solve(game, 9))


def test_refusals(executor, table):
    frame, _ = table
    with pytest.raises(ap.InputError, match="get_executor"):
        ap.solve(np.ones, 3, executor="tcp://scheduler")
    with pytest.raises(ap.InputError, match="plain function"):
        ap.explain_prompt("some/model", "Hello. Bye.", executor=executor)
    if not isinstance(executor, ThreadPoolExecutor):
        lock = threading.Lock()
        with pytest.raises(ap.InputError, match="cannot be sent"):
            ap.explain(lambda t: t.a * bool(lock), frame[:2], background=frame, executor=executor)
