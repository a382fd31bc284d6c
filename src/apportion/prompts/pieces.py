"""A conversation's text, cut where its players begin and end."""

from collections.abc import Sequence

from apportion.prompts.conversation import Conversation, Place, Span


def cut_at_players(
    conversation: Conversation, places: Sequence[Place]
) -> list[list[tuple[str, int | None]]]:
    """For each message: its pieces of text, each with its player's position or None."""
    texts = conversation.texts
    pieces: list[list[tuple[str, int | None]]] = [[] for _ in texts]
    cursors = [0] * len(texts)
    spans = sorted((span, player) for player, span in enumerate(places) if isinstance(span, Span))
    for (message, start, end), player in spans:
        text = texts[message]
        pieces[message] += [(text[cursors[message] : start], None), (text[start:end], player)]
        cursors[message] = end
    return [[*own, (text[at:], None)] for own, text, at in zip(pieces, texts, cursors, strict=True)]
