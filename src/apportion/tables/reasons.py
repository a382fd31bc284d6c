"""Each row's strongest reasons, and whether the error of the values could change them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from apportion.core.explanation import Explanation
from apportion.data.cells import over_rows
from apportion.errors import InputError, argument, choose
from apportion.game import Flags, Floats, Ints, Label, locate

if TYPE_CHECKING:
    import pandas as pd

    from apportion.tables.result import TableExplanation

Direction: TypeAlias = Literal["up", "down"]
SIGNS = {"up": 1.0, "down": -1.0}
# A lead is settled at this many standard errors.
SETTLED = 1.96
# Below this share of a row's largest value, a value or a lead is rounding.
_ROUNDING = 1e-9


class Ranking(NamedTuple):
    """Each array is (rows, top)."""

    player: Ints  # -1 where a row has fewer reasons
    settled: Flags  # whether its sign, and its lead over every player left out, are beyond noise
    rival: Ints  # the player left out that an unsettled reason may really trail; otherwise -1


def strength_of(values: Floats, direction: Direction | None) -> Floats:
    return np.abs(values) if direction is None else SIGNS[direction] * values


def rank_reasons(
    values: Floats, stderr: Floats, top: int, direction: Direction | None, codes: Ints | None = None
) -> Ranking:
    """Rank `values` (rows, players) in one direction, or by size if it is None.

    Of the players that share one of the `codes`, only the strongest can be a reason.
    """
    top = min(top, values.shape[1])

    def ranked(span: slice) -> Ranking:
        part = values[span]
        rounding = _ROUNDING * np.abs(part).max(1, keepdims=True)
        return _ranked(strength_of(part, direction), stderr[span], rounding, top, codes)

    return Ranking(*map(np.concatenate, zip(*over_rows(ranked, *values.shape), strict=True)))


def _ranked(
    strength: Floats, stderr: Floats, rounding: Floats, top: int, codes: Ints | None
) -> Ranking:
    rows, left = np.arange(len(strength))[:, None], strength.copy()
    order = np.empty((len(strength), top), np.intp)
    is_reason = np.empty(order.shape, bool)
    for rank in range(top):
        order[:, [rank]] = best = left.argmax(1, keepdims=True)
        is_reason[:, [rank]] = pushes = left[rows, best] > rounding
        taken = np.arange(left.shape[1]) == best if codes is None else codes == codes[best]
        left[taken & pushes] = -np.inf
    own, own_error = strength[rows, order], stderr[rows, order]
    rival = np.full(order.shape, -1)
    for rank in range(top):
        noise = SETTLED * np.hypot(own_error[:, [rank]], stderr) + rounding
        excess = own[:, [rank]] - left - noise
        # A player that surely pushes the other way, or not at all, is no rival.
        excess[left + SETTLED * stderr <= rounding] = np.inf
        rival[:, rank] = np.where(excess.min(1) <= 0, excess.argmin(1), -1)
    settled = is_reason & (rival < 0) & (own > SETTLED * own_error)
    return Ranking(np.where(is_reason, order, -1), settled, np.where(is_reason, rival, -1))


def reasons_frame(
    result: "TableExplanation",
    top: int,
    direction: Direction,
    codes: Mapping[Label, Any] | None,
    output: Label | None,
) -> "pd.DataFrame":
    import pandas as pd

    outputs = result.output_positions(output)
    values, stderr = (
        result.as_cube(array)[..., outputs] for array in (result.values, result.total_stderr)
    )
    row, place, reasons = reason_columns(result, values, stderr, top, direction, codes)
    columns: dict[str, Any] = {"row": result.index.to_flat_index()[row]}
    if len(result.outputs) > 1:
        columns["output"] = np.array(result.outputs, dtype=object)[outputs][place]
    frame = pd.DataFrame(columns | reasons, copy=False)
    frame.attrs["question"] = result.manifest.statement()
    return frame


def reason_columns(
    result: Explanation,
    values: Floats,
    stderr: Floats,
    top: int,
    direction: Direction,
    codes: Mapping[Label, Any] | None,
) -> tuple[Ints, Ints, dict[str, np.ndarray]]:
    """From arrays (rows, terms, outputs): each reason's row, its output, and what is said of it."""
    import pandas as pd

    choose("direction", direction, SIGNS)
    if isinstance(top, bool) or not isinstance(top, int | np.integer) or top < 1:
        raise InputError(f"{argument('top')} must be a positive integer, not {top!r}.")
    players, outputs = result.players, values.shape[2]
    values, stderr = (result.by_player(x).mT.reshape(-1, len(players)) for x in (values, stderr))
    texts = None if codes is None else _texts(codes, players)
    groups = None if texts is None else pd.factorize(texts)[0]
    ranking = rank_reasons(values, stderr, int(top), direction, groups)
    line, rank = np.nonzero(ranking.player >= 0)
    player, names = ranking.player[line, rank], np.array([*players, None], dtype=object)
    columns = {"rank": rank + 1, "player": names[player]}
    if texts is not None:
        columns["code"] = texts[player]
    columns |= {
        "value": values[line, player],
        "stderr": stderr[line, player],
        "settled": ranking.settled[line, rank],
        "rival": names[ranking.rival[line, rank]],
    }
    return line // outputs, line % outputs, columns


def _texts(codes: Mapping[Label, Any], players: tuple[Label, ...]) -> np.ndarray:
    if not hasattr(codes, "items"):
        raise InputError(
            f"{argument('codes')} must map players to their codes or texts, as in "
            f'{{"debt": "Debt is too high"}}, not be a {type(codes).__name__}.'
        )
    texts, given = np.array(players, dtype=object), dict(codes.items())
    for position, text in zip(locate(given, players, "player"), given.values(), strict=True):
        texts[position] = text
    return texts
