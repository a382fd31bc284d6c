"""Draws under an intervention, along a chain of column groups (Heskes et al. 2020).

Each group's absent columns are drawn given all earlier groups. They also depend on the group's own
present columns, unless the group is confounded: setting a column says nothing of its hidden cause.
"""

from typing import Self

import numpy as np

from apportion.data.table import Table
from apportion.game import Flags, Floats
from apportion.tables.conditional.base import ColumnSampler


class ChainSampler(ColumnSampler):
    def __init__(self, sampler: ColumnSampler, groups: Flags, confounded: tuple[bool, ...]) -> None:
        """`groups` is (groups, columns), causes first."""
        self._sampler, self._groups, self._confounded = sampler, groups, confounded
        self.width = len(groups) * sampler.width
        self.smooth, self.linear = sampler.smooth, sampler.linear
        self.refit_points = sampler.refit_points
        self.one_row_at_a_time = sampler.one_row_at_a_time
        self.keeps_background = sampler.keeps_background and len(groups) == 1
        # Past the first group every draw is conditioned on its own, so more would save nothing.
        self.points = sampler.points if len(groups) == 1 or sampler.one_row_at_a_time else 2

    def coded_as(self, rows: Table) -> Self:
        return type(self)(self._sampler.coded_as(rows), self._groups, self._confounded)

    def draw(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        (k, r, columns), points = rows.shape, noise.shape[2]
        drawn, earlier = rows[:, :, None].repeat(points, axis=2), np.zeros(columns, dtype=bool)
        noises = np.split(noise, len(self._groups), axis=3)
        for group, confounded, own in zip(self._groups, self._confounded, noises, strict=True):
            at = np.flatnonzero((group & ~known).any(1))
            given = earlier | (known[at] & group & (not confounded))
            if len(at):
                if earlier.any():
                    own = np.broadcast_to(own, (k, r, *own.shape[2:]))
                    own = own[at].reshape(len(at), r * points, 1, -1)
                    new = self._sampler.draw(drawn[at].reshape(len(at), -1, columns), given, own)
                else:
                    new = self._sampler.draw(rows[at], given, own[at])
                wanted = (group & ~known[at])[:, None, None]
                drawn[at] = np.where(wanted, new.reshape(-1, r, points, columns), drawn[at])
            earlier |= group
        return drawn
