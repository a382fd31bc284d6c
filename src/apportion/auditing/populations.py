"""A background, and the samples of it that an audit can afford."""

import numpy as np

from apportion.data.background import Background
from apportion.game import Floats, Ints


def part_of(background: Background, rows: Ints) -> Background:
    table = background.table
    return Background(table.holding(table.matrix[rows]), background.weights[rows])


def shuffled_rows(background: Background, seed: int) -> Ints:
    """The positions of the rows that have any weight, in random order."""
    return np.random.default_rng([seed, 1]).permutation(np.flatnonzero(background.weights))


def sample_of(background: Background, most: int, seed: int) -> Background:
    """At most `most` random rows, with their weights. A smaller sample lies within a larger."""
    if background.is_distribution or len(background.table) <= most:
        return background
    return part_of(background, np.sort(shuffled_rows(background, seed)[:most]))


def effective_size(weights: Floats) -> float:
    """How many equally weighted rows would give as steady a mean (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights))
