"""Whether dependent columns are grouped, and what changes when they are."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage

from apportion.auditing.answer import LEVEL, MATERIAL, AuditAnswer, Finding
from apportion.auditing.association import Associations
from apportion.auditing.compare import Comparison, top_reasons
from apportion.auditing.study import Study
from apportion.auditing.wording import in_words, share_of_rows
from apportion.game import Flags, Ints, Label
from apportion.plots.view import REACH
from apportion.tables.reasons import strength_of
from apportion.tables.result import TableExplanation

QUESTION = "Do related columns hide a reason by sharing it?"
# Columns cluster where their mean association is this strong, and too strong for chance.
STRONG = 0.6
FEWEST_ROWS, SHOWN_PAIRS = 30, 10


def answer(study: Study, links: Associations, used: Flags) -> AuditAnswer:
    layout, count = study.layout, np.count_nonzero(study.population.weights)
    if count < FEWEST_ROWS:
        finding = f"Dependence takes {FEWEST_ROWS} background rows to measure, not {count}."
        return AuditAnswer(QUESTION, finding, answered=False)
    columns = np.flatnonzero(used)
    clusters = _clusters(links, columns)
    tables = {"pairs": _strongest_pairs(links, columns, layout.columns)}
    found = {_name(study, members): [layout.columns[c] for c in members] for members in clusters}
    split = [
        name
        for name, members in zip(found, clusters, strict=True)
        if len(set(layout.owner[members])) > 1
    ]
    if not found:
        finding = f"No columns that the model uses have an association of {STRONG} or more."
    elif not split:
        finding = f"Your groups hold each cluster of related columns: {in_words(found, spell=str)}."
    else:
        finding = f"Related columns are explained one by one: {in_words(split, 3, str)}."
    if not (found or layout.groups):
        return AuditAnswer(QUESTION, finding, tables=tables)

    results = {"your groups" if layout.groups else "separate": study.reference}
    background = study.affordable(study.game, study.background)
    for name, groups in (("separate", None), ("grouped", found)):
        if name not in results and (groups is None or split):
            game = replace(study.game, groups=groups)
            results[name] = study.explain(game, study.audited, background)
    grouped = results.get("grouped", study.reference)
    tables["groups"], hidden = _against_members(study, grouped, results["separate"])
    findings = []
    if split:
        text = (
            f"In {share_of_rows(int(hidden.sum()), len(hidden), study.row_kind)}, a cluster "
            "outweighs one of the reasons although none of its columns is a reason."
        )
        finding += f" {text}"
        if hidden.mean() > MATERIAL:
            lines = tables["groups"].sort_values("reason_only_together", ascending=False)
            evidence = (text, f"Most often it is {in_words(lines['columns'].iloc[0])}.")
            title = "Related columns hide a reason by sharing it"
            step = "Explain these columns as one group, under a name that a reader understands."
            findings.append(Finding("grouping", "medium", title, evidence, step))
    notes = (
        "A group is explained as one column, so its contribution need not be its columns' sum.",
        "Separating related columns makes the model score combinations that may never occur.",
    )
    return AuditAnswer(
        QUESTION, finding, tuple(findings), notes, tables, Comparison(results)
    ).resting_on(results.values())


def _clusters(links: Associations, columns: Ints) -> list[Ints]:
    if len(columns) < 2:
        return []
    first, second = columns[np.array(np.triu_indices(len(columns), 1))]
    strength = links.strength[first, second] * (links.chance[first, second] < LEVEL / len(first))
    labels = fcluster(linkage(1 - strength, "average"), 1 - STRONG, "distance")
    clusters = (columns[labels == label] for label in dict.fromkeys(labels))
    return [members for members in clusters if len(members) > 1]


def _name(study: Study, members: Ints) -> str:
    names = [str(study.layout.columns[column]) for column in members]
    name = " + ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"])
    return f"[{name}]"


def _strongest_pairs(links: Associations, columns: Ints, names: tuple[Label, ...]) -> pd.DataFrame:
    first, second = columns[np.array(np.triu_indices(len(columns), 1))]
    order = np.argsort(-links.strength[first, second], kind="stable")[:SHOWN_PAIRS]
    pairs = zip(first[order], second[order], strict=True)
    lines = [(names[a], names[b], links.strength[a, b]) for a, b in pairs]
    return pd.DataFrame(lines, columns=["column", "partner", "association"])


def _against_members(
    study: Study, grouped: TableExplanation, separate: TableExplanation
) -> tuple[pd.DataFrame, Flags]:
    """A line for each group, and the rows in which some group would be a reason but no member is.

    A group must beat the weakest of the separate reasons. Its rank among the groups would not do,
    since merging other columns frees places.
    """
    counted = study.notified[study.audited]
    ours, theirs = (strength_of(r.values, study.direction) for r in (grouped, separate))
    reasons, rows = top_reasons(separate.values, study.top, study.direction), np.arange(len(ours))
    weakest = np.where(reasons, theirs, np.inf).argmin(1)
    lead = ours - theirs[rows, weakest, None].clip(0)
    noise = REACH * np.hypot(grouped.total_stderr, separate.total_stderr[rows, weakest, None])
    beats = lead > noise + 1e-9 * np.abs(ours).max()
    lines, hidden = [], np.zeros(counted.sum(), dtype=bool)
    for name, columns in grouped.manifest.details["groups"].items():
        group = list(map(str, grouped.players)).index(name)
        members = [separate.players.index(column) for column in columns]
        only_together = (beats[:, group] & ~reasons[:, members].any(1))[counted]
        hidden |= only_together
        lines.append(
            {
                "group": name,
                "columns": tuple(columns),
                "grouped": np.abs(grouped.values[:, group]).mean(),
                "summed": np.abs(separate.values[:, members].sum(1)).mean(),
                "largest_member": np.abs(separate.values[:, members]).mean(0).max(),
                "reason_only_together": only_together.mean(),
            }
        )
    return pd.DataFrame(lines), hidden
