"""The audit finds what was planted, and seldom what was not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import apportion as ap
from apportion.auditing import noise
from apportion.auditing.association import associations
from apportion.auditing.study import GameOptions, Limits, Study
from apportion.core.method import Method
from apportion.tables.absence import as_absence

READ = ["hours", "age", "debt"]


def people(count, rng, older=0.0):
    male = rng.random(count) < 0.4
    return pd.DataFrame(
        {
            "hours": rng.normal(2.0 * male),
            "age": rng.normal(older, size=count),
            "debt": rng.exponential(size=count),
            "sex": np.where(male, "m", "f"),
            "coin": rng.choice(["h", "t"], count),
        }
    )


def bent(rows):
    return rows.hours + np.tanh(rows.age) * rows.debt + 0.5 * rows.hours * rows.age * rows.debt


@pytest.fixture(scope="module")
def linear():
    table = people(50, np.random.default_rng(0))[READ]
    return LinearRegression().fit(table, table @ [1.0, 0.5, -0.25])


def measured(model, rows, background, absence="interventional"):
    game = GameOptions(as_absence(absence), "raw", None, ap.Shapley())
    background = background if isinstance(background, ap.Background) else ap.Background(background)
    method = Method(game.estimand, "auto", None, 0.1, 0, None)
    settings = {"target": None, "y": None, "top": 1, "method": method}
    study = Study(model, rows, background, game, Limits(500, 500, None, 500), **settings)
    return study.reference, noise.measure(study, background, study.reference)


@pytest.mark.parametrize("seed", range(4))
def test_a_proxy_is_found_and_a_coin_is_not(linear, seed):
    table = people(600, np.random.default_rng(seed))
    # A function receives every column, so the audit must find out which it ignores.
    model = bent if seed % 2 else linear
    found = ap.audit(model, table, background=table, sampler="forest", scales=[], sampled_rows=20)
    credit = found.proxies.tables["credit"].set_index("column")
    assert credit.proxy.to_dict() == {"sex": True, "coin": False}
    assert found.proxies.tables["channels"].through[0] == "hours"
    assert found.proxies.verdict == "caution"


def test_a_linear_models_gap_splits_into_weights_times_differences(linear):
    table = people(400, np.random.default_rng(0))
    found = ap.audit(linear, table, background=table, protected="sex", scales=[], sampler="copula")
    means = table.groupby("sex")[READ].mean()
    expected = (means.loc["m"] - means.loc["f"]) * linear.coef_
    gap, parts = found.proxies.tables["gaps"].iloc[0], found.proxies.tables["gap_parts"]
    assert (gap.group, gap.against, gap.unsplit, gap.beyond_noise) == ("m", "f", 0, True)
    assert gap.gap == pytest.approx(expected.sum())
    assert parts.set_index("player").part[READ].tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    ("absence", "weighted"), [("interventional", False), ("interventional", True), ("mean", False)]
)
def test_the_backgrounds_stderr_is_the_spread_over_fresh_backgrounds(absence, weighted):
    rng = np.random.default_rng(1)
    rows = people(6, rng)[READ].to_numpy()

    def model(x):
        return x[:, 0] + np.tanh(x[:, 1]) * x[:, 2] + 0.5 * x.prod(1)

    def fresh():
        weights = rng.exponential(size=120) if weighted else None
        return ap.Background(people(120, rng)[READ].to_numpy(), weights)

    values = [
        ap.explain(model, rows, background=fresh(), absence=absence).values for _ in range(200)
    ]
    stated = np.array([measured(model, rows, fresh(), absence)[1].stderr for _ in range(20)])
    ratios = np.sqrt((stated**2).mean((0, 1)) / np.var(values, axis=0).mean(0))
    assert ratios == pytest.approx(1, abs=0.2)


def test_samples_of_one_population_are_seldom_called_different_and_another_is():
    rng = np.random.default_rng(2)
    rows = people(10, rng)[READ]

    def sample(count, older=0.0):
        return measured(bent, rows, people(count, rng, older)[READ])[1]

    firsts, seconds = [sample(100) for _ in range(60)], [sample(40) for _ in range(60)]
    chances = np.array([noise.difference(a, b)[1] for a, b in zip(firsts, seconds, strict=True)])
    assert (chances < 0.01).sum() <= 3
    assert 0.1 < (chances < 0.5).mean() < 0.65
    other = sample(200, older=1.0)
    assert np.mean([noise.difference(first, other)[1] < 0.01 for first in firsts]) > 0.9


def test_rows_with_close_or_tiny_reasons_are_unsettled(linear):
    background = people(200, np.random.default_rng(3))[READ]
    steps = np.array([[4, 0, 0], [2, 4.02, 0], [0.001, 0, 0]])
    result, spread = measured(
        linear, background.mean().to_numpy() + pd.DataFrame(steps, columns=READ), background
    )
    reasons, signs = noise.settled(result, spread, top=1)
    assert reasons.tolist() == [True, False, False]
    assert signs.tolist() == [True, True, False]


def test_association_is_the_correlation_of_normal_columns_and_sees_any_other_tie():
    rng = np.random.default_rng(4)
    x, other = rng.normal(size=(2, 5000))
    flag = rng.random(5000) < 0.05
    table = pd.DataFrame(
        {"x": x, "near": 0.7 * x + 0.51**0.5 * other, "square": x**2, "flag": flag}
    ).assign(word=np.where(flag, "y", "n"), name=[f"id{k}" for k in range(5000)], constant=1)
    strength = associations(ap.Background(table)).strength
    assert strength[0, 1] == pytest.approx(0.7, abs=0.04)
    assert strength[0, 2] > 0.9
    assert strength[3, 4] == pytest.approx(1)
    assert strength[0, 3:].max() < 0.15


def test_a_column_that_is_nearly_always_missing_is_not_called_unused():
    table = people(300, np.random.default_rng(0))[READ].assign(arrears=np.nan)
    table.loc[:2, "arrears"] = 1.0

    def score(rows):
        return rows.hours + rows.age + rows.debt - 9 * (rows.arrears > 5)

    options = {"scales": [], "sampler": "forest", "sampled_rows": 2, "tolerance": 0.5}
    found = ap.audit(score, table[:20], background=table[:40], **options).proxies
    assert "uses every column" in found.finding


def test_copies_cluster_and_together_become_a_reason():
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "c"])
    table["twin"] = table.a + 0.1 * rng.normal(size=300)
    model = LinearRegression().fit(table, table @ [1, 1.5, 0.1, 1])
    row = pd.DataFrame(np.ones((1, 4)), columns=table.columns)
    options = {"background": table, "top": 1, "scales": [], "sampler": "gaussian"}
    found = ap.audit(model, row, **options).grouping
    (line,) = found.tables["groups"].to_dict("records")
    assert (found.verdict, line["columns"]) == ("caution", ("a", "twin"))
    assert line["reason_only_together"] == 1
    assert line["grouped"] == pytest.approx(2 - table.a.mean() - table.twin.mean())
    held = ap.audit(model, row, groups={"pair": ["a", "twin"]}, **options).grouping
    assert (held.verdict, held.comparison.names) == ("holds", ("your groups", "separate"))
