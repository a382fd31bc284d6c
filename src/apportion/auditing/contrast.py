"""How far the reasons move between explanations, beyond what their errors account for."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from apportion.auditing.answer import MATERIAL
from apportion.auditing.compare import Comparison, top_reasons
from apportion.auditing.study import Study
from apportion.auditing.wording import share_of_rows
from apportion.game import Flags, Floats
from apportion.plots.view import REACH
from apportion.tables.reasons import Direction, strength_of
from apportion.tables.result import TableExplanation


def contrast(
    study: Study,
    results: Mapping[str, TableExplanation],
    *,
    errors: Floats | None = None,
    counted: Flags | slice = slice(None),
    orient: bool = False,
) -> tuple[Comparison, pd.DataFrame, Flags]:
    """Results side by side, a line for each but the first, and the rows that any of them changes.

    `errors` (results, rows, players) takes the place of the results' own, and the lines describe
    the `counted` rows. With `orient`, a scale that runs against the first is turned round.
    """
    both = Comparison(results)
    errors = both.stderr if errors is None else errors
    lines, any_change = [], np.zeros(both.values.shape[1], dtype=bool)
    for k, name in enumerate(both.names[1:], 1):
        pair = both.values[[0, k]]
        if orient and np.vdot(*pair) < 0:
            pair[1] *= -1
        changed, flipped, clear = _moves(pair, errors[[0, k]], study.top, study.direction)
        any_change |= changed
        shares = {"changed": changed, "flipped": flipped, "beyond_noise": clear}
        lines.append(
            {"result": name, "rows": len(changed[counted])}
            | {column: flags[counted].mean() for column, flags in shares.items()}
        )
    return both, pd.DataFrame(lines), any_change


def material(changes: pd.DataFrame) -> pd.DataFrame:
    """The lines of `contrast` that matter."""
    return changes[changes.beyond_noise > MATERIAL]


def describe_change(study: Study, line: pd.Series) -> str:
    """A line of `contrast`, as the end of a sentence."""
    changed, flipped, clear = (
        round(line[name] * line.rows) for name in ("changed", "flipped", "beyond_noise")
    )
    if not changed:
        return f"no {study.row_kind} gets other reasons"
    text = f"the reasons change in {share_of_rows(changed, line.rows, study.row_kind)}"
    if clear < changed:
        text += f", {f'{clear:,}' if clear else 'none'} of them beyond the estimates' error"
    if flipped:
        text += f"; a reason pushes the other way in {flipped:,}"
    return text


def _moves(
    values: Floats, errors: Floats, top: int, direction: Direction | None
) -> tuple[Flags, Flags, Flags]:
    """For each row of two results: whether its reasons change, one changes sign, and it is clear.

    A swap is clear if a reason that left the top lost more ground than noise to one that entered.
    """
    ours, theirs = (top_reasons(part, top, direction) for part in values)
    totals = np.abs(values).sum(2, keepdims=True)
    totals[totals == 0] = 1  # as shares, values on different scales compare
    gain = np.diff(strength_of(values, direction) / totals, axis=0)[0]
    variance = ((errors / totals) ** 2).sum(0)
    rows, ground, noise = np.arange(len(gain)), 0.0, 0.0
    for movers, moved in ((theirs & ~ours, gain), (ours & ~theirs, -gain)):
        furthest = np.where(movers, moved, -np.inf).argmax(1)
        ground += moved[rows, furthest] * movers.any(1)
        noise += variance[rows, furthest] * movers.any(1)
    opposed = ours & (values[0] * values[1] < 0) & (np.abs(values) > 1e-9 * totals).all(0)
    clearly_opposed = opposed & (np.abs(values) > REACH * errors).all(0)
    flipped = opposed.any(1)
    clear = (ground > REACH * np.sqrt(noise)) | clearly_opposed.any(1)
    return (ours != theirs).any(1) | flipped, flipped, clear
