"""Models that score a piece of their input: those that extract an answer, and entity taggers.

The piece is followed as other text is removed. Where none of it is left, its probability is 0.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from apportion.errors import InputError, ModelError
from apportion.prompts.backend import Answer, Observer, Request, Task
from apportion.prompts.classes import Classes
from apportion.prompts.conversation import Conversation, Span, Variant
from apportion.prompts.local import network
from apportion.prompts.local.classifier import Logits, TextClassifier
from apportion.prompts.local.encoding import Encoder, Tokens
from apportion.prompts.local.padded import as_inputs

LONGEST_ANSWER = 30  # in tokens
OUTSIDE = "O"
_MARKED = re.compile(r"(.*)\[(.+?)\](?:\((.+?)\))?(.*)", re.DOTALL)


class SpanScorer(TextClassifier):
    """The piece stands in the prompt's last text."""

    def __init__(self, model: Any, encoder: Encoder, classes: Classes) -> None:
        super().__init__(model, encoder)
        self.classes, self.default_value = classes, "probability"
        self.abilities = frozenset({"score", "classify", "attention"})

    @abstractmethod
    def _scores(self, output: Any, row: int, prompt: Tokens) -> Any:
        """The logit of each class, for a prompt that holds the piece."""

    @abstractmethod
    def _own_span(self, conversation: Conversation) -> Span: ...

    @abstractmethod
    def _answer_at(self, conversation: Conversation, span: Span, label: str | None) -> Answer: ...

    def why_unsupported(self, request: Request) -> str | None:
        return "" if request.divergence else super().why_unsupported(request)

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        if not (self.encoder.is_pair(conversation) if self.reads_pairs else conversation.is_string):
            form = '{"question": ..., "context": ...}' if self.reads_pairs else "a text"
            raise InputError(f"The prompt is {conversation.form}, and this model reads {form}.")
        super().check_prompt(
            conversation, response and self._find(conversation, response)[1], limit
        )

    def _answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        self.check_prompt(conversation, response, limit)
        if response is None:
            return self._answer_at(conversation, self._own_span(conversation), None)
        return self._answer_at(conversation, *self._find(conversation, response))

    def _observer(self, route: Logits, request: Request, task: Task) -> Observer:
        observe, span = super()._observer(route, request, task), Span(*task.answer.place)
        return lambda variants: observe(
            [v._replace(place=span) if v.place is None else v for v in variants]
        )

    def _encode(self, variants: Sequence[Variant]) -> list[Tokens]:
        prompts = self.encoder.encode(variants)
        for number, variant in enumerate(variants):
            if span := variant.place:
                whole = Span(span.message, 0, len(variant.conversation.texts[span.message]))
                owned = self.encoder.tokens_of_spans(variant.conversation, {span, whole})
                prompts[number] = prompts[number]._replace(piece=owned[span], among=owned[whole])
        return prompts

    def _read(self, output: Any, prompts: Sequence[Tokens]) -> Any:
        logits = torch.full((len(prompts), len(self.classes.labels)), -torch.inf).double()
        for row, prompt in enumerate(prompts):
            if len(prompt.piece):
                logits[row] = self._scores(output, row, prompt)
        return logits

    def _find(self, conversation: Conversation, response: str) -> tuple[Span, str | None]:
        """The place and any label of "Paris", "to [Paris]" or "[Paris](LOC)"."""
        number, text = len(conversation.texts) - 1, conversation.texts[-1]
        marked = None if response in text else _MARKED.fullmatch(response)
        before, piece, label, after = marked.groups() if marked else ("", response, None, "")
        starts = [
            m.start() + len(before) for m in re.finditer(re.escape(before + piece + after), text)
        ]
        # A piece begins with a token, so "York" is not found in "NewYork" nor "an" in "Ann can".
        edges = {at for pair in self.encoder.offsets(text) for at in pair}
        edges |= {at + 1 for at in edges if text[at : at + 1].isspace()}
        whole = [start for start in starts if {start, start + len(piece)} <= edges]
        if len(whole) != 1:
            raise InputError(
                f"The response {response!r:.80} stands {len(whole)} times in the text, as whole "
                "tokens, and must stand there once. Put it in brackets among its neighbours, as in "
                '"to [Paris]". An entity\'s label follows the brackets: "[Paris](LOC)".'
            )
        return Span(number, whole[0], whole[0] + len(piece)), label

    @torch.no_grad()
    def _plain_call(self, conversation: Conversation) -> tuple[Any, Any]:
        """The model's output for the full prompt, and the tokenizer's encoding of that."""
        model, prompts = self._model(fast=False), self.encoder.encode([Variant(conversation)])
        output = model(**as_inputs(prompts, network.device_of(model)))
        return output, self.encoder.tokenizer(*conversation.texts, verbose=False).encodings[0]

    def _words(self, conversation: Conversation, encoding: Any, first: int, last: int) -> Span:
        """The words of the tokens from `first` to `last`."""
        number = len(conversation.texts) - 1
        start, _ = encoding.word_to_chars(encoding.word_ids[first], number)
        _, end = encoding.word_to_chars(encoding.word_ids[last], number)
        return Span(number, end - len(conversation.texts[-1][start:end].lstrip()), end)


