"""Whole turns, tools, calls and JSON fields as players, and tool calls as responses."""

import json
from copy import deepcopy
from itertools import product

import numpy as np
import pytest
from brute_force import semivalue
from openai.types.chat import ChatCompletion, ChatCompletionMessage
from prompts.served.mock_server import Server, completion, logprob
from prompts.templates import PLAIN, THINKING

import apportion as ap
from apportion.prompts import Calls, Fields, LogProb, SameCall, Tools, Turns
from apportion.prompts.tools import calls_in


def call(name, key, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": key, "type": "function", "function": function}


TOOLS = [{"type": "function", "function": {"name": name}} for name in ("look", "send")]
LOOK, TIME, SEND = call("look", "a", who="Bo"), call("time", "b"), call("send", "c", name="Bo", n=2)
CHAT = [
    {"role": "user", "content": "Tell Bo. Now."},
    {"role": "assistant", "content": None, "tool_calls": [LOOK, TIME]},
    {"role": "tool", "tool_call_id": "b", "content": "Noon."},
    {"role": "tool", "tool_call_id": "a", "content": '{"mail": "bo@x", "age": 7}'},
]
SAID = (
    "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>{% endfor %}"
    "{{ m.content }}"
)
LISTED = "{% for t in tools or [] %}[{{ t.function.name }}]{% endfor %}"
TEMPLATE = LISTED + PLAIN.replace("{{ m.content }}", SAID)
SENT = '<call>{"name": "send", "arguments": {"name": "Bo", "n": 2}}</call>'


def length(prompts):
    return [len(str(prompt)) for prompt in prompts]


def test_turns_tools_and_a_call_against_the_models_own_template(tiny, plain, tmp_path):
    local = tiny(local={"chat_template": TEMPLATE})
    chat = [("user", "A?"), ("assistant", "a"), ("user", "Tell Bo. Now.")]
    players = {"example": Turns(0, 1), "send": [Tools("send"), " Now."], "look": Tools("look")}
    ap.explain_prompt(
        local, chat, tools=TOOLS, response=SEND, players=players, archive=tmp_path / "run"
    )
    result, scores = ap.load(tmp_path / "run"), []
    for look, send, example in product((0, 1), repeat=3):
        text = "[look]" * look + "[send]" * send + "<user>A?</><assistant>a</>" * example
        scores.append(
            plain.token_scores(local, f"{text}<user>Tell Bo.{' Now.' * send}</><assistant>", SENT)
        )
    scores, start = np.array(scores), SENT.index('"Bo"')
    assert result.response == SENT
    assert result.values == pytest.approx(semivalue(scores.sum(1)), abs=2e-3)
    name = result.for_argument("name")
    assert name.values == pytest.approx(semivalue(scores[:, start : start + 4].sum(1)), abs=1e-3)
    assert '[["Bo"]]' in str(name) and "<u>&#34;Bo&#34;</u>" in name.to_html()
    assert result.to_frame()["text"].tolist() == [
        "A?\na",
        '{"name": "send"}\n Now.',
        '{"name": "look"}',
    ]
    assert result.faithfulness(local).deletion.ranked[0] == result.prediction
    assert result.refine(local, players="words").players == ("A?", "a", "Now.")
    name.plot.conversation().figure.clear()


def test_no_turn_at_all_is_an_empty_message(tiny, plain, shown):
    local, chat = tiny(local={"chat_template": PLAIN}), [("system", "A"), ("user", "B")]
    result = ap.explain_prompt(local, chat, players="turns", response="x")
    assert result.base_value == pytest.approx(plain.logprob(local, "<user></><assistant>", "x"))
    assert shown(chat, players="turns") == {"00": [], "10": chat[:1], "01": chat[1:], "11": chat}
    assert shown(chat, players="turns", roles="system") == {"0": chat[1:], "1": chat}


def test_a_call_goes_with_its_result(shown):
    assert shown(CHAT, players="turns")["10"] == CHAT[:1]
    prompts = shown(CHAT, players="calls")
    assert prompts["10"] == [CHAT[0], CHAT[1] | {"tool_calls": [LOOK]}, CHAT[3]]
    assert prompts["00"] == CHAT[:1]
    assert shown(CHAT, players=[Calls("a")])["0"] == shown(CHAT, players=Calls("look"))["0"]
    spoken = [CHAT[0], CHAT[1] | {"content": "Wait."}, *CHAT[2:]]
    assert shown(spoken, players="calls")["00"][1:] == [{"role": "assistant", "content": "Wait."}]


def test_units_combine_and_a_function_gets_the_whole_request(shown):
    request = {"model": "m", "messages": CHAT, "tools": TOOLS}
    result = ap.explain_prompt(length, request, players="tools+fields+sentences")
    assert result.players == ("look", "send", "mail", "age", "Tell Bo.", "Now.", "Noon.")
    assert result.conversation.as_given() == request
    assert shown(request, players="tools")["00"] == request | {"tools": []}
    assert shown("Hi.", tools=TOOLS)["1"] == {
        "messages": [CHAT[0] | {"content": "Hi."}],
        "tools": TOOLS,
    }


def test_a_python_function_is_a_tool(shown):
    def add(a: int):
        """Add one.

        Args:
            a: A number.
        """

    assert shown("Hi.", tools=[add])["1"]["tools"][0]["function"]["description"] == "Add one."


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":")}])
def test_absent_fields_leave_the_rest_of_the_json(shown, layout):
    data = {"a": 'x, "y": }', "rows": [{"id": 1, "tags": ["é", 2]}, None, {}], "z": {"k": 1.5}}
    paths = [("a",), ("rows", 0, "id"), ("rows", 0, "tags"), ("rows", 1), ("rows", 2), ("z", "k")]
    text = json.dumps(data, **layout)
    prompts = shown(text, players="fields")
    assert prompts["111111"] == text and len(prompts) == 64
    for key, prompt in prompts.items():
        expected = deepcopy(data)
        for (*parents, last), kept in reversed(list(zip(paths, key, strict=True))):
            holder = expected
            for parent in parents:
                holder = holder[parent]
            if kept == "0":
                del holder[last]
        assert json.loads(prompt) == expected
    assert json.loads(shown(text, players={"two": Fields("rows", "z")})["0"]) == {"a": data["a"]}


