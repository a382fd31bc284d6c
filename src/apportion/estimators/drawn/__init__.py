"""The estimator of games whose draws are random.

A replicate estimates the values without bias, from draws and coalitions of its own. Replicates are
independent, so their spread measures both sources of noise. All rows share each replicate, which
lets a game prepare a coalition once for all of them.
"""

from apportion.estimators.drawn.replicate import Shape, choose_shape
from apportion.estimators.drawn.sampling import refit_replicates, sample_replicates

__all__ = ["Shape", "choose_shape", "refit_replicates", "sample_replicates"]
