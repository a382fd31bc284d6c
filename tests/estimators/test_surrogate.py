"""The surrogate estimator, against values worked out by their definitions."""

import itertools
from dataclasses import dataclass

import brute_force as brute
import numpy as np
import pytest

import apportion as ap
from apportion.errors import InputError
from apportion.estimands import Estimand, Semivalue
from apportion.estimators.base import Evaluations
from apportion.estimators.surrogate import Surrogate, dense, overflow
from apportion.estimators.surrogate.covariance import Gram
from apportion.estimators.surrogate.kernels import REACH, ProductKernel, extremes, walsh
from apportion.estimators.surrogate.parts import EVEN, ODD, GamePart, as_signs
from apportion.estimators.surrogate.posterior import Posterior
from apportion.estimators.surrogate.prior import (
    WeightedKernel,
    basic_prior,
    relevance_of,
    weights_of,
)
from apportion.estimators.surrogate.reader import Reader

N = 11
EVERY = brute.coalitions(N)
TABLE = brute.rough_game(EVERY)
GROUPS = [[0, 5, 6], [1, 2], [3, 4, 7, 8, 9, 10]]
WEIGHTS = np.array([9, 7, 6, 5, 4, 3, 3, 2, 2, 1, 1])


@dataclass(frozen=True)
class TwoChances(Semivalue):
    name = "two-chances"

    def rule(self, n):
        return np.array([0.2, 0.6]), np.array([0.5, 0.5])


class MeanWhenPresent(Estimand):
    """An estimand that is no semivalue, and that a constant payoff moves."""

    name = "mean-when-present"

    def coefficients(self, coalitions):
        return coalitions / 2 ** (coalitions.shape[1] - 1)

    def of_products(self, present, absent):
        means = (present + absent) / 2
        others = [np.delete(means, i, axis=1).prod(1) for i in range(means.shape[1])]
        return present * np.transpose(others)


def two_chances(size, others):
    return sum(brute.banzhaf_weight(p)(size, others) for p in (0.2, 0.6)) / 2


def by_enumeration(estimand, game=brute.rough_game):
    return ap.solve(game, N, estimand=estimand, budget="all").values


def sample(game, n=N, **options):
    return ap.solve(game, n, estimator="surrogate", **options)


def evaluations(coalitions, game):
    seen = Evaluations(coalitions.shape[1])
    coalitions = np.vstack([np.repeat([[False], [True]], seen.n, axis=1), coalitions])
    seen.add(coalitions, game(coalitions)[:, None])
    return seen


def assert_honest(values, stderr, truth, within, widest=2):
    """Errors are below a share of the truth, and of the size that the bars say."""
    errors, slack = values - truth, 1e-6 * np.linalg.norm(truth)
    assert np.linalg.norm(errors) < within * np.linalg.norm(truth)
    assert np.linalg.norm(errors) < 2.5 * np.linalg.norm(stderr) + slack
    assert np.linalg.norm(stderr) < widest * within * np.linalg.norm(truth)


