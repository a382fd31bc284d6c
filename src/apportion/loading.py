"""Opening an archive as the kind of result that wrote it."""

from pkgutil import resolve_name

from apportion.errors import ArchiveError
from apportion.solving.archive import read
from apportion.solving.explanation import Explanation
from apportion.solving.method import Location

# A file picks from these by a key, and never names code itself.
_RESULTS = {
    "game": "apportion.solving.explanation:Explanation",
    "table": "apportion.tables.result:TableExplanation",
    "prompt": "apportion.prompts.result:PromptExplanation",
}
_EVIDENCE = {
    "plain": "apportion.solving.evidence:PlainEvidence",
    "averaged": "apportion.solving.averaged:AveragedEvidence",
    "drawn": "apportion.solving.drawn:DrawnEvidence",
    "linear": "apportion.tables.exact.linear:LinearEvidence.from_journal",
    "tree": "apportion.tables.trees.evidence:TreeEvidence.from_journal",
    "combination": "apportion.tables.combinations.evidence:CombinationEvidence.from_journal",
}


def load(path: Location) -> Explanation:
    """The result in an archive, ready to be reanalysed without its model."""
    manifest, numbers, evidence_kind, journal = read(path)
    if manifest.kind not in _RESULTS or evidence_kind not in _EVIDENCE:
        raise ArchiveError(f"{str(path)!r} holds a newer kind of result. Upgrade apportion.")
    evidence = resolve_name(_EVIDENCE[evidence_kind])(journal)
    return resolve_name(_RESULTS[manifest.kind])(**numbers, manifest=manifest, evidence=evidence)
