"""The arguments that set a table's game, and the combinations of them that make no sense."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from apportion.core.method import CLOSED_FORMS, Method
from apportion.data.background import Background
from apportion.data.cells import stacked
from apportion.data.table import Table
from apportion.errors import InputError, argument
from apportion.game import Floats, Label
from apportion.models.base import Adapter
from apportion.models.offsets import OffsetAdapter, OffsetOption
from apportion.tables.absence import Rule
from apportion.tables.layout import Groups, Layout
from apportion.tables.scales import Scale, ScaleOption, as_scale, as_truth, choose_outputs
from apportion.tables.scorer import Scorer, call_in_batches

SAMPLE_ROWS = 8


@dataclass(frozen=True, eq=False)
class Setting:
    """All of a call's arguments but its rows."""

    adapter: Adapter
    offset: OffsetOption | None
    background: Background | None
    absence: Rule
    scale_option: ScaleOption
    target: object
    groups: Groups | None
    method: Method
    feature_names: tuple[Label, ...] | None = None

    @cached_property
    def model(self) -> Adapter:
        if self.offset is not None:
            return OffsetAdapter(self.adapter, self.offset)
        return self.adapter.with_log_odds() if self.scale_option == "log-odds" else self.adapter

    @cached_property
    def scale(self) -> Scale:
        return as_scale(self.scale_option, self.model)

    @property
    def is_drawn(self) -> bool:
        """Whether absent columns come from a distribution, and not from a list of rows."""
        is_distribution = self.background is not None and self.background.is_distribution
        return self.absence.is_drawn or (self.absence.averages_background and is_distribution)

    def through(self, adapter: Adapter) -> Self:
        return replace(self, adapter=adapter)

    def suited_to(self, rows: Table, background: Background | None) -> Self:
        """With an adapter that has seen the target, and a few rows in the background's coding."""
        if not self.adapter.takes_tensors:
            return self
        sample = rows.part(slice(SAMPLE_ROWS))
        if background is not None:
            sample = sample.coded_like(background.table)
            sample = sample.holding(stacked([sample.cells, background.table.cells[:SAMPLE_ROWS]]))
        return self.through(self.adapter.suited_to(sample, self.scale_option, self.target))

    def __post_init__(self) -> None:
        absence, scale, background = self.absence, self.scale, self.background
        automatic = argument("estimator", "auto")
        if absence.needs_trees:
            if self.offset is not None:
                raise InputError(
                    "The path game knows only what the trees saw in training, which leaves the "
                    f"offset out. Pass {argument('background')} and another absence rule."
                )
            if not scale.is_raw:
                raise InputError(
                    f"The path game exists only on the raw scale, not on {scale.name}. "
                    f"Pass {argument('scale', 'raw')}, or a background and another absence rule."
                )
            if self.method.estimator not in ("auto", "tree"):
                raise InputError(
                    f"The path game exists only in parsed trees, so {self.method.estimator!r} "
                    f"cannot play it. Pass {automatic}."
                )
        is_ranked = scale.name == "rank"
        if background is None and (is_ranked or absence.needs_background):
            needs = "The rank scale" if is_ranked else f"The {absence.name} game"
            raise InputError(
                f"{needs} needs a background. Pass {argument('background')}, a sample of the "
                "population to compare with, such as the training rows. Only "
                f'{argument("absence", "path")} and "missing" go without one.'
            )
        if background is not None and not (is_ranked or absence.takes_background):
            raise InputError(
                f"The {absence.name} game takes no background. Leave it out, or pass "
                f"{argument('absence', 'interventional')}."
            )
        if self.is_drawn and self.method.estimator in CLOSED_FORMS:
            raise InputError(
                f"The {self.method.estimator} route needs a list of background rows, and this "
                f"{absence.name} game draws from a distribution. Pass {automatic}."
            )
        if self.is_drawn and scale.follows_mean:
            raise InputError(
                f"The {absence.name} game only estimates the mean prediction, and the loss of an "
                f"estimate is too large. Pass {argument('scale', 'loss')}, or a background table "
                "and another absence rule."
            )
        if absence.neighbours and background and background.is_distribution:
            raise InputError(
                "A Gaussian population has no rows to be nearest. Pass a table as the background, "
                f"or {argument('absence', 'conditional')}."
            )


def scorer_for(
    model: Adapter,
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
