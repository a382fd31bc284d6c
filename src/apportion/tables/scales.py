"""Which of a model's outputs is explained, and on which scale.

A scale reads one of the model's methods, and turns its result into payoffs. It applies to every
mixed row, inside the expectation, unless it is the loss of the mean.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import isfinite
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from apportion.data.table import Table
from apportion.errors import InputError, ModelError, argument, choose, listing
from apportion.game import Floats, Label, as_label, as_payoffs
from apportion.models.base import Adapter, qualified_name
from apportion.models.outputs import OutputShapes, each_target, picks_several
from apportion.models.plain import CLIP, log_odds


@dataclass(frozen=True)
class Decision:
    """The scale on which the payoff is 1 where the model's score reaches a threshold, else 0.

    Parameters
    ----------
    threshold : float
        Compared with the probability. A model without one has its prediction compared, or its
        decision function if it is a classifier.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> row, background = np.ones((1, 2)), np.zeros((1, 2))
    >>> ap.explain(lambda t: t.sum(axis=1), row, background=background, scale=ap.Decision(2)).values
    array([[0.5, 0.5]])
    """

    threshold: float

    def __post_init__(self) -> None:
        if not (isinstance(self.threshold, Real) and isfinite(self.threshold)):
            raise InputError(f"A Decision's threshold must be a number, not {self.threshold!r}.")


ScaleOption: TypeAlias = str | Decision | Callable[[Floats], ArrayLike]


@dataclass(frozen=True, eq=False)
class Scale:
    name: str
    method: str  # of `Adapter`: "raw", "prediction" or "probability"
    parameters: dict[str, Any] = field(default_factory=dict)
    transform: Callable[[Floats], Floats] | None = None

    @property
    def is_loss(self) -> bool:
        return self.name in ("loss", "loss-of-mean")

    @property
    def follows_mean(self) -> bool:
        """Whether it applies to the mean over replacements, and not to each mixed row."""
        return self.name == "loss-of-mean"

    @property
    def is_raw(self) -> bool:
        return self.method == "raw" and self.transform is None and self.name != "rank"


@dataclass(frozen=True, eq=False)
class Outputs:
    """The chosen columns of a method's result."""

    labels: tuple[Label, ...]
    columns: list[int]
    negated: bool = False  # the first of two classes, whose one score is the second's

    @classmethod
    def every(cls, width: int) -> "Outputs":
        return cls(tuple(range(width)), list(range(width)))

    def pick(self, scores: Floats) -> Floats:
        return -scores[:, self.columns] if self.negated else scores[:, self.columns]


def as_scale(scale: ScaleOption, model: Adapter) -> Scale:
    if isinstance(scale, Decision):
        score = "raw" if model.classes else "prediction"
        if model.gives("probability") and (model.classes or model.raw_name != "prediction"):
            score = "probability"
        parameters = {
            "threshold": scale.threshold,
            "of": model.raw_name if score == "raw" else score,
        }
        return Scale("decision", score, parameters, partial(_at_least, scale.threshold))
    if callable(scale):
        parameters = {"function": qualified_name(scale), "of": model.raw_name}
        return Scale("function", "raw", parameters, partial(_through, scale))
    if scale in ("raw", model.raw_name):
        return Scale(model.raw_name, "raw")
    loss_scale = Scale("loss", "prediction", {"loss": "squared"})
    if model.classes:
        loss_scale = Scale("loss", "probability", {"loss": "log", "clip": CLIP})
    link = {"link": model.added_link} if model.added_link else {}
    odds_scale = Scale("log-odds", "probability", {"clip": CLIP} | link, log_odds)
    if model.gives_log_odds:
        odds_scale = Scale("log-odds", "log-odds", link)
    scales = {
        "raw": Scale(model.raw_name, "raw"),
        "prediction": Scale("prediction", "prediction"),
        "probability": Scale("probability", "probability", link),
        "log-odds": odds_scale,
        "loss": loss_scale,
        "loss-of-mean": replace(loss_scale, name="loss-of-mean"),
        "rank": Scale("rank", "raw", {"of": model.raw_name}),
    }
    chosen = choose("scale", scale, scales)
    if not model.gives(chosen.method):
        raise InputError(
            f"{model.name} gives no {chosen.method}, so it lacks the scale {scale!r}. "
            f"Use {argument('scale', 'raw')}, its {model.raw_name}."
        )
    return chosen


