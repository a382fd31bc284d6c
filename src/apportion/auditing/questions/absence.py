"""How absent columns are filled: the interventional, conditional and causal games side by side."""

from dataclasses import replace

import numpy as np

from apportion.auditing.answer import Answer, caution_if, quoted
from apportion.auditing.compare import Comparison
from apportion.auditing.contrast import contrast, describe_change, matters
from apportion.auditing.study import Study
from apportion.tables.absence import Interventional, Rule
from apportion.tables.conditional.rules import Causal, Conditional

QUESTION = "How are absent columns filled, and does it matter?"
_MEANINGS = {
    "interventional": "taken from background rows, whatever the present ones hold",
    "conditional": "drawn to fit the present ones",
    "causal": "drawn as if the present ones had been set, along the causal order",
    "mean": "set to the background's mean or commonest value",
    "missing": "passed to the model as missing",
    "path": "averaged over the training rows that reached each node of a tree",
    "local": "taken from the nearest background rows",
}


def answer(study: Study, conditional: Conditional, causal: Causal | None) -> Answer:
    own = study.game.absence.name
    same_rows = len(study.audited) == len(study.few)
    results = {own: study.reference if same_rows else study.explain(study.game, study.few)}
    rules: list[Rule | None] = [Interventional(), conditional, causal]
    for rule in rules:
        if rule is not None and rule.name != own:
            results[rule.name] = study.explain(replace(study.game, absence=rule), study.few)
    comparison, changes = contrast(results, study.top)
    meaning = _MEANINGS.get(own, "filled by your own rule")
    sentences = [f"In the audited game, {own}, absent columns are {meaning}."]
    sentences += [
        f"In the {line.result} game, {describe_change(line, study.top)}."
        for _, line in changes.iterrows()
    ]
    if matters(changes):
        sentences.append(_largest_move(comparison, changes.result[changes.beyond_noise.idxmax()]))
    notes = [
        f"In the {name} game, absent columns are {_MEANINGS[name]}." for name in changes.result
    ]
    notes.append(
        "The error bars leave out the fit of the model that absent columns are drawn from."
    )
    if "causal" not in results:
        notes.append("No causal order was given, so the causal game was not played.")
    return Answer(
        QUESTION,
        caution_if(matters(changes)),
        " ".join(sentences),
        tuple(notes),
        {"changes": changes},
        comparison,
    )


def _largest_move(comparison: Comparison, name: str) -> str:
    ours, theirs = np.abs(comparison.values[[0, comparison.names.index(name)]]).mean(1)
    most = np.abs(theirs - ours).argmax()
    return (
        f"The mean size of the credit moves most for {quoted(comparison.terms[most][0])}: from "
        f"{ours[most]:.3g} to {theirs[most]:.3g} in the {name} game."
    )
