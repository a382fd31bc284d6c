"""A model seen only as a function: the model rows that it takes to reach each peer's default error.

python -m benchmarks.studies.opaque_calls [--rows 40] [--tables friedman cancer]

Needs shap and lightshap. The truth is shap's exact interventional values of the same trees. Error
is the root mean square, over rows, of norm(estimate - truth) / norm(truth). apportion is given the
peer's error as its tolerance.
"""

import argparse
import warnings

import lightshap
import numpy as np
import shap
from sklearn import datasets
from xgboost import XGBRegressor

import apportion as ap

BACKGROUND = 100


def mixed_table():
    """Flags, counts and measurements, so that many cells of two rows agree."""
    rng = np.random.default_rng(0)
    X = np.hstack([rng.random((8000, 8)) < 0.2, rng.poisson(1, (8000, 6)), rng.random((8000, 6))])
    score = np.tanh((X - X.mean(0)) @ rng.normal(size=(20, 5))) @ rng.normal(size=5)
    return X, score + rng.normal(size=8000) / 2


TABLES = {
    "friedman": lambda: datasets.make_friedman1(8000, 16, noise=1, random_state=0),
    "mixed": mixed_table,
    "cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
}
PEERS = {
    "shap permutation": lambda f, rows, background: (
        shap.PermutationExplainer(f, background, seed=0)(rows, silent=True).values
    ),
    "shap kernel": lambda f, rows, background: shap.KernelExplainer(f, background).shap_values(
        rows, l1_reg=False, silent=True
    ),
    "lightshap": lambda f, rows, background: (
        lightshap.explain_any(f, rows, bg_X=background, verbose=False, random_state=0).shap_values
    ),
}


class Counted:
    def __init__(self, booster):
        self.booster, self.rows = booster, 0

    def __call__(self, batch):
        self.rows += len(batch)
        return self.booster.inplace_predict(np.asarray(batch))

    def measure(self, explain, rows, background):
        """The result, and the model rows per explained row."""
        self.rows = 0
        return explain(self, rows, background), self.rows / len(rows)


def error(values, truth):
    return float(np.sqrt((((values - truth) ** 2).sum(1) / (truth**2).sum(1)).mean()))


def compare(name, count):
    X, y = TABLES[name]()
    order = np.random.default_rng(0).permutation(len(X))
    X, y = X[order].astype(np.float32).astype(np.float64), y[order]
    model = XGBRegressor(n_estimators=100, max_depth=6, learning_rate=0.1).fit(X, y)
    rows, background = X[:count], X[-BACKGROUND:]
    truth = shap.TreeExplainer(model, background).shap_values(rows)
    function = Counted(model.get_booster())
    for peer, theirs in PEERS.items():
        values, their_rows = function.measure(theirs, rows, background)
        goal = error(values, truth)

        def ours(f, rows, background, goal=goal):
            return ap.explain(f, rows, background=background, tolerance=goal)

        result, our_rows = function.measure(ours, rows, background)
        slack = 1e-5 * np.abs(truth).max()  # the trees add up in single precision
        coverage = (np.abs(result.values - truth) <= 1.96 * result.stderr + slack).mean()
        print(
            f"| {name} ({X.shape[1]}) | {peer} | {goal:.4f} | {error(result.values, truth):.4f} "
            f"| {their_rows:,.0f} | {our_rows:,.0f} | {their_rows / our_rows:.1f}x "
            f"| {coverage:.0%} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| Table (columns) | Peer | Its error | Our error | Its model rows | Ours | Fewer rows "
        "| Coverage |"
    )
    print("|---" * 8 + "|")
    for name in arguments.tables:
        compare(name, arguments.rows)


if __name__ == "__main__":
    main()