CASES = {
    "shapley": (ap.Shapley(), lambda: brute.semivalue(TABLE)),
    "banzhaf": (ap.Banzhaf(), lambda: brute.semivalue(TABLE, brute.banzhaf_weight())),
    "tilted": (ap.Banzhaf(0.8), lambda: brute.semivalue(TABLE, brute.banzhaf_weight(0.8))),
    "beta": (ap.BetaShapley(4, 1), lambda: brute.semivalue(TABLE, brute.beta_weight(4, 1))),
    "leave-one-out": (ap.LeaveOneOut(), lambda: TABLE[-1] - TABLE[-1 - (1 << np.arange(N))]),
    "own rule": (TwoChances(), lambda: brute.semivalue(TABLE, two_chances)),
    "own estimand": (MeanWhenPresent(), lambda: TABLE @ EVERY / EVERY.sum(0)),
    "owen": (ap.Owen(GROUPS), lambda: by_enumeration(ap.Owen(GROUPS))),
    "ordered": (ap.AsymmetricShapley(GROUPS), lambda: by_enumeration(ap.AsymmetricShapley(GROUPS))),
    "pairs": (ap.ShapleyInteractions(), lambda: brute.interactions(TABLE)),
    "banzhaf pairs": (
        ap.BanzhafInteractions(),
        lambda: brute.interactions(TABLE, brute.banzhaf_weight()),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_every_estimand_is_near_its_definition(case):
    estimand, truth = CASES[case]
    result = sample(brute.rough_game, estimand=estimand, budget=301)
    assert_honest(result.values, result.stderr, truth(), within=0.05, widest=2.5)
    if estimand.efficient:
        assert result.values[:N].sum() == pytest.approx(TABLE[-1] - TABLE[0], abs=1e-12)


@pytest.mark.parametrize("case", ["shapley", "banzhaf", "beta", "owen", "pairs", "own estimand"])
def test_evaluations_beyond_one_fit_cut_the_error(case, monkeypatch):
    monkeypatch.setattr(dense, "MOST_FITTED", 40)
    estimand, truth = CASES[case]
    estimator = Surrogate().bind(N, estimand.bind(range(N)), 0)
    fits = {10**6: [], 400: []}
    for seed, block in itertools.product(range(2), fits):
        rows = np.random.default_rng(seed).permutation(EVERY[1:1024])[:950]
        monkeypatch.setattr(overflow, "BLOCK", block)
        fits[block].append(estimator.fit(evaluations(np.vstack([rows, ~rows]), brute.rough_game)))
    before, after = (np.linalg.norm([f.values[:, 0] - truth() for f in x]) for x in fits.values())
    assert after < 0.7 * before
    assert after < 2.5 * np.linalg.norm([fit.stderr for fit in fits[400]])


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf", ap.BetaShapley(1, 4)])
@pytest.mark.parametrize("n", [4, 7, 40])
@pytest.mark.parametrize("players", [1, 2, 40])
def test_additive_games_are_exact_at_the_least_budget(estimand, n, players):
    weights = np.zeros(n)
    weights[-players:] = 1.0 if players < 3 else np.random.default_rng(n).normal(size=n)
    result = sample(lambda S: S @ weights + 7, n, estimand=estimand, budget=2 * n + 2)
    assert result.values == pytest.approx(weights, abs=1e-10)
    assert result.stderr.max() < 1e-10
    assert "additive" in str(result)


@pytest.mark.parametrize("level", [0.0, 3.0])
def test_a_constant_game_has_no_values_and_says_why(level):
    result = sample(lambda S: np.full(len(S), level), budget=200)
    assert not result.values.any()
    assert "would be missed" in " ".join(str(result).split())


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_payoffs_scale_does_not_matter(scale):
    result = sample(lambda S: scale * (brute.rough_game(S) + 1e4), budget=200)
    assert_honest(result.values / scale, result.stderr / scale, brute.semivalue(TABLE), 0.05)


@pytest.mark.parametrize("case", ["shapley", "banzhaf", "owen", "pairs"])
@pytest.mark.parametrize("budget", [2 * N + 2, 6 * N])
def test_intervals_cover_at_small_budgets(case, budget):
    estimand, truth = CASES[case]
    runs = [sample(brute.rough_game, estimand=estimand, budget=budget, seed=s) for s in range(8)]
    errors = np.abs([run.values for run in runs] - truth())
    assert np.mean(errors <= 1.96 * np.array([run.stderr for run in runs]) + 1e-9) > 0.88


@pytest.mark.parametrize("case", ["shapley", "banzhaf", "pairs", "own estimand"])
@pytest.mark.parametrize("envelope", [None, extremes(np.ones(8))])
def test_probes_find_each_terms_variance_when_few_players_matter(case, envelope):
    estimand, every = CASES[case][0], brute.coalitions(8)
    relevance = np.r_[0.6, 0.388, np.full(6, 0.002)]
    reader, parity = Reader(estimand, 8), EVEN if case == "pairs" else ODD
    kernel = ProductKernel(reader, parity, 3 * REACH, envelope, relevance)
    rows = np.random.default_rng(0).permutation(128)[:40]
    part = GamePart((parity,), every[rows], np.zeros((40, 1)))
    unused = WeightedKernel(walsh(reader, every[:1], np.ones(1), parity), parity, 0.0, "level")
    posterior = Posterior([unused, WeightedKernel(kernel, parity, 1.0, "orders")], part)
    found, signs = posterior.read(np.random.default_rng(0)), as_signs(every)
    rising, sizes = np.exp(kernel.reach * (signs * relevance) @ signs.T), np.ones(256)
    sizes = sizes if envelope is None else envelope.at(signs)
    prior = kernel.height * np.outer(sizes, sizes) * (rising + parity / rising) / 2
    left = prior - prior[:, rows] @ np.linalg.solve(prior[np.ix_(rows, rows)], prior[rows])
    weights = estimand.coefficients(every)[:, 8 * (case == "pairs") :]
    ratios = found.variances[-weights.shape[1] :] / (weights * (left @ weights)).sum(0)
    assert 0.5 < ratios.min() < ratios.max() < 2


@pytest.mark.parametrize("parities", [(ODD,), (EVEN,), (ODD, EVEN)])
def test_counts_give_the_likelihoods_slopes(parities):
    rng = np.random.default_rng(0)
    prior = [
        x for x in basic_prior(Reader(ap.Shapley(), N), *rng.random((2, N)), 1) if x[1] in parities
    ]
    gram = Gram(prior, as_signs(rng.permutation(EVERY[:1024])[:30]))
    payoffs, logs = rng.normal(size=(30, 2)), np.log([*relevance_of(prior), *weights_of(prior)])

    def likelihood(logs):
        upper = np.triu(gram.between(gram, np.exp(logs[N:]), np.exp(logs[:N])))
        covariance = upper + np.triu(upper, 1).T
        misfit = np.vdot(payoffs, np.linalg.solve(covariance, payoffs)) / 2
        return -(np.linalg.slogdet(covariance)[1] + misfit) / 2

    # Upwards only: a relevance that adds up to less than 1 would hide which coalitions are equal.
    slopes = [(likelihood(logs + h) - likelihood(logs)) / 1e-6 for h in 1e-6 * np.eye(len(logs))]
    counts = np.hstack(gram.counts(weights_of(prior), relevance_of(prior), payoffs)[:2])
    assert (counts[1] - counts[0]) / 2 == pytest.approx(slopes, abs=1e-3)


@pytest.mark.parametrize("case", ["shapley", "banzhaf", "beta", "owen", "pairs", "own estimand"])
def test_a_jump_at_the_empty_coalition_costs_little(case):
    def game(S):
        return brute.rough_game(S) - 10 * np.ptp(TABLE) * ~S.any(1)

    estimand = CASES[case][0]
    plain, jumping = (sample(g, estimand=estimand, budget=100) for g in (brute.rough_game, game))
    errors = jumping.values - by_enumeration(estimand, game)
    assert np.linalg.norm(errors) < 3 * np.linalg.norm(jumping.stderr)
    assert np.linalg.norm(jumping.stderr) < 5 * np.linalg.norm(plain.stderr)


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
def test_noise_in_the_payoffs_is_in_the_bars(estimand):
    tables = EVERY @ WEIGHTS + 5 * np.random.default_rng(0).normal(size=(12, len(EVERY)))
    games = [lambda S, table=table: table[S @ (1 << np.arange(N))] for table in tables]
    runs = [sample(game, estimand=estimand, budget=90, seed=i) for i, game in enumerate(games)]
    errors = np.array([run.values for run in runs]) - [by_enumeration(estimand, g) for g in games]
    errors = np.abs(errors)
    stderr = np.array([run.stderr for run in runs])
    assert np.mean(errors <= 1.96 * stderr) > 0.92
    assert np.linalg.norm(stderr) < 2 * np.linalg.norm(errors)


def two_chambers(S):
    return 1.0 * ((S @ WEIGHTS >= 22) & (S @ np.roll(WEIGHTS, 3) >= 22))


HARD_TO_COVER = {
    "maximum": (lambda S: (S * 1.3 ** np.arange(N)).max(1), "banzhaf", 120),
    "conjunction": (lambda S: np.tanh(S @ WEIGHTS / 60) + S[:, :6].all(1), "banzhaf", 44),
    "nearly a vote": (two_chambers, "banzhaf", 55),
    "pairs of nearly a vote": (two_chambers, "pairs", 44),
    "pairs of a vote": (
        lambda S: 1.0 * (S @ np.sqrt(WEIGHTS + np.arange(N) / 7) > 13),
        "pairs",
        88,
    ),
}


@pytest.mark.parametrize("name", HARD_TO_COVER)
def test_intervals_cover_games_that_the_prior_does_not_expect(name):
    game, case, budget = HARD_TO_COVER[name]
    estimand = CASES[case][0]
    runs = [sample(game, estimand=estimand, budget=budget, seed=seed) for seed in range(8)]
    errors = np.abs([run.values for run in runs] - by_enumeration(estimand, game))
    stderr = np.array([run.stderr for run in runs])
    assert np.mean(errors <= 1.96 * stderr) > 0.9
    assert np.linalg.norm(stderr) < 6 * np.linalg.norm(errors)


def test_outputs_share_the_calls_and_keep_their_own_scales():
    def game(S):
        return np.column_stack([brute.rough_game(S), 1e6 * np.cos(S @ WEIGHTS / 9), S @ WEIGHTS])

    result, truth = sample(game, budget=300), brute.semivalue(game(EVERY))
    for output, within in enumerate([0.05, 0.2, 1e-10]):
        assert_honest(*(x[:, output] for x in (result.values, result.stderr, truth)), within)


def test_the_seed_changes_the_least_dense_design():
    first, second = (sample(brute.rough_game, budget=2 * N + 2, seed=seed) for seed in (0, 1))
    assert np.abs(first.values - second.values).max() > 0.1 * first.stderr.mean()


def test_a_larger_budget_extends_a_smaller_one_and_a_fresh_fit_agrees():
    def run(budget):
        asked = []
        result = sample(lambda S: asked.append(S) or brute.rough_game(S), budget=budget, seed=3)
        return np.vstack(asked), result

    (few, result), (many, _) = run(75), run(120)
    assert np.array_equal(few, many[:75])
    again = Surrogate().bind(N, ap.Shapley(), 3).fit(evaluations(few, brute.rough_game))
    assert np.array_equal(again.values[:, 0], result.values)
    assert np.array_equal(again.stderr[:, 0], result.stderr)


@pytest.mark.parametrize("case", ["shapley", "banzhaf", "owen", "pairs"])
def test_unpaired_coalitions_from_another_design_are_enough(case):
    estimand, truth = CASES[case]
    rng = np.random.default_rng(1)
    seen = evaluations(rng.random((300, N)) < rng.random((300, 1)), brute.rough_game)
    fit = Surrogate().bind(N, estimand.bind(range(N)), 0).fit(seen)
    assert_honest(fit.values[:, 0], fit.stderr[:, 0], truth(), within=0.15)


def test_players_that_always_come_together_share_their_worth_and_its_doubt():
    coalitions = np.random.default_rng(0).random((200, N)) < 0.5
    coalitions[:, 1] = coalitions[:, 0]
    seen = evaluations(coalitions, lambda S: 4.0 * S[:, 0] + S[:, 2])
    values, stderr, _ = Surrogate().bind(N, ap.Shapley(), 0).fit(seen)
    assert values[:2].sum() == pytest.approx(4, abs=0.05)
    assert stderr[:2].min() > 1.2 and stderr[2:].max() < 0.2


def test_too_many_players_are_refused_before_any_call():
    with pytest.raises(InputError, match="needs at most 4,096 players"):
        sample(lambda S: pytest.fail("The game was called."), 5000)


def vote(S):
    return 2.0 - 3.0 * (S @ WEIGHTS >= 26)


@pytest.mark.parametrize("case", ["shapley", "banzhaf", "beta", "owen", "pairs"])
def test_a_weighted_vote_is_learnt(case):
    estimand = CASES[case][0]
    result = sample(vote, estimand=estimand, budget=400)
    truth = by_enumeration(estimand, vote)
    assert_honest(result.values, result.stderr, truth, within=0.03, widest=3)
    assert "weighted vote" in " ".join(str(result).split())


def test_a_majority_of_many_players_is_shared_equally():
    result = sample(lambda S: 1.0 * (S.sum(1) > 25), 40, budget=1000)
    assert result.values == pytest.approx(np.full(40, 1 / 40), abs=1e-6)


def test_a_game_that_passes_or_fails_need_not_be_a_vote():
    def game(S):
        return 1.0 * (S[:, :2].all(1) | S[:, 2:4].all(1))

    result = sample(game, budget=300)
    assert_honest(result.values, result.stderr, brute.semivalue(game(EVERY)), within=0.05)
    assert "vote" not in str(result)
