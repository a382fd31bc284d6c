"""The checks that every route's game is that of the user's own call on the user's own input.

A game calls the model through an adapter, on rows that were recoded and mixed into new batches.
None of that may change a row's output.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from apportion.data.cells import batch_rows, dense, row_batches
from apportion.data.columns import numbers_of_kind
from apportion.data.containers import taken_from
from apportion.data.labels import index_of
from apportion.data.table import Table
from apportion.errors import ModelError, argument, listing
from apportion.game import Floats, Ints
from apportion.models.base import Adapter, Unreadable
from apportion.models.plain import UnparsedAdapter
from apportion.parallel.threads import is_forked
from apportion.tables.scorer import Scorer

# Rows compared with the own call, where all of them reach the model in the types that they came in.
MOST_ROWS = 256
# Rows, and as many references, in each of the batches that look for dependence on the batch.
PROBED_ROWS = 4
# The most rows of a table that those are chosen from.
MOST_SEARCHED = 4096


class OwnCall:
    def __init__(self, model: Adapter, method: str, taken: Ints) -> None:
        """`method` is what the scale reads, and `taken` the columns that the model is given."""
        self._taken = taken[: len(taken) - len(model.offset)]
        self._model = model = model.without_offset
        # A raw score is tied to what the user calls by its link.
        self._method, self._public = method, model.linked_method if method == "raw" else method
        plain = UnparsedAdapter(model)
        is_plain = plain.classes == model.classes and self._public != "raw"
        is_plain &= not is_forked()  # a wrapper may start threads, on which a forked child hangs
        self._own = (
            plain if model.is_estimator and is_plain and plain.gives(self._public) else model
        )

    def check(self, original: Any, given: Table, coded: Table, others: Table) -> None:
        """`given` holds the user's `original` table as it was read, and `coded` as it is played.

        `others` are the rows that it is mixed with. This raises `Unreadable` where the adapter is
        at fault, and refuses where the coding is.
        """
        if given.container.name == "arrays":
            return  # they are rebuilt as they came, and no parsed model reads them
        given, coded = given.select(self._taken), coded.select(self._taken)
        model = self._model
        if model.takes_matrix(coded) and given.container.named == (model.features is None):
            return  # plain numbers, and the own call would warn that only one side has names
        count = len(given) if self.is_retyped(given, coded) else min(len(given), MOST_ROWS)
        chosen = _spread(count, len(given))
        if (index := index_of(original)) is not None:
            # A function that scores segments apart may restore its rows' order with sort_index.
            with suppress(TypeError):
                chosen = chosen[index[chosen].argsort()]
        width = 1 if given.container.name == "sparse" else len(given.columns)
        for span in row_batches(count, width):
            rows = chosen[span]
            self._compare(self._untouched(original, given, rows), given, coded.part(rows))
        if len(others) and given.container is coded.container and given.container.named:
            self._compare_mixtures(given, coded, others.select(self._taken))
        if index is not None and len(others) and not model.takes_matrix(coded):
            self._compare_labels(index[chosen].unique(), others)

    def _compare_labels(self, labels: Any, others: Table) -> None:
        """A label that leaves its own row's output alone may matter beside other cells."""
        count = min(len(labels), PROBED_ROWS)
        labels = labels[_spread(count, len(labels))]
        frame = others.part(_spread(count, len(others))).select(self._taken).native()
        if labels.equals(frame.index):
            return
        plain, labelled = (self._own_output(t, count) for t in (frame, frame.set_axis(labels)))
        if plain is not None and labelled is not None and not agree(labelled, plain):
            is_repeatable = agree(self._own_output(frame, count), plain)
            raise (_reads_index if is_repeatable else _not_repeatable)(self._model.name)

    def _compare_mixtures(self, given: Table, coded: Table, others: Table) -> None:
        """A retyped cell that leaves its own row's output alone may matter beside other cells."""
        names = given.retyped_columns(coded) if self.is_retyped(given, coded) else []
        retyped = [
            position
            for position, column in enumerate(given.columns)
            if column.name in names and (column.is_integer or column.levels is not None)
        ]
        if not retyped:
            return
        count = min(MOST_ROWS, len(given) * len(others))

        def output_of(table: Table) -> Floats:
            columns, cells = list(others.columns), others.matrix[_spread(count, len(others))]
            for position in retyped:
                columns[position] = table.columns[position]
                cells[:, position] = table.matrix[np.arange(count) % len(table), position]
            return self._model.call(self._method, Table(table.container, tuple(columns), cells))

        try:
            own, ours, again = map(output_of, (given, coded, given))
        except ModelError:  # such as text for a model that needs the background's category type
            return
        if not agree(ours, own) and agree(again, own):
            raise _reads_types(self._model.name, [given.names[position] for position in retyped])

    def is_retyped(self, given: Table, coded: Table) -> bool:
        is_numbers = self._model.takes_matrix(given) and self._model.takes_matrix(coded)
        return not (is_numbers or given.is_typed_like(coded))

    def _untouched(self, original: Any, given: Table, rows: Ints) -> Any:
        if original is None:
            return given.part(rows).native()
        if (index := index_of(original)) is not None and original.ndim == 1:
            return given.native().set_axis(index)  # a Series has lost its columns' types
        return taken_from(original, rows, self._taken)

    def _compare(self, untouched: Any, given: Table, coded: Table) -> None:
        own = self._own_output(untouched, len(coded))
        if own is None:  # such as text for a model that needs the background's category type
            return
        with suppress(ModelError):
            ours = self._model.call(self._method, coded)
            if agree(
                self._model.from_raw(self._public, ours) if self._method == "raw" else ours, own
            ):
                return
        name = self._model.name
        if not agree(self._own_output(untouched, len(coded)), own):
            raise _not_repeatable(name)
        if agree(self._own_output(coded.native(), len(coded)), own):
            raise Unreadable(f"its raw score does not give the {self._public} of its own call")
        if index_of(untouched) is not None and not agree(
            self._own_output(untouched.reset_index(drop=True), len(coded)), own
        ):
            raise _reads_index(name)
        raise _reads_types(name, given.retyped_columns(coded))

    def _own_output(self, native: Any, rows: int) -> Floats | None:
        with suppress(ModelError):
            # A function may write to what it is given.
            copied = native.clone() if hasattr(native, "clone") else native.copy()
            return self._own.call_native(self._public, copied, rows)
        return None


