"""Opening an archive as the kind of result that wrote it."""

from pkgutil import resolve_name
from typing import Any

from apportion.core.archive import read
from apportion.core.archive.contents import Contents
from apportion.core.archive.faults import explained
from apportion.core.archive.runs import unpacked
from apportion.core.evidence import SOLVERS, Evidence, StoredEvaluations
from apportion.core.explanation import Explanation
from apportion.core.joined import JoinedEvidence
from apportion.core.method import Location
from apportion.errors import ArchiveError
from apportion.estimators.journal import Journal
from apportion.estimators.schema import DamageError

# A file picks from these by a key, and never names code itself.
_RESULTS = {
    "game": "apportion.core.explanation:Explanation",
    "table": "apportion.tables.result:TableExplanation",
    "prompt": "apportion.prompts.result:PromptExplanation",
}
_CITED = "apportion.prompts.citing.result:CitedAnswer"
_SET = "apportion.prompts.sets.result:PromptSetExplanation"
_PARSED = {
    "linear": "apportion.exact.evidence:AdditiveEvidence.from_journal",
    **dict.fromkeys(
        ("tree", "combination", "rbf", "sum"),
        "apportion.exact.evidence:ParsedEvidence.from_journal",
    ),
}


def load(path: Location) -> Explanation | Any:
    """Open the latest finished result in an archive. The file is not changed.

    Parameters
    ----------
    path : str or path
        A file that `archive=` or `Explanation.save` wrote, in this release or any earlier one.

    Returns
    -------
    Explanation or PromptSetExplanation
        Of the class that was saved, and ready to be reanalysed without its model.

    Raises
    ------
    ArchiveError
        If the file is missing, damaged, unfinished, in use or from a later release.

    Examples
    --------
    >>> import os, tempfile, apportion as ap
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = os.path.join(folder, "run.sqlite")
    ...     ap.solve(lambda S: S.sum(axis=1) >= 2, 3).save(path)
    ...     ap.load(path).reanalyze(estimand="banzhaf").values
    array([0.5, 0.5, 0.5])
    """
    stored = read(path)
    if stored.members is None:
        return _result(stored, path)
    keys = stored.members.games
    results = {key: _result(stored.games[key], path) for key in set(keys)}
    if any(result.manifest.kind != "prompt" for result in results.values()):
        raise DamageError("one of its games is no prompt's", repr(str(path)))
    return resolve_name(_SET)([results[key] for key in keys], stored.members.labels)


def _result(stored: Contents, path: Location) -> Explanation:
    fields, kind, journal = unpacked(stored, path)
    manifest = fields["manifest"]
    if manifest.kind not in _RESULTS or kind not in (*SOLVERS, *_PARSED, JoinedEvidence.kind):
        raise ArchiveError(f"{str(path)!r} holds a newer kind of result. Upgrade apportion.")
    with explained(path):
        is_cited = manifest.kind == "prompt" and "per_sentence" in manifest.scale_parameters
        result_class = resolve_name(_CITED if is_cited else _RESULTS[manifest.kind])
        fields["subject"] = result_class._subject_from(
            fields["subject"], manifest, fields["values"]
        )
        result = result_class(**fields, evidence=_evidence(kind, journal))
        result._check_stored()
    return result


def _evidence(kind: str, journal: Journal) -> Evidence:
    if kind == JoinedEvidence.kind:
        return JoinedEvidence.from_journal(journal, _evidence)
    if kind in _PARSED:
        return resolve_name(_PARSED[kind])(journal)
    if kind not in SOLVERS:
        raise DamageError("a part of it has an unknown kind of evidence")
    return StoredEvaluations(journal, kind)
