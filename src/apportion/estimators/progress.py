"""A progress bar for long runs."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any


class _Unseen:
    def update(self, count: float = 1) -> None:
        pass


def progress(total: int, unit: str) -> AbstractContextManager[Any]:
    """A bar on stderr that appears after two seconds, and never where stderr is not a terminal."""
    # Even a disabled bar takes a lock that forked processes share, and a killed one never frees it.
    if not (sys.stderr and sys.stderr.isatty()):
        return nullcontext(_Unseen())
    from tqdm import tqdm

    return tqdm(total=total, unit=f" {unit}", delay=2, leave=False, unit_scale=True)
