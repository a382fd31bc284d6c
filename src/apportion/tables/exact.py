"""The routes that play a game inside a parsed model, and the check that it was parsed right.

The parsed model must reproduce the model's own output on the references, on every explained row,
and on mixtures of the two. The mixtures are made after encoding on our side and before it on the
model's, so they also test that each feature belongs to the player that we think it does.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array

from apportion.errors import listing
from apportion.estimands import Diagonal, Estimand
from apportion.game import BATCH_CELLS, Flags, Floats, Ints
from apportion.solving.manifest import fingerprint
from apportion.tables.absence import Matches, References
from apportion.tables.data.table import Table
from apportion.tables.layout import Layout
from apportion.tables.linear import LinearEvidence, pays_own_worth
from apportion.tables.models.base import Model, Parsed, Unreadable
from apportion.tables.scales import Outputs
from apportion.tables.scorer import call_in_batches
from apportion.tables.trees.ensemble import Ensemble, Replacements
from apportion.tables.trees.evidence import TreeEvidence

# A route's first call checks this many mixtures; a later one checks one for every few rows.
MOST_MIXTURES, ROWS_PER_MIXTURE = 256, 4
# How often each row is split at random to test a step of unknown kind.
_PARTINGS = 4


class ExactRoute(ABC):
    name: ClassVar[str]
    fingerprint: str

    def __init__(self, model: Model, parsed: Parsed, outputs: Outputs, layout: Layout) -> None:
        self.model, self.parsed, self.outputs, self.layout = model, parsed, outputs, layout
        self.owners = _owners(parsed, layout)
        self.offsets = outputs.pick(parsed.offsets[None])[0]
        # An offset or an output that passes through a logarithm has an absolute error too.
        self._link_rounding = float(model.raw_name in ("log-odds", "log-prediction"))
        self.references: References | None = None
        self._trusted, self._encoding = False, fingerprint(self.owners)
        self._coins = np.random.default_rng(0).random((MOST_MIXTURES, len(layout.players))) < 0.5

    def take_references(self, references: References, coding: Table) -> None:
        self.references = references
        inputs = coding.holding(references.matrix).select(self.layout.taken)
        own = self._own_output(inputs)
        self.reference_inputs, self.reference_features = inputs.matrix, self._encode(inputs)
        self.reference_scores = self._confirmed(self.reference_features, own, "background")
        self._encoding = fingerprint(self.owners, self.reference_features)

    def evidence(self, rows: Table) -> tuple[TreeEvidence | LinearEvidence, str]:
        """Also a fingerprint of the encoded tables, which tells one pipeline from another."""
        references = self.references
        matches = references.match(rows.matrix) if references and references.choose_for else None
        features, prediction = self.confirmed_features(rows)
        return self._evidence(features, prediction, matches), fingerprint(self._encoding, features)

    def confirmed_features(self, rows: Table) -> tuple[Floats, Floats]:
        """The encoded rows and their raw scores."""
        inputs = rows.select(self.layout.taken)
        features = self._encode(inputs)
        count = (
            MOST_MIXTURES
            if not self._trusted
            else min(MOST_MIXTURES, len(rows) // ROWS_PER_MIXTURE)
        )
        mixed, mixed_features = self._mixtures(inputs, features, self._coins[:count])
        own = self._own_output(inputs.holding(np.vstack([inputs.matrix, mixed])))
        scores = self._confirmed(np.vstack([features, mixed_features]), own, "rows")
        if self.parsed.assumed:
            self._confirm_column_by_column(inputs, features)
        self._trusted = True
        return features, scores[: len(rows)]

    def _mixtures(self, inputs: Table, features: Floats, coins: Flags) -> tuple[Floats, Floats]:
        """One mixture for each line of coins, as inputs and as features, spread over all rows."""
        theirs = (
            (self.reference_inputs, self.reference_features)
            if self.references
            else (inputs.matrix, features)
        )
        steps = np.arange(len(coins))
        row, other = steps * len(inputs) // max(1, len(coins)), (steps * 7919 + 1) % len(theirs[0])
        by_input, by_feature = coins[:, self.layout.owner[self.layout.taken]], coins[:, self.owners]
        return np.where(by_input, inputs.matrix[row], theirs[0][other]), np.where(
            by_feature, features[row], theirs[1][other]
        )

    def _confirm_column_by_column(self, inputs: Table, features: Floats) -> None:
        """Every row and every reference is taken apart, and each feature must follow its column."""
        count = max(
            MOST_MIXTURES, len(inputs), len(self.references.weights) if self.references else 0
        )
        rng = np.random.default_rng(1)
        for _ in range(_PARTINGS):
            coins = rng.random((count, len(self.layout.players))) < 0.5
            for side in (coins, ~coins):
                mixed, expected = self._mixtures(inputs, features, side)
                if not np.allclose(self._encode(inputs.holding(mixed)), expected, 1e-12, 0, True):
                    raise Unreadable("one of its steps does not work column by column")

    def _means(self, per_reference: Floats, rows: int, matches: Matches | None) -> Floats:
        """Each row's weighted mean over its references."""
        assert self.references is not None
        if matches is None:
            return np.broadcast_to(
                self.references.weights @ per_reference, (rows, per_reference.shape[1])
            )
        return csr_array((matches.weight, matches[:2]), (rows, len(per_reference))) @ per_reference

    def _encode(self, inputs: Table) -> Floats:
        step = max(1, BATCH_CELLS // max(len(self.owners), len(inputs.columns)))
        batches = (inputs.holding(inputs.matrix[i : i + step]) for i in range(0, len(inputs), step))
        parts = [
            self.model.guarded(self.parsed.encode, self.model.native(batch)) for batch in batches
        ]
        return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)

    def _own_output(self, inputs: Table) -> Floats:
        own = call_in_batches(self.model, "raw", inputs)
        if own.shape[1] != len(self.parsed.offsets):
            raise Unreadable(f"the model has {own.shape[1]} outputs, and its parsed form has not")
        return self.outputs.pick(own)

    def _confirmed(self, features: Floats, own: Floats, what: str) -> Floats:
        """The parsed model's scores, if they are the model's `own`."""
        scores = self.scores(features)
        gaps = np.abs(scores - own)
        if not (gaps <= self._rounding(features) * self.parsed.precision).all():
            raise Unreadable(
                "the parsed model differs from the model's own output, "
                f"by {gaps.max():.3g} on the {what}"
            )
        return scores

    @abstractmethod
    def supports(self, estimand: Estimand) -> bool: ...

    @abstractmethod
    def scores(self, features: Floats) -> Floats:
        """Raw scores (rows, outputs)."""

    @abstractmethod
    def _rounding(self, features: Floats) -> Floats:
        """How far rounding may move the scores, in units of the model's precision."""

    @abstractmethod
    def _evidence(
        self, features: Floats, prediction: Floats, matches: Matches | None
    ) -> TreeEvidence | LinearEvidence: ...


