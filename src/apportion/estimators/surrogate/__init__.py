"""The default estimator for costly games: fit a model of the game, and read its values exactly.

`parts` splits the evaluations into an odd and an even game, `pilot` fits a linear score and a link
to them, `prior`, `kernels` and `sparse` say what else they may hold, `tuning` weighs those by the
evidence, and `model` puts these steps in order. `posterior` gives values through `reader`, `bars`
their errors, and `design` picks the next coalitions. `votes` and `power` handle games that only
pass or fail, and `overflow` uses the evaluations that one fit cannot hold.
"""

from apportion.estimators.surrogate.sampler import Surrogate

__all__ = ["Surrogate"]
