"""What an audit covers and what it leaves out, in sentences for its reader."""

from collections.abc import Mapping

from apportion.auditing.study import Study
from apportion.auditing.wording import quoted, share_of_rows
from apportion.data.background import Background
from apportion.formatting import format_number


def output_words(study: Study) -> str:
    """What follows a scale's name where the model has classes or several outputs."""
    kind = "class" if study.adapted.classes else "output"
    return "".join(f" for {kind} {quoted(output)}" for output in study.reference.outputs)


def scope(study: Study) -> tuple[str, ...]:
    which = output_words(study)
    amount = f"reasons are its {study.top} largest contributions"
    if study.top == 1:
        amount = "reason is its largest contribution"
    way = {None: "by size", "up": "among those that raise it", "down": "among those that lower it"}
    sentences = [
        f"The score is the model's {study.reference.manifest.scale}{which}.",
        "A column's contribution is its part in the difference between a row's score and the mean "
        "score of the background, the rows that it is compared with.",
        f"A row's {amount}, {way[study.direction]}.",
    ]
    if study.cutoff is not None:
        side = "at least" if study.direction == "up" else "under"
        limit = format_number(study.cutoff, 7, scale=study.cutoff)
        refused = share_of_rows(int(study.refused.sum()), len(study.refused))
        sentences.append(
            f"A row is refused if its {study.cutoff_score}{which} is {side} {limit}: {refused}."
        )
    return tuple(sentences)


def sampling(study: Study, others: Mapping[str, Background]) -> tuple[str, ...]:
    """What was left out to save time."""
    total, notes = len(study.rows), []
    named = {"the background": study.background} | {quoted(k): v for k, v in others.items()}
    if len(study.audited) < total:
        kind = "" if study.is_closed(study.game) or not study.refused.any() else "refused rows "
        notes.append(
            f"The audit explains a random {len(study.audited):,} {kind}of the {total:,} rows."
        )
    if len(study.few) < len(study.audited):
        notes.append(
            f"Scales and methods are compared on {len(study.few):,} random {study.row_kind}s."
        )
    for name, background in named.items():
        if background.is_distribution:
            continue
        count, used = len(background.table), len(study.affordable(study.game, background).table)
        if used < count:
            notes.append(
                f"The audited explanation uses a random {used:,} of {count:,} rows of {name}."
            )
    audited, large = (
        len(study.affordable(study.game, study.background).table),
        len(study.large.table),
    )
    if len(study.small.table) < audited:
        notes.append(
            "Scales, and interventional explanations that have no closed form, are computed "
            f"against a random {len(study.small.table):,} background rows."
        )
    if audited != large < len(study.background.table):
        notes.append(f"Ties between columns are measured on a random {large:,} background rows.")
    return tuple(notes)
