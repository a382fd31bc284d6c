"""From draws of sparse models to values and their variances.

The chains take all that their terms leave for noise. Here it is split again, into a faint slope for
every player and interactions that no term names. Both count in every player's error bar.
"""

import numpy as np
from scipy.special import comb

from apportion.estimators.surrogate.few.chains import inverse_root
from apportion.estimators.surrogate.few.literals import FIRST_PLAYER, RATES, values_of_terms
from apportion.estimators.surrogate.few.model import TRUST, Models, Observed
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Floats

# The shares of the chains' noise that may be interactions, and the prior odds of each.
UNNAMED = np.array([0.8, 0.5, 0.25, 0.1, 0.02, 2e-3, 1e-4])
ODDS = np.array([4, 4, 4, 2, 1, 0.5, 0.5])
# The share of those interactions that moves the values of each order.
FELT = 0.5
# The prior variance of a term's change with size, over that of the term.
DRIFT = 0.5
# A chain's doubt counts against single players up to this quantile of all chains'.
USUAL = 0.75
# Draws of the coefficients of each model.
DRAWS = 4
# A guide's first coalitions are thin, and say less about larger ones than the models suppose. So
# the guide alone has a share in the values, which falls to zero at this many evaluations.
THIN = 24


def values_of(
    reader: Reader,
    of_signs: Floats,
    observed: Observed,
    models: Models,
    chains: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Values and variances (terms,). `of_signs` is what the reader gives under that name."""
    models = _with_drift(models, rng)
    coefficients, slopes, unnamed = _coefficients(observed, models, rng)
    # What a model misses at an end is known, and is all that keeps its values from adding up.
    ends = observed.coalitions[:2]
    of_ends = reader.estimand.coefficients(ends)
    missed = observed.payoffs[:2] - coefficients @ observed.columns(models, ends)
    values = missed @ of_ends

    own, guide, sizes, shared = np.split(
        coefficients, np.cumsum([models.terms.shape[1], 1, FIRST_PLAYER]), axis=2
    )
    slopes += (TRUST + guide) * observed.slopes + shared / reader.n - slopes.mean(2, keepdims=True)
    values += slopes @ of_signs / 2
    of_sizes = values_of_terms(reader, np.arange(FIRST_PLAYER)[:, None])
    values += sizes @ of_sizes
    used = np.sort(models.terms * (models.variances > 0)[..., None], axis=2)
    distinct, places = np.unique(used.reshape(-1, used.shape[2]), axis=0, return_inverse=True)
    of_terms = values_of_terms(reader, distinct)
    for line, weights, chosen in zip(values, own, places.reshape(used.shape[:2]), strict=True):
        line += weights @ of_terms[chosen]

    mean = values[:, 0].mean(0)
    if observed.slopes.any():
        guessed = TRUST * observed.slopes @ of_signs / 2 + observed.payoffs[:2] @ of_ends
        mean += max(0, 1 - len(observed.payoffs) / THIN) * (guessed - mean)
    by_chain = ((values[:, 1:] - mean) ** 2).reshape(-1, chains, DRAWS, len(mean)).mean((0, 2))
    variances = _smoothed(mean, by_chain + FELT * unnamed * _per_term(reader))
    return mean * observed.scale + observed.level * of_sizes[0], variances * observed.scale**2


def _smoothed(mean: Floats, by_chain: Floats) -> Floats:
    """The variances, from each chain's (chains, terms).

    The chains name only some of the players that could be at work. So the values of no sure sign
    share their doubt, and what only a few chains suspect does not stay with the player they drew.
    """
    variances = by_chain.mean(0)
    if (is_open := mean**2 < variances).any():
        own = by_chain[:, is_open]
        weights = np.minimum(1, np.quantile(own.sum(1), USUAL) / own.sum(1))
        least = np.maximum(own.mean(), mean[is_open] ** 2)
        variances[is_open] = np.maximum(weights @ own / len(own), least)
    return variances


def _with_drift(models: Models, rng: np.random.Generator) -> Models:
    """Each term may grow or fade with the coalition's size, also beyond the sizes seen."""
    most = max(np.count_nonzero(models.variances, 1).max(), 1)
    order = np.argsort(-models.variances, axis=1, kind="stable")[:, :most]
    terms = np.take_along_axis(models.terms, order[..., None], 1)
    variances = np.take_along_axis(models.variances, order, 1)
    sizes = 1 + rng.choice(np.flatnonzero(np.abs(RATES) < RATES.max()), (*order.shape, 1))
    terms = np.hstack([np.dstack([terms, 0 * sizes]), np.dstack([terms, sizes])])
    return Models(terms, np.hstack([variances, DRIFT * variances]), models.noise)


def _coefficients(
    observed: Observed, models: Models, rng: np.random.Generator
) -> tuple[Floats, Floats, float]:
    """Of the features and of the faint slopes, each (models, 1 + DRAWS, .): the mean, then draws.

    Last comes the mean variance of the interactions that are left.
    """
    coalitions, count = observed.coalitions, len(models.noise)
    faint = (coalitions - coalitions.mean(1, keepdims=True)) * observed.weights[:, None]
    deviations = np.sqrt(observed.relevance / (faint.var(0) @ observed.relevance or 1.0))
    faint *= deviations
    # In this basis the faint slopes, like the noise, are independent between observations.
    spectrum, basis = np.linalg.eigh(faint @ faint.T)
    spreads = np.sqrt(UNNAMED[:, None] + np.outer(1 - UNNAMED, spectrum.clip(0)))
    unit = np.sqrt(models.noise)[:, None, None]
    features, payoffs = observed.features(models) @ basis, observed.weighted @ basis / unit
    logs = np.array([_log_evidence(features / s, payoffs / s) - np.log(s).sum() for s in spreads])
    chosen = (logs.T + np.log(ODDS) + rng.gumbel(size=logs.T.shape)).argmax(1)
    share, spread = UNNAMED[chosen, None, None], spreads[chosen, None]

    # A draw from the prior, corrected by the fit of what it leaves, is a draw from the posterior.
    def shocks(size: int) -> Floats:
        return np.pad(rng.standard_normal((count, DRAWS, size)), ((0, 0), (1, 0), (0, 0)))

    features, faint = features / spread, basis.T @ faint
    coefficients, slopes = shocks(features.shape[1]), np.sqrt(1 - share) * shocks(faint.shape[1])
    left = (payoffs - slopes @ faint.T - np.sqrt(share) * shocks(len(faint))) / spread
    root = inverse_root(features)
    coefficients += (left - coefficients @ features) @ (root @ features).mT @ root
    slopes += (1 - share) * ((left - coefficients @ features) / spread) @ faint
    unnamed = float(share.ravel() @ models.noise) / count
    return coefficients * observed.scales(models)[:, None], slopes * deviations * unit, unnamed


def _log_evidence(features: Floats, payoffs: Floats) -> Floats:
    root = inverse_root(features)
    explained = ((root @ (features @ payoffs.mT)) ** 2).sum((1, 2))
    return np.log(root.diagonal(0, 1, 2)).sum(1) - ((payoffs**2).sum((1, 2)) - explained) / 2


def _per_term(reader: Reader) -> Floats:
    """(terms,) the variance of each, in a game of variance 1 that those of its order share."""
    orders = np.arange(1, reader.estimand.order + 1)[: reader.n]
    counts = comb(reader.n, orders).round().astype(np.intp)
    return np.repeat(4.0**orders / counts, counts)