def check_batches(scorer: Scorer, rows: Table, others: Table, scores: Floats) -> None:
    """A row's `scores` must not depend on chance, on its place in a batch, or on the other rows.

    Both tables hold the model's inputs. Batches of one shape round alike, so the comparisons among
    them are strict.
    """
    chosen = _spread(PROBED_ROWS, len(rows))
    ours = dense(rows.cells[chosen])
    theirs = _most_telling(rows, others, ours[0])
    # Rows at even places, and others at odd ones.
    both, alone, rest = (
        np.stack(pair, axis=1).reshape(2 * PROBED_ROWS, -1)
        for pair in ((ours, theirs), (ours, ours[::-1]), (theirs[::-1], theirs))
    )
    mixed, first, second = (scorer.scores(rows.holding(batch)) for batch in (both, alone, rest))
    apart = np.stack([first[::2], second[1::2]], axis=1).reshape(mixed.shape)
    # Half precision rounds differently in a batch of another size.
    slack = 1e-2 * np.abs(mixed).max() + 1e-6 if _is_half(mixed) else 1e-2 * np.ptp(mixed)
    moved = np.vstack([first[::2], first[:0:-2]])
    if agree(mixed, apart) and agree(moved, np.tile(scores[chosen], (2, 1)), slack):
        return
    if agree(scorer.scores(rows.holding(alone)), first) and (
        typed := inputs_read_by_type(scorer.model, rows)
    ):
        raise _reads_types(scorer.model.name, [rows.names[position] for position in typed])
    raise _not_repeatable(scorer.model.name)


