"""Writing a file so that it appears whole, or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from apportion.errors import ApportionError


@contextmanager
def atomically(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` once it is complete.

    It is made beside `path`, or in `scratch`, a folder on the same disk.
    """
    target = path.expanduser().resolve()
    try:
        with tempfile.TemporaryDirectory(
            dir=scratch or target.parent, prefix=".apportion"
        ) as folder:
            draft = Path(folder, f"draft{path.suffix.lower()}")
            yield draft
            if target.exists():
                draft.chmod(target.stat().st_mode)
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            os.replace(draft, target)
    except OSError as error:
        raise ApportionError(
            f"Could not write {str(path)!r}: {error.strerror or error}. It is unchanged; close any "
            "program that has it open, or free some space."
        ) from error


def write_text(text: str, path: Path) -> None:
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
