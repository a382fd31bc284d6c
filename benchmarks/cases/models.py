"""Awkward tables and models, each grown along what makes it awkward."""

from functools import partial

from benchmarks.jobs import data, models
from benchmarks.jobs.tables import Explain, Prepared
from benchmarks.peers import opaque, trees
from benchmarks.timing.case import Case

PATH = {"absence": "path"}


def grown(name, small, unit, peers, rows=500, fit=models.xgboost, table=data.numbers, **options):
    """`unit` is a parameter of `fit` if it is "trees", and otherwise of `table`."""

    def job(amount):
        if unit == "trees":
            return Explain(rows, partial(fit, trees=amount), table, **options)
        return Explain(rows, fit, partial(table, **{unit: amount}), **options)

    return Case(f"model/{name}", job, small, unit, peers)


def by_rows(name, rows, peers, **job):
    return Case(f"model/{name}", partial(Explain, **job), rows, peers=peers)


SPARSE = {"table": data.documents, "suffix": ".joblib"}
CLASSES = {"fit": partial(models.xgboost, trees=30), "rows": 200}
FIVE_CLASSES = partial(data.numbers, classes=5)
LEVELS = {"table": data.categories, "rows": 1000}
CATBOOST = {"fit": models.catboost, "table": data.categories}

CASES = [
    grown("wide", 300, "columns", [trees.shapiq, trees.woodelf]),
    grown("wide-path", 300, "columns", [trees.xgboost], **PATH),
    grown("sparse-path", 3000, "words", [trees.lightgbm], fit=models.lightgbm, **SPARSE, **PATH),
    grown("sparse-linear", 3000, "words", [trees.shap_linear], fit=models.linear, **SPARSE),
    grown("classes", 5, "classes", [trees.shapiq_classes], **CLASSES),
    grown("classes-path", 5, "classes", [trees.xgboost], **CLASSES, **PATH),
    grown("levels-lightgbm", 500, "levels", [trees.shapiq], fit=models.lightgbm, **LEVELS),
    grown(
        "levels-lightgbm-path",
        500,
        "levels",
        [trees.lightgbm],
        fit=models.lightgbm,
        **LEVELS,
        **PATH,
    ),
    grown("levels-xgboost-path", 500, "levels", [trees.xgboost], **LEVELS, **PATH),
    # A peer's tree values are those of the encoded columns, whose sums are another quantity.
    grown(
        "levels-one-hot",
        500,
        "levels",
        [opaque.shap_exact],
        fit=models.one_hot_boosting,
        table=partial(data.categories, as_codes=True),
    ),
    grown("trees", 500, "trees", [trees.shapiq], rows=200, fit=models.lightgbm),
    grown("trees-path", 500, "trees", [trees.xgboost], rows=200, **PATH),
    by_rows("catboost-path", 1000, [trees.catboost], fit=models.catboost, **PATH),
    by_rows("catboost-categories", 10, [opaque.shap_exact], **CATBOOST),
    by_rows("catboost-categories-path", 200, [trees.catboost], **CATBOOST, **PATH),
    by_rows("deep-forest", 100, [trees.shap, trees.shapiq], fit=models.forest),
    by_rows("deep-forest-path", 100, [trees.shap, trees.shapiq], fit=models.forest, **PATH),
    by_rows("ngboost", 500, [trees.shap], fit=models.ngboost),
    by_rows("ngboost-path", 2000, [trees.shap], fit=models.ngboost, **PATH),
    by_rows("forest-classes", 100, [trees.shap], fit=models.forest, table=FIVE_CLASSES),
    grown("one-row", 100, "trees", [trees.shap, trees.shapiq], rows=1),
    grown("one-row-path", 100, "trees", [trees.xgboost], rows=1, **PATH),
    Case(
        "model/one-row-prepared",
        lambda rows: Prepared(1, background=rows),
        100,
        "background rows",
        [trees.shap, trees.shapiq],
        note="without the setup",
    ),
    Case(
        "million",
        lambda rows: Explain(rows, background=rows),
        100_000,
        "rows and background rows",
        [trees.woodelf],
        is_long=True,
        weighs_memory=True,
    ),
]
