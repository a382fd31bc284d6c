"""A prompt's media, and their occlusions, as the entry that a result keeps beside its manifest."""

from typing import Any

from apportion.estimators.journal import Entry
from apportion.prompts.absence import PromptAbsence
from apportion.prompts.conversation import Conversation
from apportion.prompts.media.fills import Occlusion
from apportion.prompts.media.medium import MediaPart, Medium
from apportion.prompts.mixed import MixedAbsence


def subject_of(conversation: Conversation, absence: PromptAbsence) -> Entry | None:
    if not conversation.media:
        return None
    occlusions = absence.occlusions if isinstance(absence, MixedAbsence) else {}
    arrays = {f"medium {n}": medium.read() for n, medium in enumerate(conversation.media)}
    for number, occlusion in occlusions.items():
        arrays[f"layout {number}"] = occlusion.layout
        if occlusion.fill is not None:
            arrays[f"fill {number}"] = occlusion.fill
    media = [{"rate": medium.rate, "form": medium.form} for medium in conversation.media]
    return Entry("subject", 0, arrays, [{"media": media, "is_bare": conversation.is_bare}])


def conversation_of(prompt: Any, entry: Entry | None) -> Conversation:
    """The conversation behind a manifest's prompt, in which media are only fingerprints."""
    if entry is None:
        return Conversation.of(prompt)
    media = (
        Medium.of(entry.arrays[f"medium {number}"], **fields)
        for number, fields in enumerate(entry.header["media"])
    )

    def restored(part: dict[str, Any]) -> dict[str, Any]:
        options = {key: part[key] for key in part.keys() - {"type", "fingerprint"}}
        return part if part["type"] == "text" else MediaPart(next(media), options)

    messages = tuple(
        {**message, "content": list(map(restored, message["content"]))}
        if isinstance(message.get("content"), list)
        else dict(message)
        for message in prompt
    )
    return Conversation(messages, is_bare=entry.header["is_bare"])


def occlusions_of(entry: Entry | None) -> dict[int, Occlusion]:
    if entry is None:
        return {}
    return {
        number: Occlusion.of(entry.arrays[f"layout {number}"], entry.arrays.get(f"fill {number}"))
        for number in range(len(entry.header["media"]))
        if f"layout {number}" in entry.arrays
    }
