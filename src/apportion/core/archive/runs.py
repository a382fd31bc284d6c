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
            database = stack.enter_context(writing(path, _as_entry(question)))
            stored = Contents(database.lines())
        if stored.question != question and stored.question != rephrased():
            _confirm_question(stored.question, question, path)
        journal = Journal(stored.evaluations, explained(path)(database.append))
        del stored  # the earlier result may be large
        stack.callback(setattr, journal, "write", None)
        yield Recording(journal, explained(path)(partial(_store, database)))


def save(result: "Explanation", path: Location) -> None:
    """Write a new archive in one step. A file is replaced only if that loses no evaluation."""
    first, lines = _as_entry(result.manifest.question), _evaluations(result)
    with explained(path):
        target = located(path)
        if target.exists() and target.stat().st_size:
            with writing(path, first) as database:
                _store(database, result, _lacking(Contents(database.lines()), result, path))
            return
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".apportion") as folder:
            with writing(Path(folder, "draft"), first) as database:
                _store(database, result, lines)
            os.replace(Path(folder, "draft"), target)


def read(path: Location) -> tuple[dict[str, Any], str, Journal]:
    """The fields of a file's `Explanation`, then the kind and the entries of its evidence."""
    with explained(path), reading(path) as database:
        stored = Contents(database.lines())
    if stored.record is None:
        raise ArchiveError(
            f"{str(path)!r} holds an unfinished run. Its evaluations are safe: make the same call "
            "again, with the same archive, to finish it."
        )
    record, arrays, journal = stored.record, stored.arrays, stored.journal
    zeros = np.broadcast_to(0.0, arrays["values"].shape)
    fields = {name: arrays[name][()] for name in ("values", "base_value", "prediction")} | {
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


def _as_entry(question: Question) -> Entry:
    return Entry("question", 0, {}, [question.model_dump()])


def _confirm_question(stored: Question, question: Question, path: Location) -> None:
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
        _confirm_question(stored.question, question, path)
    held, lacking = Counter((e.topic, Line.of(e).sha256) for e in stored.evaluations), []
    for line in _evaluations(result):
        held[line.topic, line.sha256] -= 1
        if held[line.topic, line.sha256] < 0:
            lacking.append(line)
    joined = _of_parts(stored.journal.entries()) - _of_parts(result.evidence.entries())
    if joined or any(topic != CHECKPOINT for topic, _ in +held):
        raise ArchiveError(
            f"{str(path)!r} holds evaluations that this result lacks. It is unchanged; name "
            "another file, or delete it first."
        )
    return lacking


def _of_parts(entries: list[Entry]) -> set[str]:
    """Checksums of the payoffs that a joined result stores with its parts, in whichever part."""
    own = (e._replace(topic=e.topic.partition("/")[2]) for e in entries)
    return {Line.of(entry).sha256 for entry in own if entry.topic in (PAYOFFS, TABLES, GUIDES)}


def _store(database: Database, result: "Explanation", lines: Iterable[Line] = ()) -> None:
    """Add the `lines` of evaluations, and replace the result."""
    parsed = [] if hasattr(result.evidence, "journal") else result.evidence.entries()
    names = ["values", "base_value", "prediction"] + ["stderr"] * (not result.exact)
    names += ["fit_stderr"] * (result.refits is not None)
    arrays = {name: np.asarray(getattr(result, name)) for name in names}
    if result.kept and result.kept.kept is not None:
        arrays["terms"] = result.kept.kept
    with database.transaction():
        database.drop_result()
        for line in lines:
            database.insert(line)
        for entry in filter(None, (*parsed, result._subject_entry(), result.refits)):
            database.insert(Line.of(entry._replace(topic=f"{RESULT}/{entry.topic}")))
        record = {
            "manifest": result.manifest.model_dump(),
            "exact": result.exact,
            "converged": result.converged,
            "evidence": result.evidence.kind,
            "seal": database.seal(),
        } | ({"order": int(result.term_index.order)} if "terms" in arrays else {})
        database.insert(Line.of(Entry(RESULT, 0, arrays, [record])))
