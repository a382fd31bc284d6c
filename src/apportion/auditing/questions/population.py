"""Which population is the baseline: its size, weights and columns, beside the others'."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from apportion.auditing.answer import AuditAnswer, Finding
from apportion.auditing.association import bands_of, entry_name
from apportion.auditing.populations import effective_size
from apportion.auditing.study import Study
from apportion.auditing.wording import in_words
from apportion.data.background import Background
from apportion.data.columns import Column
from apportion.formatting import format_number
from apportion.game import Floats

QUESTION = "Which population is each row compared with?"
OWN, ROWS = "background", "rows passed"
FEW_ROWS = 100
# A column has shifted if this share of its rows would have to change band, beyond chance.
SHIFT, BANDS = 0.2, 8


def answer(study: Study, backgrounds: Mapping[str, Background]) -> AuditAnswer:
    given = {OWN: study.background, **backgrounds}
    aligned = {name: study.aligned(background) for name, background in given.items()}
    aligned[ROWS] = Background(study.rows)
    own = aligned[OWN]
    populations = pd.DataFrame([_line(study, *pair) for pair in aligned.items()])
    pairs = zip(own.table.columns, own.table.matrix.T, strict=True)
    columns = pd.DataFrame([_summary(*pair, own.weights) for pair in pairs]).dropna(
        axis=1, how="all"
    )
    columns.insert(0, "column", pd.Series(study.layout.columns, dtype=object))
    shifts = {name: _shifts(own, other) for name, other in aligned.items() if name != OWN}
    by_column = pd.concat([columns[["column"]], pd.DataFrame(shifts)], axis=1)
    tables = {"populations": populations, "columns": columns, "shifts": by_column}
    if not study.game.takes_background:
        text = (
            f"The {study.game.absence.name} method has no background, so rows are compared with no "
            "population that can be shown. The background passed serves only the other methods."
        )
        step = "To say whom a row is compared with, explain against a background."
        finding = Finding("population", "low", "No population is on record", (text,), step)
        return AuditAnswer(QUESTION, text, (finding,), tables=tables)

    size, means = effective_size(own.weights), populations.mean_output.to_numpy()
    described = f"a known {own!r}" if own.is_distribution else repr(own)
    if np.ptp(own.weights):
        described += f" (worth {size:,.0f} of equal weight)"
    ours, theirs = (format_number(x, scale=np.abs(study.row_scores).max()) for x in means[[0, -1]])
    sentences = [
        f"The background is {described}, with a mean {study.score_name} of {ours}, against "
        f"{theirs} for the rows passed."
    ]
    if (used := len(study.affordable(study.game, study.background).table)) < len(own.table):
        sentences.append(f"The audited explanation uses a random {used:,} of its rows.")
    findings = []
    if round(size) < FEW_ROWS:
        sentences.append(f"Under {FEW_ROWS} rows describe a population only roughly.")
        evidence = (f"It is {described}.", sentences[-1])
        step = "Explain against more rows of the same population: a thousand or more, if you can."
        findings.append(Finding("population", "medium", "The background is small", evidence, step))
    chance = np.sqrt(BANDS * (1 / size + 1 / len(study.rows))) / 2
    if shifted := columns.column[shifts[ROWS] > SHIFT + chance].tolist():
        sentences.append(f"The rows differ markedly from the background in {in_words(shifted)}.")
        title = "The rows come from another population than the background"
        step = "Confirm that this is the comparison that you mean, or renew the background."
        findings.append(Finding("population", "medium", title, (sentences[-1],), step))
    return AuditAnswer(QUESTION, " ".join(sentences), tuple(findings), tables=tables)


def _line(study: Study, name: str, population: Background) -> dict[str, object]:
    scores = study.scores(population.table)
    mean = population.weights @ scores
    return {
        "population": name,
        "rows": len(population.table),
        "effective_rows": round(effective_size(population.weights)),
        "largest_weight": population.weights.max(),
        "mean_output": mean if abs(mean) > 1e-12 * np.abs(scores).max() else 0.0,
    }


def _summary(column: Column, values: Floats, weights: Floats) -> dict[str, object]:
    line: dict[str, object] = dict.fromkeys(("mean", "sd", "commonest", "share"), np.nan)
    line["missing"] = weights[np.isnan(values)].sum()
    known = np.isfinite(values) & (weights > 0)
    values, weights = values[known], weights[known]
    if not known.any():
        return line
    if column.is_category:
        shares = np.bincount(values.astype(np.intp), weights)
        return line | {"commonest": entry_name(column, int(shares.argmax())), "share": shares.max()}
    mean = np.average(values, weights=weights)
    return line | {"mean": mean, "sd": np.sqrt(np.average((values - mean) ** 2, weights=weights))}


def _shifts(own: Background, other: Background) -> Floats:
    """For each column, the total variation distance between the two populations' bands."""
    theirs = other.table.coded_like(own.table)
    signed = np.append(own.weights, -other.weights)
    pairs = zip(theirs.columns, np.vstack([own.table.matrix, theirs.matrix]).T, strict=True)
    gaps = (np.bincount(bands_of(*pair, BANDS).codes, signed) for pair in pairs)
    return np.array([np.abs(gap).sum() / 2 for gap in gaps])
