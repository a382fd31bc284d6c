"""Opening an archive as the kind of result that wrote it."""

from pkgutil import resolve_name

from apportion.core.archive import read
from apportion.core.explanation import Explanation
from apportion.core.method import Location
from apportion.errors import ArchiveError

# A file picks from these by a key, and never names code itself.
_RESULTS = {
    "game": "apportion.core.explanation:Explanation",
    "table": "apportion.tables.result:TableExplanation",
    "prompt": "apportion.prompts.result:PromptExplanation",
}
_EVIDENCE = {
    "plain": "apportion.core.evidence:PlainEvidence",
    "averaged": "apportion.core.averaged:AveragedEvidence",
    "drawn": "apportion.core.drawn:DrawnEvidence",
    "linear": "apportion.exact.evidence:AdditiveEvidence.from_journal",
    "tree": "apportion.exact.evidence:ParsedEvidence.from_journal",
    "combination": "apportion.exact.evidence:ParsedEvidence.from_journal",
}


def load(path: Location) -> Explanation:
    """The result in an archive, ready to be reanalysed without its model."""
    manifest, numbers, evidence_kind, journal = read(path)
    if manifest.kind not in _RESULTS or evidence_kind not in _EVIDENCE:
        raise ArchiveError(f"{str(path)!r} holds a newer kind of result. Upgrade apportion.")
    evidence = resolve_name(_EVIDENCE[evidence_kind])(journal)
    return resolve_name(_RESULTS[manifest.kind])(**numbers, manifest=manifest, evidence=evidence)
