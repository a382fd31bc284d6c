"""The sampler of listed draws: each (row, draw) pair gets coalitions of its own.

A row's values are a weighted mean over its pairs, so errors that are independent between pairs
cancel. Spending the whole background on each coalition makes them add up instead. `PerDraw`
takes every draw, and `SampledDraws` only as many as a tolerance needs.
"""

from apportion.estimators.per_draw.driver import PerDraw
from apportion.estimators.per_draw.sampled_draws import SampledDraws

__all__ = ["PerDraw", "SampledDraws"]
