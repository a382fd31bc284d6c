"""`apportion warm-up`: compile the kernels ahead of time."""

import warnings
from os.path import commonpath
from typing import Annotated

from typer import Argument

from apportion.errors import ApportionError, InputError, listing


def warm_up(
    parts: Annotated[
        list[str] | None,
        Argument(
            help="trees (exact values), models (other scales, and any other model), conditional "
            "(conditional and causal games, and the audit) or games (prompts, and any other game). "
            "Default: all.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Compile the kernels now, as when building a container, so that no later run waits for them.

    If other processors will run them, set NUMBA_CPU_NAME=x86-64-v3 and an empty NUMBA_CPU_FEATURES,
    both here and there.

    Example:

    apportion warm-up trees
    """
    from apportion.cli.exercises import EXERCISES
    from apportion.core.printing import printable
    from apportion.parallel.cache import saved

    if unknown := [part for part in parts or () if part not in EXERCISES]:
        raise InputError(f"There is no part {listing(unknown)}. Choose from {listing(EXERCISES)}.")
    first = len(saved)
    for part in parts or EXERCISES:
        before = len(saved)
        with warnings.catch_warnings(action="ignore"):
            EXERCISES[part]()
        if None in saved[before:]:
            raise ApportionError(
                "The kernels could not be saved. Set NUMBA_CACHE_DIR to a folder that can be "
                "written, both here and in later runs."
            )
        print(f"{part}: {len(saved) - before} kernels compiled", flush=True)
    if folders := [str(path.parent) for path in saved[first:] if path]:
        print(f"They are kept under {printable(commonpath(folders))}.")
