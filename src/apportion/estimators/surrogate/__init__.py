"""The default estimator for costly games: fit a model of the game, and read its values exactly.

`parts` splits the evaluations into an odd and an even game, and `pilot` fits a linear score and a
link to them. `prior`, `kernels` and `sparse` say what else they may hold, `covariance` adds that
up, `tuning` weighs it by the evidence, and `model` puts these steps in order. `dense` gives values
through `posterior` and `reader`, and `bars` their errors. `planning` picks the next coalitions
through `design`. `votes` and `power` handle games that only pass or fail, `overflow` uses the
evaluations that one fit cannot hold, and `few` answers from under two evaluations per player.
"""

from apportion.estimators.surrogate.sampler import Surrogate

__all__ = ["Surrogate"]
