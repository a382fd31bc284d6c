"""The estimator of games whose draws are random.

A replicate estimates the values without bias, from draws and coalitions of its own. Replicates are
independent, so their spread measures both sources of noise. All rows share each replicate, which
lets a game prepare a coalition once for all of them.
"""

from apportion.estimators.drawn.sampling import SharedDraws

__all__ = ["SharedDraws"]
