"""Exact tree values, parsing included, beside shap, shapiq and Woodelf.

python benchmarks/trees.py [WORKLOAD ...]

Each tool runs in a process of its own, on all cores, after a warm-up on another model. shap and
shapiq cost the same for every row, so they run for about two seconds and are extrapolated. A peer
that fails, or takes over 40 seconds, is shown as "-".
"""

import contextlib
import io
import multiprocessing
import sys
import time
import warnings

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from xgboost import XGBRegressor

import apportion as ap

PATIENCE = 40
XGBOOST = XGBRegressor(n_estimators=300, max_depth=6)
FOREST = RandomForestRegressor(20, min_samples_leaf=3, max_features=0.5, random_state=0, n_jobs=-1)
CATBOOST = CatBoostRegressor(iterations=500, verbose=0, allow_writing_files=False)


def lightgbm(leaves):
    return LGBMRegressor(n_estimators=150, num_leaves=leaves, verbose=-1)


# name: (model, columns, order, [(rows, background rows or None for the path game)])
WORKLOADS = {
    "xgboost": (
        XGBOOST,
        8,
        1,
        [(10_000, 100), (10_000, 10_000), (10_000, None), (50, 100), (1, 100)],
    ),
    "xgboost-wide": (XGBOOST, 100, 1, [(10_000, 100), (10_000, None)]),
    "lightgbm-63": (lightgbm(63), 18, 1, [(10_000, 1_000), (10_000, None)]),
    "lightgbm-255": (lightgbm(255), 18, 1, [(2_000, 200), (2_000, None)]),
    "catboost": (CATBOOST, 18, 1, [(10_000, 100), (10_000, None)]),
    "forest": (FOREST, 8, 1, [(500, 100), (500, None)]),
    "forest-wide": (FOREST, 100, 1, [(500, 100), (500, None)]),
    "xgboost-pairs": (XGBOOST, 8, 2, [(2_000, 100), (2_000, None)]),
    "lightgbm-pairs": (lightgbm(63), 18, 2, [(2_000, 100), (2_000, None)]),
}


def table(columns, rows=20_000):
    """Correlated measurements and counts, with an outcome that mixes them."""
    rng = np.random.default_rng(columns)
    X = (
        rng.normal(size=(rows, columns))
        + rng.normal(size=(rows, 3)) @ rng.normal(size=(3, columns)) / 2
    )
    X[:, ::3] = X[:, ::3].round()
    strengths = rng.normal(size=(columns, 12)) / (1 + np.arange(columns)[:, None]) ** 0.7
    y = np.tanh(X @ strengths) @ rng.normal(size=12) + rng.normal(size=rows) / 3
    return pd.DataFrame(X.astype(np.float32).astype(float)).add_prefix("x"), y


def with_apportion(model, rows, background, order):
    game = {"absence": "path"} if background is None else {"background": background}
    return ap.explain(model, rows, estimand=["shapley", "shapley-interactions"][order - 1], **game)


def with_shap(model, rows, background, order):
    import shap

    if order == 2:
        assert background is None, "shap has no interventional interactions"
        return shap.TreeExplainer(model).shap_interaction_values(rows)
    masker = None if background is None else shap.maskers.Independent(background, len(background))
    return shap.TreeExplainer(model, masker).shap_values(rows, check_additivity=False)


def with_shapiq(model, rows, background, order):
    import shapiq

    game = (
        {}
        if background is None
        else {"mode": "interventional", "reference_dataset": background.to_numpy()}
    )
    index = ["SV", "SII"][order - 1]
    explainer = shapiq.TreeExplainer(model, max_order=order, index=index, backend="shapiq", **game)
    return explainer.explain_X(rows.to_numpy())


def with_woodelf(model, rows, background, order):
    from woodelf import WoodelfExplainer

    explainer = WoodelfExplainer(model, background)
    return [explainer.shap_values, explainer.shap_interaction_values][order - 1](
        rows, verbose=False
    )


PEERS = {"shap": with_shap, "shapiq": with_shapiq, "Woodelf": with_woodelf}


def measure(tool, small, model, rows, background, order):
    def seconds(fitted, count):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            start = time.perf_counter()
            tool(fitted, rows[:count], background, order)
            return time.perf_counter() - start

    warnings.simplefilter("ignore")
    seconds(small, 1)
    if tool is with_woodelf:
        return seconds(model, len(rows))
    if tool is with_apportion:  # the first run may compile a kernel
        return min(seconds(model, len(rows)) for _ in range(2))
    count, one = 1, seconds(model, 1)
    taken = one
    while count < len(rows) and taken < one + 2:
        count = min(len(rows), 3 * count)
        taken = seconds(model, count)
    return one + (taken - one) * (len(rows) - 1) / max(1, count - 1)


def in_own_process(*arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(measure, arguments).get(PATIENCE)


def main():
    print("| Model | Rows x background | apportion |", " | ".join(PEERS), "| Speed-up |")
    for name in sys.argv[1:] or WORKLOADS:
        recipe, columns, order, sizes = WORKLOADS[name]
        X, y = table(columns)
        small, model = clone(recipe).fit(X[:60], y[:60]), clone(recipe).fit(X, y)
        for rows, references in sizes:
            job = small, model, X[:rows], references and X[-references:], order
            ours, theirs = in_own_process(with_apportion, *job), {}
            for peer, tool in PEERS.items():
                with contextlib.suppress(Exception):
                    theirs[peer] = in_own_process(tool, *job)
            cells = [f"{theirs[peer]:.3g} s" if peer in theirs else "-" for peer in PEERS]
            gain = min(theirs.values(), default=np.nan) / ours
            size = f"{rows:,} x {references:,}" if references else f"{rows:,}, path"
            print(
                f"| {name} | {size} | {ours:.3f} s |",
                " | ".join(cells),
                f"| {gain:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
