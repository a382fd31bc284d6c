"""The default estimator for costly games: fit a model of the game, and read its values exactly.

`parts` splits the evaluations into an odd and an even game, `pilot` fits a linear score and a link
to them, `prior` and `kernels` say what else they may hold, `tuning` weighs those by the evidence,
`posterior` gives values and error bars, and `design` picks the next coalitions. `votes` models
games that only pass or fail, and `overflow` uses the evaluations that one fit cannot hold.
"""

from apportion.estimators.surrogate.sampler import Surrogate

__all__ = ["Surrogate"]
