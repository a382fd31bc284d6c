"""What the page of a cited answer shows: its sentences, and the sources that each one lights."""

from typing import Any

import numpy as np

from apportion.core.explanation import Explanation
from apportion.core.manifest import fingerprint
from apportion.plots.direction import direction
from apportion.prompts.citing.result import MOST_SHOWN, CitedAnswer

# A piece of a source stays unlit below this share of a sentence's largest value.
FAINTEST = 0.05


def citation_context(result: Explanation) -> dict[str, Any]:
    """The arguments of citations.html."""
    assert isinstance(result, CitedAnswer)
    values, stderr = result.singles, result.errors
    names = [result.source_places[number].name for number in result.source_numbers]
    # The best of an unsupported sentence's sources is not lit as if it supported it.
    shares = values / np.where(result.is_cited.any(0), np.abs(values).max(0), np.inf)
    sentences = []
    for k, text in enumerate(result.outputs):
        cited = result.cited_by(k)
        lines = [(i, names[i], result.texts[i], values[i, k], stderr[i, k]) for i in cited]
        flag = None if cited else result.why_uncited(k)
        sentences.append((text, lines[:MOST_SHOWN], len(lines[MOST_SHOWN:]), flag))
    cursors = [place.start for place in result.source_places]
    pieces: list[list[tuple[str, int, list[tuple[int, float]]]]] = [[] for _ in cursors]
    for i in sorted(range(len(names)), key=result.spans.__getitem__):
        number, span = result.source_numbers[i], result.spans[i]
        before = result.conversation.texts[span.message][cursors[number] : span.start]
        lights = [(int(k), shares[i, k]) for k in np.flatnonzero(np.abs(shares[i]) >= FAINTEST)]
        pieces[number].append((before, i, lights))
        cursors[number] = span.end
    sources = []
    for place, own, cursor in zip(result.source_places, pieces, cursors, strict=True):
        text = result.conversation.texts[place.message]
        way = direction(text[place.start : place.end])
        sources.append((place.name, way, own, text[cursor : place.end]))
    # A notebook shows several results in one document, where links must not cross.
    key = fingerprint(str(result.manifest.input_fingerprint), result.values)[:8]
    return {"result": result, "sentences": sentences, "sources": sources, "key": key}
