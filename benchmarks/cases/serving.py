"""A deployed model: starting a process, and answering one request."""

from functools import partial

from benchmarks.jobs import data, models
from benchmarks.jobs.serving import Reasons, Started
from benchmarks.peers import serving
from benchmarks.timing.case import Basis, Case

CASES = [
    *(
        Case(
            f"serving/{name}-start",
            partial(Started, is_cold=name == "cold"),
            200,
            peers=[serving.shap_process],
            note="a new process, with its imports",
        )
        for name in ("cold", "warm")
    ),
    Case(
        "serving/reasons",
        lambda rows: Reasons(1, models.credit_pipeline, data.applications, background=rows),
        100,
        "background rows",
        [serving.predict],
        Basis.OVERHEAD,
        note="one record, without the setup",
    ),
]