@pytest.mark.parametrize("players", [Fields(depth=2), Fields("hits[0]", "hits[1]")])
def test_the_items_of_a_list_of_texts_can_be_fields(shown, players):
    prompts = shown('{"hits": ["a", "b"]}', players=players)
    hits = {key: json.loads(prompt)["hits"] for key, prompt in prompts.items()}
    assert hits == {"00": [], "10": ["a"], "01": ["b"], "11": ["a", "b"]}


@pytest.mark.parametrize("name", ["qwen3", "smollm3", "deepseek-r1", "glm"])
def test_a_call_is_scored_after_the_reasoning(tiny, name):
    local = tiny(local={"chat_template": THINKING[name][0].replace("{{ m.content }}", SAID)})
    assert ap.explain_prompt(local, "Go.", response=[SEND]).response == SENT


def test_a_tokenizers_template_for_tools_is_used_with_tools(tiny, plain):
    own = tiny()
    own.tokenizer.chat_template = {"default": PLAIN, "tool_use": "!" + TEMPLATE}
    local = ap.LocalModel(own.model, own.tokenizer)
    request = {"messages": [("user", "A")], "tools": TOOLS[:1], "temperature": 1}
    result = ap.explain_prompt(local, request, players="tools", response="x")
    ends = [plain.logprob(local, f"{t}<user>A</><assistant>", "x") for t in ("", "![look]")]
    assert [result.base_value, result.prediction] == pytest.approx(ends, abs=2e-4)
    assert "'temperature' had no effect" in str(result)


def served_template(body, continues):
    """llama.cpp keeps only the content of an assistant's last message."""
    text, messages = (
        "".join(f"[{t['function']['name']}]" for t in body.get("tools", ())),
        body["messages"],
    )
    if continues and messages[-1]["role"] == "assistant":
        return (
            served_template(
                body | {"messages": messages[:-1], "add_generation_prompt": True}, False
            )
            + messages[-1]["content"]
        )
    for message in messages:
        calls = "".join(
            "{name}[ARGS]{arguments}".format(**c["function"]) for c in message.get("tool_calls", ())
        )
        text += f"<{message['role']}>{message['content']}{calls}</>"
    return text + "<assistant>" * body.get("add_generation_prompt", True)


@pytest.mark.parametrize("kind", ["vllm", "llama.cpp"])
def test_a_server_scores_a_call_as_its_template_writes_it(kind):
    with Server(kind) as server:
        server.template = lambda body: served_template(body, kind == "llama.cpp")
        model = ap.ServedModel("m", url=server.url, repeats=2)
        reply = {"name": "send", "arguments": {"n": 2}}
        options = {"players": "tools", "value": LogProb(argument="n")}
        result = ap.explain_prompt(model, "Go.", tools=TOOLS, response=reply, **options)
        server.shutdown()
    assert result.response == 'send[ARGS]{"n": 2}'
    before = "<user>Go.</><assistant>" + result.response[:-2]
    truth = [
        logprob((t + before).encode(), ord("2")) for t in ("", "[look]", "[send]", "[look][send]")
    ]
    assert result.values == pytest.approx(semivalue(np.array(truth)))


def agent(request):
    """Sends if it can, and to Bo only if it can also look."""
    names = [tool["function"]["name"] for tool in request.get("tools", ())]
    made = call("send", "c", n=2, name="Bo" if "look" in names else "Ann")
    return {"content": None, "tool_calls": [made]} if "send" in names else {"content": "No."}


