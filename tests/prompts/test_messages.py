"""Conversations in the forms that programs really hold them."""

import numpy as np
import pytest
from openai.types.chat import ChatCompletionMessage

import apportion as ap
from apportion.prompts.conversation import Conversation
from apportion.prompts.local.template import ChatTemplate

CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
REPLY = ChatCompletionMessage(role="assistant", content=None, tool_calls=[CALL])
CLEAN = [
    {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
    {"role": "user", "content": ""},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "user", "content": "Ann is here. Who?"},
]


def length(chats):
    return [len(str(chat)) ** 2 for chat in chats]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (0, ("System", ["Be brief."])),
        (0, {"role": "system", "content": ({"type": "input_text", "text": "Be brief."},)}),
        (1, ["USER", ""]),
        (2, REPLY),
        (2, {"role": "assistant", "tool_calls": REPLY.tool_calls}),
        (2, {"role": "assistant", "tool_calls": np.array([CALL])}),
    ],
)
def test_another_form_of_a_message_is_the_same_message(index, message):
    chat = np.empty(4, dtype=object)
    chat[:] = CLEAN
    chat[index] = message
    assert Conversation.of(chat).as_prompt() == Conversation.of(list(chat)).as_prompt() == CLEAN


def test_a_function_gets_messages_in_the_form_given(shown, tmp_path):
    parts = ["Be brief. ", {"type": "input_text", "text": "Be kind."}]
    chat = [("System", parts), ["user", "Go."], REPLY, {"role": "tool", "content": "Done."}]
    prompts = shown(chat)
    assert prompts["1111"] == chat
    assert prompts["0100"][:2] == [("System", ["", parts[1]]), ["user", ""]]
    assert shown(chat, players="turns")["011"] == chat[1:]
    ap.explain_prompt(length, chat, archive=tmp_path / "run")
    assert ap.load(tmp_path / "run").conversation.as_given() == chat


def test_an_error_on_the_empty_prompt_says_what_was_sent():
    def last_letter(chats):
        return [ord(chat[0][1][-1]) for chat in chats]

    with pytest.raises(IndexError, match=r"shortest was \[\('user', ''\)\]"):
        ap.explain_prompt(last_letter, [("user", "Ann. Bo.")])


def test_parts_do_not_merge_into_one_player():
    chat = [("system", ["Be brief.", "Be kind ", "to all.", "", "Doc", "Two"])]
    result = ap.explain_prompt(length, chat)
    assert result.players == ("Be brief.", "Be kind to all.", "Doc", "Two")


@pytest.mark.parametrize("unit", ["words", "sentences", "paragraphs"])
def test_windows_line_ends_give_the_same_game(shown, unit):
    text = "Ann\nsings.\n\nBo\nHums."
    clean, windows = (shown(t, players=unit) for t in (text, text.replace("\n", "\r\n")))
    assert windows == {key: prompt.replace("\n", "\r\n") for key, prompt in clean.items()}


@pytest.mark.parametrize("arguments", ["(c.function.arguments | tojson)", "c.function.arguments"])
def test_a_template_reads_a_tool_call_as_the_model_wrote_it(tiny, arguments):
    template = (
        "{% for m in messages %}{% if 'tool_calls' in m %}{% for c in m.tool_calls %}"
        f"{{{{ c.function.name + {arguments} }}}}"
        "{% endfor %}{% else %}{{ m.content }}{% endif %}{% endfor %}"
    )
    chat = Conversation.of([{"role": "user", "content": "Go:", "tool_calls": None}, REPLY])
    assert ChatTemplate(tiny().tokenizer, template).render(chat) == 'Go:f{"a": 1}'
