"""The interventional game of a symmetric tree, one coalition of its few players at a time.

A split whose players are all present is decided by the row, and one whose players are all absent
by the reference. Any other is cut by the coalition. A cut's outcomes are looked up once, for the
distinct halves of its key, and halves with equal outcomes merge. Rows that then agree on everything
that a coalition asks of them share one payoff, and references that agree are weighed as one.
"""

from typing import NamedTuple

import numpy as np

from apportion.exact.combinations.grouping import (
    append_digits,
    group,
    masses_of,
    merge_rows,
    taken,
)
from apportion.exact.combinations.statistics import Index, Statistics, find_all, word
from apportion.exact.combinations.symmetric import Splits, Trees
from apportion.exact.trees.simd import at, count_bits
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import inner, kernel

# Distinct references in one block, and the outcomes of all a block's cuts, in bytes.
_BLOCK_REFERENCES, _BLOCK_OUTCOMES = 1 << 10, 1 << 25


class ModelWithPlayers(NamedTuple):
    trees: Trees
    splits: Splits
    statistics: Statistics
    key_index: Index
    owners: Ints  # the player of each encoded column
    players: Ints  # (trees, most players): those of each tree, which numbers them in this order
    player_masks: Ints  # per split, a bit for each of its tree's players that it reads


class EncodedRows(NamedTuple):
    """The rows, or their references."""

    columns: Floats  # (columns, rows)
    leaves: np.ndarray  # (trees, rows)


