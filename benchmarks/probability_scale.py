"""A boosted classifier on the probability scale: its parsed trees against calling it.

python benchmarks/probability_scale.py
"""

import timeit

from lightgbm import LGBMClassifier
from trees import table
from xgboost import XGBClassifier

import apportion as ap


def main():
    X, y = table(18)
    for model in (XGBClassifier(n_estimators=200), LGBMClassifier(n_estimators=200, verbose=-1)):
        model.fit(X, y > y.mean())
        seconds = []
        for estimator in ("auto", "per-draw"):  # naming the sampler makes it call the model
            options = {"background": X[-100:], "scale": "probability", "estimator": estimator}
            explainer = ap.Explainer(model, tolerance=0.02, **options)
            seconds.append(min(timeit.repeat(lambda e=explainer: e(X[:50]), number=1, repeat=2)))
        print(
            f"{type(model).__name__}, 50 rows: parsed {seconds[0]:.2f} s, called {seconds[1]:.2f} s"
        )


if __name__ == "__main__":
    main()
