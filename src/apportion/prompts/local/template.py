"""From a conversation to the text that a model reads."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from functools import cached_property, partial
from typing import Any

import numpy as np
from jinja2 import TemplateError

from apportion.core.manifest import fingerprint
from apportion.errors import InputError, argument
from apportion.prompts.conversation import Conversation, Span
from apportion.prompts.messages import Message
from apportion.prompts.reasoning import closed, closing_text
from apportion.prompts.replies import templated_reply

# Stands for a message's text while we look for its place in a template's output.
_MARK = "apportion7d1c9e4mark"
# transformers takes no function in place of its own, so each call is replaced by its result.
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class ChatTemplate:
    """Without a `source`, the messages' texts are joined."""

    def __init__(
        self,
        tokenizer: Any,
        source: str | None = None,
        options: Mapping[str, Any] | None = None,
        closes_reasoning: bool = False,
        takes_parts: bool = False,
    ) -> None:
        self._tokenizer, self.source, self._options = tokenizer, source, dict(options or {})
        self.closes_reasoning, self._takes_parts = closes_reasoning, takes_parts
        self.date: str | None = None

    def set_date(self, date: str | None) -> None:
        """Stop the clock that the template reads at `date`, or else now."""
        if _CLOCK.search(f"{self.source}{self._tool_source}"):
            self.date = date or datetime.now().isoformat(timespec="seconds")

    def fingerprint(self) -> str | None:
        options = json.dumps(self._options, sort_keys=True, default=_name_of)
        return self.source and fingerprint(self.source, options, *filter(None, [self.closing]))

    @cached_property
    def reasoning_end(self) -> str:
        """The text that closes a thinking model's reasoning."""
        asks = self.source and self._options.get("add_generation_prompt")
        return closing_text(self._tried) if asks else ""

    @property
    def closing(self) -> str:
        return self.reasoning_end if self.closes_reasoning else ""

    def render(self, conversation: Conversation, **options: Any) -> str:
        if not self.source:
            return "\n\n".join(filter(None, conversation.texts))
        options = _tools_of(conversation) | options
        return closed(self._applied(self._messages(conversation.or_blank()), options), self.closing)

    def reply_text(self, conversation: Conversation, reply: Message) -> str:
        """What the model writes to make the tool calls of `reply`."""
        return templated_reply(partial(self._tried, **_tools_of(conversation)), reply, self.closing)

    def drops(self, conversation: Conversation, message: int) -> bool:
        """Whether the template leaves a message's text out."""
        span = Span(message, 0, len(conversation.texts[message]))
        if not span.end:  # it holds only media
            return False
        return self.render(conversation.edited([(span, _MARK)])) == self.render(conversation)

    def check(self, conversation: Conversation) -> None:
        """Refuse tools, documents and calls that would never reach the model as they are given."""
        escapes = getattr(self._tokenizer, "sanitize_control_tokens", False) and self.source
        for token in self._tokenizer.get_added_vocab() if escapes else ():
            if token.strip() and token in "".join(conversation.texts):
                raise InputError(
                    f"The prompt holds the control token {token!r}, which this tokenizer would "
                    "escape and apportion cannot. Take it out of the prompt."
                )
        if conversation.tools and self._options.get("tools"):
            raise InputError("Both the prompt and template_options give tools. Drop the latter.")
        others = {
            f"call {call} in message {number}": self.render(
                conversation.with_call_renamed(number, call, _MARK)
            )
            for number, call in conversation.tool_calls
        }
        for name in ("tools", "documents"):
            given = list((self._options | _tools_of(conversation)).get(name) or ())
            for place in range(len(given)):
                fewer = {name: given[:place] + given[place + 1 :] or None}
                others[f"{name}[{place}]"] = self.render(conversation, **fewer)
        whole = self.render(conversation)
        if lost := [what for what, text in others.items() if text == whole]:
            cause = "The chat template leaves out" if self.source else "No chat template writes"
            raise InputError(
                f"{cause} {lost[0]}, so the model would never read it. Drop it, or use a model or "
                "a chat template that takes it."
            )

    def places(self, conversation: Conversation, message: int) -> list[tuple[int, int, int]]:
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
            f'masked. Use {argument("absence", "delete")} or "placeholder".'
        )

    @property
    def _tool_source(self) -> str | None:
        """The template for a prompt with tools, which a tokenizer may keep apart."""
        named = getattr(self._tokenizer, "chat_template", None)
        is_default = isinstance(named, dict) and self.source == named.get("default")
        return named.get("tool_use", self.source) if named and is_default else self.source

    def _tried(self, messages: list[Message], **options: Any) -> str:
        """The template's text, or "" if it refuses."""
        with suppress(InputError):
            if self.source:
                return self._applied(self._messages(Conversation(tuple(messages))), options)
        return ""

    def _applied(self, messages: list[Message], options: Mapping[str, Any]) -> str:
        def stopped_clock(call: re.Match[str]) -> str:
            return json.dumps(datetime.fromisoformat(str(self.date)).strftime(call[2]))

        source = self._tool_source if options.get("tools") else self.source
        source = _CLOCK.sub(stopped_clock, str(source)) if self.date else source
        options = {"chat_template": source, **self._options, **options}
        # Templates take a tool's arguments as an object, and would quote OpenAI's JSON text. The
        # few that were written for that text fail on an object.
        for form in (list(map(_with_parsed_arguments, messages)), messages):
            try:
                return self._tokenizer.apply_chat_template(form, tokenize=False, **options)
            except (TemplateError, TypeError, ValueError) as error:
                refusal = error
        raise InputError(
            f"The chat template refuses messages of the roles {[m['role'] for m in messages]}. "
            "Change their roles or order. If turns are players, make one of each exchange, as "
            f"Turns(1, 2): {refusal}"
        ) from refusal

    def _messages(self, conversation: Conversation) -> list[Message]:
        messages = conversation.converted(lambda part: {"type": "image"})
        for message, text in zip(messages, conversation.texts, strict=True):
            if not self._takes_parts:
                message["content"] = text
            elif not (isinstance(message.get("content"), list) and message["content"]):
                message["content"] = [{"type": "text", "text": text}]
        # Templates ask whether a message has "tool_calls", not whether they are None.
        return [{key: field for key, field in m.items() if field is not None} for m in messages]


def _tools_of(conversation: Conversation) -> dict[str, Any]:
    return {"tools": conversation.tools} if conversation.tools else {}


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
