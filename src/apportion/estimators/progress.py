"""A progress bar for long runs."""

from tqdm import tqdm


def progress(total: int, unit: str) -> tqdm:
    """A bar on stderr that appears after two seconds, and never where stderr is not a terminal."""
    return tqdm(total=total, unit=f" {unit}", delay=2, disable=None, leave=False, unit_scale=True)
