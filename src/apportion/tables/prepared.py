"""One setting, prepared for rows of one layout: it turns rows into a game and a labelled result."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from apportion.core.archive import recording
from apportion.core.manifest import Question, fingerprint
from apportion.core.method import check_result_size
from apportion.core.plan import Plan
from apportion.core.planner import GameSize, plan_game
from apportion.data.cells import fingerprints
from apportion.data.table import Table
from apportion.estimands import Shapley
from apportion.estimators.base import Solution
from apportion.game import Floats
from apportion.models.base import Unreadable
from apportion.parallel.threads import Lock
from apportion.tables.absence import CustomRule, Interventional
from apportion.tables.cell_players import CellPlayers
from apportion.tables.games import (
    CustomGame,
    LossOfMeanGame,
    ScoredRows,
    TableGame,
)
from apportion.tables.layout import background_columns, lay_out, with_model_categories
from apportion.tables.networks import reference_game
from apportion.tables.own_output import OwnCall, check_batches
from apportion.tables.parsed.blocks import RowBlocks
from apportion.tables.parsed.choice import choose_route, fall_back
from apportion.tables.parsed.links import LinkedGame
from apportion.tables.parsed.route import Checked, ExactRoute
from apportion.tables.result import TableExplanation
from apportion.tables.scales import Outputs
from apportion.tables.scorer import Scorer
from apportion.tables.setting import Setting, scorer_for
from apportion.tables.subject import ExplainedRows
from apportion.tables.workload import check_workload

if TYPE_CHECKING:
    from apportion.tables.conditional.fitting import ConditionalFit

T = TypeVar("T")


class Outdated(Exception):
    """The model is no longer the one that was prepared for."""


class Prepared:
    def __init__(self, setting: Setting, rows: Table) -> None:
        model, background = setting.model, setting.background
        table = background.table if background else None
        self.layout = lay_out(model, rows, table, setting.groups, setting.feature_names)
        check_result_size(
            setting.method.estimand, len(self.layout.players), len(rows), may_keep=True
        )
        cells = self.layout.cells or CellPlayers.of_table(self.layout.owner)
        estimand = cells.nested(setting.method.estimand, self.layout.players)
        setting = replace(setting, method=replace(setting.method, estimand=estimand))
        self.estimand = estimand.bind(self.layout.players)
        if background is not None:
            columns = background_columns(background, rows, self.layout, model)
            given, background = background.table.select(columns), background.aligned(columns, rows)
        self.setting = setting = setting.suited_to(rows, background)
        model = setting.model
        self._own_call = OwnCall(model, setting.scale.method, self.layout.taken)
        if background is not None:
            if given.container is rows.container and self._own_call.is_retyped(
                given, background.table
            ):
                self._own_call.check(None, given, background.table, rows)
            if not setting.absence.averages_background:
                background = with_model_categories(background, self.layout, model)
        self.background = background
        # The columns that every call's rows are coded like.
        self.coding = background.table if background else rows.part(slice(0))
        absence = setting.absence
        # A drawn game has no references, but its parsed model is checked on the background too.
        rule = Interventional() if setting.is_drawn else absence
        self.references = rule.references(self.coding, background)
        offset = {"offset": ", ".join(map(str, model.offset))} if model.offset else {}
        self.question = Question(
            kind="table",
            players=self.layout.players,
            absence=absence.name,
            absence_parameters=absence.parameters(),
            scale=setting.scale.name,
            scale_parameters=setting.scale.parameters | offset,
            background=repr(background) if background else None,
            background_fingerprint=background.fingerprint() if background else None,
            model=model.name,
            details={"groups": self.layout.groups}
            | ({"cells": self.layout.cells.fingerprint} if self.layout.cells else {}),
        )
        self._fit: ConditionalFit | None = None
        self._fitting = Lock()
        self._has_parsed = self._has_probed = False
        self.notes: tuple[str, ...] = ()
        try:
            self.route, self.closed_form = choose_route(setting, self.layout, self.estimand)
            if not self.closed_form:
                coded, is_parsed = rows.coded_like(self.coding), self.route is not None
                check_workload(setting, self.layout, coded, self.references, is_parsed)
            if self.route is not None and self.references is not None:
                self.route.take_references(self.references, self.coding)
        except Unreadable as reason:
            self.route, self.closed_form, self.notes = None, False, fall_back(setting, reason)
        executor = setting.method.executor
        self._blocks = self.route and executor and RowBlocks(self.route, self.estimand, executor)

    def explain(self, table: Table, original: Any, y: Any) -> TableExplanation:
        exactly = partial(self._by_exact_route, original=original)
        return self._routed(table, original, exactly, partial(self._by_payoffs, original, y))

    def plan(self, table: Table, original: Any, y: Any) -> Plan:
        def exactly(route: ExactRoute, rows: Table) -> Plan:
            route.check(rows)
            reason, count = "the parsed model has a closed form", len(rows)
            return Plan(route.name, reason, min_model_rows=count, max_model_rows=count)

        def by_payoffs(rows: Table, notes: tuple[str, ...], route: ExactRoute | None) -> Plan:
            game = self._game(ScoredRows(rows, self.layout, *self._scored(rows, y)), route)
            plan = plan_game(GameSize.of_table(game), self.layout.players, self.setting.method)
            return plan.summary(notes)

        plan = self._routed(table, original, exactly, by_payoffs)
        return replace(plan, absence_parameters=self.question.absence_parameters)

    def _routed(
        self,
        table: Table,
        original: Any,
        exactly: Callable[[ExactRoute, Table], T],
        by_payoffs: Callable[[Table, tuple[str, ...], ExactRoute | None], T],
    ) -> T:
        """Take the closed form, or else payoffs: from the parsed model unless it proves wrong."""
        rows = table.coded_like(self.coding)
        check_result_size(self.estimand, len(self.layout.players), len(rows), self.closed_form)
        # A parsed model is checked on every row below, so its own call need not be made again.
        if not self._has_parsed or self._own_call.is_retyped(table, rows):
            self._own_call.check(original, table, rows, self.coding)
        notes = self.notes
        if self.route is not None:
            try:
                if self.closed_form:
                    result = exactly(self.route, rows)
                else:
                    result = by_payoffs(rows, notes, self.route)
                self._has_parsed = True
                return result
            except Unreadable as reason:
                if self._has_parsed:
                    raise Outdated from reason
                notes = fall_back(self.setting, reason)
        return by_payoffs(rows, notes, None)

    def _by_exact_route(self, route: ExactRoute, rows: Table, original: Any) -> TableExplanation:
        checked, solution = self._blocks.solve(rows) if self._blocks else (route.check(rows), None)
        evidence, question = route.evidence(rows, checked), self._question_of(route, rows, checked)
        rephrased = partial(self._question_of_calls, rows)
        with recording(self.setting.method.archive, question, rephrased) as run:
            solution = solution or evidence.compute(self.estimand)
            result = self._result(solution, question, evidence, rows, original, route.outputs)
            run.finish(result)
        return result

    def _by_payoffs(
        self, original: Any, y: Any, rows: Table, notes: tuple[str, ...], route: ExactRoute | None
    ) -> TableExplanation:
        setting, layout = self.setting, self.layout
        scorer, scores = self._scored(rows, y)
        if route is None and not self._has_probed:
            taken = layout.taken
            check_batches(
                scorer, rows.select(taken), self._replacements(rows).select(taken), scores
            )
            self._has_probed = True
        game = self._game(ScoredRows(rows, layout, scorer, scores), route)
        plan = plan_game(GameSize.of_table(game), layout.players, setting.method)
        fit = self._fit
        notes += fit.notes(rows) if fit else ()
        question = self._question_of_calls(rows, (scorer, scores))
        rephrased = partial(self._question_of_parsed, rows)
        with recording(setting.method.archive, question, rephrased) as run:
            solution = plan.run(game, run.journal, setting.method.executor)
            evidence = plan.evidence(run.journal)
            refits, warnings = fit.refits(rows, scorer.truth) if fit else (None, ())
            fields = {"game_notes": notes, "warnings": warnings, "refits": refits}
            fields |= plan.manifest_fields()
            result = self._result(
                solution, question, evidence, rows, original, scorer.outputs, **fields
            )
            run.finish(result)
        return result

    def _game(self, rows: ScoredRows, route: ExactRoute | None) -> TableGame:
        absence, scorer, references = self.setting.absence, rows.scorer, self.references
        if self.setting.scale.follows_mean and scorer.truth is not None:
            predictions = self._game(rows._replace(scorer=replace(scorer, truth=None)), route)
            return LossOfMeanGame(rows, predictions)
        if isinstance(absence, CustomRule):
            return CustomGame(rows, absence.absence, self.background)
        if self.setting.is_drawn:
            fit = self._fitted(scorer)
            game = fit.game(rows, route)
            if self.background and not self.background.is_distribution:
                game.background_scores = fit.scored.scores
            return game
        assert references is not None
        if route is not None:
            return LinkedGame(rows, references, route)
        return reference_game(rows, references)

    def _replacements(self, rows: Table) -> Table:
        """Rows like those that absent columns are taken from."""
        if self.references is not None:
            return rows.holding(self.references.cells)
        return rows.holding(self.background.table.cells) if self.background else rows

    def _fitted(self, scorer: Scorer) -> "ConditionalFit":
        """The model of the columns, fitted at the first call. What it chose joins the question."""
        # Loaded when used, so that the other games never pay for its imports.
        from apportion.tables.conditional.fitting import ConditionalFit

        assert self.background is not None
        with self._fitting:
            if self._fit is None:
                fit = ConditionalFit(self.setting.absence, self.background, self.layout, scorer)
                details = self.question.details | fit.details
                changes = {"absence_parameters": fit.parameters, "details": details}
                self.question = Question.model_validate(dict(self.question) | changes)
                self._fit = fit
            elif self._fit.scored.is_outdated():
                raise Outdated
            return self._fit

    def _scored(self, rows: Table, y: Any = None) -> tuple[Scorer, Floats]:
        model, scale, target = self.setting.model, self.setting.scale, self.setting.target
        return scorer_for(model, scale, target, self.layout, self.background, rows, y)

    def _question_of_calls(
        self, rows: Table, scored: tuple[Scorer, Floats] | None = None
    ) -> Question:
        """An opaque model is known by what it says, to the digits that survive another batch."""
        scorer, scores = scored or self._scored(rows)
        digits = np.frexp(scores[:64])
        model = fingerprint(self.setting.model.name, digits[0].astype(np.float16), digits[1])
        truth = [] if scorer.truth is None else [scorer.truth]
        return self._question(rows.fingerprint(*truth), model, scorer.outputs)

    def _question_of_parsed(self, rows: Table) -> Question | None:
        """The question that an exact route states for this game, if it has one."""
        setting = replace(self.setting, method=replace(self.setting.method, estimator="auto"))
        with suppress(Unreadable):
            route, closed_form = choose_route(setting, self.layout, Shapley())
            if route and closed_form and self.references:
                route.take_references(self.references, self.coding)
                return self._question_of(route, rows, route.check(rows))
        return None

    def _question_of(self, route: ExactRoute, rows: Table, checked: Checked) -> Question:
        hashes = rows.fingerprint, partial(route.encoding, checked)
        inputs, encoding = fingerprints(hashes, checked.features)
        return self._question(inputs, route.fingerprint, route.outputs, encoding=encoding)

    def _question(self, inputs: str, model: str, outputs: Outputs, **details: str) -> Question:
        changes = {
            "model_fingerprint": model,
            "input_fingerprint": inputs,
            "details": self.question.details | {"outputs": outputs.labels} | details,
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
        method, subject = self.setting.method, ExplainedRows.of(rows, self.layout, original)
        fields["warnings"] = (*self.setting.model.warnings, *fields.get("warnings", ()))
        fields |= {"seed": method.seed, "outputs": outputs.labels, "unread": self.layout.unread}
        return TableExplanation.of(solution, question, method.estimand, evidence, subject, **fields)
