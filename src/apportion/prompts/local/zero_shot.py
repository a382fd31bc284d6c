"""Zero-shot classification: a model of entailment reads the text with one claim for each class."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from apportion.errors import InputError
from apportion.prompts.classes import Classes
from apportion.prompts.conversation import Conversation, Span, Variant
from apportion.prompts.local.classifier import Logits, TextClassifier
from apportion.prompts.local.encoding import Encoder


class ZeroShotClassifier(TextClassifier):
    """Its arguments and its scores are those of transformers' pipeline."""

    def __init__(
        self,
        model: Any,
        encoder: Encoder,
        candidate_labels: Sequence[str] = (),
        hypothesis_template: str = "This example is {}.",
        multi_label: bool = False,
    ) -> None:
        super().__init__(model, encoder)
        self._claims = [hypothesis_template.format(label) for label in candidate_labels]
        if not 0 < len(set(self._claims)) == len(self._claims):
            raise InputError(
                "A zero-shot pipeline needs distinct labels, and {} in its template. Pass "
                'functools.partial(pipeline, candidate_labels=["travel", "food"]).'
            )
        names = model.config.label2id.items()
        self._entails = next((i for name, i in names if name.lower().startswith("entail")), -1)
        self.classes = Classes(list(candidate_labels), len(self._claims) > 1 and not multi_label)
        self.reads_pairs = False

    def settings(self) -> dict[str, object]:
        return {"claims": self._claims, "multi_label": not self.classes.exclusive}

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        for pair in self._pairs(conversation):
            super().check_prompt(pair, response, limit)

    def fitting(self, conversation: Conversation, response: str | None, limit: int) -> list[Span]:
        kept = [self.encoder.fitting(pair, "only_first")[0] for pair in self._pairs(conversation)]
        return [min(kept, key=lambda span: span.end - span.start)]

    def _route(self, conversation: Conversation, fast: bool) -> Logits:
        of_pairs, count = super()._route(conversation, fast), len(self._claims)

        def logits(variants: Sequence[Variant]) -> Iterator[tuple[list[int], Any]]:
            pairs = [
                v._replace(conversation=pair)
                for v in variants
                for pair in self._pairs(v.conversation)
            ]
            scores = torch.empty(len(variants), count, dtype=torch.float64)
            missing = [count] * len(variants)
            for batch, rows in of_pairs(pairs):
                done = []
                for position, row in zip(batch, rows, strict=True):
                    place, claim = divmod(position, count)
                    against = 0 if self.classes.exclusive else row[-(self._entails == 0)]
                    scores[place, claim] = row[self._entails] - against
                    missing[place] -= 1
                    done += [place] * (not missing[place])
                if done:
                    yield done, scores[done]

        return logits

    def _pairs(self, conversation: Conversation) -> list[Conversation]:
        if not conversation.is_string:
            raise InputError(f"A zero-shot pipeline reads a text, not {conversation.form}.")
        text = conversation.texts[0]
        return [Conversation.of({"text": text, "text_pair": claim}) for claim in self._claims]
