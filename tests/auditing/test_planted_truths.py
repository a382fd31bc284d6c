"""The audit finds what was planted, and seldom what was not."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression

import apportion as ap
from apportion.auditing import noise
from apportion.auditing.association import associations
from apportion.auditing.credit import shuffle_test
from apportion.auditing.gaps import approval_table, gap_table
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


def bent_array(x):
    return x[:, 0] + np.tanh(x[:, 1]) * x[:, 2] + 0.5 * x.prod(1)


@pytest.fixture(scope="module")
def linear():
    table = people(50, np.random.default_rng(0))[READ]
    return LinearRegression().fit(table, table @ [1.0, 0.5, -0.25])


def measured(model, rows, background, absence="interventional"):
    game = GameOptions(as_absence(absence), "raw", None, ap.Shapley())
    background = background if isinstance(background, ap.Background) else ap.Background(background)
    method = Method(game.estimand, "auto", None, 0.1, 0, None)
    settings = dict.fromkeys(["target", "y", "offset", "direction", "cutoff"]) | {
        "top": 1,
        "method": method,
    }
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
    assert ((credit.credit > credit.control) == credit.proxy).all()
    assert credit.control.min() > 0.05
    assert found.proxies.finding.startswith('"hours" acts as a proxy for "sex".')
    assert (found.proxies.verdict, found.proxies.severity) == ("caution", "low")


def test_shuffles_hold_the_level_for_many_columns_rare_bands_and_a_skewed_score():
    rng, chances = np.random.default_rng(0), []
    for seed in range(200):
        codes = np.unique(rng.geometric(0.4, 120), return_inverse=True)[1]
        codes = np.array([rng.permutation(codes) for _ in range(12)])
        found = shuffle_test(codes, rng.lognormal(0, 2, (120, 1)), seed)
        assert ((found.credit > found.control) == (found.p_value <= 0.01)).all()
        chances.append(found.p_value.min())
    assert (np.array(chances) <= 0.01).sum() <= 5
    assert stats.kstest(chances, "uniform").pvalue > 0.01


def test_a_credit_is_the_spread_of_the_bands_means():
    codes, score = np.repeat([[0, 1]], 50, axis=1), np.repeat([[1.0], [5.0]], 50, axis=0)
    found = shuffle_test(codes, score, 0)
    assert (found.credit.item(), found.p_value.item()) == pytest.approx((2, 0.001))
    assert found.share.item() == pytest.approx(0.99, abs=0.005)
    assert shuffle_test(codes, 0 * score + 0.1, 0).p_value.item() == 1


def test_a_tie_that_the_weights_undo_is_no_proxy(linear):
    rng = np.random.default_rng(0)
    table = people(6000, rng).assign(hours=rng.normal(size=6000))
    # Men who work long hours are five times as likely to be drawn, and weigh a fifth.
    chance = np.where((table.sex == "m") & (table.hours > 0), 1, 0.2)
    drawn = rng.random(6000) < chance
    options = {"scales": [], "sampler": "forest", "sampled_rows": 1, "tolerance": 1}
    for weights, is_proxy in ((1 / chance[drawn], False), (None, True)):
        background = ap.Background(table[drawn], weights)
        found = ap.audit(linear, table[:2], background=background, **options)
        assert found.proxies.tables["credit"].proxy.tolist() == [is_proxy, False]


SIZES = [600, 200, 80, *[30, 12, 8, 5, 5] * 6]
GROUPS = {"g": dict(enumerate(np.split(np.arange(sum(SIZES)), np.cumsum(SIZES)[:-1])))}


@pytest.mark.parametrize("shape", ["normal", "skewed", "rare", "unequal"])
def test_among_many_equal_groups_a_gap_is_seldom_named(shape):
    rng, count = np.random.default_rng(1), sum(SIZES)
    draw = {
        "normal": lambda: rng.normal(size=count),
        "skewed": lambda: rng.lognormal(0, 1.5, count),
        "rare": lambda: 1.0 * (rng.random(count) < 0.05),
        "unequal": lambda: rng.normal(0, np.repeat(rng.lognormal(size=len(SIZES)), SIZES)),
    }[shape]
    assert sum(gap_table(GROUPS, draw()).beyond_noise.any() for _ in range(150)) <= 4


def test_among_many_groups_only_the_planted_ones_are_named():
    rng, count = np.random.default_rng(2), sum(SIZES)
    alarms = [
        approval_table(GROUPS, rng.random(count) < 0.6).beyond_noise.any() for _ in range(100)
    ]
    assert sum(alarms) <= 2
    scores = rng.normal(size=count) - np.repeat([0, 0.7, 1.2] + [0] * 30, SIZES)
    for table in (gap_table(GROUPS, scores), approval_table(GROUPS, scores > -0.3)):
        assert table.group[table.beyond_noise].tolist() == [1, 2]


def test_a_largest_group_in_the_middle_does_not_hide_the_gap_between_the_ends():
    groups = dict(zip(["mid", "low", "high"], np.split(np.arange(302), [102, 202]), strict=True))
    scores = np.resize([-1, 1], 302) + np.repeat([0, -0.35, 0.35], [102, 100, 100])
    table = gap_table({"g": groups}, scores)
    assert table.beyond_noise.tolist() == [False, False, True]
    line, test = table.iloc[2], stats.ttest_ind(scores[202:], scores[102:202])
    assert (line.group, line.against) == ("high", "low")
    assert (line.gap, line.gap / line.stderr) == pytest.approx((0.7, test.statistic))


def test_approval_rates_are_set_against_the_most_favoured_group():
    groups = dict(zip("abc", np.split(np.arange(1400), [800, 1100]), strict=True))
    approved = np.concatenate([np.arange(n) < k for n, k in ((800, 400), (300, 180), (300, 126))])
    table = approval_table({"g": groups}, approved)
    assert table.against.tolist() == ["b"] * 3
    assert table.ratio.tolist() == pytest.approx([5 / 6, 1, 0.7])
    fisher = stats.fisher_exact([[126, 174], [180, 120]]).pvalue
    assert table.p_value[2] == pytest.approx(3 * fisher)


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

    def fresh():
        weights = rng.exponential(size=120) if weighted else None
        return ap.Background(people(120, rng)[READ].to_numpy(), weights)

    values = [
        ap.explain(bent_array, rows, background=fresh(), absence=absence).values for _ in range(200)
    ]
    stated = np.array([measured(bent_array, rows, fresh(), absence)[1].stderr for _ in range(20)])
    ratios = np.sqrt((stated**2).mean((0, 1)) / np.var(values, axis=0).mean(0))
    assert ratios == pytest.approx(1, abs=0.2)


def test_samples_of_one_population_are_seldom_called_different_and_another_is():
    rng = np.random.default_rng(2)
    rows = people(10, rng)[READ].to_numpy()

    def sample(count, older=0.0):
        return measured(bent_array, rows, people(count, rng, older)[READ].to_numpy())[1]

    firsts, seconds = [sample(100) for _ in range(60)], [sample(40) for _ in range(60)]
    chances = np.array([noise.difference(a, b)[1] for a, b in zip(firsts, seconds, strict=True)])
    assert (chances < 0.01).sum() <= 3
    assert 0.1 < (chances < 0.5).mean() < 0.65
    other = sample(200, older=1.0)
    assert np.mean([noise.difference(first, other)[1] < 0.01 for first in firsts]) > 0.9


def test_rows_with_close_or_tiny_reasons_are_unsettled(linear):
    background = people(200, np.random.default_rng(3))[READ]
    steps = np.array([[4, 0, 0], [2, 4.02, 0], [0.001, 0, 0]])
    rows = background.mean().to_numpy() + pd.DataFrame(steps, columns=READ)
    found = ap.audit(linear, rows, background=background, top=1, scales=[], sampler="gaussian")
    table = found.stability.tables["rows"]
    assert table.reasons_settled.tolist() == [True, False, False]
    assert table.signs_settled.tolist() == [True, True, False]
    assert table.in_doubt.tolist() == [None, "age", "hours"]
    assert table.rival[:2].tolist() == [None, "hours"]
    assert found.stability.findings[0].title == "Some reasons are too close to call"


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


def test_places_that_other_clusters_free_make_no_finding():
    rng = np.random.default_rng(6)
    a, b = rng.normal(size=(2, 300))
    table = pd.DataFrame({"a1": a, "a2": a, "b1": b, "b2": b}) + 0.1 * rng.normal(size=(300, 4))
    model = LinearRegression().fit(table, table @ [3, 3, 1, 0.08])
    # The a's fill both places. Merged they free one, which the b's take with no more strength.
    row = pd.DataFrame(np.ones((1, 4)), columns=table.columns)
    found = ap.audit(model, row, background=table, top=2, scales=[], sampler="gaussian").grouping
    assert found.tables["groups"].reason_only_together.tolist() == [0, 0]
    assert found.verdict == "holds"