class TreeRoute(ExactRoute):
    name = "tree"

    def __init__(self, model: Model, parsed: Parsed, outputs: Outputs, layout: Layout) -> None:
        super().__init__(model, parsed, outputs, layout)
        assert isinstance(parsed.terms, list)
        forests = [parsed.terms[column] for column in outputs.columns]
        if outputs.negated:
            forests = [forest._replace(value=-forest.value) for forest in forests]
        self.ensembles = [Ensemble(forest, self.owners, 1 / len(forests)) for forest in forests]
        self.fingerprint = fingerprint(self.offsets, *(a for f in forests for a in f))
        largest = [ensemble.paths.largest for ensemble in self.ensembles]
        # Rounding errors add up like a random walk whose steps follow the running total.
        sizes = np.abs(self.offsets) + [leaves.sum() for leaves in largest] + self._link_rounding
        self._allowed = sizes * [2 + np.sqrt(len(leaves)) for leaves in largest]

    def supports(self, estimand: Estimand) -> bool:
        return isinstance(estimand, Diagonal)

    def scores(self, features: Floats) -> Floats:
        totals = np.stack([ensemble.predict(features) for ensemble in self.ensembles], axis=1)
        return totals + self.offsets

    def _rounding(self, features: Floats) -> Floats:
        return self._allowed

    def _evidence(
        self, features: Floats, prediction: Floats, matches: Matches | None
    ) -> TreeEvidence:
        if self.references is None:
            means = self.offsets + [ensemble.paths.mean.sum() for ensemble in self.ensembles]
            replacements, base_value = None, np.broadcast_to(means, prediction.shape)
        else:
            own = None if matches is None else (matches.row, matches.reference, matches.weight)
            replacements = Replacements(self.reference_features, self.references.weights, own)
            base_value = self._means(self.reference_scores, len(features), matches)
        n = len(self.layout.players)
        return TreeEvidence(
            self.ensembles, self.owners, n, features, replacements, base_value, prediction
        )


class LinearRoute(ExactRoute):
    name = "linear"

    def __init__(self, model: Model, parsed: Parsed, outputs: Outputs, layout: Layout) -> None:
        super().__init__(model, parsed, outputs, layout)
        self.weights = outputs.pick(np.asarray(parsed.terms))
        self.fingerprint = fingerprint(self.offsets, self.weights)

    def supports(self, estimand: Estimand) -> bool:
        return pays_own_worth(estimand)

    def scores(self, features: Floats) -> Floats:
        return features @ self.weights + self.offsets

    def _rounding(self, features: Floats) -> Floats:
        size = np.abs(features) @ np.abs(self.weights) + np.abs(self.offsets)
        size += self._link_rounding
        return size * (4 + np.sqrt(len(self.weights)))

    def _evidence(
        self, features: Floats, prediction: Floats, matches: Matches | None
    ) -> LinearEvidence:
        gaps = features - self._means(self.reference_features, len(features), matches)
        places, shape = (
            (np.arange(len(self.owners)), self.owners),
            (len(self.owners), len(self.layout.players)),
        )
        worth = np.stack([gaps @ csr_array((w, places), shape) for w in self.weights.T], axis=2)
        return LinearEvidence(
            worth, self._means(self.reference_scores, len(features), matches), prediction
        )


def open_route(model: Model, layout: Layout, pick: Callable[[int], Outputs]) -> ExactRoute | None:
    """The route that this kind of model has, if any. `pick` chooses among its raw outputs."""
    try:
        parsed = model.parse()
    except (AttributeError, KeyError, IndexError, ValueError, TypeError, struct.error) as error:
        # Readers lean on libraries' internals, which a new release may change.
        raise Unreadable(f"its internals could not be read ({error!r})") from error
    if parsed is None:
        return None
    kind = TreeRoute if isinstance(parsed.terms, list) else LinearRoute
    return kind(model, parsed, pick(len(parsed.offsets)), layout)


def _owners(parsed: Parsed, layout: Layout) -> Ints:
    """The player that each feature belongs to."""
    owner_of = {}
    for sources in set(parsed.sources):
        if max(sources, default=0) >= len(layout.inputs):
            raise Unreadable("one of its steps does not work column by column")
        players = np.unique(layout.owner[layout.inputs[list(sources)]])
        if len(players) > 1:
            mixed = listing(layout.players[player] for player in players)
            raise Unreadable(f"one of its features may combine the players {mixed}")
        owner_of[sources] = players[0] if sources else 0
    return np.array([owner_of[sources] for sources in parsed.sources], dtype=np.intp)
