"""The arguments that set a table's game, and the combinations of them that make no sense."""

from dataclasses import dataclass
from typing import Any

from apportion.core.method import Method
from apportion.data.background import Background, Gaussian
from apportion.data.table import Table
from apportion.errors import InputError
from apportion.game import Floats
from apportion.models.base import Model
from apportion.tables.absence import Absence, Interventional, Local, Path, Rule
from apportion.tables.layout import Groups, Layout
from apportion.tables.scales import Scale, as_truth, choose_outputs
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

    @property
    def is_drawn(self) -> bool:
        """Whether absent columns come from a distribution, and not from a list of rows."""
        if isinstance(self.absence, Interventional):
            return isinstance(self.background, Gaussian)
        return isinstance(self.absence, Rule) and self.absence.is_drawn

    def __post_init__(self) -> None:
        absence, scale = self.absence, self.scale
        if isinstance(absence, Path):
            if not scale.is_raw:
                raise InputError(
                    f"The path game exists only on the raw scale, not on {scale.name}. "
                    'Pass scale="raw", or a background and another absence rule.'
                )
            if self.method.estimator not in ("auto", "tree"):
                raise InputError(
                    f"The path game exists only in parsed trees, so {self.method.estimator!r} "
                    'cannot play it. Pass estimator="auto".'
                )
        built_in = isinstance(absence, Rule)
        needed = scale.name == "rank" or (isinstance(absence, Rule) and absence.needs_background)
        if needed and self.background is None:
            needs = "The rank scale" if scale.name == "rank" else f"The {absence.name} game"
            raise InputError(
                f"{needs} needs a background. Pass background=, a sample of the population to "
                'compare with, such as the training rows. Only absence="path" and "missing" go '
                "without one."
            )
        if built_in and not needed and self.background is not None:
            raise InputError(
                f"The {absence.name} game takes no background. Leave it out, or pass "
                'absence="interventional".'
            )
        if self.is_drawn and self.method.estimator in ("tree", "linear"):
            raise InputError(
                f"The {self.method.estimator} route needs a list of background rows, and this "
                f'{absence.name} game draws from a distribution. Pass estimator="auto".'
            )
        if isinstance(absence, Local) and isinstance(self.background, Gaussian):
            raise InputError(
                "A Gaussian population has no rows to be nearest. Pass a table as the background, "
                'or absence="conditional".'
            )


def scorer_for(
    model: Model,
    scale: Scale,
    target: object,
    layout: Layout,
    background: Background | None,
    rows: Table,
    y: Any = None,
) -> tuple[Scorer, Floats]:
    """The scorer, and its scores on the rows."""
    result = call_in_batches(model, scale.method, rows.select(layout.taken))
    outputs = choose_outputs(model, scale, result.shape[1], target)
    truth = None if y is None else as_truth(y, model, len(rows), outputs)
    scorer = Scorer(model, scale, outputs, result.shape[1], truth)
    if scale.name == "rank" and background:
        inputs = background.table.select(layout.taken)
        scorer = scorer.ranked_among(Background(inputs, background.weights))
    return scorer, outputs.pick(result)
