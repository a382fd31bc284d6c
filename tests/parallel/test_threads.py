"""One explainer under several threads, after a fork, and with a cap."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler
from sklearn.svm import SVR
from threadpoolctl import threadpool_info, threadpool_limits

import apportion as ap

needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="no fork here"
)


@pytest.fixture(autouse=True)
def several_threads():
    """The rest of the suite runs OpenMP and BLAS on one."""
    with threadpool_limits(2):
        yield


def fitted(library, frame, outcome):
    """Each runs on several threads, whatever the machine, which is what a fork breaks."""
    if library == "xgboost":
        model = pytest.importorskip(library).XGBRegressor(n_estimators=20, n_jobs=2)
    elif library == "lightgbm":
        model = pytest.importorskip(library).LGBMRegressor(n_estimators=20, n_jobs=2, verbose=-1)
    elif library == "catboost":
        model = pytest.importorskip(library).CatBoostRegressor(
            20, thread_count=2, verbose=0, allow_writing_files=False
        )
    elif library == "histogram":
        model = HistGradientBoostingRegressor(max_iter=20)
    else:
        model = RandomForestRegressor(5, random_state=0)
    return model.fit(frame, outcome)


@pytest.mark.parametrize(
    ("library", "options"),
    [
        ("xgboost", {}),
        ("lightgbm", {"absence": "path", "background": None}),
        ("catboost", {"estimand": "shapley-interactions"}),
        ("forest", {"absence": ap.Local(5)}),
        ("xgboost", {"scale": "rank", "budget": 40}),
        ("lightgbm", {"absence": ap.Conditional("gaussian"), "tolerance": 0.5, "threads": 1}),
        ("lightgbm", {"absence": ap.Conditional("forest"), "tolerance": 0.5}),
    ],
)
def test_many_threads_call_a_fresh_explainer(table, library, options):
    frame, outcome = table
    model, options = fitted(library, frame, outcome), {"background": frame[:60]} | options
    sizes = [1, 2, 3, 5] if {"tolerance", "budget"} & options.keys() else [1, 7, 40, 400]
    batches = [frame[-size:] for size in sizes]
    expected = [ap.explain(model, batch, **options).values for batch in batches]
    explainer, start = ap.Explainer(model, **options), threading.Barrier(8)

    def serve(turn):
        start.wait()
        return explainer(batches[turn % 4]).values

    with ThreadPoolExecutor(8) as pool:
        for turn, values in enumerate(pool.map(serve, range(16))):
            np.testing.assert_allclose(values, expected[turn % 4], atol=1e-9)


def test_threads_never_see_a_module_in_training_mode(table):
    torch = pytest.importorskip("torch")
    rows = table[0].to_numpy()
    torch.manual_seed(0)
    layers = torch.nn.Linear(9, 64), torch.nn.Dropout(), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    explainer = ap.Explainer(module := torch.nn.Sequential(*layers), background=rows[:5])
    expected = explainer(rows[-2:]).values
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(explainer, [rows[-2:]] * 60):
            np.testing.assert_allclose(result.values, expected, atol=1e-6)
    assert module.training


def in_forked_child(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(120), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost", "histogram"])
def test_a_used_explainer_works_after_a_fork(table, library):
    frame, outcome = table
    model = fitted(library, frame, outcome)
    explainer = ap.Explainer(model, background=frame)
    expected = explainer(frame).values
    np.testing.assert_allclose(in_forked_child(lambda: explainer(frame).values), expected)

    options = {"background": frame[:20], "estimator": "per-draw", "budget": 40}
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        spread = ap.explain(model, frame[:20], executor=pool, threads=2, **options)
    np.testing.assert_allclose(spread.values, ap.explain(model, frame[:20], **options).values)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("paused_call", [0, 1, 2])
def test_a_fork_while_another_thread_is_in_the_explainer(table, paused_call):
    frame, _ = table
    inside, forked, calls = threading.Event(), threading.Event(), []

    def model(rows):
        if threading.current_thread().name == "busy":
            calls.append(len(rows))
            if len(calls) == paused_call + 1:
                inside.set()
                forked.wait()
        return rows.a * rows.b

    explainer = ap.Explainer(model, background=frame[:5], threads=1)
    busy = threading.Thread(target=explainer, args=(frame[:2],), name="busy")
    busy.start()
    try:
        assert inside.wait(120)
        values = in_forked_child(lambda: explainer(frame[:2]).values)
    finally:
        forked.set()
        busy.join()
    np.testing.assert_allclose(values, explainer(frame[:2]).values)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_leaves_the_executor_behind(table):
    frame, outcome = table
    with ThreadPoolExecutor(1) as pool:
        explainer = ap.Explainer(fitted("forest", frame, outcome), background=frame, executor=pool)
        expected = explainer(frame[:2]).values
        np.testing.assert_allclose(in_forked_child(lambda: explainer(frame[:2]).values), expected)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_catboost_predicts_on_one_thread_after_a_fork(table, monkeypatch):
    """Otherwise a child in some hundreds hangs, which is too rare to test directly."""
    frame, outcome = table
    model, counts = fitted("catboost", frame, outcome), set()
    predict = type(model)._predict

    def noted(self, rows, kind, start, end, thread_count, *rest):
        counts.add(thread_count)
        return predict(self, rows, kind, start, end, thread_count, *rest)

    def asked():
        counts.clear()
        ap.explain(model, frame[:2], background=frame, threads=2)
        return counts

    monkeypatch.setattr("catboost.CatBoost._predict", noted)
    assert (asked(), in_forked_child(asked)) == ({2}, {1})


def test_a_cap_holds_during_the_call_and_is_lifted_after(table):
    frame, _ = table
    seen = []

    def model(rows):
        seen.extend(pool["num_threads"] for pool in threadpool_info())
        return rows.a * rows.b

    ap.explain(model, frame[:1], background=frame[:3])
    assert max(seen) > 1
    before, seen[:] = threadpool_info(), []
    ap.explain(model, frame[:1], background=frame[:3], threads=1)
    assert set(seen) == {1}
    assert threadpool_info() == before
    with pytest.raises(ap.InputError, match="threads"):
        ap.Explainer(model, background=frame, threads=0)


@pytest.mark.parametrize("threads", [1, 3])
def test_kernels_start_as_many_threads_as_the_cap(table, monkeypatch, threads):
    frame, outcome = table
    model, sizes = fitted("forest", frame, outcome), [1]

    def counted(workers, **options):
        sizes.append(workers)
        return ThreadPoolExecutor(workers, **options)

    monkeypatch.setattr("apportion.parallel.threads.ThreadPoolExecutor", counted)
    rows = frame.sample(4000, replace=True, random_state=0)
    result = ap.explain(model, rows, background=frame, threads=threads)
    assert max(sizes) == threads
    np.testing.assert_allclose(result.values.sum(1) + result.base_value, model.predict(rows))


def test_scikit_learns_settings_reach_every_thread(table):
    frame, outcome = table
    by_name = make_column_transformer((PolynomialFeatures(), ["a", "b", "c"]))
    with config_context(transform_output="pandas"):
        model = make_pipeline(StandardScaler(), by_name, SVR()).fit(frame[:30], outcome[:30])
        explainer = ap.Explainer(model, background=frame[:20], threads=3)
        expected = ap.explain(lambda t: model.predict(t), frame[-2:], background=frame[:20])
    with ThreadPoolExecutor(1) as elsewhere:
        result = elsewhere.submit(explainer, frame[-2:]).result()
    np.testing.assert_allclose(result.values, expected.values, atol=1e-12)


def test_a_users_step_is_called_from_one_thread(table):
    frame, outcome = table
    callers = set()

    def noted(rows):
        callers.add(threading.get_ident())
        return rows

    model = make_pipeline(FunctionTransformer(noted), SVR(kernel="poly"))
    model.fit(frame[:30], outcome[:30])
    ap.explain(model, frame[-2:], background=frame[:20], threads=3)
    assert callers == {threading.get_ident()}
