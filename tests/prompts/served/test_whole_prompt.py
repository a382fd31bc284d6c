"""The served model reads the prompt that is explained, and its answer is scored as an answer."""

import json

import jinja2
import pytest
from prompts.served.mock_server import logprob, template
from prompts.templates import PLAIN, THINKING

import apportion as ap
from apportion.prompts import Placeholder

FACTS = " ".join(f"Fact number {i} is here and it is rather long." for i in range(6))
TURNS = [("system", "Be brief."), *[("user", FACTS), ("assistant", FACTS)] * 2, ("user", "So?")]
TOOLS = [{"type": "function", "function": {"name": "look"}}]
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
CALLED = [("user", "Go."), {"role": "assistant", "tool_calls": [CALL]}, ("tool", "Seen.")]


def explain(model, prompt, **options):
    return ap.explain_prompt(model, prompt, **{"players": "messages", "value": "tfidf"} | options)


def score_after(text, response):
    ids = response.encode()
    return sum(logprob(text.encode() + ids[:i], token) for i, token in enumerate(ids))


def jinja(source):
    def render(body):
        options = {"add_generation_prompt": True} | body.get("chat_template_kwargs", {})
        given = {key: body[key] for key in ("messages", "add_generation_prompt") if key in body}
        return jinja2.Template(source).render(options | given)

    return render


@pytest.mark.parametrize("response", [None, "Yes"])
@pytest.mark.parametrize(
    ("kind", "prompt", "context"),
    [("ollama", FACTS, 150), ("ollama", TURNS, 700), ("lm studio", TURNS, 700)],
    ids=["tokens", "oldest turns", "middle turns"],
)
def test_a_shortened_prompt_is_refused(serve, tmp_path, kind, prompt, context, response):
    server, model = serve(kind)
    server.context, options = context, {"response": response, "archive": tmp_path / "a"}
    with pytest.raises(ap.ModelError, match=r"does not read all of message.*OLLAMA_CONTEXT_LENGTH"):
        explain(model, prompt, **options)
    assert len(server.calls) <= 6
    server.context = 2000
    assert (
        explain(model, prompt, **options).response
        == explain(model, prompt, response=response).response
    )


def test_a_coalition_that_outgrows_the_context_is_refused(serve):
    server, model = serve()
    server.context = 320
    assert explain(model, FACTS, players="sentences").exact
    with pytest.raises(ap.ModelError, match="does not read all"):
        explain(model, FACTS, players="sentences", absence=Placeholder("absent " * 9))


def test_counts_that_say_nothing_refuse_nothing(serve):
    assert explain(serve(options={"tools": TOOLS})[1], FACTS).exact


@pytest.mark.parametrize(
    ("prompt", "options", "lost"),
    [("Go.", {"tools": TOOLS}, "the tools"), (CALLED, {}, "the tool calls in message 1")],
)
def test_tools_and_calls_that_the_template_drops_are_refused(serve, prompt, options, lost):
    server, model = serve(options=options)
    server.context = 2000
    with pytest.raises(ap.ModelError, match=lost):
        explain(model, prompt, roles="user")
    server.template = lambda body: json.dumps([body["messages"], body.get("tools")])
    assert explain(model, prompt, roles="user").exact


@pytest.mark.parametrize("kind", ["vllm", "llama.cpp"])
@pytest.mark.parametrize("name", THINKING)
def test_an_answer_is_scored_after_the_reasoning(serve, kind, name):
    (server, model), (source, between) = serve(kind), THINKING[name]
    server.template, server.context = jinja(source), 2000
    result = explain(model, "Who?", value="logprob", response="Bo")
    assert result.prediction == pytest.approx(
        score_after(f"<user>Who?</><assistant>{between}", "Bo")
    )
    assert between.endswith(result.manifest.details["reasoning_closed_by"])
    assert "reasoning is left empty" in str(result)


@pytest.mark.parametrize("kind", ["vllm", "llama.cpp"])
def test_reasoning_is_closed_once_or_left_open(serve, kind):
    (server, model), (source, between) = serve(kind), THINKING["qwen3"]
    server.template = jinja(source)
    result = explain(model, "/no_think", value="logprob", response="Bo")
    ends = [score_after(f"<user>{text}</><assistant>{between}", "Bo") for text in ("", "/no_think")]
    assert [result.base_value, result.prediction] == pytest.approx(ends)
    thought = "<think>Hm</think>Bo"
    with pytest.raises(ap.InputError, match='reasoning="open"'):
        explain(model, "Who?", value="logprob", response=thought)
    opened = ap.ServedModel("mock", url=server.url, reasoning="open")
    result = explain(opened, "Who?", value="logprob", response=thought)
    assert result.prediction == pytest.approx(score_after("<user>Who?</><assistant>", thought))


@pytest.mark.parametrize("kind", ["vllm", "llama.cpp"])
def test_scoring_gets_the_template_options_of_generation(serve, kind):
    options = {"reasoning_effort": "low", "chat_template_kwargs": {"tone": "dry"}}
    server, model = serve(kind, options=options)
    server.template = jinja("{{ reasoning_effort }} {{ tone }}" + PLAIN)
    result = explain(model, "Who?", value="logprob", response="Bo")
    assert result.prediction == pytest.approx(score_after("low dry<user>Who?</><assistant>", "Bo"))


@pytest.mark.parametrize("kind", ["vllm", "llama.cpp"])
def test_a_chat_route_that_writes_another_prompt_is_refused(serve, kind):
    server, model = serve(kind)
    server.context = 2000
    server.template = lambda body: template(body["messages"]) + "extra" * ("max_tokens" in body)
    with pytest.raises(ap.ModelError, match="11 tokens of this prompt in a chat, and 6"):
        explain(model, "Who?", value="logprob", response="Bo")