def inputs_read_by_type(model: Adapter, inputs: Table) -> list[int]:
    """The integer inputs that mean something else to the model as floats, such as "2.0" for "2"."""
    integers = [] if model.takes_matrix(inputs) else _integers(inputs)
    if not (integers and inputs.container.named):
        return []
    sample = inputs.part(_spread(min(len(inputs), MOST_ROWS), len(inputs)))
    sample = sample.part(np.flatnonzero(~np.isnan(sample.matrix[:, integers]).any(1)))
    if not len(sample):
        return []
    expected = model.call("raw", sample)

    def matter(positions: list[int]) -> bool:
        with suppress(ModelError):
            return not agree(model.call("raw", sample.as_floats(positions)), expected)
        return True

    return [position for position in integers if matter([position])] if matter(integers) else []


def agree(one: Floats | None, other: Floats, slack: float = 0.0) -> bool:
    """Whether two outputs differ by no more than single precision explains."""
    allowed = slack + 4e-6 * np.abs(other).max() + 1e-4 * np.ptp(other)
    return one is not None and one.shape == other.shape and np.abs(one - other).max() <= allowed


def _most_telling(rows: Table, others: Table, own: Floats) -> Floats:
    """A few whole rows on which dependence on the batch is likeliest to show, beside `own`.

    The first shares most with it, as for a mean by group. The rest bring gaps, cells that change a
    column's type, and then values that the batch lacks.
    """
    most = min(MOST_SEARCHED, batch_rows(len(own)))
    pool = np.vstack([dense(t.cells[_spread(min(len(t), most), len(t))]) for t in (others, rows)])
    irregular, integers, unseen = np.isnan(pool), _integers(others), pool != own
    irregular[:, integers] |= pool[:, integers] != pool[:, integers].round()
    differences = unseen.sum(1)
    chosen = [np.where(differences > 0, differences, np.inf).argmin()]
    while len(chosen) < PROBED_ROWS:
        irregular &= ~irregular[chosen[-1]]
        unseen &= pool != pool[chosen[-1]]
        chosen.append((irregular.sum(1) * (len(own) + 1) + unseen.sum(1)).argmax())
    return pool[chosen]


def _integers(table: Table) -> list[int]:
    columns = () if table.container.name == "sparse" else table.columns
    return np.flatnonzero(numbers_of_kind(columns, "biu")).tolist()


def _spread(count: int, total: int) -> Ints:
    return np.arange(count) * total // count


def _is_half(scores: Floats) -> bool:
    """Whether no number has more than the 11 significant bits of float16."""
    return not (np.frexp(scores)[0] * 2**11 % 1).any()


def _not_repeatable(name: str) -> ModelError:
    return ModelError(
        f"{name} gave the same row two outputs. A row's output must not be random, or depend on "
        "the rest of its batch or on its place there: fix the seed, switch to evaluation mode, or "
        "compute statistics such as a mean once, outside the function."
    )


def _reads_index(name: str) -> ModelError:
    return ModelError(
        f"{name} reads the index of its rows, and a mixture of two rows has none. Move the index "
        "into a column with reset_index(), and explain a function of that column."
    )


def _reads_types(name: str, columns: list[Any]) -> ModelError:
    if not columns:
        return ModelError(
            f"{name} reads more of its table than the cells, such as its attrs or its class, and "
            "a mixture of two rows has only cells. Explain a function that adds the rest."
        )
    return ModelError(
        f"{name} gives other outputs once the columns {listing(columns)} take a type that holds "
        "both the rows and their replacements: it tells 2 from 2.0, say, or reads the codes of "
        f"categories. Give the rows and {argument('background')} the types that the model was "
        'fitted on. "Int64" keeps whole numbers beside gaps, and "category" is never averaged.'
    )
