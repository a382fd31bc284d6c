"""Explainers that see a model only as a function of rows, with their default budgets."""

import numpy as np
import pandas as pd

from benchmarks.jobs.base import COMPARED_ROWS
from benchmarks.peers.trees import as_numbers
from benchmarks.timing.case import Peer, peer

# Half of the rows that errors are taken over. A scaled time rests on at least twice as many.
LEAST = COMPARED_ROWS // 2
CLIP = 1e-7
COALITIONS = 256  # for each of which shapiq's imputers take their default of 100 draws


def as_frame(rows, like):
    table = pd.DataFrame(rows, columns=like.columns)
    for name in like.select_dtypes("category"):
        table[name] = pd.Categorical.from_codes(table[name].astype(int), dtype=like[name].dtype)
    return table


def prediction(job):
    """The model's quickest way from an array of rows to its prediction or probability."""
    model = job.model
    if hasattr(model, "inplace_predict"):
        return model.inplace_predict
    if hasattr(model, "steps") or hasattr(model, "get_cat_feature_indices"):
        return lambda rows: model.predict(as_frame(rows, job.rows))
    if hasattr(model, "predict_proba"):
        return lambda rows: model.predict_proba(rows)[:, 1]
    return model.predict


def payoff(job, row=0):
    """The prediction on the job's scale. The loss depends on the explained row's outcome."""
    predict, scale = prediction(job), job.options.get("scale")
    if scale == "log-odds":
        return lambda rows: np.log((p := predict(rows).clip(CLIP, 1 - CLIP)) / (1 - p))
    if scale == "loss":
        return lambda rows: -np.log(np.abs(1 - job.y[row] - predict(rows)))
    if scale == "rank":
        scores = np.sort(predict(job.background.to_numpy()))

        def rank(rows):
            mixed = predict(rows)
            return (
                (scores.searchsorted(mixed) + scores.searchsorted(mixed, "right"))
                * 50
                / len(scores)
            )

        return rank
    if scale in (None, "probability"):
        return predict
    return lambda rows: 1.0 * (predict(rows) >= 0.5)


def shap_masker(job):
    from shap import maskers

    return maskers.Independent(as_numbers(job.background), len(job.background))


@peer("shap", "shap", least=1)
def shap_exact(job):
    from shap import ExactExplainer

    explainer = ExactExplainer(payoff(job), shap_masker(job))
    return lambda count: explainer(as_numbers(job.rows[:count]), silent=True).values


@peer("shap", "shap", LEAST)
def shap_permutation(job):
    """Also for trees: on other scales shap rescales their raw values, which is another quantity."""
    from shap import PermutationExplainer

    masker, rows = shap_masker(job), job.rows.to_numpy()

    def explain(count):
        explainers = (PermutationExplainer(payoff(job, i), masker, seed=i) for i in range(count))
        return np.vstack([e(rows[[i]], silent=True).values for i, e in enumerate(explainers)])

    return explain


def lightshap_with(**options):
    def prepare(job):
        from lightshap import explain_any

        rows, background = job.rows.to_numpy(), job.background.to_numpy()
        settings = {"bg_X": background, "verbose": False, "random_state": 0} | options
        return lambda count: explain_any(payoff(job), rows[:count], **settings).shap_values

    return Peer("lightshap", "lightshap", prepare, LEAST)


lightshap = lightshap_with()
lightshap_exact = lightshap_with(method="permutation", how="exact")


def shapiq_imputing(kind):
    def prepare(job):
        import shapiq

        imputer = getattr(shapiq.imputer, kind)(
            payoff(job), job.background.to_numpy(), random_state=0
        )

        def explain_row(row):
            imputer.fit(row)
            kernel = shapiq.KernelSHAP(len(row), pairing_trick=True, random_state=0)
            return kernel.approximate(COALITIONS, imputer).get_n_order_values(1)

        return lambda count: np.array([explain_row(row) for row in job.rows.to_numpy()[:count]])

    return Peer("shapiq", "shapiq", prepare, LEAST)


shapiq_gaussian = shapiq_imputing("GaussianImputer")
shapiq_copula = shapiq_imputing("GaussianCopulaImputer")
