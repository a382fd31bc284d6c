"""When the leading players are settled: each has a sure sign, and all others are surely small."""

from collections.abc import Sequence

import numpy as np

from apportion.estimators.base import Solution
from apportion.game import Flags, Floats, Label

# A player leads if its value may be this share of its output's largest. An output whose values are
# all small is measured as if its largest were this share of the largest of all.
LEADING = 0.25
# The standard errors by which a leader differs from zero, and another player from leading.
SIGN, MARGIN = 3.0, 2.0
# How many leaders a note names, and the most characters of each name.
MOST_NAMED, LONGEST_NAME = 5, 32
SETTLED = "Sampling stopped once the leading players and their signs were settled"
UNSETTLED = "The default budget did not settle the leading players"
FOR_FINER_VALUES = "For finer values, pass a budget or a tolerance."


def scales(values: Floats) -> Floats:
    """(outputs,) what the values (players, outputs) are measured against."""
    largest = np.abs(values).max(0)
    return np.maximum(largest, LEADING * largest.max())


def leaders(values: Floats, stderr: Floats) -> Flags:
    """(players, outputs) true where a player may lead."""
    return np.abs(values) + MARGIN * stderr >= LEADING * scales(values)


def is_settled(solution: Solution) -> bool:
    if solution.stderr is None:
        return True
    values, stderr = solution.values[0], solution.stderr[0]
    return bool((np.abs(values) > SIGN * stderr)[leaders(values, stderr)].all())


def settled_notes(solution: Solution, players: Sequence[Label]) -> tuple[str, ...]:
    """What a run that was to settle its leading players says about them."""
    if solution.stderr is None:
        return ()
    values, stderr = solution.values[0], solution.stderr[0]
    leading = leaders(values, stderr)
    if not is_settled(solution):
        doubtful = (leading & (np.abs(values) <= SIGN * stderr)).any(1).sum()
        return (
            f"{UNSETTLED}: {doubtful:,} may be among them and have no sure sign. Pass a larger "
            "budget.",
        )
    sizes = np.abs(values * leading).max(1)
    order, names = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)], []
    for player in order[:MOST_NAMED]:
        name, signs = str(players[player]).strip(), np.unique(values[player, leading[player]] < 0)
        name = name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 3] + "..."
        names.append(f"{name!r} ({'/'.join('-' if sign else '+' for sign in signs)})")
    more = f" and {len(order) - MOST_NAMED:,} more" * (len(order) > MOST_NAMED)
    bound = (np.abs(values) + MARGIN * stderr).max(where=~leading, initial=0)
    rest = f" Every other value is within {bound:.2g} of zero." * (not leading.all())
    return (f"{SETTLED}: {', '.join(names)}{more}.{rest} {FOR_FINER_VALUES}",)
