"""The text in which a chat template spells an assistant's tool calls."""

from collections.abc import Callable

from apportion.errors import InputError, argument
from apportion.prompts.messages import Message
from apportion.prompts.tools import name_of

_QUESTION, _ANSWER = "question7d1c", "answer7d1c"


def templated_reply(render: Callable[..., str], reply: Message, closing: str) -> str:
    """What the model writes for `reply` after its generation prompt and `closing`, with no end.

    `render(messages, **options)` applies the template, and gives "" where the template refuses.
    """

    def after_question(*later: Message, **options: bool) -> str:
        messages = [{"role": "user", "content": _QUESTION}, *later]
        return render(messages, **options).partition(_QUESTION)[2]

    opening, answer = after_question(), {"role": "assistant", "content": _ANSWER}
    # llama.cpp continues a last message of the assistant, so there another one has to follow.
    for later in ([], [{"role": "user", "content": "Go on."}]):
        plain, whole = (
            after_question(message, *later, add_generation_prompt=False)
            for message in (answer, reply)
        )
        before, _, ending = plain.rpartition(_ANSWER)
        for start in (opening + closing, before):
            if whole.startswith(start) and (not later or whole.endswith(ending)):
                text = whole[len(start) :].removesuffix(ending)
                if all(name_of(call) in text for call in reply["tool_calls"]):
                    return text
    remedy = f"give the model {argument('reasoning', 'open')}, or " * bool(closing)
    raise InputError(
        "The chat template does not write the response's tool call where an answer begins. Use a "
        f"model that calls tools, or {remedy}give the response as the text that the model writes."
    )
