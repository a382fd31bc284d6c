"""The interventional game, one row and one reference at a time. It takes any depth.

The two walk a tree together, and fork where they part on a player for the first time. A leaf that
is reached with p players taken from the row and q from the reference pays only the coalitions that
hold those p and lack those q, whose weight is `moments[p, q]`.
"""

import numpy as np

from apportion.exact.trees.forest import Forest, goes_left
from apportion.exact.trees.leaves import LeafVectors, add_at_leaf
from apportion.exact.trees.paths import Paths, pair_term
from apportion.exact.trees.simd import at
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import allocates_nothing

# `moments` has this many rows and columns of zeros before its first, for counts that go negative.
MARGIN = 2


def moment_table(chances: Floats, weights: Floats, most: int) -> Floats:
    """The mean of t^p (1 - t)^q, for p and q up to `most`."""
    powers = np.arange(most + 1)[:, None]
    table = np.zeros((most + 1 + MARGIN, most + 1 + MARGIN))
    table[MARGIN:, MARGIN:] = (weights * chances**powers) @ ((1 - chances) ** powers).T
    return table


def explain_by_pair(
    forest: Forest,
    paths: Paths,
    trees: Ints,
    rows: Floats,
    references: Floats,
    matches: tuple[Ints, Ints, Floats],
    moments: Floats,
    pairs: bool,
    out: Floats,
    vectors: LeafVectors | None = None,
) -> None:
    """Add the `trees`' values to `out` (terms, padded rows). Tables are (rows, features)."""
    side = np.zeros(max(1, paths.players), np.intp)
    forked, detour = np.empty((2, paths.levels), np.intp)
    scratch = side, forked, detour, np.empty(paths.levels)
    _explain(forest, paths, trees, rows, references, matches, moments, pairs, out, vectors, scratch)


@cancellable
@allocates_nothing
def _explain(
    cancel: Flags,
    forest: Forest,
    paths: Paths,
    trees: Ints,
    rows: Floats,
    references: Floats,
    matches: tuple[Ints, Ints, Floats],
    moments: Floats,
    pairs: bool,
    out: Floats,
    vectors: LeafVectors | None,
    scratch: tuple[Ints, Ints, Ints, Floats],
) -> None:
    side, forked, detour, before = scratch  # a player's side is 1 for the row, -1 for the reference
    for tree in trees:
        for match in range(len(matches[0])):
            if is_set(cancel):
                return
            row, weight = matches[0][match], matches[2][match]
            x, z = row * rows.shape[1], matches[1][match] * rows.shape[1]
            node, forks, p, q = forest.roots[tree], 0, MARGIN, MARGIN
            gained = lost = 0.0
            while True:
                while at(forest.right, node):
                    right = at(forest.right, node)
                    feature, player = at(forest.feature, node), at(paths.player, node)
                    ours = node + 1 if goes_left(forest, node, at(rows, x + feature)) else right
                    theirs = (
                        node + 1 if goes_left(forest, node, at(references, z + feature)) else right
                    )
                    if (ours != theirs) & (at(side, player) == 0):
                        forked[forks], detour[forks], before[forks] = player, theirs, gained
                        side[player], forks, p = 1, forks + 1, p + 1
                    node = theirs if at(side, player) < 0 else ours

                value = weight * at(forest.value, node)
                gain = value * at(moments, (p - 1) * len(moments) + q)
                loss = value * at(moments, p * len(moments) + q - 1)
                if vectors is None:  # a fork gets the sum below it when the walk comes back
                    gained, lost = gained + gain, lost + loss
                else:
                    for i in range(forks):
                        amount = gain if at(side, at(forked, i)) > 0 else -loss
                        add_at_leaf(vectors, node, at(forked, i), row, amount, out)
                for i in range(forks if pairs else 0):
                    for j in range(i):
                        first, second = side[forked[i]], side[forked[j]]
                        inside = (first + second + 2) // 2
                        term = pair_term(forked[i], forked[j], paths.players)
                        amount = first * second * value * moments[p - inside, q - 2 + inside]
                        add_at_leaf(vectors, node, term, row, amount, out)

                while forks and at(side, at(forked, forks - 1)) < 0:
                    player = at(forked, forks - 1)
                    out[player, row] -= lost - at(before, forks - 1)
                    side[player], forks, q = 0, forks - 1, q - 1
                if forks == 0:
                    break
                player = at(forked, forks - 1)
                out[player, row] += gained - at(before, forks - 1)
                side[player], before[forks - 1], p, q = -1, lost, p - 1, q + 1
                node = at(detour, forks - 1)
