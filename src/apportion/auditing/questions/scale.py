"""Which output is explained, and whether the reasons change on another scale."""

from collections.abc import Sequence
from dataclasses import replace

from apportion.auditing.answer import Answer, caution_if
from apportion.auditing.contrast import contrast, describe_change, matters
from apportion.auditing.study import Study
from apportion.errors import InputError
from apportion.tables.scales import ScaleOption, as_scale

QUESTION = "Which output is explained, and do the reasons change on another scale?"


def other_scales(study: Study, given: Sequence[ScaleOption] | None) -> dict[str, ScaleOption]:
    """The scales to compare with, by name: those given, or the usual ones that the model has."""
    model = study.adapted
    if given is not None and study.game.absence.needs_trees:
        raise InputError("The path game exists only on the raw scale. Leave scales out.")
    if given is None:
        usual = ["probability", "log-odds"] if model.classes and model.gives("probability") else []
        given = ["raw", *usual, *["prediction"] * (model.raw_name == "log-prediction"), "rank"]
    elif "loss" in given and study.game.scale != "loss":
        raise InputError('To compare with the loss, audit it: pass scale="loss" and y.')
    named = {_name(study, scale): scale for scale in given}
    named.pop(_name(study, study.game.scale), None)
    return named


def answer(study: Study, others: dict[str, ScaleOption]) -> Answer:
    own, outputs = _name(study, study.game.scale), study.reference.outputs
    kind = "class" if study.adapted.classes else "output"
    opening = f"The values explain the model's {own}" + (
        f" for {kind} {outputs[0]}." if outputs else "."
    )
    if study.game.absence.needs_trees:
        return Answer(QUESTION, "unanswered", f"{opening} The path game has no other scale.")
    if not others:
        return Answer(QUESTION, "unanswered", f"{opening} No other scale was named.")
    # One background for all, so that only the scale differs.
    background = study.small if study.game.visits_background else study.large
    results = {
        name: study.explain(replace(study.game, scale=scale), study.few, background)
        for name, scale in ({own: study.game.scale} | others).items()
    }
    comparison, changes = contrast(results, study.top)
    sentences = [
        f"On the {line.result} scale, {describe_change(line, study.top)}."
        for _, line in changes.iterrows()
    ]
    if (players := len(study.layout.players)) <= study.top and players > 1:
        sentences.append(f"But all {players} players fit among the top reasons: try a lower top.")
    note = "Each scale is a game of its own: these are not one set of values, rescaled."
    return Answer(
        QUESTION,
        caution_if(matters(changes)),
        " ".join([opening, *sentences]),
        (note,),
        {"changes": changes},
        comparison,
    )


def _name(study: Study, option: ScaleOption) -> str:
    scale = as_scale(option, study.adapted)
    if scale.name == "decision":
        return f"decision at {scale.parameters['threshold']:g}"
    return f"{scale.parameters['function']}(score)" if scale.name == "function" else scale.name
