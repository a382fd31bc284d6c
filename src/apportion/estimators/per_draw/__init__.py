"""The sampler of averaged games: each (row, draw) pair gets coalitions of its own.

A row's values are a weighted mean over its pairs, so errors that are independent between pairs
cancel. Spending the whole background on each coalition makes them add up instead.
"""

from apportion.estimators.per_draw.driver import sample_draws
from apportion.estimators.per_draw.refit import refit_draws
from apportion.estimators.replicates.choice import least_budget

__all__ = ["least_budget", "refit_draws", "sample_draws"]
