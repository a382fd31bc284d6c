"""How a column is left out: the interventional, conditional and causal games side by side."""

from dataclasses import replace

import numpy as np

from apportion.auditing.answer import AuditAnswer, Finding
from apportion.auditing.compare import Comparison
from apportion.auditing.contrast import contrast, describe_change, material
from apportion.auditing.study import Study
from apportion.auditing.wording import quoted
from apportion.formatting import format_number
from apportion.tables.absence import Interventional, Rule
from apportion.tables.conditional.rules import Causal, Conditional

QUESTION = "Do the reasons depend on how a column's contribution is measured?"
_MEANINGS = {
    "interventional": "takes its entry from background rows, whatever the other columns hold",
    "conditional": "draws an entry that fits the other columns, so related columns share credit",
    "causal": "draws an entry that follows from its causes, so a cause gets credit for its effects",
    "mean": "puts in the background's mean or commonest entry",
    "missing": "passes it to the model as missing",
    "path": "averages over the training rows that reached each node of a tree",
    "local": "takes its entry from the nearest background rows",
}


def answer(study: Study, conditional: Conditional, causal: Causal | None) -> AuditAnswer:
    own = study.game.absence.name
    same_rows = len(study.audited) == len(study.few)
    results = {own: study.reference if same_rows else study.explain(study.game, study.few)}
    rules: list[Rule | None] = [Interventional(), conditional, causal]
    for rule in rules:
        if rule is not None and rule.name != own:
            results[rule.name] = study.explain(replace(study.game, absence=rule), study.few)
    comparison, changes, _ = contrast(study, results)
    said = {
        line.result: f"With the {line.result} method, {describe_change(study, line)}."
        for _, line in changes.iterrows()
    }
    opening = (
        f"A contribution is what the score owes to knowing a column. To hide one, the audited "
        f"method, {own}, {_MEANINGS.get(own, 'follows your own rule')}."
    )
    findings = []
    if len(moved := material(changes)):
        evidence = [said[name] for name in moved.result]
        evidence.append(_largest_move(comparison, moved.result[moved.beyond_noise.idxmax()]))
        step = (
            f"Record why you use the {own} method. The interventional one says what the model "
            "reads, and the conditional one what each column reveals. They differ wherever columns "
            "are related."
        )
        title = "Another method of measuring contributions gives other reasons"
        findings.append(Finding("absence", "low", title, tuple(evidence), step))
    notes = [f"To hide a column, the {name} method {_MEANINGS[name]}." for name in changes.result]
    if "causal" not in results:
        notes.append("No causal order was given, so the causal method was not tried.")
    text = " ".join([opening, *said.values()])
    return AuditAnswer(
        QUESTION, text, tuple(findings), tuple(notes), {"changes": changes}, comparison
    ).resting_on(results.values())


def _largest_move(comparison: Comparison, name: str) -> str:
    ours, theirs = np.abs(comparison.values[[0, comparison.names.index(name)]]).mean(1)
    most = np.abs(theirs - ours).argmax()
    before, after = (format_number(x[most], 3, scale=ours.max()) for x in (ours, theirs))
    return (
        f"The mean size of the contribution moves most for {quoted(comparison.terms[most][0])}: "
        f"from {before} to {after} with the {name} method."
    )
