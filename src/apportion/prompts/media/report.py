"""What a result says about its media: where each player lies, and each modality's share."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import find_objects

from apportion.formatting import format_number, scale_of
from apportion.game import Floats

if TYPE_CHECKING:
    import pandas as pd

    from apportion.prompts.base_result import BasePromptExplanation


def bounds(layout: np.ndarray) -> dict[int, tuple[slice, ...]]:
    """The smallest box of pixels, or run of samples, around each player of a layout."""
    return {player: box for player, box in enumerate(find_objects(layout + 1)) if box}


def extents(result: "BasePromptExplanation") -> "pd.DataFrame":
    """By player: its modality and medium, and its box in pixels or its times in seconds."""
    import pandas as pd

    rows: list[dict[str, Any]] = [{"modality": kind} for kind in result.modalities]
    for number, layout in result.layouts.items():
        rate = result.conversation.media[number].rate
        for player, box in bounds(layout).items():
            rows[player]["medium"] = number
            if rate:
                rows[player] |= {"start_s": box[0].start / rate, "end_s": box[0].stop / rate}
            else:
                rows[player] |= {"left": box[1].start, "top": box[0].start}
                rows[player] |= {"right": box[1].stop, "bottom": box[0].stop}
    return pd.DataFrame(rows, index=list(result.players))


def shares(result: "BasePromptExplanation") -> "pd.DataFrame":
    import pandas as pd

    rows = [
        {"modality": kind, "output": output, "players": result.modalities.count(kind)}
        | dict(zip(("value", "stderr_bound", "share"), numbers, strict=True))
        for kind, table in _totals(result).items()
        for output, numbers in zip(result.outputs or [None], table.T, strict=True)
    ]
    frame = pd.DataFrame(rows).set_index("modality")
    return frame if result.outputs else frame.drop(columns="output")


def share_lines(result: "BasePromptExplanation") -> list[str]:
    """A line for a printed result that has one output and several modalities."""
    if len(set(result.modalities)) < 2 or len(result.outputs) > 1:
        return []
    scale = scale_of(result.values, result.prediction)
    parts = [
        f"{kind} {share:.0%} (net {format_number(value, scale=scale, signed=True)})"
        for kind, ((value,), _, (share,)) in _totals(result).items()
    ]
    return [f"Share of absolute value: {', '.join(parts)}"]


def _totals(result: "BasePromptExplanation") -> dict[str, Floats]:
    """By modality, (3, outputs): the sums of values and of errors, and the share."""
    kinds = np.array(result.modalities)
    values, stderr = (result.as_cube(x)[0, : len(kinds)] for x in (result.values, result.stderr))
    total = np.abs(values).sum(0)
    table = np.stack([values, stderr, np.abs(values) / np.where(total, total, 1)])
    return {kind: table[:, kinds == kind].sum(1) for kind in dict.fromkeys(result.modalities)}
