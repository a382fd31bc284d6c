"""Running a prompt game: its question, its archive and its result."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from apportion.core.archive import recording
from apportion.core.archive.runs import Recording
from apportion.core.explanation import Explanation
from apportion.core.manifest import Question, fingerprint, library_versions
from apportion.core.method import Method
from apportion.core.plan import EvaluationPlan
from apportion.core.planner import GameSize, plan_game
from apportion.errors import ArchiveError
from apportion.estimators.base import Solution
from apportion.estimators.entries import stored_evaluations
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.settling import settled_notes
from apportion.game import Label
from apportion.prompts.additive import additive_method
from apportion.prompts.backend import REPEATS, Answer, Identity
from apportion.prompts.conversation import Patch
from apportion.prompts.determinism import UNCHECKED, affordable_checks, shows_noise
from apportion.prompts.game import (
    USAGE,
    PromptGame,
    PromptSetting,
    answer_entry,
    describe_value,
    output_labels,
    stored_answer,
    stored_usage,
)
from apportion.prompts.media.subject import subject_of
from apportion.prompts.stored import check_stored_run

Result = TypeVar("Result", bound=Explanation)


def plan_prompt(
    labels: tuple[Label, ...], method: Method, repeats: int = 0, settles: bool = False
) -> EvaluationPlan:
    size = GameSize.plain(len(labels), max(256, 4 * len(labels)), repeats)
    return plan_game(size._replace(settles=settles), labels, method)


def run_game(
    kind: type[Result],
    setting: PromptSetting,
    method: Method,
    response: str | None,
    answer: Answer | None = None,
    notes: tuple[str, ...] = (),
    record: Callable[[Any, Question], AbstractContextManager[Recording]] = recording,
) -> Result:
    """Explain `answer`; by default the archive's, or else the backend's for `response`."""
    backend, conversation, labels = setting.backend, setting.conversation, setting.players.labels
    # A map of an image or a sound shows every piece, not just the leading ones.
    is_text = not any(isinstance(place, Patch) for place in setting.players.spans)
    plan = plan_prompt(labels, method, backend.repeats(), settles=is_text)
    if not plan.exact and (shortcut := additive_method(setting, method)):
        plan = plan_prompt(labels, method := shortcut)
    identity = backend.identity(conversation, setting.value.request)
    question = _question(setting, identity, response)
    revision = {"model_revision": identity.revision} if identity.revision else {}
    unread = tuple(labels[i] for i in backend.unread(conversation, setting.players.spans))
    if setting.cut is not None:
        unread += setting.cut
        notes += ("The prompt was cut to the model's window, and what was cut is never present.",)

    def prepared(known: Answer | None) -> Answer:
        found = known or backend.answer(conversation, response, setting.max_new_tokens)
        if setting.value.request.ability == "score":
            found = backend.scorable(found)
        setting.value.outputs(found)  # refuses a span that the answer lacks
        return found

    with ExitStack() as stack:
        spent = stack.enter_context(backend.counting_usage())
        # A call that is refused must not leave an archive which its corrected form cannot use.
        if method.archive is None or not Path(method.archive).expanduser().exists():
            answer = prepared(answer)
        run = stack.enter_context(record(method.archive, question))
        check_stored_run(run.journal)
        stored = stored_answer(run.journal)
        answer = prepared(stored or answer)
        if stored is None:
            run.journal.add(answer_entry(answer))
        solution, fields = _solve(plan, method, setting, answer, run.journal, spent)
        if plan.stopping.settles:
            solution = replace(solution, notes=solution.notes + settled_notes(solution, labels))
        records = stored_evaluations(run.journal, len(labels)).records
        notes += backend.run_notes(records, stored_usage(run.journal))
        if answer.cut:
            notes += (f"The response was cut at max_new_tokens={setting.max_new_tokens}.",)
        if answer.date:
            notes += (f"The chat template was told that it is {answer.date}.",)
        result = kind.of(
            solution,
            question,
            method.estimand,
            plan.evidence(run.journal),
            subject=subject_of(conversation, setting.absence),
            outputs=output_labels(setting.value, answer, solution.prediction.shape[1]),
            unread=unread,
            versions=library_versions() | revision,
            game_notes=identity.notes + setting.notes + notes,
            **fields,
        )
        run.finish(result)
    return result


def _solve(
    plan: EvaluationPlan,
    method: Method,
    setting: PromptSetting,
    answer: Answer,
    journal: Journal,
    spent: Counter[str],
) -> tuple[Solution, dict[str, Any]]:
    """The solution and its manifest's fields. However it ends, the journal keeps each call."""
    backend, game = setting.backend, PromptGame(setting, answer, journal, method.seed)
    stored = len(stored_evaluations(journal, game.n).coalitions)
    # A resumed run evaluates two stored coalitions, even if it needs nothing else.
    backend.announce(setting.value.request, game.task, max(plan.stopping.most - stored, 2))
    writable = True
    try:
        if backend.determinism != "unknown":
            return plan.run(game, journal), plan.manifest_fields()
        limit = None if method.budget == "all" else method.coalition_limit(game.n)
        checks = affordable_checks(plan, game.n, limit)
        if checks and not stored and shows_noise(game, checks, journal):
            game = PromptGame(setting, answer, journal, method.seed)
        if game.may_be_noisy:
            plan = plan_prompt(setting.players.labels, method, REPEATS, plan.stopping.settles)
            return plan.run(game, journal), plan.manifest_fields()
        return _run_deterministic(plan, checks, limit, game, journal), plan.manifest_fields()
    except ArchiveError:
        writable = False
        raise
    finally:
        if writable:
            game.store_unscored()
            if spent:
                journal.add(Entry(USAGE, 0, {}, [dict(+spent)]))


def _run_deterministic(
    plan: EvaluationPlan, checks: int, limit: int | None, game: PromptGame, journal: Journal
) -> Solution:
    """Run a deterministic function's plan on the budget that its checks have left."""
    if limit is not None:
        budget = min(plan.stopping.budget, limit - checks)
        plan = replace(plan, stopping=replace(plan.stopping, budget=budget))
    solution = plan.run(game, journal)
    unproven = solution.stderr is None and not checks
    return replace(solution, notes=solution.notes + (UNCHECKED,) * unproven)


def _question(setting: PromptSetting, identity: Identity, response: str | None) -> Question:
    details: dict[str, Any] = {
        "prompt": setting.conversation.as_prompt(),
        "response": response,
        "unit": setting.players.unit,
        "spans": setting.players.spans,
        "max_new_tokens": setting.max_new_tokens,
    }
    return Question(
        kind="prompt",
        players=setting.players.labels,
        absence=setting.absence.name,
        absence_parameters=setting.absence.parameters(),
        **describe_value(setting.value),
        model=identity.name,
        model_fingerprint=identity.fingerprint,
        input_fingerprint=fingerprint(setting.conversation.as_json),
        details=details | setting.details | identity.details,
    )
