"""Prompts, archives, the audit and the plots."""

from functools import partial

from benchmarks.jobs import data, models, results
from benchmarks.jobs.prompts import Picture, Reviews, Sentences, Words
from benchmarks.jobs.tables import Audit, Explain
from benchmarks.peers import prompts
from benchmarks.peers.results import shap_plot, unrecorded
from benchmarks.timing.case import Basis, Case

SAMPLED = {"fit": models.network, "budget": 128}


def prompt(name, job, peer, calls=20, **case):
    return Case(f"prompt/{name}", job, calls, "calls", [peer], Basis.CALLS, **case)


def archive(name, job, rows, **source):
    return Case(f"archive/{name}", lambda count: job(Explain(count, **source)), rows)


def plot(kind, note="", **options):
    def job(rows):
        return results.Plot(Explain(rows), kind, **options)

    return Case(f"plot/{kind}", job, 500, peers=[shap_plot], basis=Basis.FIGURE, note=note)


def audit(rows):
    """The conditional game, which takes most of the time, gets one row in a hundred."""
    options = {"protected": "sex", "sampler": "forest", "sampled_rows": rows // 100}
    return Audit(rows, models.credit_pipeline, data.applicants, rows, **options)


CASES = [
    prompt("sentences", Sentences, prompts.captum_text),
    prompt("image", Picture, prompts.captum_image),
    prompt("words", Words, prompts.mllm_shap, calls=26, is_long=True),
    prompt(
        "long-system",
        partial(Sentences, system="long system prompt"),
        prompts.captum_text,
        is_long=True,
    ),
    Case("prompt/reviews", Reviews, 10, "reviews", [prompts.shap_text], Basis.ERROR, is_long=True),
    Case(
        "archive/record",
        partial(results.Record, **SAMPLED),
        20,
        peers=[unrecorded],
        basis=Basis.OVERHEAD,
    ),
    archive("save", results.Save, 20, **SAMPLED),
    archive("save-trees", results.Save, 2000),
    archive("load", results.Load, 20, **SAMPLED),
    archive("reanalyze-trees", results.Reanalyze, 2000),
    archive("reanalyze", results.Reanalyze, 20, **SAMPLED),
    Case("audit", audit, 200, "rows and background rows"),
    plot("bar"),
    plot("waterfall", row=0),
    plot("beeswarm"),
    plot("dependence", player="x1", colour="x2"),
    plot("heatmap", "we draw at most 500 rows"),
    Case(
        "plot/interactions",
        lambda rows: results.Plot(Explain(rows, estimand="shapley-interactions"), "interactions"),
        200,
    ),
]
