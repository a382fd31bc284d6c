"""A parsed model in one table's game: encoding the table, and the check against the model.

The parsed model must reproduce the model's own output on the references, on every explained row,
and on mixtures of the two. The mixtures are made after encoding on our side and before it on the
model's, so they also test that each feature belongs to the player that we think it does.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from apportion.core.manifest import fingerprint
from apportion.data.cells import (
    MOST_CELLS,
    Cells,
    alike,
    cells_per_row,
    fingerprint_of,
    is_sparse,
    over_rows,
    row_batches,
    stacked,
)
from apportion.data.table import Table
from apportion.errors import InputError, ModelError
from apportion.exact.evidence import ClosedForm, evidence_of
from apportion.exact.query import Query
from apportion.exact.references import References
from apportion.exact.trees.leaf_masks import MaskTable, mask_tables
from apportion.exact.trees.model import TreeModel
from apportion.game import Floats
from apportion.models.base import Adapter, Link, Parsed, Unreadable, parsing
from apportion.parallel.progress import tracked
from apportion.tables.layout import Layout, feature_owners
from apportion.tables.parsed.mixtures import Encoded, mixtures, toss, with_mixtures
from apportion.tables.scales import Outputs

# A route's first call checks the most mixtures. A later one checks one for every few rows, and
# always some: they hold references, whose scores show a model that was edited in between.
MOST_MIXTURES, LEAST_MIXTURES, ROWS_PER_MIXTURE = 256, 8, 4
# How often each row is split at random to test a step of unknown kind.
_PARTINGS = 4
_JOINED_CELLS = 1 << 18


class Checked(NamedTuple):
    """Encoded rows, and raw scores that the model has confirmed."""

    features: Cells
    scores: Floats


class ExactRoute:
    def __init__(
        self, model: Adapter, parsed: Parsed, outputs: Outputs, layout: Layout, link: Link | None
    ) -> None:
        """`link` leads from the model's raw scores to what the scale reads, unless that is them."""
        self.link = link
        self.model, self.parsed, self.outputs, self.layout = model, parsed, outputs, layout
        self.owners = feature_owners(parsed, layout)
        self.terms = parsed.terms.bound(outputs.pick, self.owners, len(layout.players))
        self.name, self.intercept = self.terms.route, outputs.pick(parsed.intercept[None])[0]
        if not np.isfinite(self.intercept).all():
            raise Unreadable("its intercept is not finite")
        self.fingerprint = fingerprint(self.intercept, *self.terms.arrays())
        # An intercept or an output that passes through a logarithm has an absolute error too.
        self._link_rounding = float(model.raw_name in ("log-odds", "log-prediction"))
        self.references: References | None = None
        self._trusted, self._encoding = False, fingerprint(self.owners)
        self._coins = toss(np.random.default_rng(0), MOST_MIXTURES, len(layout.players))
        self._all_owners = layout.owner[layout.taken], self.owners

    def take_references(self, references: References, coding: Table) -> None:
        self.references = references
        inputs = coding.holding(references.cells).select(self.layout.taken)
        own = self._own_output(inputs)
        self.reference_inputs, self.reference_features = inputs.cells, self._encode(inputs)
        self.reference_scores = self._confirmed(self.reference_features, own, "background")
        self._encoding = fingerprint_of(self.owners, self.reference_features)

    def encoding(self, checked: Checked) -> str:
        """A fingerprint of the encoded tables, which tells one pipeline from another."""
        return fingerprint_of(self._encoding, checked.features)

    def scores(self, features: Cells) -> Floats:
        """Raw scores (rows, outputs)."""
        return self.terms.predict(features) + self.intercept

    def rounding(self, features: Cells) -> Floats:
        """How far the model's own raw scores may be from `scores`: (1 or rows, outputs)."""
        # Rounding errors add up like a random walk whose steps follow the running total.
        size, additions = self.terms.magnitude(features)
        size = size + np.abs(self.intercept) + self._link_rounding
        return np.atleast_2d(size * (4 + np.sqrt(additions)) * self.parsed.precision)

    @cached_property
    def leaf_masks(self) -> list[list[MaskTable]] | None:
        terms = self.terms
        return mask_tables(terms.forests, self.owners) if isinstance(terms, TreeModel) else None

    def evidence(self, rows: Table, checked: Checked) -> ClosedForm:
        references = None
        if self.references is None:
            with parsing():
                means = self.intercept + self.terms.path_means()
            base_value = np.broadcast_to(means, checked.scores.shape)
        else:
            matches = self.references.chosen_for(rows.cells).matches
            references = References(self.reference_features, self.references.weights, matches)
            base_value = references.means(self.reference_scores, len(rows))
        n = len(self.layout.players)
        query = Query(self.owners, n, checked.features, references, base_value, checked.scores)
        return evidence_of(self.terms, query)

    def check(self, rows: Table) -> Checked:
        inputs = rows.select(self.layout.taken)
        count = (
            max(LEAST_MIXTURES, len(rows) // ROWS_PER_MIXTURE) if self._trusted else MOST_MIXTURES
        )
        coins = self._coins[:count]
        width = cells_per_row(self.reference_features) if self.references else len(self.owners)
        is_few = (len(rows) + count) * max(_batch_width(inputs), width) <= _JOINED_CELLS
        # Encoded alone, the first call's rows also show a step that reads the rest of its batch.
        check = self._check_in_one_pass if self._trusted and is_few else self._check_in_parts
        checked = check(inputs, coins)
        if self.parsed.assumed:
            self._confirm_column_by_column(inputs, Encoded(inputs.cells, checked.features))
        self._trusted = True
        return checked

    def _check_in_parts(self, inputs: Table, coins: np.ndarray) -> Checked:
        ours = Encoded(inputs.cells, self._encode(inputs))
        scores = [
            self._confirmed(part.features, self._own_output(inputs.holding(part.inputs)), "rows")
            for part in (ours, *self._mixtures(ours, coins))
        ]
        return Checked(ours.features, scores[0])

    def _check_in_one_pass(self, inputs: Table, coins: np.ndarray) -> Checked:
        """A few rows and their mixtures go through a pipeline's steps once, as for `predict`."""
        model, count = self.model, len(inputs)
        theirs = self.reference_inputs if self.references else inputs.cells
        both = inputs.holding(with_mixtures(inputs.cells, theirs, self._all_owners[0], coins))
        native = model.guarded(model.preprocessed, both)
        ours = self.encode(native)[:count]
        if not is_sparse(ours):
            ours = np.array(ours, dtype=np.float64, order="C")
        own = self._picked(model.call_native("raw", native, len(both)))
        theirs = self.reference_features if self.references else ours
        scores = self._confirmed(with_mixtures(ours, theirs, self.owners, coins), own, "rows")
        return Checked(ours, scores[:count])

    def _mixtures(self, ours: Encoded, coins: np.ndarray) -> Iterator[Encoded]:
        theirs = (
            Encoded(self.reference_inputs, self.reference_features) if self.references else ours
        )
        return mixtures(ours, theirs, self._all_owners, coins)

    def _confirm_column_by_column(self, inputs: Table, ours: Encoded) -> None:
        """Every row and every reference is taken apart, and each feature must follow its column."""
        rng, players = np.random.default_rng(1), len(self.layout.players)
        if self._trusted:  # only the rows are new, and one batch takes all their partings
            coins = toss(rng, _PARTINGS * len(inputs), players)
            tosses = [np.hstack([coins, ~coins]).reshape(2 * len(coins), -1)]
        else:
            references = len(self.references.weights) if self.references else 0
            count = max(MOST_MIXTURES, len(inputs), references)
            halves = [toss(rng, count, players) for _ in range(_PARTINGS)]
            tosses = [side for coins in halves for side in (coins, ~coins)]
        for part in chain.from_iterable(self._mixtures(ours, coins) for coins in tosses):
            if not alike(self._encode(inputs.holding(part.inputs)), part.features):
                raise Unreadable("one of its steps does not work column by column")

    def encode(self, native: Any) -> Cells:
        """The features of a table as the model takes it."""
        try:
            return self.model.guarded(self.parsed.encode, native)
        except ModelError as error:
            # Where the rows are at fault, the model's own call fails next, and says so.
            raise Unreadable(f"its inputs could not be encoded ({error.__cause__!r})") from error

    def _encode(self, inputs: Table) -> Cells:
        def encoded(span: slice) -> Cells:
            return self.encode(self.model.native(inputs.part(span)))

        if self.model.takes_matrix(inputs) and not is_sparse(inputs.cells):
            return self._encode_numbers(inputs.cells)
        rows, width = len(inputs), _batch_width(inputs)
        head, *rest = row_batches(rows, max(width, len(self.owners)))
        first = encoded(head)
        if is_sparse(first):
            rest = row_batches(rows, max(width, cells_per_row(first)), head.stop)
            return stacked([first, *map(encoded, rest)])
        if is_sparse(inputs.cells) and rows * len(self.owners) > MOST_CELLS:
            raise InputError(
                f"The model reads {len(self.owners):,} columns, so the limit of {MOST_CELLS:,} "
                f"cells allows {MOST_CELLS // len(self.owners):,} rows or background rows, not "
                f"{rows:,}. Pass fewer."
            )
        features = np.empty((rows, len(self.owners)))
        features[head] = first
        for span in rest:
            features[span] = encoded(span)
        return features

    def _encode_numbers(self, matrix: Floats) -> Floats:
        """No user's code takes part, so threads are safe. Numbers that stay are held only once."""
        features = np.empty((len(matrix), len(self.owners)))  # takes no memory until it is written

        def unchanged(span: slice) -> slice | None:
            encoded = self.encode(matrix[span])
            if np.array_equal(encoded.view(np.int64), matrix[span].view(np.int64)):
                return span
            features[span] = encoded
            return None

        spans = over_rows(unchanged, *matrix.shape)
        if all(spans):
            return np.ascontiguousarray(matrix)
        for span in filter(None, spans):
            features[span] = matrix[span]
        return features

    def _own_output(self, inputs: Table) -> Floats:
        parts = []
        for span in tracked(list(row_batches(len(inputs), _batch_width(inputs))), "checks"):
            parts.append(self._picked(self.model.call("raw", inputs.part(span))))
        return stacked(parts)

    def _picked(self, own: Floats) -> Floats:
        if own.shape[1] != len(self.parsed.intercept):
            raise Unreadable(f"the model has {own.shape[1]} outputs, and its parsed form has not")
        return self.outputs.pick(own)

    def _confirmed(self, features: Cells, own: Floats, what: str) -> Floats:
        """The parsed model's scores, if they are the model's `own`."""
        scores = self.scores(features)
        gaps = np.abs(scores - own)
        if not (gaps <= self.rounding(features)).all():
            raise Unreadable(
                "the parsed model differs from the model's own output, "
                f"by {gaps.max():.3g} on the {what}"
            )
        return scores


def _batch_width(inputs: Table) -> int:
    """A sparse background is made dense for a model that is given dense rows."""
    return cells_per_row(inputs.cells) if inputs.container.name == "sparse" else len(inputs.columns)
