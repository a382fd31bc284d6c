"""How long each exact kernel takes to obey Ctrl-C.

python -m benchmarks.studies.interrupts [--tries 3]

Each job would run for long, and is interrupted after 1, 2, ... seconds. A cell gives the longest
time from the signal until the call has raised and its threads have ended.
"""

import argparse
import signal
import threading
import time

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesRegressor

import apportion as ap


def jobs():
    """Each job's name, model, rows and options."""
    X, y = make_friedman1(200_000, 20, noise=1, random_state=0)
    deep = ExtraTreesRegressor(10, max_features=3, random_state=0).fit(X[:40_000], y[:40_000])
    path = {"absence": "path"}
    yield "deep forest, path game", deep, X[:16_000], path
    yield "deep forest, large background", deep, X[:4000], {"background": X}
    local = {"absence": ap.Local(100)}
    yield "deep forest, neighbours", deep, X[:20_000], {"background": X[:400]} | local
    pairs = {"estimand": "shapley-interactions"}
    yield "deep forest, interactions, path game", deep, X[:8000], path | pairs
    yield "deep forest, interactions", deep, X[:8000], {"background": X[:1000]} | pairs

    quiet = {"verbose": 0, "allow_writing_files": False}
    symmetric = CatBoostRegressor(400, depth=9, **quiet).fit(X[:2000], y[:2000])
    yield "CatBoost, interactions", symmetric, X[:100_000], {"background": X[:5000]} | pairs
    levels = pd.DataFrame((X[:20_000, :10] * 12).astype(int)).add_prefix("c")
    target = y[:5000] + 9 * np.sin(levels.c5 * levels.c6)[:5000]
    options = {"depth": 8, "learning_rate": 0.1, "cat_features": list(levels)} | quiet
    combined = CatBoostRegressor(200, **options).fit(levels[:5000], target)
    yield "CatBoost's combinations", combined, levels, {"background": levels[:5000]}
    local |= {"background": levels[:400]}
    yield "CatBoost's combinations, neighbours", combined, levels, local


def latency(explainer, rows, delay):
    """None if the job ended before the signal."""
    before, began = set(threading.enumerate()), time.perf_counter()
    timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        explainer(rows)
    except KeyboardInterrupt:
        for thread in set(threading.enumerate()) - before:
            thread.join()
        return time.perf_counter() - began - delay
    timer.cancel()
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=3)
    delays = range(1, parser.parse_args().tries + 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    print("| Job | One thread | Two threads |\n|---|---|---|")
    for name, model, rows, options in jobs():
        small = options | {"background": rows[:100]} if "background" in options else options
        for count in (1, 40):  # compiles the kernels
            ap.explain(model, rows[:count], estimator="tree", **small)
        cells = []
        for threads in (1, 2):
            explainer = ap.Explainer(model, estimator="tree", threads=threads, **options)
            times = [t for delay in delays if (t := latency(explainer, rows, delay)) is not None]
            cells.append(f"{max(times):.2f} s" if times else "ended first")
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
