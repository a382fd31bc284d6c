"""Exact values of trees and linear models, in the layout of our results."""

from itertools import combinations

import numpy as np
import pandas as pd

from benchmarks.timing.case import peer

# A booster spreads rows over its threads in blocks, so a few would understate its speed.
BLOCK = 16


def estimand(job):
    return job.options.get("estimand", "shapley")


def background(job):
    """The table from which absent columns come, or None in the path game."""
    absence = job.options.get("absence")
    if absence == "missing":
        return pd.DataFrame(np.nan, [0], job.rows.columns)
    return job.background.mean().to_frame().T if absence == "mean" else job.background


def without_base(contributions):
    """From (rows, columns + 1) or (rows, outputs, columns + 1)."""
    return np.moveaxis(contributions[..., :-1], -1, 1)


def from_matrices(matrices):
    """shap's matrices hold half of each pair's index, and their rows add up to the values."""
    first, second = np.triu_indices(matrices.shape[1], 1)
    return np.hstack([matrices.sum(2), 2 * matrices[:, first, second]])


@peer("XGBoost", "xgboost", least=BLOCK)
def xgboost(job):
    from xgboost import DMatrix

    def explain(count):
        rows = DMatrix(job.rows[:count], enable_categorical=True)
        if estimand(job) == "shapley":
            return without_base(job.model.predict(rows, pred_contribs=True))
        return from_matrices(job.model.predict(rows, pred_interactions=True)[:, :-1, :-1])

    return explain


@peer("LightGBM", "lightgbm", least=BLOCK)
def lightgbm(job):
    def explain(count):
        values = job.model.predict(job.rows[:count], pred_contrib=True)
        if not isinstance(values, np.ndarray):
            # It keeps sparse rows' values sparse, so only those that are compared are expanded.
            return without_base(values[:BLOCK].toarray())
        return without_base(values)

    return explain


@peer("CatBoost", "catboost")
def catboost(job):
    from catboost import Pool

    def pool(table):
        return Pool(table, None, job.model.get_cat_feature_indices())

    return lambda n: without_base(
        job.model.get_feature_importance(pool(job.rows[:n]), "ShapValues")
    )


@peer("shap", "shap", least=1)
def shap(job):
    from shap import TreeExplainer, maskers

    table = background(job)
    explainer = TreeExplainer(
        job.model, None if table is None else maskers.Independent(table, len(table))
    )
    return lambda count: explainer.shap_values(job.rows[:count], check_additivity=False)


@peer("shap", "shap", least=1)
def shap_rescaled(job):
    """Its shortcut to probabilities rescales each background row's values of the log-odds."""
    from shap import TreeExplainer, maskers

    masker = maskers.Independent(job.background, len(job.background))
    explainer = TreeExplainer(job.model, masker, model_output="probability")
    return lambda count: explainer.shap_values(job.rows[:count], check_additivity=False)


@peer("shap", "shap")
def shap_linear(job):
    from shap import LinearExplainer

    # The covariance, which a table would bring with it, plays no part in this game.
    explainer = LinearExplainer(job.model, (np.asarray(job.background.mean(axis=0)).ravel(), None))
    return lambda count: explainer.shap_values(job.rows[:count])


@peer("shapiq", "shapiq", least=1)
def shapiq(job):
    return shapiq_of_class(job, None)


@peer("shapiq", "shapiq", least=1)
def shapiq_classes(job):
    classes = job.model.inplace_predict(job.rows[:1]).shape[1]
    explainers = [shapiq_of_class(job, position) for position in range(classes)]
    return lambda count: np.stack([explain(count) for explain in explainers], axis=-1)


def shapiq_of_class(job, position):
    indices = {"shapley": "SV", "banzhaf": "BV"}
    indices |= {"shapley-interactions": "SII", "banzhaf-interactions": "BII"}
    order = 1 + estimand(job).endswith("interactions")
    return shapiq_index(job, indices[estimand(job)], order, position)


def shapiq_triples(index):
    return peer("shapiq", "shapiq", least=1)(lambda job: shapiq_index(job, index, 3, None))


def terms_of(players, order):
    return [term for size in range(order) for term in combinations(players, size + 1)]


def shapiq_index(job, index, order, position):
    from shapiq import TreeExplainer

    options = {"max_order": order, "index": index, "backend": "shapiq", "class_index": position}
    table = background(job)
    if table is not None:
        options |= {"mode": "interventional", "reference_dataset": as_numbers(table)}
    explainer, rows = TreeExplainer(job.model, **options), as_numbers(job.rows)
    terms = terms_of(range(rows.shape[1]), order)

    def explain(count):
        values, zeros = explainer.explain_X(rows[:count]).values, np.zeros(count)
        return np.transpose([values.get(term, zeros) for term in terms])

    return explain


def as_numbers(table):
    codes = {name: table[name].cat.codes for name in table.select_dtypes("category")}
    return table.assign(**codes).to_numpy(float)


@peer("Woodelf", "woodelf")
def woodelf(job):
    from woodelf import WoodelfExplainer

    explainer = WoodelfExplainer(job.model, background(job))

    def explain(count):
        rows, name = job.rows[:count], estimand(job)
        if name == "shapley-interactions":
            return from_matrices(explainer.shap_interaction_values(rows, verbose=False))
        values = explainer.shap_values if name == "shapley" else explainer.banzhaf_values
        return values(rows, verbose=False)

    return explain


def woodelf_triples(metric):
    @peer("Woodelf", "woodelf")
    def prepare(job):
        # Its explainer's own output holds pairs at most.
        from woodelf.core import cube_metric
        from woodelf.explainer import hybrid_woodelf

        def explain(count):
            index, rows = getattr(cube_metric, metric)(1, 3), job.rows[:count]
            values = hybrid_woodelf(job.model, rows, background(job), index, verbose=False)
            terms = (tuple(sorted(term)) for term in terms_of(rows.columns, 3))
            return np.transpose([values.get(term, np.zeros(count)) for term in terms])

        return explain

    return prepare
