"""Recording a run, saving a result and reading one back."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from apportion.core.archive.contents import Contents, kept_terms
from apportion.core.archive.database import Database, located, reading, writing
from apportion.core.archive.faults import explained
from apportion.core.archive.format1 import evidence_kind
from apportion.core.archive.lines import RESULT, Line
from apportion.core.manifest import Question
from apportion.core.method import Location
from apportion.errors import ArchiveError
from apportion.estimators.entries import CHECKPOINT, GUIDES, PAYOFFS, TABLES
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.schema import DamageError

if TYPE_CHECKING:
    from apportion.core.explanation import Explanation

# The members of a result that are entries, each under its own name.
_ATTACHED = ("subject", "refits")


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

    # Only our own statements are wrapped: a game may raise SQLite errors of its own.
    with ExitStack() as stack:
        with explained(path):
            database = stack.enter_context(writing(path, question_entry(question)))
            stored = Contents.of(database.lines())
        if stored.question != question and stored.question != rephrased():
            confirm_question(stored.question, question, path)
        journal = Journal(stored.evaluations, explained(path)(database.append))
        del stored  # the earlier result may be large
        stack.callback(setattr, journal, "write", None)
        yield Recording(journal, explained(path)(partial(_store, database)))


def save(result: "Explanation", path: Location) -> None:
    """Write a new archive in one step. A file is replaced only if that loses no evaluation."""
    question = result.manifest.question
    with explained(path), saving(path, question_entry(question)) as database:
        stored = Contents.of(database.lines())
        is_new = not (stored.evaluations or stored.record) and stored.question == question
        _store(database, result, _evaluations(result) if is_new else _lacking(stored, result, path))


@contextmanager
def saving(path: Location, first: Entry) -> Iterator[Database]:
    """Hold an archive that exists, or else a draft that takes its place once it is whole."""
    target = located(path)
    if target.exists() and target.stat().st_size:
        with writing(path, first) as database:
            yield database
        return
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".apportion") as folder:
        with writing(Path(folder, "draft"), first) as database:
            yield database
        os.replace(Path(folder, "draft"), target)


def read(path: Location) -> Contents:
    with explained(path), reading(path) as database:
        return Contents.of(database.lines())


def unpacked(stored: Contents, path: Location) -> tuple[dict[str, Any], str, Journal]:
    """The fields of a stored `Explanation`, then the kind and the entries of its evidence."""
    if stored.record is None:
        raise ArchiveError(
            f"{str(path)!r} holds an unfinished run. Its evaluations are safe: make the same call "
            "again, with the same archive, to finish it."
        )
    record, arrays, journal = stored.record, stored.arrays, stored.journal
    zeros = np.broadcast_to(0.0, arrays["values"].shape)
    fields: dict[str, Any] = {n: arrays[n][()] for n in ("values", "base_value", "prediction")}
    fields |= {
        "stderr": zeros if record.exact else arrays["stderr"],
        "fit_stderr": arrays.get("fit_stderr", zeros),
        "exact": record.exact,
        "converged": record.converged,
        "manifest": record.manifest,
        "kept": kept_terms(record, arrays),
    }
    fields |= {topic: next(iter(journal.at(topic)), None) for topic in _ATTACHED}
    if ("fit_stderr" in arrays) != (fields["refits"] is not None):
        raise DamageError("the error of its fitted model is missing", repr(str(path)))
    evidence = Journal(entry for entry in journal.entries() if entry.topic not in _ATTACHED)
    return fields, evidence_kind(record.evidence, record.manifest, evidence), evidence


def question_entry(question: Question) -> Entry:
    return Entry("question", 0, {}, [question.model_dump()])


def confirm_question(stored: Question, question: Question, path: Location) -> None:
    if differing := [name for name, value in question if getattr(stored, name) != value]:
        raise ArchiveError(
            f"{str(path)!r} belongs to another game: it differs in {', '.join(differing)}. "
            "It is unchanged; name another file."
        )


def _evaluations(result: "Explanation") -> Iterator[Line]:
    return map(Line.of, result.evidence.entries() if hasattr(result.evidence, "journal") else ())


def _lacking(stored: Contents, result: "Explanation", path: Location) -> list[Line]:
    """The lines to add to an archive, provided that it holds no evaluation which they lack."""
    question = result.manifest.question
    if not (stored.record and stored.record.manifest.question == question):
        confirm_question(stored.question, question, path)
    held, lacking = Counter((e.topic, Line.of(e).sha256) for e in stored.evaluations), []
    for line in _evaluations(result):
        held[line.topic, line.sha256] -= 1
        if held[line.topic, line.sha256] < 0:
            lacking.append(line)
    joined = _of_parts(stored.journal.entries()) - _of_parts(result.evidence.entries())
    if joined or any(topic != CHECKPOINT for topic, _ in +held):
        raise lacking_error(path)
    return lacking


def lacking_error(path: Location) -> ArchiveError:
    return ArchiveError(
        f"{str(path)!r} holds evaluations that this result lacks. It is unchanged; name another "
        "file, or delete it first."
    )


def _of_parts(entries: list[Entry]) -> set[str]:
    """Checksums of the payoffs that a joined result stores with its parts, in whichever part."""
    own = (e._replace(topic=e.topic.partition("/")[2]) for e in entries)
    return {Line.of(entry).sha256 for entry in own if entry.topic in (PAYOFFS, TABLES, GUIDES)}


def _store(database: Database, result: "Explanation", lines: Iterable[Line] = ()) -> None:
    """Add the `lines` of evaluations, and replace the result."""
    with database.transaction():
        database.drop_result()
        for line in lines:
            database.insert(line)
        for entry in result_entries(result, database.seal()):
            database.insert(Line.of(entry))


def result_entries(result: "Explanation", seal: str | None) -> Iterator[Entry]:
    parsed = [] if hasattr(result.evidence, "journal") else result.evidence.entries()
    for entry in filter(None, (*parsed, result._subject_entry(), result.refits)):
        yield entry._replace(topic=f"{RESULT}/{entry.topic}")
    names = ["values", "base_value", "prediction"] + ["stderr"] * (not result.exact)
    names += ["fit_stderr"] * (result.refits is not None)
    arrays = {name: np.asarray(getattr(result, name)) for name in names}
    if result.kept and result.kept.kept is not None:
        arrays["terms"] = result.kept.kept
    record = {
        "manifest": result.manifest.model_dump(),
        "exact": result.exact,
        "converged": result.converged,
        "evidence": result.evidence.kind,
        "seal": seal,
    } | ({"order": int(result.term_index.order)} if "terms" in arrays else {})
    yield Entry(RESULT, 0, arrays, [record])
