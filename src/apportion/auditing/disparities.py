"""The gaps between protected groups, in a reviewer's words and graded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from apportion.auditing import gaps as measure
from apportion.auditing.answer import Finding, Severity
from apportion.auditing.study import Study
from apportion.auditing.wording import in_words, percent, quoted
from apportion.formatting import format_number
from apportion.game import Label
from apportion.tables.result import TableExplanation

# The four-fifths rule of thumb for a ratio of approval rates.
FOUR_FIFTHS = 0.8
# Cohen's medium and small effects: gaps in standard deviations of the score.
WIDE, NARROW = 0.5, 0.2
LEAST_PART = 0.1


class Disparities(NamedTuple):
    sentences: list[str]
    findings: list[Finding]
    tables: dict[str, pd.DataFrame]
    results: list[TableExplanation]


def disparities(study: Study, protected: Sequence[int]) -> Disparities:
    found, cohorts = Disparities([], [], {}, []), {}
    for position in protected:
        name, groups = study.layout.columns[position], measure.groups_of(study, position)
        if len(groups) < 2:
            found.sentences.append(
                f"No gap can be measured for {quoted(name)}: that takes two groups of "
                f"{measure.FEWEST_ROWS} rows."
            )
            continue
        cohorts[name] = groups
        if rest := len(study.rows) - sum(map(len, groups.values())):
            found.sentences.append(
                f"Groups of {quoted(name)} with under {measure.FEWEST_ROWS} rows are not compared "
                f"({rest:,} in all)."
            )
    if not cohorts:
        return found
    if study.cutoff is not None:
        found.tables["approvals"] = measure.approval_table(cohorts, ~study.refused)
    gaps = measure.gap_table(cohorts, study.row_scores)
    parts, gaps["explained"], result = measure.split_gaps(study, cohorts, gaps)
    split = parts.part.to_numpy().reshape(len(gaps), -1).sum(1)
    gaps["unsplit"] = np.round(gaps.gap - split, 12)
    gaps.attrs["question"] = result.statement()
    found.tables.update(gaps=gaps, gap_parts=parts)
    found.results.append(result)
    for name in cohorts:
        _report(study, name, found)
    return found


def _report(study: Study, name: Label, found: Disparities) -> None:
    """Add one column's sentences, and its finding if it has one."""
    own = {key: table[table.column.isin([name])] for key, table in found.tables.items()}
    clear = own["gaps"][own["gaps"].beyond_noise]
    evidence = [_gap(study, line, own["gap_parts"]) for _, line in clear.iterrows()]
    widest = np.abs(clear.effect_size.to_numpy()).max(initial=0)
    severity: Severity = "high" if widest >= WIDE else "medium" if widest >= NARROW else "low"
    title = f"Scores differ by {quoted(name)}"
    if study.cutoff is not None:
        rates = own["approvals"].sort_values("rate", ascending=False, kind="stable")
        found.sentences.append(_rates(name, rates))
        apart = own["approvals"][own["approvals"].beyond_noise]
        evidence[:0] = [_approval(line, rates) for _, line in apart.iterrows()]
        # What a gap does to decisions is known here, and outweighs its width.
        if len(apart):
            title = f"Approval rates differ by {quoted(name)}"
            severity = "high" if (apart.ratio < FOUR_FIFTHS).any() else "medium"
        elif severity == "high":
            severity = "medium"
    if clear.empty:
        found.sentences.append(f"No gap in mean score beyond chance was found for {quoted(name)}.")
    for against, lines in clear.groupby("against", sort=False):
        sides = [
            f"{'higher' if is_higher else 'lower'} for {in_words(groups, measure.MOST_GROUPS)}"
            for is_higher, groups in lines.group.groupby(lines.gap > 0)
        ]
        found.sentences.append(
            f"By {quoted(name)}, the mean score is {', and '.join(sides)} than for "
            f"{quoted(against)}."
        )
    if evidence:
        step = (
            "Check whether real outcomes differ as much between these groups. Justify the columns "
            "that carry the gap, or look for a model that predicts as well with a smaller one."
        )
        if study.cutoff is None:
            step += " If the score decides, audit with its cutoff to see the approval rates."
        found.findings.append(Finding("proxies", severity, title, tuple(evidence), step))


def _gap(study: Study, line: pd.Series, parts: pd.DataFrame) -> str:
    own = parts[(parts.group == line.group) & (parts.against == line.against)]
    main = own.player[(own.part / line.gap > LEAST_PART) & (own.part.abs() > 2 * own.stderr)][:3]
    size, error = (
        format_number(x, d, scale=line.gap) for x, d in ((abs(line.gap), 3), (line.stderr, 2))
    )
    return (
        f"{quoted(line.group)} ({line.rows:,} rows) has a mean {study.score_name} {size} "
        f"{'higher' if line.gap > 0 else 'lower'} than {quoted(line.against)} (standard error "
        f"{error}){f', mainly through {in_words(main)}' * bool(len(main))}."
    )


def _approval(line: pd.Series, rates: pd.DataFrame) -> str:
    favoured = rates.rate[rates.group == line.against].item()
    return (
        f"Of the {line.rows:,} {quoted(line.group)} rows, {percent(line.rate)} are approved, "
        f"against {percent(favoured)} for {quoted(line.against)}: a ratio of {line.ratio:.2f}"
        f"{', under four fifths' * bool(line.ratio < FOUR_FIFTHS)}."
    )


def _rates(name: Label, rates: pd.DataFrame) -> str:
    each = [f"{percent(r)} for {quoted(g)}" for g, r in zip(rates.group, rates.rate, strict=True)]
    text = f"By {quoted(name)}, the approval rate is {in_words(each, 10, str)}."
    if len(unsure := rates.group[(rates.ratio < FOUR_FIFTHS) & ~rates.beyond_noise]):
        text += (
            f" The rate of {in_words(unsure)} is under four fifths of that of "
            f"{quoted(rates.against.iloc[0])}, but the rows are too few to rule out chance."
        )
    return text
