"""Which way a user's text runs: Hebrew and Arabic go from right to left."""

from unicodedata import bidirectional


def direction(text: str, default: str = "ltr") -> str:
    """The way that most of the words run, "rtl" or "ltr"; `default` if they tie.

    Browsers go by the first letter, which scrambles a Hebrew sentence that opens with "iPhone".
    """
    votes = sum(map(_vote, text.split())) if not text.isascii() else -any(map(str.isalpha, text))
    return default if not votes else "rtl" if votes > 0 else "ltr"


def _vote(word: str) -> int:
    classes = set(map(bidirectional, word))
    # Right-to-left text borrows Latin words freely, so its own words count double.
    return 2 if classes & {"R", "AL"} else -("L" in classes)


def marked(text: str, way: str) -> str:
    """`text` for matplotlib, which also goes by the first letter, opened by an invisible one."""
    if way == "ltr" and all(_vote(word) <= 0 for word in text.split()):
        return text
    return f"\u200e\u202b{text}\u202c\u200e" if way == "rtl" else f"\u200e{text}"
