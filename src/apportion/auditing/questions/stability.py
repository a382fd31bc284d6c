"""Whether the reasons survive another background: another sample, or another population."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from apportion.auditing import noise
from apportion.auditing.answer import LEVEL, MATERIAL, AuditAnswer, Finding, Severity
from apportion.auditing.contrast import contrast, describe_change
from apportion.auditing.questions.population import OWN
from apportion.auditing.study import Study
from apportion.auditing.wording import percent, quoted, share_of_rows
from apportion.data.background import Background
from apportion.game import Floats
from apportion.tables.reasons import rank_reasons

QUESTION = "Would another background give the same reasons?"


class Stability(NamedTuple):
    answer: AuditAnswer
    stderr: Floats | None = None  # (rows, players), from the background's sample
    settled: float | None = None  # the share of rows


def answer(study: Study, backgrounds: Mapping[str, Background]) -> Stability:
    game, reference = study.game, study.reference
    if not game.takes_background:
        text = f"The {game.absence.name} method takes no background, so none can change it."
        tables = {"rows": row_table(study, None)}
        return Stability(AuditAnswer(QUESTION, text, tables=tables, answered=False))
    results, noises, sentences, findings = {}, {}, [], []
    for name, given in {OWN: study.background, **backgrounds}.items():
        background = study.affordable(game, given)
        results[name] = reference if name == OWN else study.explain(game, study.audited, background)
        if reason := noise.obstacle(study, background):
            called = "the background" if name == OWN else quoted(name)
            sentences.append(f"The sampling noise of {called} cannot be measured: {reason}.")
        else:
            noises[name] = noise.measure(study, background, results[name])

    own, settled, comparison = noises.get(OWN), None, None
    rows, counted, tables = row_table(study, own), study.notified[study.audited], {}
    # Reasons in one direction are meant to be sent, and then a doubtful one matters more.
    severity: Severity = "medium" if study.direction else "low"
    if own:
        firm = (rows.reasons_settled & rows.signs_settled)[counted]
        settled, tables["noise"] = float(firm.mean()), _by_player(study, own)
        sentences.insert(0, _describe_noise(study, own, firm))
        if settled < 1 - MATERIAL:
            findings.append(_unsettled(study, rows[counted][~firm], len(firm), severity))
    if backgrounds:
        errors = [
            np.hypot(result.total_stderr, noises[name].stderr if name in noises else 0)
            for name, result in results.items()
        ]
        comparison, changes, changed = contrast(
            study, results, errors=np.array(errors), counted=counted
        )
        tables["backgrounds"] = changes = _tested(changes, noises)
        rows["survives"] = ~changed
        said = pd.Series([_describe(study, line) for _, line in changes.iterrows()])
        sentences += said.tolist()
        if len(moved := said[(changes.changed > MATERIAL) & changes.different.fillna(True)]):
            title = "The reasons depend on the population that rows are compared with"
            step = "Decide which population is the fair comparison, record why, and always use it."
            findings.append(Finding("stability", severity, title, tuple(moved), step))
    else:
        sentences.append("No other population was named, so none was tried.")
    found = AuditAnswer(
        QUESTION,
        " ".join(sentences),
        tuple(findings),
        tables=tables | {"rows": rows},
        comparison=comparison,
        answered=bool(own or backgrounds),
    )
    return Stability(found.resting_on(results.values()), own.stderr if own else None, settled)


def row_table(study: Study, own: noise.BackgroundNoise | None) -> pd.DataFrame:
    """Each row's reasons. With the background's noise, also whether they are settled."""
    result = study.reference
    errors = result.total_stderr if own is None else noise.with_background(result, own)
    ranking = rank_reasons(result.values, errors, study.top, study.direction)
    rows, is_reason = np.arange(len(errors))[:, None], ranking.player >= 0
    values, names = result.values[rows, ranking.player], [*result.players, None]
    table = pd.DataFrame({"row": study.labels, "output": result.prediction})
    if study.cutoff is not None:
        table["refused"] = study.refused[study.audited]
    table["reasons"] = [
        {names[k]: value for k, value in zip(*pair, strict=True) if k >= 0}
        for pair in zip(ranking.player.tolist(), values.tolist(), strict=True)
    ]
    if own:
        has_rival = ranking.rival >= 0
        signed = np.abs(values) > noise.SETTLED * errors[rows, ranking.player]
        table["reasons_settled"] = ~has_rival.any(1)
        table["signs_settled"] = (signed | ~is_reason).all(1)
        # The weakest reason in doubt is the one that a rival would replace.
        doubted = is_reason & ~ranking.settled
        last = doubted.shape[1] - 1 - doubted[:, ::-1].argmax(1)
        for column, players in (("in_doubt", ranking.player), ("rival", ranking.rival)):
            chosen = np.where(doubted.any(1), players[rows[:, 0], last], -1)
            table[column] = pd.Series([names[k] for k in chosen], dtype=object)
    return table


def _unsettled(study: Study, rows: pd.DataFrame, total: int, severity: Severity) -> Finding:
    evidence = [
        f"In {share_of_rows(len(rows), total, study.row_kind)}, a reason is within the margin of "
        "error of a rival column, or of zero."
    ]
    if len(pairs := rows[["in_doubt", "rival"]].dropna().value_counts()):
        reason, rival = pairs.index[0]
        evidence.append(
            f"In {pairs.iloc[0]:,} of them, {quoted(rival)} could replace {quoted(reason)}."
        )
    step = "Use a larger background"
    if study.reference.has_error_bars:
        step += " and a tighter tolerance"
    if len(study.affordable(study.game, study.background).table) < len(study.background.table):
        evidence.append("The audit used only a sample of your background, which adds to this.")
        step = step.replace("a larger background", "more of the background")
    step += ". Where two reasons stay close, give both."
    return Finding(
        "stability", severity, "Some reasons are too close to call", tuple(evidence), step
    )


def _by_player(study: Study, own: noise.BackgroundNoise) -> pd.DataFrame:
    reference = study.reference
    columns = {
        "player": reference.players,
        "mean_size": np.abs(reference.values).mean(0),
        "background_stderr": own.stderr.mean(0),
        "estimator_stderr": reference.total_stderr.mean(0),
    }
    return pd.DataFrame(columns).sort_values("mean_size", ascending=False, ignore_index=True)


def _tested(changes: pd.DataFrame, noises: Mapping[str, noise.BackgroundNoise]) -> pd.DataFrame:
    ratio, chance = np.transpose(
        [
            noise.difference(noises[OWN], noises[name])
            if OWN in noises and name in noises
            else (np.nan, np.nan)
            for name in changes.result
        ]
    )
    different = pd.Series(chance < LEVEL / len(changes), dtype="boolean").mask(np.isnan(chance))
    return changes.assign(times_noise=ratio, p_value=chance, different=different)


def _describe_noise(study: Study, own: noise.BackgroundNoise, firm: pd.Series) -> str:
    share = np.linalg.norm(own.stderr) / (np.linalg.norm(study.reference.values) or 1)
    count = len(study.affordable(study.game, study.background).table)
    source = (
        "The background is a known population, with no sampling noise."
        if study.background.is_distribution
        else f"Another {count:,} rows of the same population would move the contributions by "
        f"about {percent(float(share))}."
    )
    settled = share_of_rows(int(firm.sum()), len(firm), study.row_kind)
    return f"{source} The reasons are settled, beyond the margin of error, in {settled}."


def _describe(study: Study, line: pd.Series) -> str:
    text = f"Against {quoted(line.result)}, {describe_change(study, line)}."
    if pd.isna(line.different):
        return text
    if line.different:
        return f"{text} The two backgrounds differ by more than chance."
    return f"{text} Two samples of one population can differ as much."