class AnswerExtractor(SpanScorer):
    """An answer's probability is that of its start times that of its end.

    Each is a softmax over the context's tokens and the first token, which stands for no answer.
    """

    def __init__(self, model: Any, encoder: Encoder) -> None:
        super().__init__(model, encoder, Classes(["this answer", "any other"], True))

    def fitting(self, conversation: Conversation, response: str | None, limit: int) -> list[Span]:
        return self.encoder.fitting(conversation, "only_second")

    def _scores(self, output: Any, row: int, prompt: Tokens) -> Any:
        logprob = 0
        for logits, token in (
            (output.start_logits, prompt.piece[0]),
            (output.end_logits, prompt.piece[-1]),
        ):
            own = logits[row].cpu().double()
            logprob += own[token] - own[[0, *prompt.among]].logsumexp(0)
        return torch.stack([logprob, (-torch.expm1(logprob)).log()])

    def _own_span(self, conversation: Conversation) -> Span:
        output, encoding = self._plain_call(conversation)
        if not len(context := np.flatnonzero(np.equal(encoding.sequence_ids, 1))):
            raise InputError("The context is empty, so it holds no answer.")
        starts, ends = (
            each[0, context].float() for each in (output.start_logits, output.end_logits)
        )
        allowed = (
            torch.ones(len(context), len(context), device=starts.device)
            .triu()
            .tril(LONGEST_ANSWER - 1)
        )
        first, last = divmod(int((starts[:, None] + ends + allowed.log()).argmax()), len(context))
        return self._words(conversation, encoding, context[first], context[last])

    def _answer_at(self, conversation: Conversation, span: Span, label: str | None) -> Answer:
        text = conversation.text_of(span)
        return self.classes.answer(0)._replace(text=text, offsets=[[0, len(text)]], place=span)


class EntityTagger(SpanScorer):
    """An entity has the label of its first token. The tags "B-LOC" and "I-LOC" are both "LOC"."""

    def __init__(self, model: Any, encoder: Encoder) -> None:
        config = model.config
        self._tags = [str(config.id2label[index]) for index in range(config.num_labels)]
        self._kinds = [re.sub("^[BIESLU]-", "", tag) for tag in self._tags]
        super().__init__(model, encoder, Classes(list(dict.fromkeys(self._kinds)), True))
        self._members = torch.from_numpy(np.equal.outer(self.classes.labels, self._kinds))
        self.reads_pairs = False

    def _scores(self, output: Any, row: int, prompt: Tokens) -> Any:
        tags = output.logits[row, prompt.piece[0]].cpu().double()
        return torch.where(self._members, tags, -torch.inf).logsumexp(1)

    def _own_span(self, conversation: Conversation) -> Span:
        """The first entity that the model finds."""
        output, encoding = self._plain_call(conversation)
        tags, words = output.logits[0].argmax(-1).tolist(), encoding.word_ids
        heads = [words.index(word) for word in dict.fromkeys(words) if word is not None]
        found = [token for token in heads if self._kinds[tags[token]] != OUTSIDE]
        if not found:
            raise ModelError(
                'The model finds no entity. Name one as the response, as "[Ann](PER)".'
            )
        last = first = found[0]
        for token in heads[heads.index(first) + 1 :]:
            is_new = self._tags[tags[token]].startswith(("B-", "S-", "U-"))
            if is_new or self._kinds[tags[token]] != self._kinds[tags[first]]:
                break
            last = token
        return self._words(conversation, encoding, first, last)

    def _answer_at(self, conversation: Conversation, span: Span, label: str | None) -> Answer:
        if label is None:
            [(_, [logits])] = self._route(conversation, False)([Variant(conversation, place=span)])
            label = self.classes.labels[int(logits.argmax())]
        text = f"[{conversation.text_of(span)}]({label})"
        answer = self.classes.answer(self.classes.position(label))
        return answer._replace(text=text, offsets=[[0, len(text)]], place=span)
