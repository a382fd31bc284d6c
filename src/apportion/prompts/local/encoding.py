"""From a conversation to token ids, and from a response to its tokens and their characters.

A coalition is always made by editing the original text. Nothing is decoded and encoded again.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError

from apportion.core.manifest import fingerprint
from apportion.errors import InputError, ModelError
from apportion.game import Flags, Ints
from apportion.prompts.backend import Answer
from apportion.prompts.conversation import Conversation, Span, Variant
from apportion.prompts.messages import Message
from apportion.prompts.segments import token_bounds

# Stands for a message's text while we look for its place in a template's output.
_MARK = "apportion7d1c9e4mark"


class Tokens(NamedTuple):
    ids: Ints
    visible: Flags  # false where a token is masked from attention; never all false
    types: Mapping[str, Any] = {}  # more inputs with a number for each token, such as its segment
    media: Mapping[str, Any] = {}  # the inputs of its images or sound; such a prompt goes alone

    @classmethod
    def of(cls, ids: Sequence[int]) -> "Tokens":
        return cls(np.array(ids, dtype=np.intp), np.ones(len(ids), dtype=bool))


class Encoder:
    def __init__(
        self, tokenizer: Any, template: str | bool, options: Mapping[str, Any], window: int
    ) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise InputError(
                f"A {type(tokenizer).__name__} gives no character offsets. Pass a fast tokenizer, "
                "as AutoTokenizer.from_pretrained returns for most models."
            )
        self.tokenizer, self.window, self._options = tokenizer, window, dict(options)
        self.template = template if isinstance(template, str) else None
        if template is True and tokenizer.chat_template:
            self.template = tokenizer.get_chat_template(tools=options.get("tools"))

    def template_fingerprint(self) -> str | None:
        options = json.dumps(self._options, sort_keys=True, default=_name_of)
        return self.template and fingerprint(self.template, options)

    def render(self, conversation: Conversation) -> str:
        if not self.template:
            return "\n\n".join(filter(None, conversation.texts))
        messages = [_without_nulls(message) for message in self._messages(conversation)]
        # Templates take a tool's arguments as an object, and would quote OpenAI's JSON text. The
        # few that were written for that text fail on an object.
        for form in (list(map(_with_parsed_arguments, messages)), messages):
            try:
                return self.tokenizer.apply_chat_template(
                    form, chat_template=self.template, tokenize=False, **self._options
                )
            except (TemplateError, TypeError, ValueError) as error:
                refusal = error
        raise InputError(
            f"The chat template refuses these messages. Change their roles or order: {refusal}"
        ) from refusal

    def encode(self, variants: Sequence[Variant], extra: int = 0) -> list[Tokens]:
        """The tokens of variants of one prompt. The window must hold `extra` more after each."""
        distinct = {variant.conversation.as_json: variant.conversation for variant in variants}
        texts = [self.render(conversation) for conversation in distinct.values()]
        encoded = dict(zip(distinct, self._tokenize(texts), strict=True))
        self.check_fits(max(len(tokens.ids) for tokens in encoded.values()), extra)
        tokens = [encoded[variant.conversation.as_json] for variant in variants]
        if hidden := {span for variant in variants for span in variant.hidden}:
            owned = self._tokens_of_spans(variants[0].conversation, hidden)
            for place, variant in enumerate(variants):
                visible = tokens[place].visible.copy()
                for span in variant.hidden:
                    visible[owned[span]] = False
                tokens[place] = tokens[place]._replace(visible=visible)
        return [each if each.visible.any() else self._start_of_text(each) for each in tokens]

    def check_fits(self, length: int, extra: int = 0, what: str = "prompt") -> None:
        if length + extra > self.window:
            answer = f" and its answer up to {extra}, {length + extra} in all" if extra else ""
            raise InputError(
                f"The {what} has {length} tokens{answer}, but the model's context window holds "
                f"{self.window}. Nothing is truncated: shorten it, or use a model that reads more."
            )

    def drops(self, conversation: Conversation, message: int) -> bool:
        """Whether the template leaves a message's text out."""
        span = Span(message, 0, len(conversation.texts[message]))
        if not span.end:  # it holds only media
            return False
        return self.render(conversation.edited([(span, _MARK)])) == self.render(conversation)

    def offsets(self, text: str) -> list[tuple[int, int]]:
        return self._call(text, add_special_tokens=False).encodings[0].offsets

    def given_answer(self, text: str) -> Answer:
        encoding = self._call(text, add_special_tokens=False).encodings[0]
        if not encoding.ids:
            raise InputError(f"The response {text!r} has no tokens for this model. Give another.")
        # Some tokenizers leave white space out of the offsets; it belongs to the next token.
        before = [0, *(end for _, end in encoding.offsets)]
        offsets = [[min(a, gap), b] for (a, b), gap in zip(encoding.offsets, before, strict=False)]
        return Answer(text, encoding.ids, offsets)

    def generated_answer(self, ids: list[int], cut: bool) -> Answer:
        """The tokens as they were generated. Those of one character all get its offsets."""
        text = self.decode(ids)
        beginnings = (self.decode(ids[: last + 1]) for last in range(len(ids)))
        return Answer(text, ids, token_bounds(text, beginnings), cut=cut)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(
            ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def _messages(self, conversation: Conversation) -> list[dict[str, Any]]:
        pairs = zip(conversation.messages, conversation.texts, strict=True)
        return [message | {"content": text} for message, text in pairs]

    def _call(self, text: str | list[str], add_special_tokens: bool) -> Any:
        return self.tokenizer(
            text, add_special_tokens=add_special_tokens, return_attention_mask=False, verbose=False
        )

    def _tokenize(self, texts: list[str]) -> list[Tokens]:
        batch = self._call(texts, add_special_tokens=not self.template)["input_ids"]
        return [Tokens.of(ids[self._doubled_start(ids) :]) for ids in batch]

    def _doubled_start(self, ids: list[int]) -> bool:
        """A template writes its own start token. So may a user, where the tokenizer adds one."""
        start = self.tokenizer.bos_token_id
        if self.template or ids[:2] != [start, start]:
            return False
        return self._call("", add_special_tokens=True)["input_ids"][:1] == [start]

    def _start_of_text(self, tokens: Tokens) -> Tokens:
        """A model cannot read nothing, so it reads the token that separates documents."""
        start = self.tokenizer.bos_token_id
        start = self.tokenizer.eos_token_id if start is None else start
        if start is None:
            raise ModelError(
                "The empty coalition has no tokens, and the tokenizer no start or end token. Leave "
                'some text outside the players, or use absence="placeholder".'
            )
        return Tokens(np.append(start, tokens.ids[1:]), np.append(True, tokens.visible[1:]))

    def _tokens_of_spans(self, conversation: Conversation, spans: set[Span]) -> dict[Span, Ints]:
        """A token belongs to the span that holds its first character other than white space."""
        text = self.render(conversation)
        encoding = self._call(text, add_special_tokens=not self.template).encodings[0]
        offsets = encoding.offsets[self._doubled_start(encoding.ids) :]
        anchors = np.array(
            [b - len(text[a:b].lstrip() or text[a:b]) if a < b else -1 for a, b in offsets]
        )
        places = {m: self._places(conversation, m) for m in {span.message for span in spans}}
        owned = {}
        for span in spans:
            inside = np.zeros(len(anchors), dtype=bool)
            for shift, start, end in places[span.message]:
                low, high = max(span.start, start), min(span.end, end)
                inside |= (shift + low <= anchors) & (anchors < shift + high)
            owned[span] = np.flatnonzero(inside)
        return owned

    def _places(self, conversation: Conversation, message: int) -> list[tuple[int, int, int]]:
        """(shift, start, end): the message's characters start to end are rendered `shift` later."""
        text, rendered = conversation.texts[message], self.render(conversation)
        for shown in (text, text.strip()):  # many templates trim a message
            start = text.index(shown)
            edit = Span(message, start, start + len(shown)), _MARK
            pieces = self.render(conversation.edited([edit])).split(_MARK)
            if shown.join(pieces) == rendered:
                ends = np.cumsum([len(piece) + len(shown) for piece in pieces[:-1]])
                return [(end - len(shown) - start, start, start + len(shown)) for end in ends]
        raise InputError(
            f"The chat template rewrites message {message}, so its tokens cannot be found and "
            'masked. Use absence="delete" or "placeholder".'
        )


def _without_nulls(message: Message) -> Message:
    """Templates ask whether a message has "tool_calls", not whether they are None."""
    return {key: field for key, field in message.items() if field is not None}


def _with_parsed_arguments(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    message = deepcopy(message)
    for call in message["tool_calls"]:
        with suppress(KeyError, TypeError, ValueError):  # it has none, or they are no JSON text
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return message


def _name_of(option: object) -> str:
    """A tool may be given as a function, whose text form holds its address."""
    return getattr(option, "__name__", None) or str(option)
