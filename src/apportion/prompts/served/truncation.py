"""Noticing from a server's token counts that its model does not read the whole prompt.

Ollama drops the oldest messages that do not fit its context, then cuts tokens, and reports neither.
A chat template may leave tools or calls out. Either way, more text there adds no token.
"""

from collections.abc import Iterator
from dataclasses import replace

from apportion.errors import ModelError
from apportion.prompts.conversation import Conversation, Span
from apportion.prompts.messages import copied
from apportion.prompts.served.chat import Chat

# A prompt of fewer bytes fits any server's context, so no call is spent on it.
SHORT_PROMPT = 200
PADDING = " one two three"
CUT = (
    "It shortens prompts that exceed its context, or its chat template leaves that message out. "
    "Give it a longer context: for Ollama, set OLLAMA_CONTEXT_LENGTH, or num_ctx in a Modelfile."
)
DROPPED = "Use a model whose chat template takes tools, or a longer context, or drop them."


def check_reads_all(chat: Chat, conversation: Conversation) -> None:
    if chat.endpoint.is_openai:  # it refuses what does not fit
        return
    longer = list(_lengthened(conversation))
    if not (longer or chat.options.get("tools")) or not (count := chat.count(conversation)):
        return
    ignored = [why for other, why in longer if 0 < chat.count(other) <= count]
    if chat.options.get("tools"):
        others = {name: option for name, option in chat.options.items() if "tool" not in name}
        if replace(chat, options=others).count(conversation) >= count:
            ignored.append(("the tools", DROPPED))
    if ignored and chat.counts_truly():
        part, remedy = ignored[0]
        raise ModelError(
            f"The model at {chat.endpoint.url} does not read all of {part}: the server counts "
            f"{count:,} prompt tokens, and no more for more text there. {remedy}"
        )


def _lengthened(conversation: Conversation) -> Iterator[tuple[Conversation, tuple[str, str]]]:
    """The prompt with more text in each place that a server may drop, and what to say then."""
    messages, texts = conversation.messages, conversation.texts
    if len(conversation.as_json) >= SHORT_PROMPT:
        written = [number for number, text in enumerate(texts) if text]
        turns = [
            n for n in written if messages[n]["role"] not in ("system", "developer")
        ] or written
        # Servers drop the oldest turns, or those in the middle.
        for number in sorted({turns[0], turns[(len(turns) - 1) // 2]} if turns else ()):
            last = Span(number, len(texts[number]) - 1, len(texts[number]))
            edit = last, conversation.text_of(last) + PADDING
            yield conversation.edited([edit]), (f"message {number}", CUT)
    if conversation.tools:
        tools = copied(conversation.tools)
        last = tools[-1].get("function") or tools[-1]
        last["description"] = f"{last.get('description', '')}{PADDING}"
        request = (conversation.request or {}) | {"tools": tools}
        yield replace(conversation, request=request), ("the tools", DROPPED)
    for number, call in conversation.tool_calls[-1:]:
        renamed = conversation.with_call_renamed(number, call, PADDING.replace(" ", "_"))
        yield renamed, (f"the tool calls in message {number}", DROPPED)
