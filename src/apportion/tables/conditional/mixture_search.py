"""Choosing a mixture's size and the form of its covariances, by the Hannan-Quinn criterion.

EM finds only a local optimum, so it starts from two kinds of partition: k-means clusters, and the
levels of the categories that matter most.
"""

import warnings
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2

from apportion.game import Floats, Ints
from apportion.parallel.progress import tracked
from apportion.tables.conditional.base import Training
from apportion.tables.conditional.bins import Bins, dependent_columns
from apportion.tables.conditional.em import MOST_COMPONENTS, Mixture, MixtureFitter
from apportion.tables.conditional.encoding import Encoding
from apportion.tables.conditional.mixture import MixtureSampler

SIZES = (2, 3, 4, 6, 10, 16, MOST_COMPONENTS)
FORMS = ("tied", "full", "diag")
# The search runs on at most this many rows. The winner is then fitted to them all.
SEARCHED_ROWS = 3000
SEARCH_STEPS = 20
QUICK_COMPONENTS = 4
# A form is given up once this many more of its last gain would not make it the best.
PATIENCE = 2
_CRITERION = attrgetter("criterion")


class MixtureStart(NamedTuple):
    """How a fit begins: from k-means `clusters`, or from the joint states of some `columns`."""

    form: str = "tied"
    clusters: int = 1
    columns: tuple[int, ...] = ()


class MixtureCandidate(NamedTuple):
    criterion: float  # lower is better
    start: MixtureStart
    mixture: Mixture


class MixtureSearch:
    def __init__(self, training: Training) -> None:
        self._encoding, self._training = Encoding(training), training
        self._searched = training.sample(SEARCHED_ROWS)
        self._fitter = MixtureFitter(self._encoding, self._searched)
        self._single = self._fitter.single()
        affordable = self._searched.size / 2 / (len(self._encoding.numeric) + 2)
        self._most = int(np.clip(affordable, 1, MOST_COMPONENTS))

    def best(self, quick: bool = False) -> MixtureCandidate:
        """A `quick` search tries only a few components, with tied covariances."""
        sizes = [
            size for size in SIZES if size <= min(self._most, QUICK_COMPONENTS if quick else np.inf)
        ]
        best = self.fit(MixtureStart())
        for form in FORMS if sizes and len(self._encoding.numeric) and not quick else FORMS[:1]:
            single = self.fit(MixtureStart(form))
            found, previous = self.fit(self._by_levels(form, single)), np.inf
            for size in tracked(sizes, "mixture sizes"):
                candidate = self.fit(MixtureStart(form, size))
                found, gain = min(found, candidate, key=_CRITERION), previous - candidate.criterion
                if candidate.criterion - PATIENCE * gain >= min(found.criterion, best.criterion):
                    break
                previous = candidate.criterion
            # A diagonal mixture must win by its components, and not just by lacking correlations.
            if found.criterion < min(single.criterion, best.criterion):
                best = found
        return best

    def fit(self, start: MixtureStart, steps: int = SEARCH_STEPS) -> MixtureCandidate:
        fitter = self._fitter
        first = fitter.from_labels(self._single, self._labels(start), start.form)
        mixture, likelihood = fitter.improved(first, steps)
        penalty = mixture.parameter_count(self._encoding.starts) * np.log(np.log(fitter.size + 3))
        return MixtureCandidate(penalty - fitter.size * likelihood, start, mixture)

    def sampler(self, candidate: MixtureCandidate) -> MixtureSampler:
        """The candidate, fitted to all rows."""
        mixture = self._fitter.by_outcome(candidate.mixture)
        return MixtureSampler(self._encoding, mixture).refitted(self._training)

    def _by_levels(self, form: str, single: MixtureCandidate) -> MixtureStart:
        """Columns are added, from the one that helps most alone, while the criterion falls."""
        starts = (MixtureStart(form, 1, (j,)) for j in self._encoding.discrete.tolist())
        best = single
        for alone in sorted((self.fit(start, steps=0) for start in starts), key=_CRITERION):
            columns = best.start.columns + alone.start.columns
            candidate = self.fit(MixtureStart(form, 1, columns), steps=0)
            if candidate.criterion >= best.criterion:
                break
            best = candidate
        return best.start

    def _labels(self, start: MixtureStart) -> Ints:
        """A partition of the rows. If it has too many parts, the smallest are merged."""
        matrix = self._searched.table.matrix
        labels = np.zeros(len(matrix), dtype=np.intp)
        if start.clusters > 1 and self._features.size:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # an empty cluster just means one component fewer
                labels = kmeans2(self._features, start.clusters, minit="++", seed=0)[1]
        for j in start.columns:
            column = self._encoding.columns[j]
            crossed = labels * column.size + column.states(matrix[:, j])
            labels = np.unique(crossed, return_inverse=True)[1]
        ranks = (-np.bincount(labels)).argsort(kind="stable").argsort()
        return ranks[labels].clip(max=self._most - 1)

    @cached_property
    def _features(self) -> Floats:
        """The numbers and the common states. Independent states would only scatter the clusters."""
        encoding, fitter, table = self._encoding, self._fitter, self._searched.table
        if not len(encoding.discrete):
            return fitter.scores
        dependent = dependent_columns(Bins(table).of(table.matrix), self._searched)
        kept = np.isin(encoding.discrete, dependent).repeat(np.diff(encoding.starts))
        kept &= fitter.one_hot.sum(0) > len(table) / 100
        return np.hstack([np.nan_to_num(fitter.scores), fitter.one_hot[:, kept].toarray()])
