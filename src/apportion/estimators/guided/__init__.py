"""The sampler of listed draws for a game with a guide, such as a network's gradient.

A replicate is two opposite coalitions of one pair of a row and a draw. The guide approximates every
player's marginal contribution m there by some g. A few players are flipped for the true m, each
with a chance p that is known, and g + (m - g) / p stands for those. That is unbiased whatever g is.
"""

from apportion.estimators.guided.driver import Guided
from apportion.estimators.guided.trial import guide_share

__all__ = ["Guided", "guide_share"]
