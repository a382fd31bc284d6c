"""The design for indices whose terms all add up: the neighbourhoods of each of their parts."""

import numpy as np

from apportion.estimands import EfficientIndex
from apportion.estimators.replicates.base import Design, ReplicateLayout, Replicates, starts_of
from apportion.estimators.replicates.neighbourhoods import Neighbourhoods
from apportion.game import Flags, Floats, Ints


class PartNeighbourhoods(Design):
    """A replicate is one of each part, in turn. They share a key, so their centres are alike."""

    def __init__(self, estimand: EfficientIndex, n: int, antithetic: bool) -> None:
        self._estimand, self._terms = estimand, estimand.term_index(n)
        parts = estimand.parts(self._terms)
        self._designs = [Neighbourhoods(part, n, antithetic) for part in parts]
        self.exact = all(design.exact for design in self._designs)
        # The smallest terms that are sampled take what the values miss of the payoff.
        self._taking = self._terms.span(1 + parts[0].order * self._designs[0].exact)

    def cost(self, live: Ints) -> Ints:
        return self._lengths(live).sum(1) - 2

    def _lengths(self, live: Ints) -> Ints:
        return np.column_stack([design.cost(live) + 2 for design in self._designs])

    def _part_of_lines(self, live: Flags) -> Ints:
        return np.tile(np.arange(len(self._designs)), len(live)).repeat(
            self._lengths(live.sum(1)).ravel()
        )

    def lay_out(self, replicates: Replicates) -> ReplicateLayout:
        live, part = replicates.live, self._part_of_lines(replicates.live)
        words = np.empty((len(part), (live.shape[1] + 63) // 64), np.uint64)
        for number, design in enumerate(self._designs):
            words[part == number] = design.lay_out(replicates).coalitions
        return ReplicateLayout(words, starts_of(self.cost(live.sum(1)) + 2), live)

    def read(self, layout: ReplicateLayout, payoffs: Floats) -> Floats:
        words, starts, live = layout
        part, lengths, parts = self._part_of_lines(live), self._lengths(live.sum(1)), []
        for number, design in enumerate(self._designs):
            own = ReplicateLayout(words[part == number], starts_of(lengths[:, number]), live)
            parts.append(design.read(own, payoffs[part == number]))
        values = self._estimand.combine(parts, self._terms, axis=2)
        # The gap has mean zero, so sharing it out adds no bias.
        gap = (payoffs[starts[1:] - 1] - payoffs[starts[1:] - 2])[:, None] - values.sum(2)
        takes = self._terms.within(live)[:, self._taking]
        shares = takes / np.maximum(takes.sum(1, keepdims=True), 1)
        values[:, :, self._taking] += gap[:, :, None] * shares[:, None, :, None]
        return values
