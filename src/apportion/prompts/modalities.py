"""Sorting the choices of `players` and `absence` into those for text, images and audio."""

from collections.abc import Mapping
from typing import Any

from apportion.errors import InputError, choose
from apportion.prompts.conversation import Conversation

MODALITIES = ("text", "image", "audio")


def by_modality(
    option: str, choice: Any, conversation: Conversation, named: Mapping[str, Any]
) -> dict[str, Any]:
    """A choice for each modality that is mentioned.

    `choice` is one choice, names joined by "+", a list, or a dict by modality. `named` holds the
    choices for media by name, and None for the names that concern text.
    """
    present = {medium.kind for medium in conversation.media}
    if present and isinstance(choice, Mapping) and choice and set(choice) <= set(MODALITIES):
        pairs = [(kind, _resolved(option, item, named)) for kind, item in choice.items()]
        for kind, item in pairs:
            for each in item if isinstance(item, list) and kind != "text" else [item]:
                if each is not None and _kind(each) != kind:
                    raise InputError(f"{option} for {kind} cannot be {each!r:.80}. Choose another.")
    else:
        items = [_resolved(option, item, named) for item in _listed(choice)]
        pairs = [(_kind(item), item) for item in items]
    found = {kind: item for kind, item in pairs if item is not None}
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"{option}={choice!r} has two choices for one modality. Drop one.")
    if missing := sorted(found.keys() - present - {"text"}):
        raise InputError(
            f"{option} has a choice for {missing[0]}, and the prompt holds none. Drop it. To read "
            "a file as the prompt, pass a pathlib.Path."
        )
    return found


def _listed(choice: Any) -> list[Any]:
    if isinstance(choice, str):
        return [name.strip() for name in choice.split("+")]
    # A list without a choice for media is one choice: the spans of the text.
    several = isinstance(choice, list) and any(_kind(item) != "text" for item in choice)
    return choice if several else [choice]


def _resolved(option: str, item: Any, named: Mapping[str, Any]) -> Any:
    if isinstance(item, type):
        raise InputError(f"{option} must be an instance: write {item.__name__}(...).")
    return (choose(option, item, named) or item) if isinstance(item, str) else item


def _kind(item: Any) -> str:
    return getattr(item, "kind", "text")
