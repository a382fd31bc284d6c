"""Playing a prompt game: its question, its archive and its result."""

from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

from apportion.errors import ArchiveError
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.ledger import stored_evaluations
from apportion.game import Label
from apportion.prompts.backend import Answer, Identity, Task
from apportion.prompts.game import (
    USAGE,
    PromptGame,
    Rules,
    answer_entry,
    describe_value,
    output_labels,
    stored_answer,
    stored_usage,
)
from apportion.prompts.media.subject import subject_of
from apportion.solving.archive import recording
from apportion.solving.evidence import PlainEvidence
from apportion.solving.explanation import Explanation
from apportion.solving.manifest import Question, fingerprint, library_versions
from apportion.solving.method import Method
from apportion.solving.plain import Plan, plan_game

Result = TypeVar("Result", bound=Explanation)


def plan_prompt(labels: tuple[Label, ...], method: Method, repeats: int = 0) -> Plan:
    return plan_game(labels, method, max(256, 4 * len(labels)), repeats)


def play(
    kind: type[Result],
    rules: Rules,
    method: Method,
    response: str | None,
    answer: Answer | None = None,
    notes: tuple[str, ...] = (),
) -> Result:
    """Explain `answer`; by default the archive's, or else the backend's for `response`."""
    backend, conversation, labels = rules.backend, rules.conversation, rules.players.labels
    plan = plan_prompt(labels, method, backend.repeats())
    spent_before = backend.spent()
    identity = backend.identity(conversation)
    question = _question(rules, identity, response)
    revision = {"model_revision": identity.revision} if identity.revision else {}
    unread = tuple(labels[i] for i in backend.unread(conversation, rules.players.spans))

    def settled(known: Answer | None) -> Answer:
        found = known or backend.answer(conversation, response, rules.max_new_tokens)
        if rules.value.request.ability == "score":
            found = backend.scorable(found)
        rules.value.outputs(found)  # refuses a span that the answer lacks
        return found

    # A call that is refused must not leave an archive which its corrected form cannot use.
    if method.archive is None or not Path(method.archive).expanduser().exists():
        answer = settled(answer)
    with recording(method.archive, question) as run:
        stored = stored_answer(run.journal)
        answer = settled(stored or answer)
        if stored is None:
            run.journal.add(answer_entry(answer))
        solution = _solve(plan, rules, answer, run.journal, spent_before)
        records = stored_evaluations(run.journal, len(labels)).records
        notes += backend.remarks(records, stored_usage(run.journal))
        if answer.cut:
            notes += (f"The response was cut at max_new_tokens={rules.max_new_tokens}.",)
        result = kind.of(
            solution,
            question,
            method.estimand,
            PlainEvidence(run.journal),
            subject=subject_of(conversation, rules.absence),
            outputs=output_labels(rules.value, answer, solution.prediction.shape[1]),
            unread=unread,
            versions=library_versions() | revision,
            game_notes=identity.notes + notes,
            **plan.manifest_fields(),
        )
        run.finish(result)
    return result


def _solve(
    plan: Plan, rules: Rules, answer: Answer, journal: Journal, spent_before: Counter[str]
) -> Solution:
    """Run the plan. However it ends, the journal keeps what was paid for and what that took."""
    backend, game = rules.backend, PromptGame(rules, answer, journal)
    unpaid = plan.stopping.most - len(stored_evaluations(journal, game.n).coalitions)
    task = Task(rules.conversation, answer, rules.max_new_tokens)
    # A resumed run evaluates two stored coalitions, even if it needs nothing else.
    backend.announce(rules.value.request, task, max(unpaid, 2))
    writable = True
    try:
        return plan.run(game, journal)
    except ArchiveError:
        writable = False
        raise
    finally:
        if writable:
            game.salvage()
            if spent := backend.spent() - spent_before:
                journal.add(Entry(USAGE, 0, {}, [dict(spent)]))


def _question(rules: Rules, identity: Identity, response: str | None) -> Question:
    details: dict[str, Any] = {
        "prompt": rules.conversation.as_prompt(),
        "response": response,
        "unit": rules.players.unit,
        "spans": rules.players.spans,
        "max_new_tokens": rules.max_new_tokens,
    }
    return Question(
        kind="prompt",
        players=rules.players.labels,
        absence=rules.absence.name,
        absence_parameters=rules.absence.parameters(),
        **describe_value(rules.value),
        model=identity.name,
        model_fingerprint=identity.fingerprint,
        input_fingerprint=fingerprint(rules.conversation.as_json),
        details=details | identity.details,
    )
