"""Synthetic tables. Each function draws (table, outcome) from one population, whatever the seed."""

import numpy as np
import pandas as pd


def numbers(count, seed, columns=18, classes=None):
    """Correlated measurements and counts. A shorter table is the start of a longer one."""
    fixed = np.random.default_rng(columns)
    noise = np.random.default_rng(seed).normal(size=(count, columns + 4))
    X = noise[:, 4:] + noise[:, :3] @ fixed.normal(size=(3, columns)) / 2
    X[:, ::3] = X[:, ::3].round()
    strengths = fixed.normal(size=(columns, 12)) / (1 + np.arange(columns)[:, None]) ** 0.5
    y = np.tanh(X @ strengths / 2) @ fixed.normal(size=12) + noise[:, 3] / 3
    if classes:
        y = y.argsort().argsort() * classes // count
    # Some libraries round to single precision, and would then send a row down another branch.
    return pd.DataFrame(X.astype(np.float32).astype(float)).add_prefix("x"), y


def normal(count, seed, columns=12):
    """Correlated normal columns, which every conditional method can fit."""
    cov = 0.6 ** np.abs(np.subtract.outer(range(columns), range(columns)))
    X = np.random.default_rng(seed).multivariate_normal(np.zeros(columns), cov, count)
    y = X @ np.cos(np.arange(columns)) / 2 + X[:, 0] * X[:, 3] + 2 * np.sin(X[:, 1] + X[:, 5])
    return pd.DataFrame(X).add_prefix("x"), y


def categories(count, seed, levels=1000, as_codes=False):
    """Five numbers, and three categories of which the first two have `levels` levels."""
    table, y = numbers(count, seed, 5)
    fixed, rng = np.random.default_rng(levels), np.random.default_rng([seed, 1])
    for name, size in {"shop": levels, "product": levels, "region": 12}.items():
        codes = (size * rng.random(count) ** 2).astype(int)
        y += fixed.normal(size=size)[codes] * (1 + table.x1.to_numpy() / 2)
        labels = [f"{name} {level:05}" for level in range(size)]
        table[name] = codes * 1.0 if as_codes else pd.Categorical.from_codes(codes, labels)
    return table, y


def documents(count, seed, words=20_000):
    """TF-IDF in CSR form, of texts of 60 words whose frequencies follow Zipf's law."""
    from scipy.sparse import csr_matrix
    from sklearn.preprocessing import normalize

    chosen = (words ** np.random.default_rng(seed).random((count, 60))).astype(int)
    places = np.repeat(np.arange(count), 60), chosen.ravel()
    X = normalize(csr_matrix((np.log(1.0 + places[1]), places), (count, words)))
    return X, X @ np.random.default_rng(words).normal(size=words)


def applicants(count, seed):
    """A credit table of mixed types. Sex reaches the outcome through hours and job."""
    rng = np.random.default_rng(seed)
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
    )
    odds = np.log(income / 2e4) - 2 * table.debt / income + 0.06 * (hours - 38) + 0.15 * job
    odds += 0.03 * table.years_worked - 0.5 * table.late_payments * (table.housing != "own")
    return table, rng.random(count) < 1 / (1 + np.exp(-odds))


def applications(count, seed):
    """The applicants as a request holds them, with text in place of declared categories."""
    table, y = applicants(count, seed)
    return table.astype({"region": str}), y
