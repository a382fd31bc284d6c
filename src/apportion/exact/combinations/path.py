"""The path game as CatBoost plays it, in which a combination is a player of its own.

Node covers say how a split on a combination falls when it is unknown, but not when only some of its
columns are. So each set of combined categories plays as one, and its value is then shared evenly.
"""

from functools import cached_property

import numpy as np

from apportion.estimands import Diagonal, Estimand
from apportion.exact.combinations.symmetric import SymmetricModel, as_nodes
from apportion.exact.trees.model import TreeModel
from apportion.game import BATCH_CELLS, Floats, Ints
from apportion.parallel.progress import progress

_NOTE = (
    "As in CatBoost's ShapValues, each combination of categories is a player of its own in the "
    "path game. Its value is shared evenly among its categorical columns, and none goes to a "
    "number that it also reads. For a game over the columns themselves, pass a background."
)


class PathGame:
    def __init__(self, model: SymmetricModel, owners: Ints, n: int) -> None:
        """`owners` holds the player, among `n`, of each encoded column."""
        self.model, self.owners, self.n = model, owners, n

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Empty where groups hold every combination, so that the game is the usual one."""
        features = np.unique(self.model.splits.feature).tolist()
        spans = (len(set(self.owners[self.model.columns_of(f)])) > 1 for f in features)
        return (_NOTE,) if any(spans) else ()

    def supports(self, estimand: Estimand) -> bool:
        """A pair's value has no even share among columns."""
        return isinstance(estimand, Diagonal) and (estimand.order == 1 or not self.notes)

    def values(self, rows: Floats, estimand: Diagonal) -> Floats:
        """(rows, terms, outputs)."""
        trees, used, shares = self._parts
        values = np.empty((len(rows), estimand.term_count(self.n), len(trees.forests)))
        step = max(1, BATCH_CELLS // max(self.n, self.model.width + len(used)))
        with progress(len(rows), "rows") as bar:
            for span in (slice(start, start + step) for start in range(0, len(rows), step)):
                own = trees.explain(self.model.features(rows[span])[used].T, None, estimand)
                values[span] = own if shares is None else np.tensordot(own, shares, (1, 0)).mT
                bar.update(len(own))
        return values

    @cached_property
    def _parts(self) -> tuple[TreeModel, Ints, Floats | None]:
        """The trees as ordinary ones, the features that they use, and each combination's shares."""
        nodes, values = as_nodes(self.model.trees, self.model.splits)
        credited = list(map(self._credited, nodes.used.tolist()))
        owners, shares = [players[0] for players in credited], None
        if self.notes:
            position = {players: i for i, players in enumerate(sorted(set(credited)))}
            owners = [position[players] for players in credited]
            shares = np.zeros((len(position), self.n))
            for players, i in position.items():
                shares[i, list(players)] = 1 / len(players)
        count = self.n if shares is None else len(shares)
        trees = TreeModel(list(map(nodes.forest, values)))
        return trees.bound(np.asarray, np.array(owners), count), nodes.used, shares

    def _credited(self, feature: int) -> tuple[int, ...]:
        model, columns = self.model, self.model.columns_of(feature)
        if feature >= model.width:
            parts = model.statistics.parts_of(feature - model.width)
            is_hash = np.isnan(model.statistics.low[parts])
            columns = columns[is_hash] if is_hash.any() else columns
        return tuple(np.unique(self.owners[columns]).tolist())
