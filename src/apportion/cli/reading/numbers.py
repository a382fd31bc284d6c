"""Numbers as people write them, with either decimal mark."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
# Among numbers these can mean nothing else.
NO_NUMBER = MISSING | {"?", "-", ".", "\N{EN DASH}", "\N{EM DASH}"}
_NUMBER = r"(?i)^[-+]?(((\d+|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)$"
# Negative numbers as accounts write them: (1.5) and 1.5-.
_BOOKKEEPING = r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$"


def parse_numbers(cells: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """The cells' values under this decimal mark, and which cells are neither numbers nor gaps."""
    # Most columns need little tidying, which is slow.
    for tidy in (lambda same: same, _without_gaps):
        if (values := _cast(_with_point(tidy(cells), mark))) is not None:
            return values, np.zeros(len(cells), dtype=bool)
    text = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    text = _without_gaps(pc.replace_substring(text, "\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    text = _with_point(pc.replace_substring_regex(text, _BOOKKEEPING, r"-\1\2"), mark)
    fits = pc.match_substring_regex(text, _NUMBER)
    values = _cast(pc.if_else(fits, pc.replace_substring_regex(text, r"[, ']|^\+", ""), None))
    assert values is not None
    return values, ~fits.fill_null(True).to_numpy(False)


def is_among(cells: pa.Array, words: Iterable[str]) -> np.ndarray:
    """Whatever the case and the spaces around."""
    text = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
    return pc.is_in(text, pa.array(words, pa.string())).to_numpy(False)


def _without_gaps(cells: pa.Array) -> pa.Array:
    return pc.if_else(is_among(cells, NO_NUMBER), None, pc.utf8_trim_whitespace(cells))


def _with_point(text: pa.Array, mark: str) -> pa.Array:
    """With a decimal comma, points and commas change places."""
    *buffers, data = text.buffers()
    if mark == "." or data is None:
        return text
    swapped = pa.py_buffer(data.to_pybytes().translate(bytes.maketrans(b".,", b",.")))
    return pa.Array.from_buffers(text.type, len(text), [*buffers, swapped], offset=text.offset)


def _cast(text: pa.Array) -> np.ndarray | None:
    """As integers if possible. Floats are tried first, since Arrow takes 0x1F for an integer."""
    values = None
    with suppress(pa.ArrowInvalid):
        for dtype in (pa.float64(), pa.int64()):
            text[:64].cast(dtype)  # a cast that fails is slow, so a few cells go first
            values = text.cast(dtype).to_numpy(False)
            if (values != values.round()).any():
                break
    return values