@cancellable
def explain_by_coalition(
    cancel: Flags,
    game: ModelWithPlayers,
    trees: Ints,
    terms: Ints,
    coefficients: Floats,
    ours: EncodedRows,
    theirs: EncodedRows,
    weights: Floats,
    out: Floats,
) -> None:
    """Add the values of `trees`, which all have k players, to `out` (terms, outputs, rows).

    `coefficients` are (2^k, terms of k players), and `terms` places each tree's in `out`.
    """
    for position, tree in enumerate(trees):
        groups, rows = _distinct_rows(game, tree, ours)
        their_groups, references = _distinct_rows(game, tree, theirs)
        masses = masses_of(their_groups, len(references), weights)
        cuts = 1
        for split in range(game.trees.split_starts[tree], game.trees.split_starts[tree + 1]):
            cuts += (1 << count_bits(game.player_masks[split])) - 2
        pairs = max(1, _BLOCK_OUTCOMES // cuts)
        width = min(len(references), _BLOCK_REFERENCES, int(np.sqrt(pairs)))
        values = np.zeros((terms.shape[1], out.shape[1], len(rows)))
        for first in range(0, len(references), width):
            others, mass = references[first : first + width], masses[first : first + width]
            for start in range(0, len(rows), pairs // width):
                block = rows[start : start + pairs // width]
                _solve(
                    cancel,
                    game,
                    tree,
                    ours,
                    block,
                    theirs,
                    others,
                    mass,
                    coefficients,
                    values,
                    start,
                )
                if is_set(cancel):
                    return
        for term in range(terms.shape[1]):
            for output in range(out.shape[1]):
                source, target = values[term, output], out[terms[position, term], output]
                for row in range(len(target)):
                    target[row] += at(source, groups[row])


@kernel
def _distinct_rows(game: ModelWithPlayers, tree: int, side: EncodedRows) -> tuple[Ints, Ints]:
    """Each row's number among those that the tree can tell apart, and one row of each number."""
    statistics, count = game.statistics, side.columns.shape[1]
    keys, digits, span = np.empty(count, np.int64), np.empty(count, np.int64), 1 << 16
    for row in range(count):
        keys[row] = side.leaves[tree, row]
    whole = np.zeros(len(game.owners), np.bool_)  # the columns whose hash is in the keys
    for split in range(game.trees.split_starts[tree], game.trees.split_starts[tree + 1]):
        if count_bits(game.player_masks[split]) == 1:
            continue
        table = statistics.table[game.splits.feature[split] - len(game.owners)]
        for part in range(statistics.part_starts[table], statistics.part_starts[table + 1]):
            column = statistics.column[part]
            if not whole[column]:
                whole[column], numbers = np.isnan(statistics.low[part]), side.columns[column]
                for row in range(count):
                    digits[row] = word(statistics, part, numbers[row]) & 0xFFFFFFFF
                span = append_digits(keys, span, digits, 1 << 32 if whole[column] else 2)
    return keys, group(keys)


@kernel
def _halves(
    game: ModelWithPlayers, tree: int, table: int, mask: int, side: EncodedRows, rows: Ints
) -> tuple[Ints, Ints]:
    """What the players in `mask` give to a key: each row's number, and each number's sum."""
    statistics, sums = game.statistics, np.zeros(len(rows), np.int64)
    for part in range(statistics.part_starts[table], statistics.part_starts[table + 1]):
        column = statistics.column[part]
        if mask >> local_player(game, tree, column) & 1:
            numbers, factor = side.columns[column], statistics.factor[part]
            for i in range(len(rows)):
                sums[i] += factor * word(statistics, part, at(numbers, rows[i]))
    labels = sums.copy()
    return labels, taken(sums, group(labels))


@kernel
def _cut(
    game: ModelWithPlayers,
    tree: int,
    split: int,
    present: int,
    ours: EncodedRows,
    rows: Ints,
    theirs: EncodedRows,
    references: Ints,
) -> tuple[Ints, Ints, np.ndarray]:
    """Labels of the rows and of the references, and the split's outcome for each pair of labels."""
    statistics, statistic = game.statistics, game.splits.feature[split] - len(game.owners)
    table, first = statistics.table[statistic], statistics.value_starts[statistic]
    labels, sums = _halves(game, tree, table, present, ours, rows)
    their_labels, their_sums = _halves(game, tree, table, ~present, theirs, references)
    outcomes = np.empty((len(sums), len(their_sums)), np.uint8)
    places, border = np.empty(len(their_sums), np.int64), game.splits.border[split]
    for label in range(len(sums)):
        find_all(statistics, game.key_index, table, sums[label], their_sums, places)
        for other in range(len(places)):
            outcomes[label, other] = at(statistics.values, first + places[other]) > border
    return labels, their_labels, merge_rows(merge_rows(outcomes, labels), their_labels)


@kernel
def _solve(
    cancel: Flags,
    game: ModelWithPlayers,
    tree: int,
    ours: EncodedRows,
    rows: Ints,
    theirs: EncodedRows,
    references: Ints,
    weights: Floats,
    coefficients: Floats,
    values: Floats,
    start: int,
) -> None:
    """Add what these references give these rows to `values` (terms, outputs, start + rows)."""
    first, leaf = game.trees.split_starts[tree], game.trees.leaf_starts[tree]
    player_masks = game.player_masks[first : game.trees.split_starts[tree + 1]]
    leaves, their_leaves = taken(ours.leaves[tree], rows), taken(theirs.leaves[tree], references)
    keys, their_keys = np.empty_like(leaves), np.empty_like(their_leaves)
    codes, decided = np.empty((2, len(references)), np.uint16)
    across = np.empty((len(player_masks), len(references)), np.int64)
    payoffs, spread = np.empty((values.shape[1], len(rows))), np.empty(len(rows))
    cuts: list[tuple[Ints, Ints, np.ndarray]] = []
    cut_at = np.zeros((len(player_masks), len(coefficients)), np.int32)
    levels, chosen = np.empty((2, len(player_masks)), np.int64)
    for coalition in range(len(coefficients)):
        if is_set(cancel):
            return
        inside = outside = count = 0
        for level in range(len(player_masks)):
            present = player_masks[level] & coalition
            if present == player_masks[level]:
                inside |= 1 << level
            elif present == 0:
                outside |= 1 << level
            else:
                if present == coalition:  # the least coalition that cuts it this way comes first
                    cut_at[level, present] = len(cuts)
                    split = first + level
                    cuts.append(_cut(game, tree, split, present, ours, rows, theirs, references))
                levels[count], chosen[count] = level, cut_at[level, present]
                count += 1

        _masked(leaves, inside, keys)
        _masked(their_leaves, outside, their_keys)
        span = their_span = 1 << len(player_masks)
        for i in range(count):
            labels, their_labels, outcomes = cuts[chosen[i]]
            span = append_digits(keys, span, labels, outcomes.shape[0])
            their_span = append_digits(their_keys, their_span, their_labels, outcomes.shape[1])
        firsts, others = group(keys), group(their_keys)
        masses = masses_of(their_keys, len(others), weights)
        for b in range(len(others)):
            decided[b] = their_leaves[others[b]] & outside
        for i in range(count):
            their_labels = cuts[chosen[i]][1]
            for b in range(len(others)):
                across[i, b] = their_labels[others[b]]

        views = [cuts[chosen[i]] for i in range(count)]
        for a in range(len(firsts)):
            own = leaves[firsts[a]] & inside
            for b in range(len(others)):
                codes[b] = decided[b] | own
            for i in range(count):
                labels, _, outcomes = views[i]
                line, level = labels[firsts[a]] * outcomes.shape[1], levels[i]
                for b in range(len(others)):
                    codes[b] |= at(outcomes, line + at(across, i * len(references) + b)) << level
            for output in range(len(payoffs)):
                offset = output * game.trees.values.shape[1] + leaf
                payoffs[output, a] = _mean(game.trees.values, offset, codes, masses)

        for output in range(len(payoffs)):
            for row in range(len(rows)):
                spread[row] = at(payoffs, output * len(rows) + keys[row])
            for term in range(len(values)):
                _add(values[term, output, start:], coefficients[coalition, term], spread)


@inner
def local_player(game: ModelWithPlayers, tree: int, column: int) -> int:
    local = 0
    while game.players[tree, local] != game.owners[column]:
        local += 1
    return local


@inner
def _masked(leaves: Ints, levels: int, keys: Ints) -> None:
    for i in range(len(leaves)):
        keys[i] = leaves[i] & levels


@inner
def _mean(values: Floats, offset: int, codes: np.ndarray, masses: Floats) -> float:
    """Two sums, so that one addition need not wait for the last."""
    count, even, odd = len(masses), 0.0, 0.0
    for i in range(0, count - 1, 2):
        even += at(masses, i) * at(values, offset + at(codes, i))
        odd += at(masses, i + 1) * at(values, offset + at(codes, i + 1))
    if count & 1:
        even += at(masses, count - 1) * at(values, offset + at(codes, count - 1))
    return even + odd


@inner
def _add(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(source)):
        target[i] += factor * source[i]
