"""Fitting a rule's conditional model to a background, with what the result must say about it."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from apportion.data.background import Background, Gaussian
from apportion.data.table import Table
from apportion.estimators.journal import Entry
from apportion.game import Floats
from apportion.tables.absence import Rule
from apportion.tables.conditional.base import ColumnSampler, Training
from apportion.tables.conditional.causal import ChainSampler
from apportion.tables.conditional.comparison import LEAST_ROWS, compare
from apportion.tables.conditional.methods import Fitted, MethodFitter
from apportion.tables.conditional.misfit import better_method
from apportion.tables.conditional.mixture import MixtureSampler
from apportion.tables.conditional.normal import GaussianSampler, MarginalSampler, Normal
from apportion.tables.conditional.notes import BackgroundSummary
from apportion.tables.conditional.refits import Refits
from apportion.tables.conditional.rules import Causal, Conditional, MethodOption
from apportion.tables.conditional.scored import ScoredBackground


class ConditionalFit:
    """`model` is the fitted model. `parameters` and `details` go in the manifest."""

    def __init__(self, rule: Rule, background: Background, scored: ScoredBackground) -> None:
        self._scored = scored
        self._chain = None
        if isinstance(rule, Causal):
            self._chain = rule.groups(scored.layout), rule.confounded
        self.parameters: dict[str, Any] = rule.parameters()
        self.details: dict[str, Any] = {}
        self._warnings: tuple[str, ...] = ()
        # A known population has neither of these, since nothing is fitted.
        self._summary: BackgroundSummary | None = None
        self._refits: Refits | None = None

        method = rule.method if isinstance(rule, Conditional | Causal) else None
        if isinstance(background, Gaussian) and method in (None, "auto", "gaussian"):
            normal = Normal(background.mean, background.cov)
            self.model = self._chained((GaussianSampler if method else MarginalSampler)(normal))
            self.parameters |= {"method": "gaussian"} if method else {}
        else:
            assert method is not None
            self._fit(method)

    def notes(self, rows: Table) -> tuple[str, ...]:
        return self._summary.notes_on(rows) if self._summary else ()

    def refits(self, rows: Table, truth: Floats | None) -> tuple[Entry | None, tuple[str, ...]]:
        """What `fit_stderr` is computed from, and the warnings. `truth` is for the loss scale."""
        if self._summary is None:
            return None, ()
        if self._refits is not None:
            with suppress(*self._tolerated):
                return self._refits.changes(rows, truth), self._warnings
        return None, ("the error of the fit is not measured",)

    def _fit(self, method: MethodOption) -> None:
        scored = self._scored
        self._summary = BackgroundSummary(scored.table, scored.layout.columns)
        fitter = MethodFitter(scored.training, scored.layout.owner)
        suited = [m for m in fitter.suited_methods() if not (self._chain and m == "surrogate")]
        is_named = isinstance(method, str) and method != "auto"
        if method == "auto":
            method = self.parameters["method"] = self._choose(suited, fitter)
        fitted = fitter.fit(method, scored.targets if method == "surrogate" else None)
        self.model = self._chained(fitted)
        self.parameters |= fitter.choices(fitted)
        if is_named and (better := better_method(str(method), suited, fitter, scored)):
            self._warnings = (f"{method} fits far worse than {better}",)

        def refit(part: Training) -> Fitted:
            if isinstance(fitted, MixtureSampler):
                return self._chained(fitted.refitted(part))
            # A user's sampler may keep its fit in itself, so only copies are fitted again.
            return self._chained(fitter.fit(deepcopy(method), part))

        # Such a sampler need not allow copying, or work on a part of the background.
        self._tolerated = () if isinstance(method, str) else (Exception,)
        if len(scored.table) > 1 and getattr(method, "refit", True):
            with suppress(*self._tolerated):
                self._refits = Refits(self.model, refit, scored)

    def _choose(self, methods: list[str], fitter: MethodFitter) -> str:
        can_compare = len(methods) > 1 and len(self._scored.table) >= LEAST_ROWS
        scores = (
            compare(fitter.simplest_first(methods), fitter, self._scored.outcomes)
            if can_compare
            else []
        )
        self.details["comparison"] = [score._asdict() for score in scores]
        return next((score.method for score in scores if score.chosen), methods[0])

    def _chained(self, fitted: Fitted) -> Fitted:
        if self._chain is None:
            return fitted
        assert isinstance(fitted, ColumnSampler)
        return ChainSampler(fitted, *self._chain)
