"""From a conversation to token ids, and from a response to its tokens and their characters.

A coalition is always made by editing the original text. Nothing is decoded and encoded again.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from apportion.errors import InputError, ModelError, argument
from apportion.game import Flags, Ints
from apportion.prompts.backend import Answer
from apportion.prompts.conversation import Conversation, Place, Span, Variant, in_reading_order
from apportion.prompts.local.template import ChatTemplate
from apportion.prompts.reasoning import answer_start
from apportion.prompts.segments import token_bounds


class Tokens(NamedTuple):
    ids: Ints
    visible: Flags  # false where a token is masked from attention; never all false
    types: Mapping[str, Any] = {}  # more inputs with a number for each token, such as its segment
    media: Mapping[str, Any] = {}  # the inputs of its images or sound; such a prompt goes alone
    piece: Any = ()  # the positions of the tokens of an answer or an entity that stands in it,
    among: Any = ()  # and of all the tokens of that text

    @classmethod
    def of(cls, ids: Sequence[int]) -> "Tokens":
        return cls(np.array(ids, dtype=np.intp), np.ones(len(ids), dtype=bool))


class Encoder:
    def __init__(
        self, tokenizer: Any, template: ChatTemplate, window: int, classifies: bool = False
    ) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise InputError(
                f"A {type(tokenizer).__name__} gives no character offsets. Pass a fast tokenizer, "
                "as AutoTokenizer.from_pretrained returns for most models."
            )
        self.tokenizer, self.template, self.window = tokenizer, template, window
        self._takes_pairs = classifies and not template.source

    def is_pair(self, conversation: Conversation) -> bool:
        """Whether it is the two texts of a cross-encoder, or of a model of entailment."""
        return self._takes_pairs and len(conversation.messages) == 2

    def adds_special_tokens(self, text: str) -> bool:
        return not self.template.source

    def encode(self, variants: Sequence[Variant], extra: int = 0) -> list[Tokens]:
        """The tokens of variants of one prompt. The window must hold `extra` more after each."""
        distinct = {variant.conversation.as_json: variant.conversation for variant in variants}
        batch = self._tokenize(list(distinct.values()))
        encoded = {key: self._tokens(batch, row) for row, key in enumerate(distinct)}
        self.check_fits(max(len(tokens.ids) for tokens in encoded.values()), extra)
        tokens = [encoded[variant.conversation.as_json] for variant in variants]
        if hidden := {span for variant in variants for span in variant.hidden}:
            owned = self.tokens_of_spans(variants[0].conversation, hidden)
            for place, variant in enumerate(variants):
                visible = tokens[place].visible.copy()
                for span in variant.hidden:
                    visible[owned[span]] = False
                tokens[place] = tokens[place]._replace(visible=visible)
        return [each if each.visible.any() else self._start_of_text(each) for each in tokens]

    def owners(self, conversation: Conversation, places: Sequence[Place], length: int) -> Ints:
        """The player of each of the prompt's `length` tokens, or len(places) for none."""
        parts = [(Span(*part[:3]), player) for part, player in in_reading_order(places)]
        parts = [(span, player) for span, player in parts if span.start < span.end]
        owned = self.tokens_of_spans(conversation, {span for span, _ in parts})
        owners = np.full(length, len(places))
        for span, player in parts:
            owners[owned[span]] = player
        return owners

    def check_fits(self, length: int, extra: int = 0, what: str = "prompt") -> None:
        if length + extra > self.window:
            answer = f" and its answer up to {extra}, {length + extra} in all" if extra else ""
            raise InputError(
                f"The {what} has {length} tokens{answer}, but the model's context window holds "
                f"{self.window}. Shorten it, or use a model that reads more."
                + f" Or pass {argument('truncate', True)}."
                * (what == "prompt" and not self.template.source)
            )

    def fitting(
        self, conversation: Conversation, strategy: str = "longest_first", extra: int = 0
    ) -> list[Span]:
        """What the tokenizer's truncation keeps of each text, with room for `extra` more tokens."""
        texts = conversation.texts
        if self.template.source or not (len(texts) == 1 or self.is_pair(conversation)):
            raise InputError(
                f"{argument('truncate', python='truncate')} cuts a text or a pair, for a model "
                "without a chat template. Drop it, and shorten the messages yourself."
            )
        kept = [Span(number, 0, len(text)) for number, text in enumerate(texts)]
        [encoding] = self._tokenize([conversation]).encodings
        excess = len(encoding.ids) + extra - self.window
        offsets = [self.offsets(text) for text in texts]
        counts = list(map(len, offsets))
        for _ in range(excess):
            # Of equal lengths, the text that was shorter at first loses a token, or else the first.
            longest = max(range(len(texts)), key=lambda i: (counts[i], -len(offsets[i])))
            counts[{"only_first": 0, "only_second": -1}.get(strategy, longest)] -= 1
        for number, (count, own) in enumerate(zip(counts, offsets, strict=True)):
            if count <= 0 < len(own):
                self.check_fits(len(encoding.ids), extra, "prompt, of which no text can be kept,")
            if count < len(own) and self.tokenizer.truncation_side == "left":
                kept[number] = kept[number]._replace(start=own[-count - 1][1])
            elif count < len(own):
                kept[number] = kept[number]._replace(end=own[count][0])
        return kept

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

    def reasoning_length(self, ids: list[int]) -> int:
        """How many generated tokens precede the answer. Their markers may be special tokens."""
        start = self.template.closes_reasoning and answer_start(self.decode(ids, special=True))
        if not start:
            return 0
        return bisect_right(
            range(len(ids)), start, key=lambda last: len(self.decode(ids[: last + 1], special=True))
        )

    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        return self.tokenizer.decode(
            ids, skip_special_tokens=not special, clean_up_tokenization_spaces=False
        )

    def _call(self, *texts: str | list[str], add_special_tokens: bool) -> Any:
        return self.tokenizer(
            *texts,
            add_special_tokens=add_special_tokens,
            return_attention_mask=False,
            verbose=False,
        )

    def _tokenize(self, conversations: list[Conversation]) -> Any:
        if self.is_pair(conversations[0]):
            sides = zip(*(conversation.texts for conversation in conversations), strict=True)
            return self._call(*map(list, sides), add_special_tokens=True)
        texts = [self.template.render(conversation) for conversation in conversations]
        return self._call(texts, add_special_tokens=self.adds_special_tokens(texts[0]))

    def _tokens(self, batch: Any, row: int) -> Tokens:
        start = self._doubled_start(batch["input_ids"][row])
        names = batch.keys() & {"token_type_ids"} if self._takes_pairs else ()
        types = {name: np.array(batch[name][row][start:], dtype=np.intp) for name in names}
        return Tokens.of(batch["input_ids"][row][start:])._replace(types=types)

    def _doubled_start(self, ids: list[int]) -> bool:
        """A template writes its own start token. So may a user, where the tokenizer adds one."""
        start = self.tokenizer.bos_token_id
        if self.template.source or ids[:2] != [start, start]:
            return False
        return self._call("", add_special_tokens=True)["input_ids"][:1] == [start]

    def _start_of_text(self, tokens: Tokens) -> Tokens:
        """A model cannot read nothing, so it reads the token that separates documents."""
        start = self.tokenizer.bos_token_id
        start = self.tokenizer.eos_token_id if start is None else start
        if start is None:
            raise ModelError(
                "The empty coalition has no tokens, and the tokenizer no start or end token. "
                f"Leave some text outside the players, or use {argument('absence', 'placeholder')}."
            )
        return Tokens(
            np.append(start, tokens.ids[1:]), np.append(True, tokens.visible[1:]), tokens.types
        )

    def tokens_of_spans(self, conversation: Conversation, spans: set[Span]) -> dict[Span, Ints]:
        """A token belongs to the span that holds its first character other than white space."""
        text, [encoding] = (
            self.template.render(conversation),
            self._tokenize([conversation]).encodings,
        )
        offsets = np.array(encoding.offsets).reshape(-1, 2)
        # The offsets of a pair's second text count from its own start.
        offsets[np.equal(encoding.sequence_ids, 1)] += len(text) - len(conversation.texts[-1])
        offsets = offsets[int(self._doubled_start(encoding.ids)) :]
        anchors = np.array(
            [b - len(text[a:b].lstrip() or text[a:b]) if a < b else -1 for a, b in offsets]
        )
        places = {
            m: self.template.places(conversation, m) for m in {span.message for span in spans}
        }
        owned = {}
        for span in spans:
            inside = np.zeros(len(anchors), dtype=bool)
            for shift, start, end in places[span.message]:
                low, high = max(span.start, start), min(span.end, end)
                inside |= (shift + low <= anchors) & (anchors < shift + high)
            owned[span] = np.flatnonzero(inside)
        return owned
