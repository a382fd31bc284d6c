"""How soon an answer comes: the import, a process's first explanation, and one row when prepared.

python benchmarks/latency.py
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from trees import XGBOOST, table

import apportion as ap

NEW_PROCESS = """
import sys, time
start = time.perf_counter()
import apportion as ap
imported = time.perf_counter() - start
import pandas, xgboost
model, rows = xgboost.XGBRegressor(), pandas.read_csv(sys.argv[2])
model.load_model(sys.argv[1])
start = time.perf_counter()
ap.explain(model, rows, background=rows)
print(imported, time.perf_counter() - start)
"""


def main():
    X, y = table(8)
    model = XGBOOST.fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "model.json"), Path(folder, "rows.csv")
        model.save_model(files[0])
        X[:100].to_csv(files[1], index=False)
        runs = [
            subprocess.check_output([sys.executable, "-c", NEW_PROCESS, *files]) for _ in range(4)
        ]
    imported, first = np.median([np.array(run.split(), float) for run in runs[1:]], axis=0)
    print(f"import apportion: {imported:.3f} s\nfirst explanation, kernels cached: {first:.2f} s")
    for name, game in {
        "100 background rows": {"background": X[-100:]},
        "10,000 background rows": {"background": X[-10_000:]},
        "path": {"absence": "path"},
    }.items():
        explainer, rows = ap.Explainer(model, **game), iter([X[i : i + 1] for i in range(300)])
        times = timeit.repeat(lambda e=explainer, r=rows: e(next(r)), number=1, repeat=300)
        print(f"one row, prepared, {name}: {1e3 * np.median(times):.2f} ms")


if __name__ == "__main__":
    main()
