"""One call that shows an explanation's assumptions, and tests whether its reasons survive them."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from math import isfinite
from numbers import Real
from typing import Any

from apportion.auditing.association import associations
from apportion.auditing.credit import used_columns
from apportion.auditing.questions import absence as absence_question
from apportion.auditing.questions import grouping, population, proxies, stability
from apportion.auditing.questions import purpose as purpose_question
from apportion.auditing.questions import scale as scale_question
from apportion.auditing.result import Audit
from apportion.auditing.scope import sampling, scope
from apportion.auditing.study import GameOptions, Limits, Study
from apportion.core.method import Method, as_estimand
from apportion.data.background import Background, as_background
from apportion.errors import InputError, argument, choose
from apportion.estimands import Estimand, Semivalue
from apportion.estimands.orders import as_blocks, place_blocks
from apportion.game import Label
from apportion.models.offsets import OffsetOption
from apportion.parallel.progress import ProgressOption, showing
from apportion.parallel.progress import progress as progress_bar
from apportion.parallel.threads import capped
from apportion.plots.view import check_top
from apportion.tables.absence import Absence, Rule, as_absence
from apportion.tables.conditional.rules import Causal, Conditional, MethodOption, check_method
from apportion.tables.layout import Groups
from apportion.tables.reasons import SIGNS, Direction
from apportion.tables.scales import ScaleOption

# Backgrounds or scales beside the audited one.
MOST_ALTERNATIVES = 7


def audit(
    model: Any,
    rows: Any,
    *,
    background: Any,
    backgrounds: Mapping[str, Any] | None = None,
    protected: Label | Iterable[Label] | None = None,
    direction: Direction | None = None,
    cutoff: float | None = None,
    purpose: str | None = None,
    order: Iterable[Any] | Causal | None = None,
    scales: Sequence[ScaleOption] | None = None,
    sampler: MethodOption = "auto",
    absence: str | Rule | Absence = "interventional",
    scale: ScaleOption = "raw",
    target: object = None,
    y: Any = None,
    offset: OffsetOption | None = None,
    groups: Groups | None = None,
    estimand: str | Estimand = "shapley",
    top: int = 3,
    max_rows: int | None = None,
    max_background: int | None = None,
    sampled_rows: int | None = None,
    sampled_background: int = 200,
    tolerance: float = 0.1,
    seed: int = 0,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: ProgressOption = "auto",
) -> Audit:
    """Review a model and the reasons that it gives, as a model-risk reviewer would.

    The audit looks for gaps between protected groups and for proxies. It also varies what
    `ap.explain` assumes, and counts the rows whose reasons change.

    Parameters
    ----------
    model, rows
        As in `explain`, with at most 500 columns. The rows may hold columns that the model does
        not take, such as the protected ones.
    background : array, DataFrame, Background or Gaussian
        The population that rows are compared with, with the rows' columns.
    backgrounds : dict of str to background, optional
        Up to 7 other populations to try, by name.
    protected : column name or list of them, optional
        Columns whose groups are compared. A number is cut into quartiles.
    direction : {"up", "down"}, optional
        Audit the reasons that raise the score, or those that lower it, as `result.reasons` gives
        them. Pass the adverse way: "up" for a risk of default, "down" for a chance of repayment.
        By default a row's reasons are its largest values by size.
    cutoff : float, optional
        Where the decision falls. With "up", a row at or above it is refused; with "down", a row
        under it. It adds approval rates by group, and only the refused rows' reasons then count.
        It is compared with the probability, or as `Decision` says for a model without one; if
        `scale` is a function, with that function's result. It needs `direction`.
    purpose : {"observational", "causal", "diagnostic", "communicative"}, optional
        What the explanation is for. The audit says whether `absence` suits that.
    order : list of lists of column names, or Causal, optional
        Stages of columns, causes first. It adds the causal game to those compared.
    scales : list of scales, optional
        Up to 7 to try. By default the raw score and the rank, with a classifier's probability and
        log-odds, or the prediction of a model with a log link.
    sampler : str or ConditionalSampler, default "auto"
        The `method` of the conditional and causal games, as in `Conditional`.
    absence, scale, target, y, offset, groups
        They set the explanation under audit, as in `explain`. It has one output.
    estimand : str or Semivalue, default "shapley"
        A semivalue, such as "shapley" or "banzhaf".
    top : int, default 3
        The number of reasons for each row.
    max_rows : int, optional
        The most rows to explain. By default a closed form (trees, linear models) covers all of
        them, up to 100,000 rows or 10 million cells.
    max_background : int, optional
        The most rows to use of each background. By default a closed form uses all of them, and
        everything else 10,000.
    sampled_rows : int, optional
        The rows on which scales and games are compared, and all the rows explained where there is
        no closed form. By default 1,600 over the number of columns, and at least 20.
    sampled_background : int, default 200
        The background rows of an interventional game that has no closed form.
    tolerance : float, default 0.1
        The relative error of whatever is estimated.
    seed, executor, threads, progress
        As in `explain`.

    Returns
    -------
    Audit
        Graded findings with next steps, and the answers to seven questions with their tables.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import apportion as ap
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"sex": rng.integers(2, size=300), "debt": rng.normal(size=300)})
    >>> table["hours"] = rng.normal(2 * table.sex)
    >>> audit = ap.audit(
    ...     lambda t: t.hours - t.debt,
    ...     table,
    ...     background=table,
    ...     protected="sex",
    ...     direction="down",
    ...     cutoff=0,
    ...     sampler="gaussian",
    ...     sampled_rows=10,
    ... )
    >>> for finding in audit.findings[:2]:
    ...     print(finding.severity, finding.title)
    high Approval rates differ by "sex"
    high "hours" acts as a proxy for "sex"
    """
    check_top(top)
    _check_decision(direction, cutoff, scale)
    if purpose is not None:
        choose("purpose", purpose, purpose_question.PURPOSES)
    if background is None:
        raise InputError(
            f"An audit needs a background. Pass the training rows as {argument('background')}."
        )
    if isinstance(scales, str) or callable(scales) or len(scales or ()) > MOST_ALTERNATIVES:
        raise InputError(
            f"{argument('scales', python='scales')} must be a list of up to {MOST_ALTERNATIVES}, "
            f"not {scales!r}."
        )
    if "loss-of-mean" in (scale, *(scales or ())):
        raise InputError(
            "An audit compares with the conditional rule, which lacks the scale loss-of-mean. "
            f"Audit {argument('scale', 'loss')} instead."
        )
    method = Method(_semivalue(estimand), "auto", None, tolerance, seed, None, executor, threads)
    game = GameOptions(as_absence(absence), scale, groups, method.estimand)
    others = _named_backgrounds(backgrounds, game)
    _check_sampler(game.absence, sampler)
    study = Study(
        model,
        rows,
        as_background(background),
        game,
        Limits(max_rows, max_background, sampled_rows, sampled_background),
        target=target,
        y=y,
        offset=offset,
        top=top,
        method=method,
        direction=direction,
        cutoff=None if cutoff is None else float(cutoff),
    )
    causal, watched = _causal(study, order, sampler), _positions(protected, study)
    other_scales = scale_question.other_scales(study, scales)

    with showing(progress), capped(threads), progress_bar(7, "questions") as bar:

        def counted(answer: Any) -> Any:
            bar.update()
            return answer

        baseline = counted(population.answer(study, others))
        on_scales = counted(scale_question.answer(study, other_scales))
        conditional = _conditional(study, sampler)
        games = counted(absence_question.answer(study, conditional, causal))
        links, used = associations(study.population), used_columns(study)
        clusters = counted(grouping.answer(study, links, used))
        stand_ins = counted(proxies.answer(study, links, used, watched))
        steady = counted(stability.answer(study, others))
        suited = counted(purpose_question.answer(study, purpose, steady.settled))
    return Audit(
        on_scales,
        baseline,
        games,
        clusters,
        stand_ins,
        suited,
        steady.answer,
        explanation=study.reference,
        background_stderr=steady.stderr,
        top=top,
        direction=direction,
        cutoff=study.cutoff,
        scope=scope(study),
        sampling=sampling(study, others),
    )


def _check_decision(direction: Direction | None, cutoff: float | None, scale: ScaleOption) -> None:
    if direction is not None:
        choose("direction", direction, SIGNS)
    if cutoff is None:
        return
    if not (isinstance(cutoff, Real) and isfinite(cutoff)):
        raise InputError(f"{argument('cutoff')} must be a number, not {cutoff!r}.")
    if direction is None:
        raise InputError(
            f"Say which side of the cutoff is refused: pass {argument('direction', 'up')} if high "
            f"scores are, or {argument('direction', 'down')} if low scores are."
        )
    if scale == "loss":
        raise InputError(
            f"A cutoff applies to the model's score, not to its loss. Leave {argument('cutoff')} "
            "out, or audit another scale."
        )


def _semivalue(estimand: str | Estimand) -> Estimand:
    chosen = as_estimand(estimand)
    if not isinstance(chosen, Semivalue) or chosen.order != 1:
        raise InputError(
            f"An audit ranks and regroups single players, which {chosen.name} does not allow. Pass "
            'a semivalue, such as "shapley" or "banzhaf", or use ap.compare.'
        )
    return chosen


def _named_backgrounds(
    backgrounds: Mapping[str, Any] | None, game: GameOptions
) -> dict[str, Background]:
    if backgrounds is None:
        return {}
    if not isinstance(backgrounds, Mapping):
        raise InputError(
            'backgrounds must be a dict that names them, as in {"approved": table}, not a '
            f"{type(backgrounds).__name__}."
        )
    if len(backgrounds) > MOST_ALTERNATIVES:
        raise InputError(
            f"An audit compares up to {MOST_ALTERNATIVES} backgrounds, not {len(backgrounds)}."
        )
    if backgrounds and not game.takes_background:
        raise InputError(
            f"The {game.absence.name} rule has no background. Leave {argument('backgrounds')} out."
        )
    if taken := {population.OWN, population.ROWS, "column"} & set(backgrounds):
        raise InputError(f"The audit itself uses the name {taken.pop()!r}. Rename that background.")
    return {str(name): as_background(table) for name, table in backgrounds.items()}


def _check_sampler(absence: Rule, sampler: MethodOption) -> None:
    check_method(sampler)
    if isinstance(absence, Conditional) and sampler not in ("auto", absence.method):
        raise InputError(
            f"The audited explanation is conditional, so pass absence=ap.Conditional({sampler!r}) "
            f"in place of {argument('sampler', python='sampler')}."
        )


def _conditional(study: Study, sampler: MethodOption) -> Any:
    own = study.game.absence
    return own if isinstance(own, Conditional) else study.resolved(Conditional(sampler))


def _causal(study: Study, order: Iterable[Any] | Causal | None, sampler: MethodOption) -> Any:
    if order is None:
        return None
    if isinstance(study.game.absence, Causal):
        raise InputError(
            f"The audited explanation has its own causal order. Leave {argument('order')} out."
        )
    return study.resolved(order if isinstance(order, Causal) else Causal(order, False, sampler))


def _positions(protected: Label | Iterable[Label] | None, study: Study) -> list[int]:
    if protected is None or (isinstance(protected, list | tuple) and not protected):
        return []
    return place_blocks(as_blocks([protected]), study.layout.columns, "column")[0][0]
