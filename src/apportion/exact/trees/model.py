"""Trees whose splits each test one feature."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from apportion.estimands import Diagonal, EfficientIndex, Estimand
from apportion.estimands.efficient import AllParts
from apportion.estimands.terms import TermIndex
from apportion.estimators.journal import Entry, Journal
from apportion.exact.base import ParsedModel, Pick
from apportion.exact.checks import has_chances, require
from apportion.exact.references import References
from apportion.exact.trees.ensemble import Ensemble
from apportion.exact.trees.forest import NO_TREES, Forest, Nodes, joined_forests
from apportion.exact.trees.leaves import LeafVectors
from apportion.exact.trees.patterns import MOST_SLOTS
from apportion.exact.trees.subsets import players_on_paths
from apportion.game import Floats, Ints
from apportion.parallel.progress import progress, scaled


class TreeModel(ParsedModel):
    """A sum of trees for each output.

    Parameters
    ----------
    forests : sequence of Forest
        One for each output, made by `Nodes.forest`.

    Examples
    --------
    >>> import numpy as np
    >>> from apportion.models import Nodes, TreeModel
    >>> stump = Nodes(
    ...     sizes=np.array([3]),
    ...     left=np.array([1, -1, -1]),
    ...     right=np.array([2, -1, -1]),
    ...     column=np.array([0, 0, 0]),
    ...     threshold=np.array([0.5, 0, 0]),
    ...     missing_left=np.array([True, False, False]),
    ...     cover=np.array([10, 4, 6]),
    ... )
    >>> TreeModel([stump.forest(np.array([0, -1.0, 1.0]))]).route
    'tree'
    """

    route = kind = "tree"

    _ensembles: list[Ensemble]
    _n: int
    _owners: Ints
    _path_means: Floats | None = None
    # The same trees again, with a vector at each leaf. An archive does without.
    _vectors: tuple[Forest, LeafVectors] | None = None

    def __init__(self, forests: Sequence[Forest]) -> None:
        self.forests = forests

    @classmethod
    def of_vectors(cls, nodes: Nodes, values: Floats) -> Self:
        """Trees whose leaves add to several outputs, which are then solved together.

        Parameters
        ----------
        nodes : Nodes
            The trees.
        values : ndarray of shape (outputs, nodes)
            What each leaf adds to each output.

        Returns
        -------
        TreeModel
        """
        model = cls(list(map(nodes.forest, values)))
        model._vectors = nodes.joint(values)
        return model

    def weighted(self, matrix: Floats) -> Self:
        def mixture(weights: Floats) -> Forest:
            parts = zip(self.forests, weights, strict=True)
            kept = [own._replace(value=weight * own.value) for own, weight in parts if weight]
            return joined_forests(kept) if kept else NO_TREES

        return type(self)(list(map(mixture, matrix.T)))

    def bound(self, pick: Pick, owners: Ints, n: int) -> Self:
        # Picking among the outputs' numbers shows which are taken, and which are negated.
        numbers = pick(np.arange(1.0, len(self.forests) + 1)[None])[0].astype(int).tolist()
        model = type(self)([self._signed(number) for number in numbers])
        model._ensembles = [Ensemble(forest, owners, 1 / len(numbers)) for forest in model.forests]
        model._n, model._owners = n, owners
        if numbers == list(range(1, len(self.forests) + 1)):
            model._vectors = self._vectors
        return model

    @cached_property
    def _joint(self) -> Ensemble | None:
        if self._vectors is None:
            return None
        return Ensemble(self._vectors[0], self._owners, vectors=self._vectors[1])

    def _signed(self, number: int) -> Forest:
        forest = self.forests[abs(number) - 1]
        return forest if number > 0 else forest._replace(value=-forest.value)

    def predict(self, features: Floats) -> Floats:
        return np.stack([ensemble.predict(features) for ensemble in self._ensembles], axis=1)

    def magnitude(self, features: Floats) -> tuple[Floats, Floats]:
        largest = [ensemble.paths.largest for ensemble in self._ensembles]
        return np.array([each.sum() for each in largest]), np.array(list(map(len, largest)))

    def supports(self, estimand: Estimand, is_path: bool) -> bool:
        return isinstance(estimand, Diagonal) and (estimand.order <= 2 or self._has_patterns)

    @property
    def _has_patterns(self) -> bool:
        return all(each.paths.most_slots.max(initial=0) <= MOST_SLOTS for each in self._ensembles)

    def interacting(self) -> Iterable[Ints] | None:
        if not self._has_patterns:
            return None
        return (
            each.players[own]
            for each in self._ensembles
            for own in players_on_paths(each.forest, each.paths)
        )

    def solve(
        self, rows: Floats, references: References | None, estimand: Estimand, terms: TermIndex
    ) -> Floats:
        if isinstance(estimand, EfficientIndex) and terms.order > 2 and references is not None:
            # Above pairs, the interventional kernel takes all the parts in one pass.
            parts = self.explain(rows, references, AllParts(estimand, terms))
            return estimand.combine([parts], terms, axis=1)
        return super().solve(rows, references, estimand, terms)

    def explain(self, rows: Floats, references: References | None, estimand: Estimand) -> Floats:
        assert isinstance(estimand, Diagonal)
        values = np.zeros((len(rows), estimand.term_count(self._n), len(self._ensembles)))
        with progress(len(rows), "rows") as bar:
            joint = references and self._joint
            if joint and joint.solves_jointly(len(rows), references, estimand, self._n):
                out = values.reshape(len(rows), -1)
                joint.explain(rows, references, estimand, out, self._n, bar.update)
                return values
            advance = scaled(bar.update, 1 / len(self._ensembles))
            for output, ensemble in enumerate(self._ensembles):
                ensemble.explain(rows, references, estimand, values[..., output], self._n, advance)
        return values

    def path_means(self) -> Floats:
        if self._path_means is None:
            fault = "the training covers of its nodes are not weights"
            require(all(map(has_chances, self.forests)), fault)
            self._path_means = np.array([each.paths.mean.sum() for each in self._ensembles])
        return self._path_means

    def arrays(self) -> list[np.ndarray]:
        return [array for forest in self.forests for array in forest]

    def entries(self) -> list[Entry]:
        return [Entry("forest", o, forest._asdict()) for o, forest in enumerate(self.forests)]

    @classmethod
    def from_journal(cls, journal: Journal, width: int) -> Self:
        return cls([Forest(**journal.at("forest", o)[0].arrays) for o in journal.rows("forest")])
