"""One setting, prepared for rows of one layout: the choice of route, and the labelled result."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from apportion.errors import InputError, ModelError
from apportion.estimators.base import Solution
from apportion.game import Floats
from apportion.solving.archive import recording
from apportion.solving.averaged import AveragedEvidence, plan_averaged, run_averaged
from apportion.solving.manifest import Question, fingerprint
from apportion.solving.method import Method, check_result_size
from apportion.tables.absence import Absence, Path, Rule, absence_parameters
from apportion.tables.data.background import Background
from apportion.tables.data.table import Table
from apportion.tables.exact import ExactRoute, open_route
from apportion.tables.games import CustomGame, ReferenceGame, through_model
from apportion.tables.layout import Groups, background_columns, lay_out
from apportion.tables.links import link_to, through_parsed
from apportion.tables.models.base import Model, Unreadable
from apportion.tables.result import TableExplanation, subject_of
from apportion.tables.scales import Outputs, Scale, as_truth, choose_outputs
from apportion.tables.scorer import Scorer, call_in_batches


@dataclass(frozen=True, eq=False)
class Setting:
    """All of a call's arguments but its rows."""

    model: Model
    background: Background | None
    absence: Rule | Absence
    scale: Scale
    target: object
    groups: Groups | None
    method: Method


class Prepared:
    def __init__(self, setting: Setting, rows: Table) -> None:
        self.setting, model, background = setting, setting.model, setting.background
        self.layout = lay_out(model, rows, background.table if background else None, setting.groups)
        self.estimand = setting.method.estimand.bind(self.layout.players)
        if background is not None:
            columns = background_columns(background.table, rows, self.layout, model)
            table = background.table.select(columns).conformed_to(rows)
            background = Background(table, background.weights)
        self.background = background
        # The columns that every call's rows are coded like.
        self.coding = background.table if background else rows.holding(rows.matrix[:0])
        absence = setting.absence
        self.references = (
            absence.references(self.coding, background) if isinstance(absence, Rule) else None
        )
        self.question = Question(
            kind="table",
            players=self.layout.players,
            absence=absence.name,
            absence_parameters=absence_parameters(absence),
            scale=setting.scale.name,
            scale_parameters=setting.scale.parameters,
            background=repr(background) if background else None,
            background_fingerprint=background.fingerprint() if background else None,
            model=model.name,
            details={"groups": self.layout.groups},
        )
        self.route: ExactRoute | None = None
        self.closed_form = False
        self.notes: tuple[str, ...] = ()
        try:
            self._open_route()
        except Unreadable as reason:
            self.notes = self._fall_back(reason)

    def explain(self, table: Table, original: Any, y: Any) -> TableExplanation:
        rows = table.coded_like(self.coding)
        check_result_size(self.estimand, len(self.layout.players), len(rows))
        notes = self.notes
        if self.route is not None:
            try:
                if self.closed_form:
                    return self._by_exact_route(self.route, rows, original)
                return self._by_payoffs(rows, original, y, notes, self.route)
            except Unreadable as reason:
                notes = self._fall_back(reason)
        return self._by_payoffs(rows, original, y, notes)

    def _open_route(self) -> None:
        """Parse the model, to play the game inside it, or else to score mixtures faster."""
        setting, wanted = self.setting, self.setting.method.estimator
        model, scale, built_in = setting.model, setting.scale, isinstance(setting.absence, Rule)
        needed = "tree" if isinstance(setting.absence, Path) else wanted
        if needed not in ("auto", "tree", "linear"):
            return
        route, additive = None, scale.is_raw and built_in
        if additive:
            pick = partial(choose_outputs, model, scale, target=setting.target)
            route = open_route(model, self.layout, pick)
        elif needed == "auto" and self.references and link_to(scale, model):
            route = open_route(model, self.layout, Outputs.every)
        if needed != "auto" and (route is None or route.name != needed):
            raise InputError(
                f"The {'path game' if wanted == 'auto' else wanted + ' route'} needs a {needed} "
                f"model on its raw scale, with a built-in absence rule, but this is {model.name} "
                f'on the {scale.name} scale. Pass a background and estimator="auto".'
            )
        if route is None:
            return
        if needed != "auto" and not route.supports(self.estimand):
            raise InputError(
                f"The {needed} route cannot compute {self.estimand.name}. Pass a background and "
                'estimator="auto".'
            )
        if self.references is not None:
            route.take_references(self.references, self.coding)
        self.route, self.closed_form = route, additive and route.supports(self.estimand)

    def _fall_back(self, reason: Unreadable) -> tuple[str, ...]:
        if isinstance(self.setting.absence, Path):
            raise ModelError(
                f"The path game exists only in parsed trees, and {reason}. Pass a background and "
                'absence="interventional".'
            ) from reason
        if self.setting.method.estimator != "auto":
            raise ModelError(
                f"The {self.setting.method.estimator} route is closed, because {reason}. "
                'Pass estimator="auto".'
            ) from reason
        return (f"Computed through model calls, because {reason}.",)

    def _by_exact_route(self, route: ExactRoute, rows: Table, original: Any) -> TableExplanation:
        evidence = route.evidence(rows)
        question = self._question(rows, route.fingerprint, route.outputs)
        with recording(self.setting.method.archive, question) as run:
            solution = evidence.compute(self.estimand)
            result = self._result(solution, question, evidence, rows, original, route.outputs)
            run.finish(result)
        return result

    def _by_payoffs(
        self,
        rows: Table,
        original: Any,
        y: Any,
        notes: tuple[str, ...],
        route: ExactRoute | None = None,
    ) -> TableExplanation:
        setting, layout = self.setting, self.layout
        scorer, scores = self._scorer(rows, y)
        game: ReferenceGame | CustomGame
        if self.references is not None:
            if route is None:
                tables = through_model(rows, layout, scorer, scores, self.references)
            else:
                tables = through_parsed(route, rows, scorer, scores)
            game = ReferenceGame(rows, layout, scorer, self.references, tables)
        else:
            assert not isinstance(setting.absence, Rule)
            game = CustomGame(rows, layout, scorer, scores, setting.absence, self.background)
        plan = plan_averaged(game, layout.players, setting.method)
        # An opaque model is known by what it says, to the digits that survive a change of batch.
        digits = np.frexp(scores[:64])
        model = fingerprint(setting.model.name, digits[0].astype(np.float16), digits[1])
        question = self._question(rows, model, scorer.outputs, scorer.truth)
        with recording(setting.method.archive, question) as run:
            solution = run_averaged(plan, game, run.journal)
            evidence, fields = AveragedEvidence(run.journal), plan.manifest_fields()
            result = self._result(
                solution,
                question,
                evidence,
                rows,
                original,
                scorer.outputs,
                game_notes=notes,
                **fields,
            )
            run.finish(result)
        return result

    def _scorer(self, rows: Table, y: Any) -> tuple[Scorer, Floats]:
        """The scorer, and its scores on the rows."""
        model, scale, taken = self.setting.model, self.setting.scale, self.layout.taken
        result = call_in_batches(model, scale.method, rows.select(taken))
        outputs = choose_outputs(model, scale, result.shape[1], self.setting.target)
        truth = None if y is None else as_truth(y, model, len(rows), outputs)
        scorer = Scorer(model, scale, outputs, result.shape[1], truth)
        if scale.name == "rank" and self.background:
            inputs = self.background.table.select(taken)
            scorer = scorer.ranked_among(Background(inputs, self.background.weights))
        return scorer, outputs.pick(result)

    def _question(
        self, rows: Table, model: str, outputs: Outputs, truth: Floats | None = None
    ) -> Question:
        changes = {
            "model_fingerprint": model,
            "input_fingerprint": rows.fingerprint(*([] if truth is None else [truth])),
            "details": self.question.details | {"outputs": outputs.labels},
        }
        return Question.model_validate(dict(self.question) | changes)

    def _result(
        self,
        solution: Solution,
        question: Question,
        evidence: Any,
        rows: Table,
        original: Any,
        outputs: Outputs,
        **fields: Any,
    ) -> TableExplanation:
        method, subject = self.setting.method, subject_of(rows, self.layout, original)
        fields = {
            "seed": method.seed,
            "outputs": outputs.labels,
            "unread": self.layout.unread,
        } | fields
        return TableExplanation.of(solution, question, method.estimand, evidence, subject, **fields)
