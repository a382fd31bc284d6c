"""The term index, and estimands of an order that no built-in one has."""

from itertools import combinations
from math import factorial

import brute_force as bf
import numpy as np
import pytest

import apportion as ap
from apportion.estimands import Diagonal
from apportion.estimands.terms import TermIndex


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


class Triples(Diagonal):
    name, order = "triples", 3

    def rule(self, n):
        return ap.Shapley().rule(n)


def interaction_index(game, n, term):
    """Grabisch and Roubens' definition."""
    total = 0.0
    for coalition, payoff in zip(bf.coalitions(n), game(bf.coalitions(n)), strict=True):
        inside = coalition[list(term)].sum()
        others, rest = coalition.sum() - inside, n - len(term)
        weight = factorial(others) * factorial(rest - others) / factorial(rest + 1)
        total += (-1) ** (len(term) - inside) * weight * payoff
    return total


def test_a_third_order_is_enumerated_saved_and_labelled(tmp_path):
    ap.solve(bf.rough_game, 7, estimand=Triples()).save(tmp_path / "run")
    result = ap.load(tmp_path / "run")
    truth = [interaction_index(bf.rough_game, 7, term) for term in result.terms]
    np.testing.assert_allclose(result.values, truth, atol=1e-12)
    assert len(result.terms) == 63 and result.to_frame().iloc[-1, :3].tolist() == [4, 5, 6]


def test_a_third_order_of_product_games():
    present, absent = np.random.default_rng(0).normal(size=(2, 3, 6))
    tables = np.where(bf.coalitions(6)[:, None], present, absent).prod(2)
    np.testing.assert_allclose(Triples().of_products(present, absent), Triples().of_table(tables).T)


def cubic(coalitions):
    return 2.0 * coalitions[:, :3].all(1) + coalitions[:, 3] * coalitions[:, 4]


@pytest.mark.parametrize("estimator", ["permutation", "surrogate", "per-draw"])
def test_a_third_order_is_sampled(estimator):
    options = {
        "estimand": Triples(),
        "estimator": estimator,
        "budget": 400 if estimator != "surrogate" else 200,
    }
    row, background = np.r_[np.ones(9), 0], np.zeros((2, 10))
    result = ap.explain(lambda table: cubic(table > 0), row, background=background, **options)
    truth = ap.solve(cubic, 10, estimand=Triples()).values
    assert not result.exact and truth[55] == pytest.approx(2)
    assert (np.abs(result.values[0] - truth) <= 4 * result.stderr[0] + 1e-9).all()
    np.testing.assert_allclose(result.values[0, 55:], truth[55:], atol=0.5)
