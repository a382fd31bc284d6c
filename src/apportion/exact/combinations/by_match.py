"""The interventional game where each row has a few references of its own, so that little repeats.

A pair is mixed only on the players whose choice changes a split or a key.
"""

import numpy as np

from apportion.exact.combinations.by_coalition import EncodedRows, ModelWithPlayers, local_player
from apportion.exact.combinations.statistics import find, word
from apportion.exact.trees.simd import at, count_bits, lowest_bit
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set


@cancellable
def explain_by_match(
    cancel: Flags,
    game: ModelWithPlayers,
    trees: Ints,
    terms: Ints,
    coefficients: Floats,
    ours: EncodedRows,
    theirs: EncodedRows,
    matches: tuple[Ints, Ints, Floats],
    out: Floats,
) -> None:
    """As `explain_by_coalition`. `matches` are where each row's start, a reference and a weight."""
    statistics, values = game.statistics, game.trees.values
    starts, references, weights = matches
    count = len(coefficients)
    payoffs = np.empty((len(values), count))
    leaves, keys, bits, gains = np.empty((4, count), np.int64)
    for position, tree in enumerate(trees):
        first, last = game.trees.split_starts[tree], game.trees.split_starts[tree + 1]
        for row in range(out.shape[2]):
            payoffs[:] = 0
            for match in range(starts[row], starts[row + 1]):
                if is_set(cancel):
                    return
                other = references[match]
                own_leaf, their_leaf = ours.leaves[tree, row], theirs.leaves[tree, other]
                for coalition in range(count):
                    leaves[coalition] = game.trees.leaf_starts[tree] + their_leaf
                for split in range(first, last):
                    live, bit = game.player_masks[split], 1 << split - first
                    if count_bits(live) > 1:
                        statistic = game.splits.feature[split] - len(game.owners)
                        table, live, keys[0] = statistics.table[statistic], 0, 0
                        for part in range(
                            statistics.part_starts[table], statistics.part_starts[table + 1]
                        ):
                            column, factor = statistics.column[part], statistics.factor[part]
                            x = factor * word(statistics, part, ours.columns[column, row])
                            z = factor * word(statistics, part, theirs.columns[column, other])
                            keys[0] += z
                            if x != z:
                                local = local_player(game, tree, column)
                                gains[local] = x - z + gains[local] * (live >> local & 1)
                                live |= 1 << local
                        present = -live & live
                        while present != live:  # every part of `live`, in rising order
                            key = at(keys, present & present - 1) + at(gains, lowest_bit(present))
                            place = find(statistics, game.key_index, table, key)
                            value = at(
                                statistics.values, statistics.value_starts[statistic] + place
                            )
                            change = bit * (value > game.splits.border[split]) - (their_leaf & bit)
                            keys[present], bits[present] = key, change
                            present = present - live & live
                    bits[0], bits[live] = 0, (own_leaf & bit) - (their_leaf & bit)
                    if bits[live] or count_bits(live) > 1:
                        for coalition in range(count):
                            leaves[coalition] += at(bits, coalition & live)
                for output in range(len(values)):
                    offset, weight = output * values.shape[1], weights[match]
                    for coalition in range(count):
                        payoffs[output, coalition] += weight * at(
                            values, offset + leaves[coalition]
                        )
            for output in range(len(values)):
                for term in range(terms.shape[1]):
                    total = 0.0
                    for coalition in range(count):
                        total += coefficients[coalition, term] * payoffs[output, coalition]
                    out[terms[position, term], output, row] += total
