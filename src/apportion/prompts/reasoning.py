"""Where a thinking model's answer begins.

Its chat template ends where the reasoning belongs. An answer that is scored there gets the chance
that the model would think it, not say it. So the reasoning is first closed, empty.
A server closes nothing when it generates, and may leave the reasoning in the reply's text.
A local model may also open one that its template never shows.
"""

import re
from collections.abc import Callable
from typing import Any

from apportion.errors import InputError, argument, choose

_QUESTION, _REASONING, _ANSWER = "question7d1c", "reasoning7d1c", "answer7d1c"
# What opens and closes the reasoning in a reply: of most models, Mistral's, Seed-OSS and gpt-oss.
_MARKERS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}


def closing_text(render: Callable[..., str]) -> str:
    """What must follow a template's generation prompt before the answer; "" if nothing.

    `render(messages, **options)` applies the template, and gives "" where the template refuses.
    """

    def after_question(reply: dict[str, str] | None = None, **options: Any) -> str:
        messages = [{"role": "user", "content": _QUESTION}]
        if reply is None:
            return render(messages, **options).partition(_QUESTION)[2]
        messages.append({"role": "assistant", "content": _ANSWER} | reply)
        text = render(messages, add_generation_prompt=False).partition(_QUESTION)[2]
        return text.rpartition(_ANSWER)[0]

    opening, answered = after_question(), after_question({})
    reasoned = after_question(dict.fromkeys(("reasoning_content", "thinking"), _REASONING))
    candidates = [answered, after_question(enable_thinking=False)]
    if not answered.startswith(opening):  # the generation prompt itself opens the reasoning
        candidates.append(reasoned.replace(_REASONING, ""))
    for text in candidates:
        rest = text[len(opening) :] if text.startswith(opening) else ""
        if rest.strip() and (_REASONING in reasoned or re.search("think|thought|channel", rest)):
            return rest
    # Such templates strip the reasoning from every message, and so never show how it ends.
    return "\n</think>\n\n" if opening.rstrip().endswith("<think>") else ""


def answer_start(reply: str) -> int:
    """Where the answer begins: 0 with no reasoning, and the text's end if that is unfinished."""
    for opening, closing in _MARKERS.items():
        before, found, after = reply.partition(closing)
        # With no opening, the template has written it. One in mid-text is being talked about.
        if reply.lstrip().startswith(opening) or (found and opening not in before):
            return len(reply) - len(after.lstrip())
    return 0


def is_opened_by_template(reply: str) -> bool:
    """Whether a reply closes a reasoning that it has not opened."""
    return answer_start(reply) > 0 and not reply.lstrip().startswith(tuple(_MARKERS))


def closes_reasoning(choice: str) -> bool:
    return choose("reasoning", choice, {"closed": True, "open": False})


def closed(prompt: str, closing: str) -> str:
    """A switch in the prompt, such as "/no_think", may have closed the reasoning already."""
    return prompt if prompt.endswith(closing) else prompt + closing


def check_response(response: str, closing: str) -> None:
    if tags := [tag for tag in re.findall(r"<[^<>]+>", closing) if tag in response]:
        raise InputError(
            f"The response holds reasoning ({tags[0]}), but is scored after the reasoning has been "
            f"closed. Give only the answer, or give the model {argument('reasoning', 'open')}."
        )


def reasoning_notes(closing: str, closes: bool) -> tuple[str, ...]:
    if not closing:
        return ()
    if closes:
        return (f"The model's reasoning is left empty: {closing!r} stands before the answer.",)
    return ("The model's reasoning is left open: the response begins where its reasoning does.",)
