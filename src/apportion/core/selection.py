"""Which of a result's rows, or of a set's prompts, a key stands for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from apportion.errors import InputError, listing
from apportion.game import Ints

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


class PositionError(InputError, IndexError):
    """As an IndexError, it ends a loop over the rows."""


class LabelError(InputError, KeyError):
    __str__ = InputError.__str__  # a KeyError would quote its message


@dataclass(frozen=True)
class ByLabel(Generic[T]):
    """What `result.loc` is."""

    index: "pd.Index"
    select: Callable[[Any], T]  # by positions

    def __getitem__(self, key: Any) -> T:
        import pandas as pd

        index = self.index
        try:
            positions = pd.Series(np.arange(len(index)), index).loc[key]
        except (KeyError, TypeError, ValueError, pd.errors.IndexingError) as error:
            raise LabelError(
                f"No row has the label {key!r:.80}. The labels are {listing(index[:5], 4)}; to "
                "select by position, use result[i]."
            ) from error
        return self.select(np.asarray(positions))


def positions_of(key: Any, count: int, aligned: Callable[[Any, str], "pd.Series"]) -> Ints:
    """`key` is a position, a slice, positions, or flags, which `aligned` puts in row order."""
    if hasattr(key, "iloc") and key.ndim == 1 and key.convert_dtypes().dtype.kind == "b":
        key = aligned(key.convert_dtypes(), "mask").fillna(False).to_numpy(bool)
    chosen = np.atleast_1d(key)
    if isinstance(key, slice):
        with suppress(TypeError):  # a slice of labels is refused below
            chosen = np.arange(*key.indices(count))
    is_flag = isinstance(key, bool | np.bool_)
    if (
        isinstance(key, tuple)
        or is_flag
        or chosen.ndim > 1
        or (chosen.size and chosen.dtype.kind not in "biu")
    ):
        raise InputError(
            f"Rows are selected by positions, a slice or a mask, not by {key!r:.80}. Use "
            "result.loc[label] for a row's label, and a table's to_wide()[name] for a player."
        )
    if chosen.dtype.kind == "b":
        if len(chosen) != count:
            raise InputError(f"The mask has {len(chosen):,} entries for {count:,} rows.")
        chosen = np.flatnonzero(chosen)
    if not len(chosen):
        raise InputError("No row is selected, and a result needs at least one.")
    if len(outside := chosen[(chosen >= count) | (chosen < -count)]):
        raise PositionError(
            f"There is no row {outside[0]} among {count:,}. Use result.loc[label] for a label."
        )
    return chosen.astype(np.intp) % count
