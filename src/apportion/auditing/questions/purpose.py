"""Whether the game suits the purpose that the user states."""

from typing import NamedTuple

import pandas as pd

from apportion.auditing.answer import MATERIAL, AuditAnswer, Finding
from apportion.auditing.study import Study
from apportion.auditing.wording import percent

QUESTION = "What is the explanation for, and does the method suit that?"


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


def answer(study: Study, stated: str | None, settled: float | None) -> AuditAnswer:
    """`settled` is the share of rows whose reasons are, where that could be measured."""
    lines = [(name, purpose.asks, purpose.games) for name, purpose in PURPOSES.items()]
    tables = {"purposes": pd.DataFrame(lines, columns=["purpose", "asks", "suited_games"])}
    game, scale = study.game.absence.name, study.reference.manifest.scale
    if stated is None:
        suited = [name for name, purpose in PURPOSES.items() if game in purpose.games]
        text = "No purpose was stated, and only you can state it."
        if suited:
            text += f" The {game} method suits one that is {' or '.join(suited)}."
        return AuditAnswer(QUESTION, text, tables=tables, answered=False)
    purpose = PURPOSES[stated]
    opening = f"The purpose is {stated}: to learn {purpose.asks}."
    if study.game.absence.is_custom:
        text = f"{opening} The audit cannot tell what your own rule, {game}, stands for."
        return AuditAnswer(QUESTION, text, tables=tables, answered=False)
    if game not in purpose.games:
        text = f"{opening} The {game} method does not answer that."
        step = f"Explain with the {purpose.games[0]} method, and audit that."
        finding = Finding("purpose", "high", "The method does not suit the purpose", (text,), step)
        return AuditAnswer(QUESTION, text, (finding,), tables=tables)
    doubts, steps = [], []
    if stated == "communicative" and scale not in _PLAIN_SCALES:
        doubts.append(f"Few readers can picture the {scale} scale.")
        steps.append("Name the reasons without their sizes, or explain a probability or a rank.")
    if stated == "communicative" and settled is not None and settled < 1 - MATERIAL:
        doubts.append(f"Only {percent(settled)} of the {study.row_kind}s have settled reasons.")
        steps.append("Look up whether a row's reasons are settled before you give them.")
    title = "The explanation needs care before it is shown to people"
    findings = (Finding("purpose", "low", title, tuple(doubts), " ".join(steps)),) * bool(doubts)
    text = " ".join([opening, f"The {game} method suits that.", *doubts])
    return AuditAnswer(QUESTION, text, findings, (purpose.limit,), tables)
