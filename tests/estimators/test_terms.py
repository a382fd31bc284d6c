"""The term index, and interactions of any order in games that are only evaluated."""

from itertools import combinations

import brute_force as bf
import numpy as np
import pytest
from interaction_truth import indices

import apportion as ap
from apportion.estimands.terms import TermIndex
from apportion.estimators.replicates.base import Replicates
from apportion.estimators.replicates.by_parts import PartNeighbourhoods


@pytest.mark.parametrize(("n", "order"), [(1, 1), (1, 2), (2, 3), (7, 1), (7, 2), (7, 4)])
def test_positions_follow_the_labels(n, order):
    index = TermIndex(n, order)
    terms = [term for size in range(1, order + 1) for term in combinations(range(n), size)]
    assert list(index.labels(range(n))) == terms and len(index) == len(terms)
    assert [tuple(term) for block in index.members() for term in block] == terms
    assert np.concatenate(list(map(index.positions, index.members()))).tolist() == [
        *range(len(terms))
    ]
    assert len(TermIndex.of_length(n, len(terms))) == len(terms)
    present = np.arange(n) % 3 != 1
    inside = [at for at, term in enumerate(terms) if present[list(term)].all()]
    assert index.among(np.flatnonzero(present)).tolist() == inside
    assert np.flatnonzero(index.within(present[None])[0]).tolist() == inside


def test_kept_terms_are_the_subsets_of_their_groups():
    groups = [np.array([[0, 4, 70, 999], [1, 4, 5, 70]]), np.array([[2, 998]])]
    index = TermIndex(1000, 3).keeping(groups)
    inside = {t for part in groups for g in part for k in (2, 3) for t in combinations(g, k)}
    assert index.labels(range(1000))[1000:] == tuple(sorted(inside, key=lambda t: (len(t), t)))
    places = np.concatenate(list(map(index.positions, index.members())))
    assert places.tolist() == [*range(len(index))]


@pytest.mark.parametrize(("n", "order"), [(1, 3), (3, 3), (3, 5), (6, 1), (6, 2), (6, 4), (11, 3)])
def test_enumeration_follows_the_definitions(n, order):
    table = np.random.default_rng(n).normal(size=1 << n) + 100
    result = ap.solve(lambda S: table[S @ (1 << np.arange(n))], n)
    for estimand, expected in indices(order):
        values = result.reanalyze(estimand=estimand).values
        np.testing.assert_allclose(values, expected(table), atol=1e-9)
        weights = estimand.coefficients(bf.coalitions(n))
        np.testing.assert_allclose(table @ weights, values, atol=1e-9)


@pytest.mark.parametrize("order", [2, 4])
def test_product_games_with_factors_of_zero(order):
    present, absent = np.random.default_rng(0).integers(-1, 3, (2, 40, 6)) * 1.0
    tables = np.where(bf.coalitions(6)[:, None], present, absent).prod(2)
    for estimand, _ in indices(order):
        values = estimand.of_products(present, absent)
        np.testing.assert_allclose(values, estimand.of_table(tables).T, atol=1e-11)


@pytest.mark.parametrize("order", [0, 2.5, "3", True, 17])
def test_an_order_is_a_small_count(order):
    with pytest.raises(ap.InputError, match="integer from 1 to 16"):
        ap.ShapleyInteractions(order=order)


@pytest.mark.parametrize("antithetic", [False, True])
def test_replicates_of_an_index_that_adds_up_are_unbiased(antithetic):
    table = np.random.default_rng(0).normal(size=(64, 1))
    for estimand, expected in indices(3)[2:]:
        design = PartNeighbourhoods(estimand, 6, antithetic)
        layout = design.lay_out(Replicates.of_one_game(6, 1, range(3000)))
        values = design.read(layout, table[layout.coalitions[:, 0]]).mean(1)[..., 0]
        np.testing.assert_allclose(values.sum(1), table[-1, 0] - table[0, 0])
        error = np.abs(values.mean(0) - expected(table[:, 0]))
        assert (error <= 4 * values.std(0) / 3000**0.5 + 1e-9).all()


def rough(table):
    return bf.rough_game(table > 0.5) + table[:, :9].sum(1) ** 2 / 10


@pytest.mark.parametrize(
    ("estimator", "budget"), [("permutation", 700), ("per-draw", 400), ("surrogate", 200)]
)
def test_a_third_order_is_sampled(estimator, budget):
    row, background = np.r_[np.ones(9), 0], np.outer([0, 0.2, 0.4], np.arange(10) < 9)
    exact = ap.explain(rough, row, background=background, budget="all")
    for estimand, _ in indices(3)[:: 1 + (estimator == "surrogate")]:
        options = {"estimand": estimand, "estimator": estimator, "budget": budget}
        result = ap.explain(rough, row, background=background, **options)
        error = result.values - exact.reanalyze(estimand=estimand).values
        assert not result.exact and (np.abs(error) <= 3 * result.stderr + 1e-9).mean() > 0.97
        if estimand.efficient:
            total = result.values[0, : estimand.summands(10)].sum()
            assert total == pytest.approx(result.prediction[0] - result.base_value[0])


def test_prompts_give_each_word_its_share_of_terms_that_add_up():
    def both(prompts):
        return [float("Ann" in prompt and "cat" in prompt) for prompt in prompts]

    prompts = ["Ann has a cat", "a cat has Ann"]
    results = ap.explain_prompts(both, prompts, players="words", estimand=ap.KShapley(order=3))
    assert results[0].values[results[0].terms.index(("Ann", "cat"))] == pytest.approx(1)
    shares = results.importance().set_index("player")["mean"]
    np.testing.assert_allclose(shares[["ann", "cat", "has"]], [0.5, 0.5, 0], atol=1e-12)