def test_a_hosted_model_is_asked_whether_it_makes_the_call():
    def answer(sent, number):
        if ("tools" not in sent.body and "tool_choice" in sent.body) or sent.body.get(
            "tools"
        ) == []:
            return 400, {"error": "tool_choice needs tools"}, {}
        return (200, completion(**agent(sent.body)), {}) if "chat" in sent.path else None

    request = {"messages": CHAT[:1], "tools": TOOLS, "tool_choice": "auto", "stream": True}
    reply = ChatCompletionMessage(role="assistant", tool_calls=[SEND])
    with Server("openai") as server:
        server.fault, model = answer, ap.ServedModel("m", url=server.url, repeats=2)
        result = ap.explain_prompt(model, request, response=reply, players="tools")
        server.shutdown()
    assert (result.manifest.scale, result.values.tolist()) == ("same-call", [0, 1])
    assert result.for_argument("name").values.tolist() == [0.5, 0.5]
    assert not any("stream" in sent.body for sent in server.calls)


def test_a_server_that_drops_the_tools_is_refused():
    with Server("ollama") as server, pytest.raises(ap.ModelError, match="all of the tools"):
        server.context = 1000
        ap.explain_prompt(ap.ServedModel("m", url=server.url), "Go.", tools=TOOLS, response=SEND)
    server.shutdown()


def test_a_function_may_answer_with_a_message():
    def agents(requests):
        return [ChatCompletionMessage(role="assistant", **agent(each)) for each in requests]

    result = ap.explain_prompt(agents, "Go.", tools=TOOLS, players="tools")
    assert result.values.tolist() == [0, 1]
    assert result.reanalyze(value=SameCall("name")).values.tolist() == [0.5, 0.5]


def test_a_reply_is_read_as_a_provider_returns_it():
    message = {"role": "assistant", "content": "So.", "tool_calls": [SEND]}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": message}
    whole = ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice])
    parts = [
        {"type": "thinking", "thinking": "Hm."},
        {"type": "text", "text": "So."},
        {"type": "tool_use", "id": "c", "name": "send", "input": {"name": "Bo", "n": 2}},
    ]
    for response in (None, whole, {"role": "assistant", "content": parts}):
        result = ap.explain_prompt(lambda prompts: [whole] * len(prompts), "Go.", response=response)
        assert result.response == 'So.\nsend({"name": "Bo", "n": 2})' and result.prediction == 1


@pytest.mark.parametrize(
    "text",
    [
        'Well {so}. f({"name": "a b"})',
        '<tool_call>\n{"name": "f", "arguments": {"name": "a b"}}\n</tool_call>',
        '[{"type": "function", "name": "f", "parameters": {"name": "a b"}}]',
        '[TOOL_CALLS]f[ARGS]{"name": "a b"}',
        "<function=f>\n<parameter=name>\na b\n</parameter>\n</function>",
    ],
)
def test_calls_are_read_as_models_spell_them(text):
    [(name, arguments)] = calls_in(text)
    value, start, end = arguments["name"]
    assert (name, value, text[start:end].strip('"')) == ("f", "a b", "a b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"players": [Turns(4)]}, "4 is none of the turns"),
        ({"players": [Turns(0), "Now."]}, "overlap"),
        ({"players": [Turns(1), Calls("a")]}, "overlap"),
        ({"players": [Turns(1), Turns(-3)]}, "overlap"),
        ({"players": "calls+fields"}, "overlap"),
        ({"players": "turns+words"}, "Drop 'words'"),
        ({"players": "tools"}, "no tools"),
        ({"players": Tools("x"), "tools": TOOLS}, "Choose from 'look'"),
        ({"players": "tools", "tools": TOOLS, "roles": "user"}, "no message"),
        ({"players": "turns", "absence": "filler"}, "removed whole"),
        ({"players": "fields", "prompt": "{no}"}, "JSON object"),
        ({"tools": TOOLS[0]}, "list of tool"),
        ({"tools": ["send"]}, "Tool 0"),
        ({"tools": [length]}, "type hints"),
        ({"tools": TOOLS, "prompt": {"messages": CHAT, "tools": TOOLS}}, "Drop one"),
        ({"prompt": {"messages": CHAT, "api_key": "k"}}, "archive"),
        ({"prompt": {"messages": CHAT, "system": "Hi."}}, "first message"),
        ({"response": {"arguments": {}}}, "a tool call or None"),
        ({"response": "Hi.", "value": "same-call"}, "no tool call"),
        ({"response": SEND, "value": SameCall("to")}, "Choose from 'name'"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(ap.InputError, match=message):
        ap.explain_prompt(lambda prompts: list(map(str, prompts)), **{"prompt": CHAT} | options)


@pytest.mark.parametrize(
    ("made", "options", "message"),
    [
        ({"local": {"chat_template": PLAIN}}, {"response": SEND}, "does not write"),
        ({"local": {"chat_template": PLAIN}}, {"tools": TOOLS}, r"leaves out tools\[0\]"),
        ({"head": "SequenceClassification"}, {"players": "turns"}, "no turns"),
    ],
)
def test_what_a_model_cannot_read_or_write_is_refused(tiny, made, options, message):
    with pytest.raises(ap.InputError, match=message):
        ap.explain_prompt(tiny(**made), "Go.", **options)
