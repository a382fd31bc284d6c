"""The cost of an audit with defaults, and how often it finds what was planted.

python benchmarks/audit.py time [--rows 30000] [--extra-columns 0] [--out report.html]
python benchmarks/audit.py truths [--trials 100]
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import apportion as ap

UNREAD = ["sex", "coin"]


def applicants(count, rng, extra_columns=0):
    """Sex reaches the outcome through hours and job, and the coin reaches nothing."""
    male, age = rng.random(count) < 0.5, rng.integers(18, 75, count)
    job = np.where(rng.random(count) < 0.5, 4 * male, 0) + rng.integers(0, 4, count)
    hours = rng.normal(34 + 7 * male, 7).round()
    income = np.exp(rng.normal(9 + 0.02 * hours + 0.05 * job, 0.4))
    table = pd.DataFrame(
        {
            "age": age,
            "years_worked": (age - 18) * rng.beta(5, 2, count),
            "hours": hours,
            "job": np.array(list("ABCDEFGH"))[job],
            "income": income,
            "debt": income * rng.gamma(2, 0.2, count),
            "savings": np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(8, 1, count)),
            "region": pd.Categorical(rng.choice([f"region {k}" for k in range(20)], count)),
            "housing": rng.choice(["rent", "own", "other"], count, p=[0.5, 0.4, 0.1]),
            "late_payments": rng.poisson(0.6, count),
            "has_phone": rng.random(count) < 0.8,
            "term": rng.choice([12, 24, 36, 60], count),
            "sex": np.where(male, "male", "female"),
            "coin": rng.choice(["heads", "tails"], count),
        }
        | {f"extra_{k}": rng.normal(size=count) for k in range(extra_columns)}
    )
    odds = np.log(income / 2e4) - 2 * table.debt / income + 0.06 * (hours - 38) + 0.15 * job
    odds += 0.03 * table.years_worked - 0.5 * table.late_payments * (table.housing != "own")
    return table, rng.random(count) < expit(odds)


def boosted(table, outcomes):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (encoder, ["job", "region", "housing"]), remainder="passthrough"
    )
    booster = HistGradientBoostingClassifier(early_stopping=False)
    return make_pipeline(columns, booster).fit(table.drop(columns=UNREAD), outcomes)


def cost(rows, extra_columns, out):
    table, outcomes = applicants(rows, np.random.default_rng(0), extra_columns)
    model = boosted(table, outcomes)
    approved = table[model.predict(table.drop(columns=UNREAD))]
    wall, cpu = time.perf_counter(), time.process_time()
    audit = ap.audit(
        model, table, background=table, backgrounds={"approved": approved}, protected="sex"
    )
    audit.save(out) if out else audit.to_html()
    print(audit)
    print(f"\n{time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU")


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
    commands = parser.add_subparsers(required=True)
    timing, planted = commands.add_parser("time"), commands.add_parser("truths")
    timing.add_argument("--rows", type=int, default=30_000)
    timing.add_argument("--extra-columns", type=int, default=0)
    timing.add_argument("--out")
    timing.set_defaults(run=cost)
    planted.add_argument("--trials", type=int, default=100)
    planted.set_defaults(run=truths)
    options = vars(parser.parse_args())
    options.pop("run")(**options)
