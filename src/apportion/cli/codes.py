"""The user's reason codes, from a table with the columns `player`, `code` and perhaps `text`."""

from collections.abc import Sequence
from pathlib import Path

from apportion.cli.options import ReadingArguments
from apportion.cli.reading.columns import as_text
from apportion.cli.reading.raw import UNREADABLE, name_key
from apportion.cli.reading.tables import open_table, reading_errors
from apportion.errors import InputError, choose
from apportion.game import Label

_NEEDED = ("player", "code")


class ReasonCodes:
    """Every cell is text, so a code such as 007 keeps its zeros."""

    def __init__(self, path: Path) -> None:
        self._name = repr(str(path))
        with reading_errors(self._name):
            raw = open_table(path.expanduser(), ReadingArguments(), _NEEDED)
            places = {name_key(name): place for place, name in enumerate(raw.columns)}
            if not places.keys() >= set(_NEEDED):
                raise InputError("it needs a header with the columns player and code")
            names = [name for name in (*_NEEDED, "text") if name in places]
            self._names, self._entries = names[1:], {}
            for lines, cells, _ in raw.chunks():
                texts = [as_text(cells[places[name]], missing=frozenset()) for name in names]
                for line, *row in zip(lines, *(each.fillna("") for each in texts), strict=True):
                    if UNREADABLE in "".join(row):
                        fault = "is not UTF-8 text, or holds a formula with no saved result"
                        raise InputError(f"line {line} {fault}")
                    if not all(row[:2]):
                        raise InputError(f"line {line} lacks a player or a code")
                    self._entries[line] = dict(zip(names, row, strict=True))

    def of(self, players: Sequence[Label]) -> dict[str, dict[Label, str]]:
        """By "code" and "text", each listed player's. Names match in any case or spacing."""
        exact = {str(player): player for player in players}
        loose = {name_key(player): name for name, player in exact.items()}
        found: dict[str, dict[Label, str]] = {name: {} for name in self._names}
        for line, entry in self._entries.items():
            name = entry["player"]
            name = name if name in exact else loose.get(name_key(name), name)
            player = choose(f"player on line {line} of {self._name}:", name, exact)
            if player in found["code"]:
                raise InputError(f"{self._name} lists {name!r} again on line {line}. Keep one.")
            for column, entries in found.items():
                entries[player] = entry[column]
        return found
