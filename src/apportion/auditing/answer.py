"""What the audit reports: an answer to each question, and the findings that it leads to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self, get_args

import pandas as pd

from apportion.auditing.compare import Comparison
from apportion.core.explanation import Explanation
from apportion.core.printing import printable

Severity = Literal["high", "medium", "low"]
SEVERITIES = get_args(Severity)
# A choice matters where it changes the reasons of more than this share of the rows.
MATERIAL = 0.1
# The chance of any false alarm in a family of tests, where there is nothing to find.
LEVEL = 0.01


@dataclass(frozen=True)
class Finding:
    """Something that a reviewer should act on.

    Attributes
    ----------
    topic : str
        The member of the `Audit` that holds the tables behind it.
    severity : {"high", "medium", "low"}
        High: resolve it before relying on the model or its reasons. Medium: look into it.
        Low: put it on record.
    title : str
        What was found.
    evidence : tuple of str
        Sentences with the figures.
    next_step : str
        What to do about it.
    """

    topic: str
    severity: Severity
    title: str
    evidence: tuple[str, ...]
    next_step: str


@dataclass(frozen=True, eq=False, repr=False)
class AuditAnswer:
    """The answer to one of the audit's seven questions.

    Attributes
    ----------
    question, finding : str
        The question, and its answer in plain words.
    findings : tuple of Finding
        What a reviewer should act on, if anything.
    notes : tuple of str
        Its limits.
    tables : dict of str to DataFrame
        The figures behind it.
    comparison : Comparison or None
        The explanations that it sets side by side.
    answered : bool
        False if the question could not be put to the test. `finding` then says why.
    """

    question: str
    finding: str
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    comparison: Comparison | None = None
    answered: bool = True

    @property
    def verdict(self) -> Literal["holds", "caution", "unanswered"]:
        """It is "caution" if there are findings, and otherwise "holds" or "unanswered"."""
        return "caution" if self.findings else "holds" if self.answered else "unanswered"

    @property
    def severity(self) -> Severity | None:
        """That of the gravest finding, if there is one."""
        return min((f.severity for f in self.findings), key=SEVERITIES.index, default=None)

    @property
    def grade(self) -> str:
        """The severity or the verdict, as it is shown."""
        return self.severity or ("no finding" if self.answered else "unanswered")

    def resting_on(self, results: Iterable[Explanation]) -> Self:
        """The answer and its findings, each saying so if one of `results` is in doubt."""
        doubts = []
        for result in results:
            if not result.converged:
                doubts.append("This rests in part on estimates that did not reach the tolerance.")
            doubts += [
                f"This rests on a result with a warning: {w}." for w in result.manifest.warnings
            ]
        said = tuple(dict.fromkeys(doubts))
        findings = tuple(replace(f, evidence=f.evidence + said) for f in self.findings)
        return replace(self, finding=" ".join([self.finding, *said]), findings=findings)

    def __repr__(self) -> str:
        return printable(f"{self.question} [{self.grade}] {self.finding}")
