"""Recording a run, saving a result and reading one back."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from apportion.core.archive.contents import Contents
from apportion.core.archive.database import Database, located, reading, writing
from apportion.core.archive.faults import explained
from apportion.core.archive.lines import Line
from apportion.core.manifest import Manifest, Question
from apportion.core.method import Location
from apportion.errors import ArchiveError
from apportion.estimators.journal import Entry, Journal

if TYPE_CHECKING:
    from apportion.core.explanation import Explanation


class Finished(NamedTuple):
    manifest: Manifest
    numbers: dict[str, Any]  # the arguments of `Explanation`
    evidence_kind: str
    journal: Journal


class Recording(NamedTuple):
    """A run's journal, and what stores its result where the run names an archive."""

    journal: Journal
    finish: Callable[["Explanation"], None]


@contextmanager
def recording(
    path: Location | None,
    question: Question,
    rephrased: Callable[[], Question | None] = lambda: None,
) -> Iterator[Recording]:
    """Hold the archive of one game for writing, creating it if need be.

    `rephrased` gives the same game's question as another route would state it.
    """
    if path is None:
        yield Recording(Journal(), lambda result: None)
        return

    @explained(path)
    def finish(result: "Explanation") -> None:
        journaled = getattr(result.evidence, "journal", None) is journal
        _store(database, result, () if journaled else map(Line.of, result.evidence.entries()))

    # Only our own statements are wrapped: a game may raise SQLite errors of its own.
    with ExitStack() as stack:
        with explained(path):
            database = stack.enter_context(writing(path, _as_entry(question)))
            stored = Contents(database.lines())
        if stored.question != question and stored.question != rephrased():
            _confirm_question(stored.question, question, path)
        journal = Journal(stored.evaluations(), explained(path)(database.append))
        del stored  # the earlier result may be large
        stack.callback(setattr, journal, "write", None)
        yield Recording(journal, finish)


def save(result: "Explanation", path: Location) -> None:
    """Write a new archive in one step. A file is replaced only if that loses no evaluation."""
    first, lines = _as_entry(result.manifest.question), map(Line.of, result.evidence.entries())
    with explained(path):
        target = located(path)
        if target.exists() and target.stat().st_size:
            with writing(path, first) as database:
                _store(database, result, _lacking(Contents(database.lines()), result, lines, path))
            return
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".apportion") as folder:
            with writing(Path(folder, "draft"), first) as database:
                _store(database, result, lines)
            os.replace(Path(folder, "draft"), target)


def read(path: Location) -> Finished:
    with explained(path), reading(path) as database:
        stored = Contents(database.lines())
    if stored.result is None:
        raise ArchiveError(
            f"{str(path)!r} holds an unfinished run. Its evaluations are safe: make the same call "
            "again, with the same archive, to finish it."
        )
    record, arrays, journal = stored.result
    zeros = np.broadcast_to(0.0, arrays["values"].shape)
    attached = {topic: next(iter(journal.at(topic)), None) for topic in ("subject", "refits")}
    numbers = {name: arrays[name][()] for name in ("values", "base_value", "prediction")} | {
        "stderr": zeros if record.exact else arrays["stderr"],
        "fit_stderr": arrays["fit_stderr"] if attached["refits"] else zeros,
        "exact": record.exact,
        "converged": record.converged,
        **attached,
    }
    evidence = Journal(entry for entry in journal.entries() if entry.topic not in attached)
    return Finished(record.manifest, numbers, record.evidence, evidence)


def _as_entry(question: Question) -> Entry:
    return Entry("question", 0, {}, [question.model_dump()])


def _confirm_question(stored: Question, question: Question, path: Location) -> None:
    if differing := [name for name, value in question if getattr(stored, name) != value]:
        raise ArchiveError(
            f"{str(path)!r} belongs to another game: it differs in {', '.join(differing)}. "
            "It is unchanged; name another file."
        )


def _lacking(
    stored: Contents, result: "Explanation", lines: Iterable[Line], path: Location
) -> list[Line]:
    """The lines to add to an archive, provided that it holds no evaluation which they lack."""
    question = result.manifest.question
    if not (stored.result and stored.result.record.manifest.question == question):
        _confirm_question(stored.question, question, path)
    held = Counter(Line.of(entry).sha256 for entry in stored.evaluations())
    lacking = []
    for line in lines:
        held[line.sha256] -= 1
        if held[line.sha256] < 0:
            lacking.append(line)
    # A finished table stands for the batches that it was made from.
    finished = {entry.row for entry in result.evidence.entries() if entry.topic == "tables"}
    held.subtract(
        Line.of(entry).sha256
        for entry in stored.evaluations()
        if entry.topic == "table-batch" and entry.row in finished
    )
    if +held:
        raise ArchiveError(
            f"{str(path)!r} holds evaluations that this result lacks. It is unchanged; name "
            "another file, or delete it first."
        )
    return lacking


def _store(database: Database, result: "Explanation", lines: Iterable[Line]) -> None:
    """Add `lines`, and replace the result."""
    names = ["values", "base_value", "prediction"] + ["stderr"] * (not result.exact)
    names += ["fit_stderr"] * (result.refits is not None)
    arrays = {name: np.asarray(getattr(result, name)) for name in names}
    with database.transaction():
        database.drop_result()
        for line in lines:
            database.insert(line)
        for entry in filter(None, (result.subject, result.refits)):
            database.insert(Line.of(entry))
        record = {
            "manifest": result.manifest.model_dump(),
            "exact": result.exact,
            "converged": result.converged,
            "evidence": result.evidence.kind,
            "seal": database.seal(),
        }
        database.insert(Line.of(Entry("result", 0, arrays, [record])))
