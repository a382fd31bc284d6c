"""The absence rule of a game whose players are of several modalities: one rule for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from apportion.core.manifest import Manifest
from apportion.errors import InputError, argument
from apportion.prompts.absence import Delete, PromptAbsence, as_absence
from apportion.prompts.backend import Backend
from apportion.prompts.conversation import Conversation, Element, Patch, Place, Variant, parts_of
from apportion.prompts.media.fills import Blur, Cut, Fill, MeanColour, Noise, Occlusion, Silence
from apportion.prompts.modalities import MODALITIES, by_modality
from apportion.prompts.players import Players

AbsenceChoice: TypeAlias = (
    str | PromptAbsence | Fill | list[Any] | Mapping[str, str | PromptAbsence | Fill]
)

_RULES: dict[str, Fill | None] = {
    **dict.fromkeys(("delete", "placeholder", "mask", "filler", "attention")),
    **{rule.name: rule for rule in (Blur(), MeanColour(), Silence(), Noise(), Cut())},
}
_DEFAULTS = {"text": "delete", "image": Blur(), "audio": Silence()}
_JOINT = " + "


@dataclass(frozen=True, eq=False)
class MixedAbsence(PromptAbsence):
    text: PromptAbsence
    occlusions: Mapping[int, Occlusion]  # by the number of a medium
    names: Sequence[str]  # of the rules in use, the text's first
    settings: Mapping[str, Any]  # no two modalities' rules have a parameter of the same name

    @property
    def name(self) -> str:
        return _JOINT.join(self.names)

    def parameters(self) -> dict[str, Any]:
        return dict(self.settings)

    def apply(self, conversation: Conversation, absent: Sequence[Place], unit: str) -> Variant:
        media = conversation.media
        for number, occlusion in self.occlusions.items():
            if pieces := [p.piece for p in absent if isinstance(p, Patch) and p.medium == number]:
                media[number] = occlusion.without(media[number], pieces)
        others = [place for place in absent if not isinstance(place, Patch)]
        return self.text.apply(conversation.with_media(media), others, unit)


def find_absence(
    choice: AbsenceChoice | None, conversation: Conversation, players: Players, backend: Backend
) -> PromptAbsence:
    media = {number: conversation.media[number] for number in players.layouts}
    playing = {medium.kind for medium in media.values()}
    playing |= set() if isinstance(players.spans[0], Patch) else {"text"}
    if isinstance(choice, str) and "baseline" in choice:
        raise InputError("A baseline needs its image. Pass apportion.prompts.Baseline(image).")
    chosen = {} if choice is None else by_modality("absence", choice, conversation, _RULES)
    if idle := sorted(chosen.keys() - playing):
        raise InputError(
            f"absence has a rule for {idle[0]}, which holds no players. Drop it, or add players."
        )
    if any(isinstance(rule, list) for rule in chosen.values()):
        raise InputError("absence takes one rule for each modality, not a list. Choose one.")
    rules: dict[str, Any] = _DEFAULTS | chosen
    rules["text"] = as_absence(rules["text"], backend)
    parts = (part for place in players.spans for part in parts_of(place))
    if not isinstance(rules["text"], Delete) and any(isinstance(p, Element) for p in parts):
        raise InputError(
            'Turns, tools, calls and fields are removed whole, so their absence is "delete". '
            f'Drop {argument("absence", rules["text"].name)}, or make "messages" the players.'
        )
    if not media:
        return rules["text"]
    occlusions = {
        number: Occlusion.of(players.layouts[number], rules[medium.kind].make(medium.read()))
        for number, medium in media.items()
    }
    used = [rules[kind] for kind in MODALITIES if kind in playing]
    settings = {name: setting for rule in used for name, setting in rule.parameters().items()}
    return MixedAbsence(rules["text"], occlusions, [rule.name for rule in used], settings)


def stored_absence(
    manifest: Manifest, players: Players, occlusions: Mapping[int, Occlusion], backend: Backend
) -> PromptAbsence:
    """The rule that a result was played under."""
    names, settings = str(manifest.absence).split(_JOINT), manifest.absence_parameters
    text: PromptAbsence = Delete()
    if not isinstance(players.spans[0], Patch):
        own = {"text": settings["text"]} if "text" in settings else {}
        text = as_absence(names[0], backend, **own)
    return MixedAbsence(text, occlusions, names, settings) if occlusions else text
