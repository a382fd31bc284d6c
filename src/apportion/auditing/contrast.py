"""How far the reasons move between games, beyond what their sampling error accounts for."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from apportion.auditing.answer import MATERIAL, share_of_rows
from apportion.auditing.compare import Comparison, top_reasons
from apportion.game import Flags, Floats
from apportion.plots.view import REACH
from apportion.tables.result import TableExplanation


def contrast(
    results: Mapping[str, TableExplanation], top: int, errors: Floats | None = None
) -> tuple[Comparison, pd.DataFrame]:
    """Results with the same players, side by side, and a line for each but the first.

    `errors` (results, rows, players) takes the place of the results' own standard errors.
    """
    both = Comparison(results)
    errors = both.stderr if errors is None else errors
    lines = [
        {
            "result": name,
            "rows": both.values.shape[1],
            "changed": both.changed(name, top).mean(),
            "flipped": both.flipped(name, top).mean(),
            "beyond_noise": _clearly_moved(both.values[[0, k]], errors[[0, k]], top).mean(),
        }
        for k, name in enumerate(both.names[1:], 1)
    ]
    return both, pd.DataFrame(lines)


def matters(changes: pd.DataFrame) -> bool:
    return bool((changes.beyond_noise > MATERIAL).any())


def top_words(top: int) -> str:
    return "the top reason" if top == 1 else f"the top {top} reasons"


def describe_change(line: pd.Series, top: int) -> str:
    """A line of `contrast`, as the end of a sentence."""
    changed, flipped, clear = (
        round(line[name] * line.rows) for name in ("changed", "flipped", "beyond_noise")
    )
    if not (changed or flipped):
        return f"no row changes {top_words(top).replace('the', 'its')} or their signs"
    text = f"{share_of_rows(changed, line.rows)} get other top reasons"
    if line.rows == 1:
        text = f"the row {'gets other' if changed else 'keeps its'} top reasons"
    if flipped:
        text += f", and a top reason changes sign in {flipped:,}"
    if clear < 0.8 * max(changed, flipped):
        rows = f"only {clear:,} of these rows" if clear else "none of these rows"
        text += f"; the change exceeds sampling error in {rows}"
    return text


def _clearly_moved(values: Floats, errors: Floats, top: int) -> Flags:
    """For each row of two results, whether reasons swap places or signs by more than their error.

    A swap is clear if a reason that left the top lost that much ground to one that entered.
    """
    ours, theirs = (top_reasons(part, top) for part in values)
    totals = np.abs(values).sum(2, keepdims=True)
    totals[totals == 0] = 1  # as shares, values on different scales compare
    gain = np.diff(np.abs(values) / totals, axis=0)[0]
    variance = ((errors / totals) ** 2).sum(0)
    moved = np.zeros(len(gain), dtype=bool)
    for row in np.flatnonzero((ours != theirs).any(1)):
        left, entered = ours[row] & ~theirs[row], theirs[row] & ~ours[row]
        if not (left.any() and entered.any()):  # a value became zero, or ceased to be
            either = left | entered
            moved[row] = (gain[row, either] ** 2 > REACH**2 * variance[row, either]).any()
            continue
        ground = gain[row, entered, None] - gain[row, left]
        noise = np.sqrt(variance[row, entered, None] + variance[row, left])
        moved[row] = (ground > REACH * noise).any()
    signed = np.abs(values) > REACH * errors + 1e-9 * totals
    return moved | (ours & signed.all(0) & (values[0] * values[1] < 0)).any(1)
