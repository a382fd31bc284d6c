"""One line on stderr that says how far a call has come, and how long it has left.

An entry point opens `showing`, and each long loop under it opens `progress`. The outermost loop is
the bar, and the innermost adds its share at the end. Until the line is due, an update only reads
the clock.
"""

import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import Literal, TypeAlias, TypeVar

from apportion.errors import InputError

T = TypeVar("T")
ProgressOption: TypeAlias = bool | Literal["auto"]
# Is told how much more of some work has been done.
Advance: TypeAlias = Callable[[float], object]

# In seconds: how long "auto" waits, and the least time between two drawings.
DELAY, INTERVAL = 2.0, 0.25
# The packages whose stderr is a notebook's cell.
_NOTEBOOKS = ("ipykernel", "marimo")


class ProgressBar:
    def __init__(self, line: "_StatusLine", total: int, unit: str) -> None:
        self._line, self.total, self.unit = line, total, unit
        self.done, self.began = 0.0, monotonic()

    def update(self, count: float = 1) -> None:
        """Any thread may call it. A count of 0 only moves the clock."""
        self.done += count
        if monotonic() >= self._line.due:
            self._line.draw()

    def text(self, width: int, inner: "ProgressBar | None") -> str:
        from tqdm import tqdm

        done = min(self.done, self.total or inf)
        count = f"{int(done + 1e-6):,}" + f"/{self.total:,}" * bool(self.total) + f" {self.unit}"
        rest = f", {inner.done / inner.total:.0%} of {inner.unit}" if inner and inner.total else ""
        form = f"{count} [{{elapsed}}{rest}]"
        if self.total:
            form = f"{{percentage:3.0f}}%|{{bar}}| {count} [{{elapsed}}, {{remaining}} left{rest}]"
        is_ascii = "utf" not in (getattr(sys.stderr, "encoding", None) or "").lower()
        seconds = monotonic() - self.began
        return tqdm.format_meter(
            done, self.total or None, seconds, width, ascii=is_ascii, bar_format=form
        )


class _StatusLine:
    """It draws by itself: a tqdm object takes a lock that a killed, forked worker never frees."""

    def __init__(self, option: ProgressOption) -> None:
        self.is_automatic = option == "auto"
        self.due = monotonic() + DELAY * self.is_automatic if option else inf
        self.bars: list[ProgressBar] = []
        self._width = 0

    def draw(self) -> None:
        if self.is_automatic and not _is_watched():
            self.due = inf
        elif bars := self.bars[:]:
            self.due = monotonic() + INTERVAL
            self._width = min(shutil.get_terminal_size().columns - 1, 100)
            text = bars[0].text(self._width, bars[-1] if len(bars) > 1 else None)
            self._write(text.ljust(self._width))

    def clear(self) -> None:
        if self._width:
            self._write(" " * self._width + "\r")
            self._width, self.due = 0, 0  # the next stage shows at once

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal must not end the run
            print("\r" + text, end="", file=sys.stderr, flush=True)


_line: ContextVar[_StatusLine | None] = ContextVar("progress", default=None)


def check_progress(option: object) -> None:
    if not (isinstance(option, bool) or (isinstance(option, str) and option == "auto")):
        raise InputError(f'progress must be "auto", True or False, not {option!r}.')


@contextmanager
def showing(option: ProgressOption) -> Iterator[None]:
    """Set a call's `progress`. A call inside another shares its line, unless it asks for none."""
    check_progress(option)
    outer = _line.get()
    token = _line.set(outer if outer and option else _StatusLine(option))
    try:
        yield
    finally:
        _line.reset(token)


@contextmanager
def progress(total: int, unit: str) -> Iterator[ProgressBar]:
    """A bar for a loop over `total` things, or over an unknown number of them if that is 0."""
    line = _line.get() or _StatusLine("auto")
    line.bars.append(bar := ProgressBar(line, total, unit))
    try:
        bar.update(0)
        yield bar
    finally:
        line.bars.remove(bar)
        if not line.bars:
            line.clear()


def tracked(items: Collection[T], unit: str) -> Iterator[T]:
    """The items, under a bar."""
    with progress(len(items), unit) as bar:
        for item in items:
            yield item
            bar.update()


def scaled(advance: Advance, worth: float) -> Advance:
    """For a piece of work that is `worth` so much, and reports shares of itself."""
    return lambda share: advance(share * worth)


def _is_watched() -> bool:
    stream = sys.stderr
    return bool(stream) and (type(stream).__module__.startswith(_NOTEBOOKS) or stream.isatty())
