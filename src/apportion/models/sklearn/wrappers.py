"""Wrappers whose output is a function of the scores of the models inside them."""

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from apportion.errors import ModelError
from apportion.exact.interpolation import Interpolation
from apportion.exact.logistic import logistic, logistic_in_place
from apportion.game import Floats
from apportion.models.base import Adapter, Link, Parsed
from apportion.models.combining import combined
from apportion.models.registry import adapt
from apportion.models.sklearn.calls import ThreadedAdapter
from apportion.models.sklearn.estimators import EstimatorAdapter
from apportion.models.sklearn.lineage import is_sklearn

# A function is taken to be affine if it is at these points. Rounding and clipping both show.
_PROBES = np.outer([1, -1], np.geomspace(np.pi * 1e-6, np.pi * 1e12, 400)).ravel()


class _Affine(NamedTuple):
    """A wrapper's raw score as a member's times `slope`, plus `offset`."""

    member: Adapter
    slope: Floats | float = 1.0
    offset: Floats | float = 0.0


class WrapperAdapter(EstimatorAdapter):
    """A subclass gives `_members` and `_link`, and says where that link is affine."""

    def _link(self, name: str) -> Link | None:
        """To the "probability", "prediction" or "decision-function"."""
        raise NotImplementedError

    @cached_property
    def _affine(self) -> _Affine | None:
        return None

    def _affine_log_odds(self) -> _Affine | None:
        return None

    def link(self, method: str) -> Link | None:
        name = self.raw_name if method == "raw" else method
        if self._affine and (name == self.raw_name or self.raw_name == "log-odds"):
            return super().link(method) if name != "prediction" or not self.classes else None
        return None if name == "prediction" and self.labeller else self._link(name)

    def with_log_odds(self) -> Adapter:
        if len(self.classes or ()) != 2 or not (affine := self._affine_log_odds()):
            return self
        other = copy.copy(self)
        other.raw_name, other._affine = "log-odds", affine
        return other

    def compute(self, method: str, table: Any) -> Any:
        if method == "raw" and self.raw_name == "log-odds" and self._affine:
            member, slope, offset = self._affine
            return slope * np.asarray(member.compute("raw", table), np.float64) + offset
        return super().compute(method, table)

    def parse(self) -> Parsed | None:
        if not self._affine or not (parsed := self._affine.member.parse()):
            return None
        _, slope, offset = self._affine
        return combined([parsed], slope * np.eye(len(parsed.intercept)), offset)


class CalibratedAdapter(WrapperAdapter):
    @cached_property
    def _members(self) -> list[Adapter]:
        return [adapt(fold.estimator) for fold in self.subject.calibrated_classifiers_]

    def _link(self, name: str) -> Link | None:
        folds = self.subject.calibrated_classifiers_
        links = [member.link(_response(member)) for member in self._members]
        is_whole = all(member.classes == self.classes for member in self._members)
        if name != "probability" or not is_whole or None in links:
            return None
        inner = list(filter(None, links))
        scores = SideBySide(self.subject, [link.scores for link in inner])
        function, chance = partial(_calibrated, folds, inner), None
        is_plain = all(
            link.chance is logistic or (link.scores is member and _response(member) == "raw")
            for link, member in zip(inner, self._members, strict=True)
        )
        if len(self.classes or ()) == 2 and is_plain and folds[0].method != "temperature":
            steps = [_calibration(fold.method, fold.calibrators[0]) for fold in folds]
            chance = partial(_calibrated_chance, steps, inner)
        calls_user = any(link.calls_user for link in inner)
        scored = scores if inner[1:] else inner[0].scores
        return Link(scored, function, False, chance, len(folds), calls_user)

    def _affine_log_odds(self) -> _Affine | None:
        (fold, *others), member = self.subject.calibrated_classifiers_, self._members[0]
        if others or fold.method != "sigmoid" or _response(member) != "raw":
            return None
        return _Affine(member, -float(fold.calibrators[0].a_), -float(fold.calibrators[0].b_))


