"""Reading a set's prompts, and the arguments that may have one entry for each."""

from collections.abc import Iterable, Mapping
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from apportion.data.labels import by_index
from apportion.errors import InputError, argument

if TYPE_CHECKING:
    import pandas as pd

# Each keeps its evaluations in memory: about 100 kB at the default budget.
MOST_PROMPTS = 100_000


def as_prompts(prompts: Any) -> tuple[list[Any], "pd.Index"]:
    """The prompts and their labels."""
    import pandas as pd

    if hasattr(prompts, "columns") or hasattr(prompts, "column_names"):
        raise InputError(
            'prompts is a table. Pass its column of prompts, as in table["text"], or a list of '
            '{"text": ..., "text_pair": ...}.'
        )
    is_many = isinstance(prompts, Iterable) and not isinstance(prompts, str | Mapping | PathLike)
    given = list(islice(prompts, MOST_PROMPTS + 1)) if is_many else []
    if not is_many or (given and isinstance(given[0], Mapping) and "role" in given[0]):
        raise InputError(
            f"prompts must be a list of prompts, not {prompts!r:.80}. For a single one, call "
            "ap.explain_prompt."
        )
    if isinstance(prompts, set | frozenset):
        raise InputError("prompts is a set, which has no order. Pass a list.")
    if not 0 < len(given) <= MOST_PROMPTS:
        raise InputError(
            f"There are {f'over {MOST_PROMPTS:,}' if given else 'no'} prompts. Pass from 1 to "
            f"{MOST_PROMPTS:,} at a time."
        )
    return given, prompts.index if isinstance(prompts, pd.Series) else pd.RangeIndex(len(given))


def one_each(name: str, given: Any, prompts: Any, count: int) -> list[Any]:
    """An entry for each prompt, from one for all or one each."""
    if isinstance(given, str | Mapping | BaseModel) or not isinstance(given, Iterable):
        return [given] * count
    if hasattr(prompts, "iloc"):
        given = by_index(given, prompts.to_frame(), name)
    if len(entries := list(islice(given, MOST_PROMPTS + 1))) != count:
        raise InputError(
            f"{argument(name, python=name)} has {len(entries):,} entries, and there are {count:,} "
            "prompts. Pass one for each prompt, or one for all."
        )
    return entries
