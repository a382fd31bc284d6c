"""Whether a method that the user named fits far worse than another one would."""

from apportion.tables.conditional.comparison import CLEAR_STDERRS, LEAST_ROWS, MethodScore, compare
from apportion.tables.conditional.methods import MethodFitter
from apportion.tables.conditional.scored import ScoredBackground

# The methods that are quick to fit, and the rows on which they are tried first.
RIVALS, SCREENED_ROWS = ("gaussian", "copula", "mixture", "forest"), 1024
# A fit is far worse if its excess error is this share of the variance that the best explains. Its
# payoffs are then off by about a fifth of their spread.
FAR_WORSE = 0.04


def better_method(
    method: str, suited: list[str], fitter: MethodFitter, background: ScoredBackground
) -> str | None:
    """A method that fits far better, if there is one.

    A quick screen of a few rows comes first, which calls no model. Only its winner is then
    compared on the whole background, with the model itself.
    """
    rivals = [name for name in suited if name in RIVALS and name != method]
    if len(background.table) < LEAST_ROWS:
        return None
    few, approximation = fitter.training.sample(SCREENED_ROWS), background.approximation
    few = few._replace(outcomes=approximation(few.table.matrix))
    screen = MethodFitter(few, fitter.owner, quick=True)
    own, *others = compare([method, *rivals], screen, approximation, folds=1)
    if not _is_far_worse(own, screen, margin=0.5):
        return None
    rival = min(others, key=lambda score: score.excess or 0).method
    own, _ = compare([method, rival], fitter, background.outcomes, folds=2)
    return rival if _is_far_worse(own, fitter) else None


def _is_far_worse(score: MethodScore, fitter: MethodFitter, margin: float = 1.0) -> bool:
    if score.error is None or score.excess is None or score.stderr is None:
        return False  # the model failed on its draws, which the explanation itself will report
    training = fitter.training
    variance = (training.weights @ (training.outcomes - training.mean) ** 2).sum()
    explained = max(variance - (score.error - score.excess), variance / 10)
    return score.excess > margin * max(FAR_WORSE * explained, CLEAR_STDERRS * score.stderr)
