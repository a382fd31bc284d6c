"""Ctrl-C during an exact kernel: the kernel ends early, and nothing partial is kept."""

import signal
import threading
import time
from _thread import interrupt_main
from concurrent.futures import CancelledError
from queue import SimpleQueue

import numpy as np
import pytest
from catboost import CatBoostRegressor
from catboost_models import X as SHOPS
from catboost_models import fitted
from sklearn.ensemble import ExtraTreesRegressor
from table_truth import numeric_table

import apportion as ap
from apportion.exact.combinations import interventional
from apportion.exact.trees import by_code, ensemble, summaries, tasks
from apportion.parallel.cancellation import current_flag
from apportion.parallel.threads import capped, in_threads

X, Y = numeric_table(700, 6, 0)


def forest():
    return ExtraTreesRegressor(4, max_depth=7, random_state=0).fit(X, Y)


def symmetric():
    model = CatBoostRegressor(iterations=4, depth=5, verbose=0, allow_writing_files=False)
    return model.fit(X, Y)


PATH, LOCAL = {"absence": "path"}, {"absence": ap.Local(5)}
CASES = {
    "predict": (ensemble, forest, X, PATH),
    "explain_by_cover": (ensemble, forest, X[:40], PATH),
    "explain_by_pattern": (ensemble, forest, X, {"background": X[:90]}),
    "summarise": (summaries, forest, X, {"background": X[:90]}),
    "explain_by_pair": (ensemble, forest, X[:9], {"background": X[:90]} | LOCAL),
    "_look_up": (by_code, symmetric, X, PATH),
    "explain_by_coalition": (interventional, fitted, SHOPS[:9], {"background": SHOPS[:30]}),
    "explain_by_match": (interventional, fitted, SHOPS[:9], {"background": SHOPS[:30]} | LOCAL),
}


@pytest.fixture(autouse=True)
def heeding_ctrl_c():
    """A shell's background job ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupt_and_wait():
    interrupt_main()
    for _ in range(6000):
        if current_flag.get()[0]:
            return
        time.sleep(0.01)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_an_interrupted_kernel_does_no_more_work(name, threads, monkeypatch):
    module, fit, rows, options = CASES[name]
    model, kernel, first, outcome = fit(), getattr(module, name), threading.Lock(), SimpleQueue()
    options = options | {"estimator": "tree", "threads": threads}
    expected = ap.explain(model, rows, **options).values

    def interrupted(*arguments):
        if not first.acquire(blocking=False):
            return kernel(*arguments)
        interrupt_and_wait()
        arrays = [a for a in arguments if isinstance(a, np.ndarray)]
        before = [array.copy() for array in arrays]
        try:
            return kernel(*arguments)
        except CancelledError:
            outcome.put(
                all(np.array_equal(a, b, True) for a, b in zip(arrays, before, strict=True))
            )
            raise

    monkeypatch.setattr(tasks, "_LONG_WORK", 0)
    monkeypatch.setattr(module, name, interrupted)
    explainer = None
    with pytest.raises(KeyboardInterrupt):
        explainer = ap.Explainer(model, **options)
        explainer(rows)
    assert outcome.get(timeout=120)
    again = (explainer or ap.Explainer(model, **options))(rows)
    np.testing.assert_allclose(again.values, expected, atol=1e-12)


def test_tasks_that_wait_are_never_started():
    started, release = [], threading.Event()

    def task(item):
        started.append(item)
        if item == 0:
            interrupt_main()
        release.wait(120)

    before = set(threading.enumerate())
    with capped(2), pytest.raises(KeyboardInterrupt):
        in_threads(task, range(50))
    release.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert set(started) <= {0, 1}
