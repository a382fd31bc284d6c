"""How often an audit finds what was planted, and how often it finds what was not.

python -m benchmarks.studies.audit_findings [--trials 100] [--nulls 1000]
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier

import apportion as ap
from apportion.auditing.credit import shuffle_test
from apportion.auditing.gaps import approval_table, gap_table
from benchmarks.jobs.data import applicants

READ = ["years_worked", "hours", "income", "debt", "late_payments"]
SIZES = [600, 200, 80, *[30, 12, 8, 5, 5] * 6]


def truths(trials):
    """Whole audits of boosted trees, against fresh backgrounds."""
    rng = np.random.default_rng(0)

    def sample(count):
        table = applicants(count, rng)[0]
        return table[READ].assign(sex=1 * (table.sex == "male"), coin=1 * (table.coin == "heads"))

    table, outcomes = applicants(5000, rng)
    model = GradientBoostingClassifier(n_estimators=30, random_state=0).fit(table[READ], outcomes)
    rows, calls, values, stderr, settled, right = sample(200), [], [], [], [], []
    truth = ap.explain(model, rows, background=sample(200_000))
    sent = truth.reasons(2, "down").groupby("row").player.agg(set).reindex(rows.index)
    for seed in range(trials):
        background, again, pool = map(sample, (400, 150, 600))
        audit = ap.audit(
            model,
            rows,
            background=background,
            backgrounds={"again": again, "worked": pool[pool.years_worked > 10]},
            direction="down",
            top=2,
            scales=[],
            sampler="gaussian",
            sampled_rows=1,
            seed=seed,
        )
        proxy = audit.proxies.tables["credit"].set_index("column").proxy
        chance = audit.stability.tables["backgrounds"].set_index("result").p_value
        calls.append(
            {
                "sex has a proxy": proxy["sex"],
                "hours is named as that proxy": '"hours"'
                in audit.proxies.finding.split(" for ")[0],
                "the coin has a proxy": proxy["coin"],
                "another sample has p < 0.01": chance["again"] < 0.01,
                "another sample has p < 0.05": chance["again"] < 0.05,
                "those who worked over 10 years have p < 0.01": chance["worked"] < 0.01,
            }
        )
        values.append(audit.explanation.values)
        stderr.append(audit.background_stderr)
        found = audit.stability.tables["rows"]
        settled += found.in_doubt.isna().tolist()
        right += [
            set(a) == (b if b == b else set()) for a, b in zip(found.reasons, sent, strict=True)
        ]
    for name, count in pd.DataFrame(calls).sum().items():
        print(f"{name}: {count} of {trials}")
    errors, stderr = np.array(values) - truth.values, np.array(stderr)
    print(f"stderr over the spread: {np.linalg.norm(stderr) / np.linalg.norm(errors):.2f}")
    covered = (np.abs(errors) <= 1.96 * stderr)[:, errors.any(0)]
    print(f"within 1.96 stderr of the population's values: {covered.mean():.1%}")
    print("rows with the population's reasons:")
    print(
        pd.DataFrame({"settled": settled, "right": right})
        .groupby("settled")
        .right.agg(["size", "mean"])
    )


def false_alarms(trials):
    """The tests alone, on groups and columns that have nothing to do with the score."""
    rng, count = np.random.default_rng(1), sum(SIZES)
    groups = {"g": dict(enumerate(np.split(np.arange(count), np.cumsum(SIZES)[:-1])))}
    bands = np.repeat(np.arange(len(SIZES)).clip(max=15), SIZES)
    scores = {
        "normal": lambda: rng.normal(size=count),
        "skewed": lambda: rng.lognormal(0, 1.5, count),
        "5% ones": lambda: 1.0 * (rng.random(count) < 0.05),
        "unequal spreads": lambda: rng.normal(0, np.repeat(rng.lognormal(size=len(SIZES)), SIZES)),
    }
    for name, draw in scores.items():
        alarms = sum(gap_table(groups, draw()).beyond_noise.any() for _ in range(trials))
        print(f"any gap among {len(SIZES)} groups, {name}: {alarms} of {trials}")
    tables = (approval_table(groups, rng.random(count) < 0.6) for _ in range(trials))
    print(f"any approval rate: {sum(t.beyond_noise.any() for t in tables)} of {trials}")
    alarms = 0
    for seed in range(trials):
        codes = np.array([rng.permutation(bands) for _ in range(10)])
        alarms += shuffle_test(codes, scores["skewed"]()[:, None], seed).p_value.min() <= 0.01
    print(f"any proxy among 10 columns, skewed: {alarms} of {trials}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--nulls", type=int, default=1000)
    arguments = parser.parse_args()
    truths(arguments.trials)
    false_alarms(arguments.nulls)
