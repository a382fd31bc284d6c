"""Leaves that add to several outputs, as those of a random forest do to its classes.

The work at a leaf does not depend on its value, so the kernels solve each once, with a value of 1,
and then give each of the leaf's outputs its multiple. Output o's term t stands at t * outputs + o.
"""

from typing import NamedTuple

from apportion.exact.trees.simd import add, at, put
from apportion.game import Floats, Ints
from apportion.parallel.compiled import inner


class LeafVectors(NamedTuple):
    """A sparse matrix (nodes, outputs), by rows."""

    starts: Ints
    output: Ints
    value: Floats
    outputs: int


@inner
def add_at_leaf(
    vectors: LeafVectors | None, node: int, term: int, row: int, amount: float, out: Floats
) -> None:
    """Add to `out` (terms, padded rows), for each of the leaf's outputs."""
    if vectors is None:
        add(out, term * out.shape[1] + row, amount)
    else:
        for entry in range(at(vectors.starts, node), at(vectors.starts, node + 1)):
            own = term * vectors.outputs + at(vectors.output, entry)
            add(out, own * out.shape[1] + row, amount * at(vectors.value, entry))


@inner
def repeat_terms(vectors: LeafVectors, node: int, terms: Ints, count: int) -> int:
    """List the first `count` terms for one of the leaf's outputs after another."""
    first, end = at(vectors.starts, node), at(vectors.starts, node + 1)
    for entry in range(end - 1, first - 1, -1):
        for i in range(count):
            own = at(terms, i) * vectors.outputs + at(vectors.output, entry)
            put(terms, (entry - first) * count + i, own)
    return (end - first) * count


@inner
def repeat_line(vectors: LeafVectors, node: int, line: Floats, count: int) -> None:
    """The values of the terms that `repeat_terms` lists."""
    first, end = at(vectors.starts, node), at(vectors.starts, node + 1)
    for entry in range(end - 1, first - 1, -1):
        value, own = at(vectors.value, entry), (entry - first) * count
        for i in range(count):
            put(line, own + i, at(line, i) * value)


@inner
def has_outputs_of_last(vectors: LeafVectors | None, node: int) -> bool:
    """Whether the leaf adds to the same outputs as the node before it."""
    if vectors is None:
        return True
    first, end = at(vectors.starts, node), at(vectors.starts, node + 1)
    is_same = end - first == first - at(vectors.starts, node - 1)
    for entry in range(first, end if is_same else first):
        is_same &= at(vectors.output, entry) == at(vectors.output, entry - (end - first))
    return is_same
