"""`apportion demo`: a real table, a model, its explanation and its audit, offline."""

import os
import tempfile
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option

import apportion as ap
from apportion.cli.writing import check_destination


def demo(
    out: Annotated[
        Path | None, Option(help="The report to write. Default: a new file in this folder.")
    ] = None,
) -> None:
    """Train a model on scikit-learn's diabetes table, explain it, and write an audit report.

    Example:

    apportion demo --out report.html
    """
    if out is not None:
        check_destination(out, (".html", ".htm"))

    from sklearn.compose import make_column_transformer
    from sklearn.datasets import load_diabetes
    from sklearn.ensemble import GradientBoostingRegressor
    from sklearn.model_selection import train_test_split
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    from apportion.core.printing import printable

    table, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    train, test, outcomes, _ = train_test_split(table, progression, random_state=0)
    encoder = make_column_transformer((OneHotEncoder(), ["sex"]), remainder="passthrough")
    model = make_pipeline(encoder, GradientBoostingRegressor(random_state=0)).fit(train, outcomes)
    print(
        f"Boosted trees predict a year's progression of diabetes from {len(train)} patients\n"
        "(Efron, Hastie, Johnstone and Tibshirani, 2004). The six blood tests are one player."
    )
    blood = {"blood tests": ["s1", "s2", "s3", "s4", "s5", "s6"]}
    explainer = ap.Explainer(model, background=train, groups=blood)
    patient = explainer(test[:1])
    print(f"\nWhy does one new patient's prediction differ from the average?\n\n{patient}")
    print(f"\nThe same game, another estimand:\n\n{patient.reanalyze(estimand='banzhaf')}")
    print(f"\nAll the new patients:\n\n{explainer(test)}")
    print("\nDo their reasons survive other assumptions?\n", flush=True)
    findings = ap.audit(
        model,
        test,
        background=train,
        backgrounds={"patients over 55": train[train.age > 55]},
        groups=blood,
        protected="sex",
        purpose="diagnostic",
        sampler="copula",
        sampled_rows=40,
    )
    report = out or _unused_path()
    findings.save(report)
    print(f"{findings}\n\nWrote {printable(str(report))}. Open it in a browser.")


def _unused_path() -> Path:
    folder = Path() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp(prefix="apportion"))
    paths = (folder / f"apportion-audit{f'-{n}' * (n > 1)}.html" for n in count(1))
    return next(path for path in paths if not os.path.lexists(path))
