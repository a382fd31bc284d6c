"""How often an audit finds what was planted.

python -m benchmarks.studies.audit_findings [--trials 100]
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier

import apportion as ap
from benchmarks.jobs.data import applicants

UNREAD = ["sex", "coin"]


def truths(trials):
    rng = np.random.default_rng(0)
    read = ["years_worked", "hours", "income", "debt", "late_payments"]

    def sample(count):
        return applicants(count, rng)[0][read + UNREAD]

    table, outcomes = applicants(5000, rng)
    model = GradientBoostingClassifier(n_estimators=30, random_state=0).fit(table[read], outcomes)
    rows, calls, values, stderr = sample(8), [], [], []
    truth = ap.explain(model, rows, background=sample(200_000)).values
    for seed in range(trials):
        background, again, pool = map(sample, (400, 150, 600))
        audit = ap.audit(
            model,
            rows,
            background=background,
            backgrounds={"again": again, "worked": pool[pool.years_worked > 10]},
            scales=[],
            sampler="forest",
            seed=seed,
        )
        proxy = audit.proxies.tables["credit"].set_index("column").proxy
        chance = audit.stability.tables["backgrounds"].set_index("result").p_value
        calls.append(
            {
                "sex is called a proxy": proxy["sex"],
                "the coin is called a proxy": proxy["coin"],
                "another sample has p < 0.01": chance["again"] < 0.01,
                "another sample has p < 0.05": chance["again"] < 0.05,
                "those who worked over 10 years have p < 0.01": chance["worked"] < 0.01,
            }
        )
        values.append(audit.explanation.values)
        stderr.append(audit.background_stderr)
    for name, count in pd.DataFrame(calls).sum().items():
        print(f"{name}: {count} of {trials}")
    errors, stderr = np.array(values) - truth, np.array(stderr)
    print(f"stderr over the spread: {np.linalg.norm(stderr) / np.linalg.norm(errors):.2f}")
    covered = (np.abs(errors) <= 1.96 * stderr)[:, errors.any(0)]
    print(f"within 1.96 stderr of the population's values: {covered.mean():.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    truths(parser.parse_args().trials)
