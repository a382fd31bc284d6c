"""Splitting rows and trees among threads. The split is fixed, so a run repeats exactly."""

from collections.abc import Callable
from math import ceil

from apportion.exact.trees.forest import BLOCK, zeros
from apportion.game import Floats, Ints
from apportion.parallel.progress import Advance
from apportion.parallel.threads import in_threads, thread_count

# Work, in node visits by a block of rows, that does not repay starting a thread.
_THREAD_WORK = 1 << 16
# Work that may take a tenth of a second or more, at the worst.
_LONG_WORK = 1 << 20
# Rows per pass: enough to repay solving each leaf's patterns, few enough to stay in cache.
_CHUNK_ROWS = 1 << 14
_CHUNK_CELLS = 1 << 23
_CHUNKS_PER_THREAD = 3

# A kernel with all its arguments but the array that it adds to.
Task = Callable[[Floats], None]


def chunks(rows: int, width: int, most: int = _CHUNK_ROWS) -> list[slice]:
    """Passes of about equal size over rows of `width` numbers."""
    count = ceil(rows / min(max(BLOCK, _CHUNK_CELLS // max(1, width)), most))
    return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]


def for_each_chunk(fill: Callable[[slice], None], spans: list[slice]) -> None:
    """Many chunks go to a thread each, so that no thread waits. Few share out their trees."""
    shared = 1 if len(spans) >= _CHUNKS_PER_THREAD * thread_count() else len(spans)
    for span in spans[:shared]:  # the first also prepares what the others reuse
        fill(span)
    in_threads(fill, spans[shared:])


def batches(trees: Ints, least: int = 1) -> list[Ints]:
    """The same number of batches for each thread, interleaved so that they cost alike."""
    count = min(len(trees), ceil(least / thread_count()) * thread_count())
    return [trees[first::count].copy() for first in range(count)]


def sum_in_threads(
    tasks: list[Task],
    shape: tuple[int, ...],
    work: int,
    most_work: int,
    advance: Advance = lambda share: None,
) -> Floats:
    """Each thread adds its tasks to an array of its own.

    The likely `work` sets the number of threads, and `most_work` whether they must be cancellable.
    `advance` is told the share of the whole that each finished task makes up.
    """

    def run(share: list[Task]) -> Floats:
        out = zeros(shape)
        for task in share:
            task(out)
            advance(1 / len(tasks))
        return out

    count = max(1, min(thread_count(), len(tasks), work // _THREAD_WORK))
    first, *others = in_threads(
        run, [tasks[i::count] for i in range(count)], most_work >= _LONG_WORK
    )
    for other in others:
        first += other
    return first
