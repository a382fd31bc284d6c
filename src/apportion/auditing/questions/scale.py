"""Which score is explained, and whether the reasons change on another scale."""

from collections.abc import Sequence
from dataclasses import replace

from apportion.auditing.answer import AuditAnswer, Finding
from apportion.auditing.contrast import contrast, describe_change, material
from apportion.auditing.scope import output_words
from apportion.auditing.study import Study
from apportion.errors import InputError, argument
from apportion.tables.scales import ScaleOption, as_scale

QUESTION = "Which score is explained, and do the reasons change on another scale?"


def other_scales(study: Study, given: Sequence[ScaleOption] | None) -> dict[str, ScaleOption]:
    """The scales to compare with, by name: those given, or the usual ones that the model has."""
    model = study.adapted
    if given is not None and study.game.absence.needs_trees:
        raise InputError(f"The path rule has only the raw scale. Leave {argument('scales')} out.")
    if given is None:
        usual = ["probability", "log-odds"] if model.classes and model.gives("probability") else []
        given = ["raw", *usual, *["prediction"] * (model.raw_name == "log-prediction"), "rank"]
    elif "loss" in given and study.game.scale != "loss":
        raise InputError(
            f"To compare with the loss, audit it: pass {argument('scale', 'loss')} and "
            f"{argument('y', python='y')}."
        )
    named = {_name(study, scale): scale for scale in given}
    named.pop(_name(study, study.game.scale), None)
    return named


def answer(study: Study, others: dict[str, ScaleOption]) -> AuditAnswer:
    own = _name(study, study.game.scale)
    opening = f"The contributions explain the model's {own}{output_words(study)}."
    findings = _doubts(study)
    if study.game.absence.needs_trees or not others:
        reason = "The path method has no other scale." if others else "No other scale was named."
        return AuditAnswer(QUESTION, f"{opening} {reason}", tuple(findings), answered=False)
    # One background for all, so that only the scale differs.
    background = study.small if study.game.visits_background else study.large
    results = {
        name: study.explain(replace(study.game, scale=scale), study.few, background)
        for name, scale in ({own: study.game.scale} | others).items()
    }
    comparison, changes, _ = contrast(study, results, orient=True)
    said = {
        line.result: f"On the {line.result} scale, {describe_change(study, line)}."
        for _, line in changes.iterrows()
    }
    sentences = [opening, *said.values()]
    if (players := len(study.layout.players)) <= study.top and players > 1:
        sentences.append(f"But all {players} columns fit among the reasons: try a lower top.")
    if evidence := tuple(said[name] for name in material(changes).result):
        step = f"Record why you explain the {own}, and use that one scale for every row."
        findings.append(
            Finding("scale", "low", "Another scale gives other reasons", evidence, step)
        )
    note = "Each scale is explained afresh: these are not one set of contributions, rescaled."
    return AuditAnswer(
        QUESTION, " ".join(sentences), tuple(findings), (note,), {"changes": changes}, comparison
    ).resting_on(results.values())


def _doubts(study: Study) -> list[Finding]:
    """Of the audited explanation itself, and of the cutoff."""
    findings, reference = [], study.reference
    if warnings := reference.manifest.warnings:
        step = "Remove the cause, and audit again. The notes on the explanation say more."
        evidence = tuple(f"Warning: {warning}." for warning in warnings)
        findings.append(
            Finding("scale", "high", "The explanation carries a warning", evidence, step)
        )
    if not reference.converged:
        title = "The explanation did not reach its tolerance"
        evidence = (f"Some rows' contributions may be off by more than {study.tolerance:.0%}.",)
        step = (
            "Rely only on the reasons that are marked as settled, or explain with a larger budget."
        )
        findings.append(Finding("scale", "medium", title, evidence, step))
    if study.cutoff is not None and len(study.rows) > 1 and len(set(study.refused.tolist())) == 1:
        title = f"The cutoff {'refuses' if study.refused[0] else 'approves'} every row"
        evidence = (f"It is compared with the {study.cutoff_score}.",)
        step = "Check the cutoff. To compare approval rates, pass approved and refused rows alike."
        findings.append(Finding("scale", "low", title, evidence, step))
    return findings


def _name(study: Study, option: ScaleOption) -> str:
    scale = as_scale(option, study.adapted)
    if scale.name == "decision":
        return f"decision at {scale.parameters['threshold']:g}"
    return f"{scale.parameters['function']}(score)" if scale.name == "function" else scale.name
