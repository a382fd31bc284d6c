"""Whether the conclusion survives another background: another sample, or another population."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from apportion.auditing import noise
from apportion.auditing.answer import MATERIAL, Answer, caution_if, quoted, share_of_rows
from apportion.auditing.compare import Comparison, top_reasons
from apportion.auditing.contrast import contrast, describe_change, top_words
from apportion.auditing.questions.population import OWN
from apportion.auditing.study import Study
from apportion.data.background import Background
from apportion.game import Floats

QUESTION = "Does the conclusion survive another background?"
# The chance of calling any of the named backgrounds different, where none is.
LEVEL = 0.01


class Stability(NamedTuple):
    answer: Answer
    stderr: Floats | None = None  # (rows, players), from the background's sample
    settled: float | None = None  # the share of rows


def answer(study: Study, backgrounds: Mapping[str, Background]) -> Stability:
    game, reference = study.game, study.reference
    if not game.takes_background:
        finding = f"The {game.absence.name} game takes no background, so none can change it."
        return Stability(Answer(QUESTION, "unanswered", finding))
    results, noises, sentences = {}, {}, []
    for name, given in {OWN: study.background, **backgrounds}.items():
        background = study.affordable(game, given)
        results[name] = (
            reference if name == OWN else study.explain(study.game, study.audited, background)
        )
        if reason := noise.obstacle(study, background):
            called = "the background" if name == OWN else quoted(name)
            sentences.append(f"The sampling noise of {called} cannot be measured: {reason}.")
        else:
            noises[name] = noise.measure(study, background, results[name])

    rows, tables = _reasons(study), {}
    own, settled, comparison, doubtful = noises.get(OWN), None, None, False
    if own:
        rows["reasons_settled"], rows["signs_settled"] = noise.settled(reference, own, study.top)
        firm = rows.reasons_settled & rows.signs_settled
        settled, doubtful = float(firm.mean()), firm.mean() < 1 - MATERIAL
        sentences.insert(0, _describe_noise(study, own, int(firm.sum())))
        tables["noise"] = _by_player(study, own)
    if backgrounds:
        errors = [
            np.hypot(result.stderr, noises[name].stderr if name in noises else 0)
            for name, result in results.items()
        ]
        comparison, changes = contrast(results, study.top, np.array(errors))
        tables["backgrounds"] = changes = _tested(changes, noises)
        sentences += [_describe(line, study.top) for _, line in changes.iterrows()]
        moved = changes[["changed", "flipped"]].max(axis=1) > MATERIAL
        doubtful |= (moved & changes.different.fillna(True)).any()
        rows["survives"] = _survives(comparison, study.top)
    else:
        sentences.append("No other population was named, so none was tried.")
    verdict = caution_if(doubtful) if own or backgrounds else "unanswered"
    found = Answer(QUESTION, verdict, " ".join(sentences), (), tables | {"rows": rows}, comparison)
    return Stability(found, own.stderr if own else None, settled)


def _reasons(study: Study) -> pd.DataFrame:
    reference, lines = study.reference, []
    for values, chosen in zip(
        reference.values, top_reasons(reference.values, study.top), strict=True
    ):
        order = np.argsort(-np.abs(values), kind="stable")[: chosen.sum()]
        lines.append({reference.players[player]: float(values[player]) for player in order})
    return pd.DataFrame({"row": study.labels, "output": reference.prediction, "reasons": lines})


def _by_player(study: Study, own: noise.Noise) -> pd.DataFrame:
    reference = study.reference
    columns = {
        "player": reference.players,
        "mean_size": np.abs(reference.values).mean(0),
        "background_stderr": own.stderr.mean(0),
        "estimator_stderr": reference.stderr.mean(0),
    }
    return pd.DataFrame(columns).sort_values("mean_size", ascending=False, ignore_index=True)


def _tested(changes: pd.DataFrame, noises: Mapping[str, noise.Noise]) -> pd.DataFrame:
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


def _survives(comparison: Comparison, top: int) -> np.ndarray:
    moved = [comparison.changed(n, top) | comparison.flipped(n, top) for n in comparison.names[1:]]
    return ~np.any(moved, axis=0)


def _describe_noise(study: Study, own: noise.Noise, firm: int) -> str:
    values = study.reference.values
    share = np.linalg.norm(own.stderr) / (np.linalg.norm(values) or 1)
    count = len(study.affordable(study.game, study.background).table)
    source = (
        "The background is a known population, with no sampling noise,"
        if study.background.is_distribution
        else f"The luck of drawing {count:,} background rows moves the values by {share:.1%},"
    )
    return (
        f"{source} and {top_words(study.top)} and their signs are settled in "
        f"{share_of_rows(firm, len(values))}."
    )


def _describe(line: pd.Series, top: int) -> str:
    text = f"Against {quoted(line.result)}, {describe_change(line, top)}"
    if pd.isna(line.different):
        return f"{text}."
    if line.different:
        return f"{text}. The values really differ, beyond the noise of the two samples."
    return f"{text}. Two samples of one population can differ as much."
