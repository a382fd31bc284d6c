"""The archive of a set of games, such as those of a data set's prompts.

Each game's entries are those of an archive of its own, filed under the hash of its question. So a
run reuses the evaluations of every game that the file has seen, wherever it stands in the set.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from apportion.core.archive.contents import MEMBERS, SET, Contents
from apportion.core.archive.database import Database, writing
from apportion.core.archive.faults import explained
from apportion.core.archive.lines import RESULT, Line
from apportion.core.archive.runs import (
    Recording,
    confirm_question,
    lacking_error,
    question_entry,
    result_entries,
    saving,
)
from apportion.core.manifest import Question, fingerprint
from apportion.core.method import Location
from apportion.estimators.journal import Entry, Journal

if TYPE_CHECKING:
    from apportion.core.explanation import Explanation


class SetRecording(ExitStack):
    """Holds a set's file from when its first game begins, so that a refused call leaves none."""

    def __init__(self) -> None:
        super().__init__()
        self._database: Database | None = None

    @contextmanager
    def of_game(self, path: Location | None, question: Question) -> Iterator[Recording]:
        """What `recording` is to a lone game. Results are stored together, by `finish`."""
        if path is None:
            yield Recording(Journal(), lambda result: None)
            return
        if self._database is None:
            with explained(path):
                first = question_entry(_set_question(question))
                self._database, self._path = self.enter_context(writing(path, first)), path
                stored = Contents.of(self._database.lines())
            confirm_question(stored.question, _set_question(question), path)
            self._stored = {key: game.evaluations for key, game in stored.games.items()}
        append = explained(path)(partial(_append, self._database, key := _key(question)))
        if key not in self._stored:
            append(question_entry(question))
        journal = Journal(self._stored.get(key, ()), append)
        try:
            yield Recording(journal, lambda result: None)
        finally:
            journal.write = None

    def finish(self, results: Sequence["Explanation"], header: dict[str, Any]) -> None:
        if self._database is not None:
            with explained(self._path):
                _store(self._database, results, header)


def save_set(results: Sequence["Explanation"], header: dict[str, Any], path: Location) -> None:
    """As `save` does for one result."""
    question = _set_question(results[0].manifest)
    with explained(path), saving(path, question_entry(question)) as database:
        stored = Contents.of(database.lines())
        confirm_question(stored.question, question, path)
        held = Counter(Line.of(entry).sha256 for entry in stored.evaluations)
        lacking = []
        for key, result in _by_key(results).items():
            for entry in (question_entry(result.manifest.question), *result.evidence.entries()):
                line = Line.of(_filed(key, entry))
                held[line.sha256] -= 1
                lacking += [line] * (held[line.sha256] < 0)
        if +held:
            raise lacking_error(path)
        _store(database, results, header, lacking)


def _store(
    database: Database,
    results: Sequence["Explanation"],
    header: dict[str, Any],
    lines: Sequence[Line] = (),
) -> None:
    keys = [_key(result.manifest.question) for result in results]
    with database.transaction():
        database.drop_result()
        for line in lines:
            database.insert(line)
        for key, result in dict(zip(keys, results, strict=True)).items():
            for entry in result_entries(result, None):
                database.insert(Line.of(_filed(f"{RESULT}/{key}", entry)))
        record = header | {"games": keys, "seal": database.seal()}
        database.insert(Line.of(Entry(MEMBERS, 0, {}, [record])))


def _set_question(game: Question) -> Question:
    """What the games of a set have in common."""
    common = {name: getattr(game, name) for name in ("model", "scale", "scale_parameters")}
    return Question(
        kind=SET, players=(), details={"weights": game.details.get("weights")}, **common
    )


def _key(question: Question) -> str:
    return fingerprint(json.dumps(question.model_dump(), sort_keys=True))


def _by_key(results: Sequence["Explanation"]) -> dict[str, "Explanation"]:
    return {_key(result.manifest.question): result for result in results}


def _filed(prefix: str, entry: Entry) -> Entry:
    return entry._replace(topic=f"{prefix}/{entry.topic}")


def _append(database: Database, key: str, entry: Entry) -> None:
    database.append(_filed(key, entry))
