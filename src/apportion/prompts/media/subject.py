"""A prompt's media, their occlusions and its messages' forms: the entry beside a manifest."""

from typing import Any

from apportion.estimators.journal import Entry
from apportion.prompts.absence import PromptAbsence
from apportion.prompts.conversation import Conversation
from apportion.prompts.media.fills import Occlusion
from apportion.prompts.media.medium import MediaPart, Medium
from apportion.prompts.messages import Form, copied
from apportion.prompts.mixed import MixedAbsence


def subject_of(conversation: Conversation, absence: PromptAbsence) -> Entry | None:
    if not (conversation.media or conversation.forms):
        return None
    occlusions = absence.occlusions if isinstance(absence, MixedAbsence) else {}
    arrays = {f"medium {n}": medium.read() for n, medium in enumerate(conversation.media)}
    for number, occlusion in occlusions.items():
        arrays[f"layout {number}"] = occlusion.layout
        if occlusion.fill is not None:
            arrays[f"fill {number}"] = occlusion.fill
    media = [{"rate": medium.rate, "form": medium.form} for medium in conversation.media]
    header = {"media": media, "is_bare": conversation.is_bare, "forms": conversation.forms}
    return Entry("subject", 0, arrays, [header])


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

    request = copied(prompt) if isinstance(prompt, dict) else None
    messages = tuple(
        {**message, "content": list(map(restored, message["content"]))}
        if isinstance(message.get("content"), list)
        else dict(message)
        for message in (request.pop("messages") if request else prompt)
    )
    forms = tuple(Form(*form) for form in entry.header.get("forms", ()))
    return Conversation(messages, is_bare=entry.header["is_bare"], request=request, forms=forms)


def occlusions_of(entry: Entry | None) -> dict[int, Occlusion]:
    if entry is None:
        return {}
    return {
        number: Occlusion.of(entry.arrays[f"layout {number}"], entry.arrays.get(f"fill {number}"))
        for number in range(len(entry.header["media"]))
        if f"layout {number}" in entry.arrays
    }
