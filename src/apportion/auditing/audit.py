"""One call that shows an explanation's assumptions, and tests whether its reasons survive them."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from apportion.auditing.answer import quoted
from apportion.auditing.association import associations
from apportion.auditing.questions import absence as absence_question
from apportion.auditing.questions import grouping, population, proxies, stability
from apportion.auditing.questions import purpose as purpose_question
from apportion.auditing.questions import scale as scale_question
from apportion.auditing.result import Audit
from apportion.auditing.study import GameOptions, Limits, Study
from apportion.core.method import Method, as_estimand
from apportion.data.background import Background, as_background
from apportion.errors import InputError, choose
from apportion.estimands import Estimand, Semivalue
from apportion.estimands.orders import as_blocks, place_blocks
from apportion.estimators.progress import progress
from apportion.game import Label
from apportion.models.offsets import OffsetOption
from apportion.parallel.threads import capped
from apportion.plots.colours import SERIES
from apportion.plots.view import check_top
from apportion.tables.absence import Absence, Rule, as_absence
from apportion.tables.conditional.rules import Causal, Conditional, MethodOption, check_method
from apportion.tables.layout import Groups
from apportion.tables.scales import ScaleOption

# A figure tells this many backgrounds or scales apart, beside the audited one.
MOST_ALTERNATIVES = len(SERIES) - 1


def audit(
    model: Any,
    rows: Any,
    *,
    background: Any,
    backgrounds: Mapping[str, Any] | None = None,
    protected: Label | Iterable[Label] | None = None,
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
    max_rows: int = 500,
    max_background: int = 10_000,
    sampled_rows: int | None = None,
    sampled_background: int = 200,
    tolerance: float = 0.1,
    seed: int = 0,
    executor: Executor | None = None,
    threads: int | None = None,
) -> Audit:
    """Answer seven questions about the explanation that `ap.explain` gives for these arguments.

    `background`, `absence`, `scale`, `target`, `y`, `groups` and `estimand` set that explanation.
    It is compared with the named `backgrounds`, with other `scales`, with the conditional game of
    `sampler`, and with the causal game of `order`. `protected` names columns whose groups' mean
    scores are compared. `purpose` is "observational", "causal", "diagnostic" or "communicative".
    A row's reasons are its `top` values by size.

    Larger tables are sampled, and the result says so: to `max_rows` and `max_background`, and for
    games without a closed form to `sampled_rows` (by default 1,600 over the number of columns) and
    `sampled_background`. Those games are estimated to `tolerance`.
    """
    check_top(top)
    if purpose is not None:
        choose("purpose", purpose, purpose_question.PURPOSES)
    if background is None:
        raise InputError(
            "An audit needs a background: pass the training rows, or a sample of them."
        )
    if isinstance(scales, str) or callable(scales) or len(scales or ()) > MOST_ALTERNATIVES:
        raise InputError(f"scales must be a list of up to {MOST_ALTERNATIVES}, not {scales!r}.")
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
    )
    causal, watched = _causal(study, order, sampler), _positions(protected, study)
    other_scales = scale_question.other_scales(study, scales)

    with capped(threads), progress(7, "questions") as bar:

        def counted(answer: Any) -> Any:
            bar.update()
            return answer

        baseline = counted(population.answer(study, others))
        on_scales = counted(scale_question.answer(study, other_scales))
        conditional = _conditional(study, sampler)
        games = counted(absence_question.answer(study, conditional, causal))
        links, used = associations(study.population), proxies.used_columns(study)
        clusters = counted(grouping.answer(study, links, used))
        stand_ins = counted(proxies.answer(study, links, used, watched, conditional.method))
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
        sampling=_sampling(study, others),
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
        raise InputError(f"The {game.absence.name} game takes no background. Drop backgrounds.")
    if taken := {population.OWN, population.ROWS, "column"} & set(backgrounds):
        raise InputError(f"The audit itself uses the name {taken.pop()!r}. Rename that background.")
    return {str(name): as_background(table) for name, table in backgrounds.items()}


def _check_sampler(absence: Rule, sampler: MethodOption) -> None:
    check_method(sampler)
    if isinstance(absence, Conditional) and sampler not in ("auto", absence.method):
        raise InputError(
            f"The audited game is conditional, so pass absence=ap.Conditional({sampler!r}) in "
            "place of sampler."
        )


def _conditional(study: Study, sampler: MethodOption) -> Any:
    own = study.game.absence
    return own if isinstance(own, Conditional) else study.resolved(Conditional(sampler))


def _causal(study: Study, order: Iterable[Any] | Causal | None, sampler: MethodOption) -> Any:
    if order is None:
        return None
    if isinstance(study.game.absence, Causal):
        raise InputError("The audited game is causal, and has its own order. Leave order out.")
    return study.resolved(order if isinstance(order, Causal) else Causal(order, False, sampler))


def _positions(protected: Label | Iterable[Label] | None, study: Study) -> list[int]:
    if protected is None or (isinstance(protected, list | tuple) and not protected):
        return []
    return place_blocks(as_blocks([protected]), study.layout.columns, "column")[0][0]


def _sampling(study: Study, others: Mapping[str, Background]) -> tuple[str, ...]:
    """What was left out to save time."""
    total, limits, notes = len(study.rows), study.limits, []
    named = {"the background": study.background} | {quoted(k): v for k, v in others.items()}
    if len(study.audited) < total:
        notes.append(f"The audit explains a random {len(study.audited):,} of the {total:,} rows.")
    if len(study.few) < len(study.audited):
        notes.append(f"Scales, games and proxies are compared on {len(study.few):,} random rows.")
    for name, background in named.items():
        if background.is_distribution:
            continue
        count, used = len(background.table), len(study.affordable(study.game, background).table)
        if used < count:
            notes.append(f"The audited game uses a random {used:,} of {count:,} rows of {name}.")
    audited = len(study.affordable(study.game, study.background).table)
    if len(study.small.table) < audited:
        notes.append(
            "Interventional games that have no closed form, and the scales compared with them, "
            f"use a random {len(study.small.table):,} background rows."
        )
    if audited < len(study.large.table) < len(study.background.table):
        notes.append(
            f"Dependence is measured and modelled on a random {limits.max_background:,} background "
            "rows."
        )
    return tuple(notes)