class TransformedTargetAdapter(WrapperAdapter):
    @cached_property
    def _members(self) -> list[Adapter]:
        return [adapt(self.subject.regressor_)]

    def _inverse(self, predictions: Floats) -> Floats:
        inverse = self.guarded(self.subject.transformer_.inverse_transform, predictions.copy())
        return np.asarray(inverse, dtype=np.float64).reshape(len(predictions), -1)

    def _link(self, name: str) -> Link | None:
        member = self._members[0]
        if member.classes or not (link := member.link("prediction")):
            return None
        return Link(link.scores, lambda raw: self._inverse(link.apply(raw)), calls_user=True)

    @cached_property
    def _affine(self) -> _Affine | None:
        member, width = self._members[0], getattr(self.subject.transformer_, "n_features_in_", 1)
        if member.raw_name != "prediction" or member.classes:
            return None
        points = np.column_stack([np.roll(_PROBES, 7 * output) for output in range(width)])
        # The probes may lie far outside what the user's function was written for.
        with (
            suppress(ModelError),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            offset, far = self._inverse(np.outer([0, 2.0**30], np.ones(width)))
            slope, found = (far - offset) / 2**30, self._inverse(points)
            slack = 1e-12 * (np.abs(points * slope) + np.abs(offset))
            if len(slope) == width and (np.abs(found - points * slope - offset) <= slack).all():
                return _Affine(member, slope, offset)
        return None


class ThresholdAdapter(WrapperAdapter):
    """Only its labels differ from its member's."""

    @cached_property
    def _members(self) -> list[Adapter]:
        return [adapt(getattr(self.subject, "estimator_", self.subject.estimator))]

    def _link(self, name: str) -> Link | None:
        subject, member = self.subject, self._members[0]
        if name != "prediction":
            return member.link("probability" if name == "probability" else "raw")
        by_chance = subject.response_method != "decision_function" and self.gives("probability")
        if not (link := member.link("probability" if by_chance else "raw")):
            return None
        if is_sklearn(subject, "FixedThresholdClassifier"):
            threshold, label = subject.threshold, subject.pos_label
        else:
            threshold, label = subject.best_threshold_, subject._curve_scorer._get_pos_label()
        threshold = 0.5 * by_chance if threshold == "auto" else threshold
        positive = 1 if label is None else (self.classes or ()).index(label)
        return Link(link.scores, partial(_labels, link.apply, threshold, positive), has_steps=True)

    @cached_property
    def _affine(self) -> _Affine | None:
        member = self._members[0]
        is_same = (self.raw_name == "probability") == (member.raw_name == "probability")
        link = member.link("raw")
        return _Affine(member) if is_same and link and link.scores is member else None

    def _affine_log_odds(self) -> _Affine | None:
        member = self._members[0].with_log_odds()
        return _Affine(member) if member.raw_name == "log-odds" else None


class SideBySide(ThreadedAdapter):
    """The raw scores of several models that take the same table."""

    def __init__(self, subject: Any, members: list[Adapter]) -> None:
        super().__init__(subject)
        self._members, self.raw_name = members, members[0].raw_name

    def compute(self, method: str, table: Any) -> Any:
        return np.column_stack([member.compute(method, table) for member in self._members])

    def parse(self) -> Parsed | None:
        parts = list(filter(None, (member.parse() for member in self._members)))
        if len(parts) < len(self._members):
            return None
        return combined(parts, np.eye(sum(len(part.intercept) for part in parts)))


WRAPPERS = {
    "CalibratedClassifierCV": CalibratedAdapter,
    "TransformedTargetRegressor": TransformedTargetAdapter,
    "BaseThresholdClassifier": ThresholdAdapter,
}


def _response(member: Adapter) -> str:
    """The method that a calibration reads."""
    return "raw" if hasattr(member.outermost, "decision_function") else "probability"


def _calibration(method: str, calibrator: Any) -> Callable[[Floats], None]:
    """It overwrites a padded line of scores."""
    if method == "isotonic":
        return Interpolation(calibrator.X_thresholds_, calibrator.y_thresholds_).overwrite
    return partial(_sigmoid, -float(calibrator.a_), -float(calibrator.b_))


def _sigmoid(slope: float, offset: float, scores: Floats) -> None:
    logistic_in_place(scores, slope, offset)


def _calibrated_chance(
    calibrations: list[Callable[[Floats], None]], links: list[Link], raw: Floats
) -> Floats:
    for calibrate, link, own in zip(calibrations, links, raw, strict=True):
        calibrate(link.chance(own[None]) if link.chance else own)
    if len(raw) > 1:
        raw[0] = raw.mean(0)
    return raw[0]


def _calibrated(folds: list[Any], links: list[Link], raw: Floats) -> Floats:
    parts = zip(folds, links, raw.T.reshape(len(folds), -1, len(raw)), strict=True)
    total, *others = (_calibrated_fold(fold, link.apply(own.T)) for fold, link, own in parts)
    return sum(others, total) / len(folds) if others else total


def _calibrated_fold(fold: Any, scores: Floats) -> Floats:
    if fold.method == "temperature":
        return fold.calibrators[0].predict(scores)
    count = len(fold.classes)
    chances = np.empty((count, len(scores)))
    for place, calibrator in enumerate(fold.calibrators, -len(fold.calibrators)):
        own = scores[:, place]
        if fold.method == "isotonic":
            chances[place] = own
            _calibration(fold.method, calibrator)(chances[place])
        else:
            chances[place] = calibrator.predict(own)
    if count == 2:
        np.subtract(1, chances[1], out=chances[0])
        return chances.T
    total = chances.sum(0)
    return np.divide(chances, total, out=np.full_like(chances, 1 / count), where=total != 0).T


def _labels(
    function: Callable[[Floats], Floats], threshold: float, positive: int, raw: Floats
) -> Floats:
    scores = function(raw)
    # A decision function is the second class's.
    own = scores[:, positive] if scores.shape[1] == 2 else scores[:, 0] * (2 * positive - 1)
    return np.eye(2)[np.where(own >= threshold, positive, 1 - positive)]
