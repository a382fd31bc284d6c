"""What each word or named player is worth over a set of prompts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from unicodedata import category, normalize

import numpy as np

from apportion.errors import InputError, argument
from apportion.prompts.result import PromptExplanation

if TYPE_CHECKING:
    import pandas as pd


def folded(word: str) -> str:
    """Without case, or the punctuation around it. "C#", "50%", "-3" and ":)" keep theirs."""
    word = normalize("NFKC", word).casefold().replace("\u2019", "'")
    kept = [
        place
        for place, c in enumerate(word)
        if category(c)[0] != "P" or c in "#%@" or (c in "-." and word[place + 1 :][:1].isdigit())
    ]
    return word[kept[0] : kept[-1] + 1] if kept else word


def common_names(result: PromptExplanation) -> list[str]:
    """For each player, the name under which other prompts may hold it too."""
    names, is_word = [], result.manifest.details["unit"].endswith(("words", "tokens"))
    for label, text in zip(map(str, result.players), map(str.strip, result.texts), strict=True):
        if text and (label == text or label.startswith(f"{text} (")):  # numbered if it repeats
            label = folded(text) if is_word else text
        names.append(label)
    return names


def prompt_values(results: Sequence[PromptExplanation]) -> "pd.DataFrame":
    """The `value` and `stderr` of each `player` and `output` in each `prompt` (a position).

    A player that a prompt repeats has the sum of its values, and of their errors, which is a bound.
    """
    import pandas as pd

    outputs = results[0].outputs
    if any(result.outputs != outputs for result in results):
        raise InputError(
            "The prompts have different outputs, such as their responses' tokens, so no mean can "
            f"be taken. Reanalyze with one, as {argument('value', 'logprob')} gives."
        )
    names, width = [common_names(result) for result in results], max(1, len(outputs))
    columns: dict[str, Any] = {
        "prompt": np.arange(len(results)).repeat([width * len(own) for own in names]),
        "player": [name for own in names for name in own for _ in range(width)],
    }
    if outputs:
        columns["output"] = list(outputs) * sum(map(len, names))
    keys = list(columns)
    for column, member in (("value", "values"), ("stderr", "stderr")):
        parts = [r.by_player(r.as_cube(getattr(r, member))).ravel() for r in results]
        columns[column] = np.concatenate(parts)
    return pd.DataFrame(columns).groupby(keys, sort=False, as_index=False).sum()


def summary(values: "pd.DataFrame", min_prompts: int) -> "pd.DataFrame":
    """Means over the prompts that hold each player, of `prompt_values` with any `cohort`."""
    keys = [name for name in ("cohort", "player", "output") if name in values]
    values = values.assign(absolute=values["value"].abs(), squared=values["stderr"] ** 2)
    groups = values.groupby(keys, sort=False, dropna=False)
    means, counts = groups[["absolute", "value", "stderr", "squared"]].mean(), groups.size()

    def stderr(column: str) -> "pd.Series":
        # The spread between prompts holds their sampling noise, unless they are too few. Prompts
        # of one length share their coalitions, so that noise need not cancel.
        spread = np.maximum(groups[column].var(), means["squared"])
        return np.sqrt(spread / counts + means["stderr"] ** 2)

    frame = means[[]].assign(
        importance=means["absolute"],
        stderr=stderr("absolute"),
        mean=means["value"],
        mean_stderr=stderr("value"),
        prompts=counts,
    )
    frame = frame[counts >= min_prompts].reset_index()
    frame = frame.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    if "cohort" in frame:
        order = frame["cohort"].astype("category").cat.codes.argsort(kind="stable")
        frame = frame.iloc[order].reset_index(drop=True)
    return frame
