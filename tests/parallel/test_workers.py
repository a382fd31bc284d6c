"""What goes to workers and comes back, and what happens when something breaks."""

import operator
import os
import sys
import threading
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from threadpoolctl import threadpool_info

import apportion as ap
from apportion.parallel import broadcast
from apportion.parallel.workers import Workers


@pytest.fixture
def processes(executor):
    if isinstance(executor, ThreadPoolExecutor):
        pytest.skip("threads pickle nothing")
    return executor


@pytest.fixture(scope="module")
def one_process():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("fault", ["cannot be pickled", "cannot be unpickled", "ordinary"])
def test_any_error_comes_back_and_the_executor_lives_on(processes, fault):
    class QuotaError(Exception):
        def __init__(self, text, code):
            super().__init__(text)

    def failing(members):
        if fault == "cannot be unpickled":
            raise QuotaError("out of credit", 402)
        raise KeyError("out of credit", threading.Lock() if "pickled" in fault else 402)

    with pytest.raises(KeyError if fault == "ordinary" else ap.ModelError) as caught:
        ap.solve(failing, 3, executor=processes)
    assert "out of credit" in str(caught.value)
    assert "in failing" in caught.value.__notes__[0]
    np.testing.assert_allclose(ap.solve(lambda m: m.sum(1), 3, executor=processes).values, 1)


def test_a_reply_that_cannot_be_pickled(processes):
    def echo(prompts):
        class Text(str):
            def __reduce__(self):
                raise TypeError("holds a connection")

        return [Text(f"you said {prompt}") for prompt in prompts]

    spread = ap.explain_prompt(echo, "red fox runs", players="words", executor=processes)
    local = ap.explain_prompt(echo, "red fox runs", players="words")
    np.testing.assert_allclose(spread.values, local.values)


def test_a_module_that_the_workers_lack_is_named(processes, monkeypatch):
    module = types.ModuleType("only_here")
    exec("def game(members): return members.sum(1)", vars(module))
    monkeypatch.setitem(sys.modules, "only_here", module)
    with pytest.raises(ap.InputError, match=r"only_here.*same modules"):
        ap.solve(module.game, 3, executor=processes)


def test_outputs_that_change_shape_between_tasks(executor):
    def game(members):
        return np.ones((len(members), 1 + members[0, 1]))

    with pytest.raises(ap.ModelError, match="output"):
        ap.solve(game, 4, executor=executor)


def test_equal_tasks_each_run(executor):
    assert len(set(Workers(executor, os.urandom).map(operator.call, [8] * 12))) == 12


def test_a_shutdown_that_cancels_tasks_ends_the_call():
    pool, queued, errors = ThreadPoolExecutor(1), threading.Event(), []

    def items():
        yield from range(3)
        queued.set()

    def shut_down(shared, item):
        queued.wait()
        pool.shutdown(wait=False, cancel_futures=True)

    def call():
        try:
            list(Workers(pool, None).map(shut_down, items()))
        except ap.WorkerError as error:
            errors.append(error)

    caller = threading.Thread(target=call, daemon=True)
    caller.start()
    caller.join(60)
    assert errors
    with pytest.raises(ap.WorkerError, match="shutdown"):
        ap.solve(np.ones, 3, executor=pool)


def test_a_worker_keeps_the_models_in_use_and_drops_the_rest(one_process):
    class Identity:
        def __setstate__(self, state):
            self.unpickling = os.urandom(8)

        def __getstate__(self):
            return "weights"

        def __call__(self, item):
            return self.unpickling, len(broadcast._loaded)

    def visit(workers):
        return next(workers.map(operator.call, [None]))

    many = [Workers(one_process, Identity()) for _ in range(3 * broadcast.SPARE_BROADCASTS)]
    first = [visit(workers)[0] for workers in many]
    assert [visit(workers)[0] for workers in many] == first
    many.clear()
    assert visit(Workers(one_process, Identity()))[1] == 1


def test_a_library_that_arrives_with_the_model_is_capped(monkeypatch):
    def pools(item, model=DummyRegressor):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"}

    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        assert list(Workers(fresh, pools).map(operator.call, [None])) == [{1}]


def test_items_are_drawn_only_as_there_is_room():
    drawn = []

    def items():
        for item in range(200):
            drawn.append(item)
            yield item

    with ThreadPoolExecutor(2) as pool:
        for place, result in enumerate(Workers(pool, 10).map(lambda ten, x: ten * x, items())):
            assert result == 10 * place
            assert len(drawn) - place <= 8
