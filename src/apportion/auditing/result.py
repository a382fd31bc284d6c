"""An audit's findings and answers: as text, as data and as a report."""

import json
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from apportion.auditing.answer import SEVERITIES, AuditAnswer, Finding
from apportion.auditing.wording import in_words
from apportion.core.method import Location
from apportion.core.printing import printable
from apportion.errors import InputError
from apportion.files import write_text
from apportion.game import Floats
from apportion.tables.reasons import Direction
from apportion.tables.result import TableExplanation

TOPICS = ("scale", "population", "absence", "grouping", "proxies", "purpose", "stability")
# Of findings that are equally grave, those about people come first, and those about method last.
_PRIORITY = ("proxies", "purpose", "stability", "grouping", "population", "scale", "absence")
REPORTS = (".html", ".htm", ".json")
WIDTH = 99


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `ap.audit` found. Print it, show it in a notebook, or save its report.

    Attributes
    ----------
    findings : tuple of Finding
        What a reviewer should act on, gravest first. Each has a `severity` ("high", "medium" or
        "low"), a `title`, sentences of `evidence`, a `next_step`, and the `topic` of its answer.
    scale, population, absence, grouping, proxies, purpose, stability : AuditAnswer
        The answers to the seven questions. Each has a `finding` in plain words, a `verdict`
        ("holds", "caution" or "unanswered"), a `severity`, `notes`, `tables` (a dict of data
        frames) and a `comparison`. `stability.tables["rows"]` holds each row's reasons.
    answers : dict
        The same seven, by name.
    explanation : TableExplanation
        The explanation under audit, of the rows that were covered.
    background_stderr : ndarray of shape (rows, players), or None
        Each value's standard error from the background's being a sample, if it can be measured.
    top, direction, cutoff
        As they were passed.
    scope : tuple of str
        Sentences that say what the score, a reason and a refusal are in this audit.
    sampling : tuple of str
        Sentences on what was left out to save time.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import apportion as ap
    >>> table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    >>> audit = ap.audit(lambda t: t.a + t.b, table[:5], background=table, sampler="gaussian")
    >>> audit.population.verdict, audit.population.findings[0].title
    ('caution', 'The background is small')
    >>> audit.to_frame().shape
    (7, 5)
    """

    scale: AuditAnswer
    population: AuditAnswer
    absence: AuditAnswer
    grouping: AuditAnswer
    proxies: AuditAnswer
    purpose: AuditAnswer
    stability: AuditAnswer
    explanation: TableExplanation = field(kw_only=True)
    background_stderr: Floats | None = field(kw_only=True)
    top: int = field(kw_only=True)
    direction: Direction | None = field(kw_only=True)
    cutoff: float | None = field(kw_only=True)
    scope: tuple[str, ...] = field(kw_only=True)
    sampling: tuple[str, ...] = field(kw_only=True)

    # What a reader needs before the findings.
    key: ClassVar[str] = (
        "High: resolve it before relying on the model or its reasons. Medium: look into it. Low: "
        "put it on record. A row's reasons are the columns that move its score most, against a "
        "reference population called the background."
    )

    @property
    def answers(self) -> dict[str, AuditAnswer]:
        """The seven answers, by name."""
        return {topic: getattr(self, topic) for topic in TOPICS}

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Every answer's findings, gravest first."""
        every = (finding for topic in _PRIORITY for finding in self.answers[topic].findings)
        return tuple(sorted(every, key=lambda finding: SEVERITIES.index(finding.severity)))

    @property
    def summary(self) -> str:
        """The number of findings of each severity, and of unanswered questions, in a sentence."""
        counts, total = Counter(finding.severity for finding in self.findings), len(self.findings)
        graded = in_words([f"{n} {severity}" for severity, n in counts.items()], spell=str)
        text = f"{total} finding{'s' * (total > 1)}: {graded}." if total else "No findings."
        if count := sum(not answer.answered for answer in self.answers.values()):
            text += f" {count} of the 7 questions {'is' if count == 1 else 'are'} unanswered."
        return text

    def to_frame(self) -> pd.DataFrame:
        """A line for each question.

        Returns
        -------
        DataFrame
            The columns are `topic`, `question`, `verdict`, `finding` and `severity`. For a line
            per finding, use `pd.DataFrame(audit.findings)`.
        """
        lines = [(t, a.question, a.verdict, a.finding, a.severity) for t, a in self.answers.items()]
        return pd.DataFrame(lines, columns=["topic", "question", "verdict", "finding", "severity"])

    def to_json(self) -> str:
        """The findings, the answers with their tables, and the manifest of every explanation."""
        data = {
            "question": self.explanation.statement(),
            "findings": list(map(asdict, self.findings)),
            "top": self.top,
            "direction": self.direction,
            "cutoff": self.cutoff,
            "scope": self.scope,
            "sampling": self.sampling,
            "answers": {topic: _as_data(answer) for topic, answer in self.answers.items()},
            "manifest": self.explanation.manifest.model_dump(),
        }
        return json.dumps(data, indent=2)

    def to_html(self) -> str:
        """The report: a whole page, with nothing to fetch."""
        from apportion.auditing.report import report

        return report(self)

    def save(self, path: Location) -> None:
        """Write the report or its data.

        Parameters
        ----------
        path : str or Path
            It ends in `.html` for the report, or in `.json` for the data.
        """
        file = Path(path)
        if file.suffix.lower() not in REPORTS:
            raise InputError(f"Cannot write {str(file)!r}. Give it the ending .html or .json.")
        write_text(self.to_json() if file.suffix.lower() == ".json" else self.to_html(), file)

    def _repr_html_(self) -> str:
        from apportion.plots.html import render

        return render("audit_summary.html", audit=self)

    def __repr__(self) -> str:
        blocks = [
            _wrapped(f"Audit of {self.explanation.manifest.model}. {self.summary} {self.key}")
        ]
        for finding in self.findings:
            lines = [_wrapped(finding.title, f"{finding.severity.upper():8}")]
            lines += [_wrapped(sentence, " " * 8 + "- ") for sentence in finding.evidence]
            blocks.append("\n".join([*lines, _wrapped(finding.next_step, " " * 8 + "Next: ")]))
        blocks.append("What was audited\n" + _wrapped(" ".join(self.scope + self.sampling), "   "))
        for number, answer in enumerate(self.answers.values(), 1):
            heading = f"{number}. {answer.question} [{answer.grade}]"
            blocks.append(f"{heading}\n{_wrapped(answer.finding, '   ')}")
        return "\n\n".join([*blocks, printable(self.explanation.statement())])


def _wrapped(text: str, lead: str = "") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_on_hyphens=False,
    )


def _as_data(answer: AuditAnswer) -> dict[str, Any]:
    results = answer.comparison.results if answer.comparison else {}
    return {
        "question": answer.question,
        "verdict": answer.verdict,
        "severity": answer.severity,
        "finding": answer.finding,
        "notes": answer.notes,
        "tables": {
            name: json.loads(
                table.to_json(
                    orient="records", double_precision=15, date_format="iso", default_handler=str
                )
            )
            for name, table in answer.tables.items()
        },
        "compared": {name: result.manifest.model_dump() for name, result in results.items()},
    }
