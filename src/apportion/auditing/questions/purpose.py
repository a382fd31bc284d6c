"""Whether the game suits the purpose that the user states."""

from typing import NamedTuple

import pandas as pd

from apportion.auditing.answer import MATERIAL, Answer, caution_if
from apportion.auditing.study import Study

QUESTION = "What is the explanation for, and does the game suit that?"


class Purpose(NamedTuple):
    asks: str
    games: tuple[str, ...]
    limit: str


PURPOSES = {
    "observational": Purpose(
        "what each column tells about the output",
        ("conditional",),
        "It credits columns that the model never uses, and only as well as its model of them fits.",
    ),
    "causal": Purpose(
        "what setting a column does to the output, also through the columns that it causes",
        ("causal",),
        "The data cannot check the causal order, and the effect is on the model's output, not on "
        "the real outcome.",
    ),
    "diagnostic": Purpose(
        "which inputs the model uses",
        ("interventional",),
        "It gives a proxy no credit, so it cannot clear a model of bias.",
    ),
    "communicative": Purpose(
        "which of a person's own entries set them apart from a comparison that they can picture",
        ("interventional", "local", "mean"),
        "A reason is not advice: it does not say what to change, or by how much.",
    ),
}
_PLAIN_SCALES = ("prediction", "probability", "rank", "decision")


def answer(study: Study, stated: str | None, settled: float | None) -> Answer:
    """`settled` is the share of rows whose reasons are, where that could be measured."""
    lines = [(name, purpose.asks, purpose.games) for name, purpose in PURPOSES.items()]
    tables = {"purposes": pd.DataFrame(lines, columns=["purpose", "asks", "suited_games"])}
    game, scale = study.game.absence.name, study.reference.manifest.scale
    if stated is None:
        suited = [name for name, purpose in PURPOSES.items() if game in purpose.games]
        finding = "No purpose was stated, and only you can state it."
        if suited:
            finding += f" The {game} game suits one that is {' or '.join(suited)}."
        return Answer(QUESTION, "unanswered", finding, tables=tables)
    purpose = PURPOSES[stated]
    opening = f"The purpose is {stated}: to learn {purpose.asks}."
    if study.game.absence.is_custom:
        finding = f"{opening} The audit cannot tell what your own rule, {game}, stands for."
        return Answer(QUESTION, "unanswered", finding, tables=tables)
    if game not in purpose.games:
        finding = (
            f"{opening} The {game} game does not answer that. Use the {purpose.games[0]} game."
        )
        return Answer(QUESTION, "caution", finding, tables=tables)
    doubts = []
    if stated == "communicative" and scale not in _PLAIN_SCALES:
        doubts.append(f"But few readers can picture the {scale} scale: use a probability or rank.")
    if stated == "communicative" and settled is not None and settled < 1 - MATERIAL:
        doubts.append(f"Only {settled:.0%} of the rows have reasons settled enough to tell anyone.")
    finding = " ".join([opening, f"The {game} game suits that.", *doubts])
    return Answer(QUESTION, caution_if(doubts), finding, (purpose.limit,), tables)
