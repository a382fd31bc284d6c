"""Cutting a prompt to the model's window, once, before its game is played.

Cutting each coalition would let the text past the window move in as players leave. Those players
would then get credit for an answer that they had no part in.
"""

from dataclasses import replace

from apportion.errors import InputError, argument
from apportion.prompts.conversation import Span
from apportion.prompts.game import PromptSetting


def truncated(setting: PromptSetting, response: str | None) -> PromptSetting:
    """The game of what the model reads. A player that the cut divides keeps the part read."""
    conversation, players = setting.conversation, setting.players
    kept = setting.backend.fitting(conversation, response, setting.max_new_tokens)
    outside = [
        piece
        for (number, start, end), text in zip(kept, conversation.texts, strict=True)
        for piece in (Span(number, 0, start), Span(number, end, len(text)))
        if conversation.text_of(piece).strip()
    ]
    if not outside:
        return setting
    option, read = argument("truncate", python="truncate"), {}
    if not all(isinstance(place, Span) for place in players.spans):
        raise InputError(f"{option} needs players that are each one piece of text. Choose those.")
    shifts = {piece.message: piece.end for piece in outside if piece.start == 0}
    for label, (number, start, end, *_) in zip(players.labels, players.spans, strict=True):
        start, end = max(start, kept[number].start), min(end, kept[number].end)
        if start < end:
            read[label] = Span(number, *(at - shifts.get(number, 0) for at in (start, end)))
    if not read:
        raise InputError(f"{option} cuts off every player. Shorten the text around them.")
    return replace(
        setting,
        conversation=conversation.edited((piece, "") for piece in outside),
        players=players._replace(spans=tuple(read.values()), labels=tuple(read)),
        cut=tuple(label for label in players.labels if label not in read),
    )
