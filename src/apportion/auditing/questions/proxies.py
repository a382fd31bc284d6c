"""Whether protected groups are scored differently, and which columns stand in for others."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from apportion.auditing.answer import LEVEL, AuditAnswer, Finding, Severity
from apportion.auditing.association import Associations
from apportion.auditing.credit import (
    FEWEST_ROWS,
    PROBED_ROWS,
    channel_table,
    credit_table,
    tested_rows,
)
from apportion.auditing.disparities import disparities
from apportion.auditing.study import Study
from apportion.auditing.wording import in_words, percent, quoted
from apportion.data.table import Table
from apportion.game import Flags, Ints

QUESTION = "Do protected groups score differently, and do any columns act as proxies?"
# A proxy carries this share of the difference. It is weak under this association.
LEAST_SHARE, CLOSE = 0.1, 0.4
# A column that accounts for less of the score's variance than this matters little.
SLIGHT = 0.01
# The channels of so many columns are traced, or of all the protected ones if they are more.
MOST_TRACED = 10

Tables = Mapping[str, pd.DataFrame]


def answer(study: Study, links: Associations, used: Flags, protected: Sequence[int]) -> AuditAnswer:
    table, gaps = tested_rows(study), disparities(study, protected)
    columns = np.union1d(np.flatnonzero(~used), protected).astype(np.intp)
    tables, results, notes = dict(gaps.tables), list(gaps.results), []
    shares: dict[int, float] = {}  # of the score's variance, for the columns that it varies with
    if obstacle := _obstacle(used, columns, table):
        remarks = [obstacle]
    else:
        credit = credit_table(study, table, columns).set_index(columns)
        shares = credit.share[credit.proxy].sort_values(ascending=False).to_dict()
        if not used.all():
            tables["credit"] = credit[~used[columns]].reset_index(drop=True)
        remarks = _describe_cleared(study, links, used, columns[~used[columns] & ~credit.proxy])
        notes.append(
            f"Proxies are tested on {len(table):,} rows. A proxy shows that the score depends on a "
            "column statistically, not that the dependence is unjustified."
        )
    if traced := [c for rank, c in enumerate(shares) if rank < MOST_TRACED or c in protected]:
        tables["channels"], result = channel_table(study, links, table, np.array(traced))
        results.append(result)
        notes.append(f"Which columns act as proxies is measured on {len(result.values):,} rows.")
    if idle := [study.layout.columns[c] for c in np.flatnonzero(~used & study.layout.read)]:
        notes.append(
            f"The model receives {in_words(idle)}, but no replacement of these moved its output "
            f"on up to {2 * PROBED_ROWS:,} rows, so they count as unused."
        )
    if gaps.tables:
        notes.append("A gap between groups is not by itself unfair: real outcomes may differ too.")

    direct = [_direct_use(study, column, tables) for column in protected if used[column]]
    found = {c: _proxies_for(study, c, share, tables) for c, share in shares.items() if not used[c]}
    watched = [finding for column, finding in found.items() if column in protected]
    others = _unprotected(study, {c: f for c, f in found.items() if c not in protected})
    sentences = [f"{finding.title}." for finding in direct + watched]
    sentences += [sentence for finding in others for sentence in finding.evidence]
    return AuditAnswer(
        QUESTION,
        " ".join(sentences + remarks + gaps.sentences),
        (*direct, *gaps.findings, *watched, *others),
        tuple(notes),
        tables,
        answered=bool(not obstacle or gaps.tables or direct),
    ).resting_on(results)


def _obstacle(used: Flags, columns: Ints, table: Table) -> str | None:
    if not used.any():
        return "No column moves the model's output, so none acts as a proxy."
    if not len(columns):
        return (
            "The model uses every column that was passed, and none was named protected. Add the "
            "protected columns to the rows and the background, and name them."
        )
    if len(table) < FEWEST_ROWS:
        return f"A proxy takes {FEWEST_ROWS} rows to find, not {len(table)}."
    return None


def _unprotected(study: Study, found: Mapping[int, Finding]) -> list[Finding]:
    """One finding for all the columns that have proxies and were not named protected."""
    said = [f"{finding.title}." for finding in found.values()][:3]
    if rest := [study.layout.columns[column] for column in found][3:]:
        said.append(f"The score varies with {in_words(rest)} too.")
    title = "The score varies with columns that the model does not use"
    step = "If one of them is protected or may not be used, name it as protected and audit again."
    return [Finding("proxies", "low", title, tuple(said), step)] if said else []


def _carriers(study: Study, column: int, tables: Tables) -> pd.DataFrame:
    """The other players that carry much of a column's effect, beyond chance."""
    if (channels := tables.get("channels")) is None:
        return pd.DataFrame(columns=["through", "share", "association"])
    layout = study.layout
    own = channels[channels.column.isin([layout.columns[column]])]
    other = ~own.through.isin([layout.players[layout.owner[column]]])
    return own[other & (own.share >= LEAST_SHARE) & (own.p_value <= LEVEL)]


def _act_as(carriers: pd.DataFrame, weak: bool = False) -> str:
    kind = "weak " * weak
    verb = f"acts as a {kind}proxy" if len(carriers) == 1 else f"act as {kind}proxies"
    return f"{in_words(carriers.through)} {verb}"


def _direct_use(study: Study, column: int, tables: Tables) -> Finding:
    name, carriers = quoted(study.layout.columns[column]), _carriers(study, column, tables)
    evidence = [f"Changing {name} alone can change a row's score."]
    if len(close := carriers[carriers.association >= CLOSE]):
        evidence.append(f"Removing it would not be enough, as {_act_as(close)} for it.")
    step = f"Confirm that the law and your policy allow this use, or train again without {name}."
    return Finding(
        "proxies", "high", f"The model uses the protected column {name}", tuple(evidence), step
    )


def _proxies_for(study: Study, column: int, share: float, tables: Tables) -> Finding:
    name, carriers = quoted(study.layout.columns[column]), _carriers(study, column, tables)
    close = carriers[carriers.association >= CLOSE]
    named = close if len(close) else carriers[:3]
    title = f"The model's columns together act as a proxy for {name}"
    if len(named):
        title = f"{_act_as(named, weak=close.empty)} for {name}"
    evidence = [
        f"The model does not use {name}, yet {name} accounts for {percent(share)} of the "
        "variance of the score, which is beyond chance."
    ]
    evidence += [
        f"{quoted(line.through)} carries {percent(line.share)} of that, and its association with "
        f"{name} is {line.association:.2f} (0 is none, 1 a copy)."
        for _, line in named.iterrows()
    ]
    strong = int(len(close) > 0) + int(share >= SLIGHT)
    severities: tuple[Severity, ...] = ("low", "medium", "high")
    step = (
        "Record why the model needs these columns. Train it without them, and compare its accuracy "
        "and the gaps between the groups."
    )
    return Finding("proxies", severities[strong], title, tuple(evidence), step)


def _describe_cleared(study: Study, links: Associations, used: Flags, cleared: Ints) -> list[str]:
    """Of the unused columns with which the mean score does not vary."""
    if not len(cleared):
        return []
    names, level = np.array(study.layout.columns, dtype=object), LEVEL / used.sum() / len(cleared)
    ties = ((links.strength >= CLOSE) & (links.chance < level))[cleared] & used
    sentences = [f"No proxy was found for {in_words(names[cleared])}."]
    if ties.any():
        sentences.append(
            f"The model does use {in_words(names[ties.any(0)])}, closely tied to "
            f"{in_words(names[cleared][ties.any(1)])}, but the tie does not move the mean score."
        )
    return sentences