def choose_outputs(model: Adapter, scale: Scale, width: int, target: object) -> Outputs:
    """What `target` picks from the `width` columns that the scale's method returns."""
    classes, shapes = model.classes, model.output_shapes
    if picks_several(target):
        return _several_outputs(model, scale, width, target)
    picked = shapes.chosen(target) if shapes else {}
    if scale.is_loss and classes:
        if target is not None and (not shapes or picked != shapes.chosen(None)):
            raise InputError("The log loss follows y, and so takes no target. Leave target out.")
        return Outputs((), list(range(width)))
    if picked:
        return Outputs(tuple(picked.values()), list(picked))
    if classes and len(classes) == 2 and width <= 2:
        chosen = 1 if target is None else _find(target, classes, "The target is")
        return Outputs(
            (as_label(classes[chosen]),), [chosen * (width - 1)], width == 1 and chosen == 0
        )
    labels = classes or model.labels or ()
    if len(labels) != width:
        labels = tuple(range(width)) if width > 1 else ()
        if labels and (isinstance(target, slice) or target in range(-width, 0)):
            picked = OutputShapes({(): (width,)}).chosen(target)
            return _several_outputs(model, scale, width, list(picked))
    if target is None:
        return Outputs(tuple(map(as_label, labels)), list(range(width)))
    if not labels:
        raise InputError(
            f"The model has one output, so {argument('target', target)} picks nothing. Omit it."
        )
    chosen = _find(target, labels, "The target is")
    return Outputs((as_label(labels[chosen]),), [chosen])


def _several_outputs(model: Adapter, scale: Scale, width: int, targets: Any) -> Outputs:
    each = {
        name: choose_outputs(model, scale, width, t) for name, t in each_target(targets).items()
    }
    columns = [column for own in each.values() for column in own.columns]
    labels = [label for own in each.values() for label in own.labels]
    is_named = isinstance(targets, Mapping)
    if not columns or len(set(columns)) < len(columns) or (is_named and len(each) < len(columns)):
        raise InputError(
            f"The targets {targets!r} must each pick another of the model's outputs, and a name "
            "stands for only one."
        )
    negated = any(own.negated for own in each.values())
    return Outputs(tuple(map(as_label, targets) if is_named else labels), columns, negated)


def ranking(scores: Floats, weights: Floats) -> Callable[[Floats], Floats]:
    """The percentile, 0 to 100, of a score among `scores` (rows, outputs). Ties count half."""
    order = scores.argsort(0)
    ordered = np.take_along_axis(scores, order, 0)
    below = np.vstack([np.zeros(scores.shape[1]), weights[order].cumsum(0)])
    # A model's last digit can depend on the batch, which must not break a tie.
    slack = 1e-12 * np.abs(scores).max(0)

    def percentile(batch: Floats) -> Floats:
        ranks = np.empty_like(batch)
        for o in range(batch.shape[1]):
            first = ordered[:, o].searchsorted(batch[:, o] - slack[o], "left")
            last = ordered[:, o].searchsorted(batch[:, o] + slack[o], "right")
            ranks[:, o] = 50 * (below[first, o] + below[last, o])
        return ranks

    return percentile


def as_truth(y: Any, model: Adapter, rows: int, outputs: Outputs) -> Floats:
    """`y` as (rows, outputs) numbers, or as each row's class position."""
    given = np.atleast_1d(np.asarray(y))
    if len(given) != rows:
        raise InputError(f"y has {len(given)} entries for {rows} rows. Give one per row.")
    if model.classes:
        if given.size != rows:
            raise InputError(f"y must hold one class per row, but has shape {given.shape}.")
        labels = given.ravel().tolist()
        found = {label: _find(label, model.classes, "y holds") for label in set(labels)}
        return np.array([[found[label]] for label in labels], dtype=np.float64)
    truth = Table.read(given.reshape(rows, -1), "y").numbers()
    if truth.shape[1] > max(outputs.columns):
        truth = truth[:, outputs.columns]
    if truth.shape[1] != len(outputs.columns) or not np.isfinite(truth).all():
        is_classes = model.takes_tensors and given.ndim == 1 and given.dtype.kind in "iu"
        raise InputError(
            f"y must hold {len(outputs.columns)} finite number(s) for each row."
            + " For the log loss of classes, end the network with a softmax." * is_classes
        )
    return truth


def loss(scores: Floats, truth: Floats, model: Adapter) -> Floats:
    if not model.classes:
        return (scores - truth) ** 2
    return -np.log(np.take_along_axis(scores, truth.astype(np.intp), 1).clip(CLIP))


def _find(value: Any, labels: tuple[Any, ...], what: str) -> int:
    """The position of a class or output. Equality lets 1, 1.0 and True name the same class."""
    if np.ndim(value) == 0 and value in labels:
        return labels.index(value)
    if isinstance(value, float) and str(value) in labels:  # a time, since labels hold no fractions
        return labels.index(str(value))
    raise InputError(f"{what} {value!r}, but the model's outputs are {listing(labels)}.")


def _at_least(threshold: float, scores: Floats) -> Floats:
    return (scores >= threshold).astype(np.float64)


def _through(function: Callable[[Floats], ArrayLike], scores: Floats) -> Floats:
    argument = scores[:, 0] if scores.shape[1] == 1 else scores
    try:
        output = function(argument)
    except Exception as error:
        raise ModelError(
            f"The scale failed with {type(error).__name__}: {error}. It must take an array of "
            "scores, as NumPy's functions do."
        ) from error
    payoffs = as_payoffs(output, len(scores), "scale")
    if payoffs.size != scores.size:
        raise ModelError(
            f"The scale turned shape {argument.shape} into {payoffs.shape}, but it must keep the "
            "shape. To combine outputs, pass a function of the rows as the model."
        )
    return payoffs.reshape(scores.shape)
