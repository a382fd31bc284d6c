"""What hosted providers refuse, filter or spend on reasoning, with default settings."""

import time
from math import log

import numpy as np
import pytest
from prompts.served.mock_server import USAGE, completion, logprob, template, text_of

import apportion as ap

WORDS = "one two three"


def error(status, **fields):
    return status, {"error": fields}, {}


def words_in(text, response):
    return ("one" in text) + 2 * ("two" in text) + 4 * ("three" in text)


def explain(model, prompt=WORDS, **options):
    return ap.explain_prompt(model, prompt, players="words", **{"value": words_in} | options)


def texts_of(call):
    contents = [message["content"] for message in call.body["messages"]]
    parts = [c if isinstance(c, list) else [{"text": c}] for c in contents if c is not None]
    return [part["text"] for some in parts for part in some]


def anthropic(call, number):
    if not all(text.strip() for text in texts_of(call)):
        return error(400, message="messages: text content blocks must contain non-whitespace text")
    return None


def gemini(call, number):
    if not all(texts_of(call)):
        return 400, [{"error": {"code": 400, "status": "INVALID_ARGUMENT"}}], {}
    return None


@pytest.mark.parametrize("provider", [anthropic, gemini])
@pytest.mark.parametrize(
    "prompt",
    [
        WORDS,
        [("system", "one"), ("user", "two three")],
        [("user", "one"), ("assistant", "two"), ("user", "three")],
        [{"role": "user", "content": [{"type": "text", "text": t} for t in WORDS.split()]}],
    ],
)
def test_an_empty_message_is_replaced_where_it_is_refused(serve, provider, prompt):
    server, model = serve()
    server.fault = provider
    result = explain(model, prompt, response="any")
    assert result.exact and result.values == pytest.approx([1, 2, 4])
    assert "refuses empty texts" in repr(result)
    assert not any(record.get("filled") for record in result.records if all(record["coalition"]))


def test_a_server_that_takes_an_empty_message_gets_it(serve):
    server, model = serve()
    assert "empty texts" not in repr(explain(model)) and "" in server.prompts


@pytest.mark.parametrize(
    ("reply", "flag"),
    [
        (error(400, code="content_filter", message="The response was filtered"), "refused"),
        (error(400, message="Output blocked by content filtering policy"), "refused"),
        ((200, {"choices": [{"finish_reason": "content_filter: RECITATION"}]}, {}), "refused"),
        ((200, {"choices": [], "usage": USAGE}, {}), "empty"),
    ],
)
def test_a_filtered_coalition_is_flagged_and_the_run_goes_on(serve, tmp_path, reply, flag):
    server, model = serve()
    server.fault = lambda call, n: (
        reply if text_of(call.body["messages"]).strip() == "two" else None
    )
    for _ in range(2):  # the second run resumes
        with pytest.warns(UserWarning, match=flag):
            result = explain(model, archive=tmp_path / "a")
    # One payoff of the additive game falls from 2 to 0.
    assert result.values == pytest.approx([1 + 1 / 3, 2 - 2 / 3, 4 + 1 / 3])
    with pytest.warns(UserWarning, match=flag):
        records = explain(model, value="confidence").records
    assert {r["payoff"] for r in records if "flag" in r} == {-log(21)}


def test_a_token_without_a_log_probability_counts_at_its_bound(serve):
    server, model = serve()

    def write(prompt):
        reply = completion("a b")
        scores = [-1.0, -9999.0 if "two" in prompt else -1.0]
        reply["choices"][0]["logprobs"] = {"content": [{"logprob": s} for s in scores]}
        return reply

    server.write = write
    with pytest.warns(UserWarning, match="unscored"):
        result = explain(model, value="confidence")
    assert result.values == pytest.approx([0, (1 - log(21)) / 2, 0])


def reasoning_model(cut):
    """Azure's refusals, and 300 tokens of reasoning before each answer."""

    def fault(call, number):
        if "max_tokens" in call.body:
            said = "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            return error(400, code="unsupported_parameter", param="max_tokens", message=said)
        if "temperature" in call.body:
            return error(400, code="unsupported_value", param="temperature", message="Only 1.")
        return cut if call.body["max_completion_tokens"] < 300 else None

    return fault


CUTS = [
    (200, completion("", "length"), {}),
    (200, completion("Yo", "length", reasoning_content="Hm"), {}),
    (200, completion("Yo", "length") | {"usage": USAGE | {"total_tokens": 70}}, {}),
    error(400, message="Could not finish because max_tokens or model output limit was reached."),
]


@pytest.mark.parametrize("cut", CUTS)
def test_a_reasoning_model_needs_no_options(serve, tmp_path, cut):
    server, model = serve()
    server.fault = reasoning_model(cut)
    result = explain(model, archive=tmp_path / "a")
    assert result.values == pytest.approx([1, 2, 4])
    assert "refuses a temperature" in repr(result) and "4,096 more tokens" in repr(result)
    assert len(server.calls) <= 5 + 1 + 8 + 16  # what it refuses is learned once
    server, model = serve()
    server.fault = reasoning_model(cut)
    assert explain(model, archive=tmp_path / "a").values == pytest.approx([1, 2, 4])
    server, model = serve()
    server.fault = reasoning_model(cut)
    assert explain(model, value="confidence").exact  # its probe has room too


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"options": {"temperature": 0}}, "temperature"),
        ({"limit_field": "max_tokens"}, "max_tokens"),
        ({"reasoning_tokens": 0}, "raise max_new_tokens"),
    ],
)
def test_what_the_user_has_set_is_not_changed(serve, options, message):
    server, model = serve(**options)
    server.fault = reasoning_model(CUTS[0])
    with pytest.raises(ap.ModelError, match=message):
        explain(model)


def thinking_aloud(opening, closing, field=None):
    """Reasons about the prompt for 100 tokens, and then answers with it."""

    def fault(call, number):
        words = [f"{word} " for word in call.body["messages"][-1]["content"].split()] or ["-"]
        thought = [opening, *["one two three "] * 100, closing, "\n\n"]
        tokens = [*thought, *words][: call.body["max_tokens"]]
        finish = "stop" if len(tokens) == len(thought + words) else "length"
        apart = len(thought) if field else 0
        message = {field: "".join(tokens[:apart])} if field else {}
        reply = completion("".join(tokens[apart:]), finish, **message)
        scores = [
            {"token": t, "logprob": -1 - 8 * (i < len(thought))} for i, t in enumerate(tokens)
        ]
        reply["choices"][0]["logprobs"] = {"content": scores}
        return 200, reply, {}

    return fault


@pytest.mark.parametrize("limit", [16, 200])
@pytest.mark.parametrize(
    "markers",
    [
        ("<think>", "</think>"),
        ("", "</think>"),
        ("[THINK]", "[/THINK]"),
        ("<think>", "</think>", "reasoning_content"),
    ],
)
def test_reasoning_is_no_part_of_the_answer(serve, markers, limit):
    server, model = serve()
    server.fault = thinking_aloud(*markers)
    result = explain(model, max_new_tokens=limit)
    assert result.values == pytest.approx([1, 2, 4]) and result.response == f"{WORDS} "
    assert explain(model, max_new_tokens=limit, value="confidence").prediction == -1


def test_an_answer_may_speak_of_the_tags_or_keep_its_reasoning(serve):
    (server, model), text = serve(), "Write <think>, then </think>."
    server.write = lambda prompt: text
    assert explain(model).response == text
    server, model = serve(reasoning="open")
    server.write = lambda prompt: "<think>Hm</think>Bo"
    assert explain(model).response == "<think>Hm</think>Bo"


def test_replies_cut_at_the_limit_are_counted(serve):
    server, model = serve()
    server.write = lambda prompt: completion(prompt or "-", "length" if "one" in prompt else "stop")
    result = explain(model)
    assert all((r.get("flag") == "cut") == r["coalition"][0] for r in result.records)
    # A probe asks whether the template opens a reasoning.
    calls = [call for call in server.calls if texts_of(call) != ["Say hello."]]
    assert " cut." in repr(result) and {call.body["max_tokens"] for call in calls} == {64}


def test_an_account_without_credit_is_not_retried(serve, monkeypatch):
    server, model = serve(retries=5)
    server.fault = lambda call, number: error(429, code="insufficient_quota")
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with pytest.raises(ap.ModelError, match="no credit"):
        explain(model)
    assert len(server.calls) == 1


@pytest.mark.parametrize("raw", [True, False])
def test_vllm_keeps_its_prefix_cache_after_a_long_prompt(serve, raw):
    server, model = serve("vllm")
    server.raw_logprobs, fixed = raw, "x" * 600
    chat = [("system", fixed), ("user", "a")]
    result = ap.explain_prompt(model, chat, roles="user", players="words", response="no")

    def score(text):
        before = list(template([{"content": fixed}, {"content": text}]).encode())
        return logprob(before, ord("n")) + logprob([*before, ord("n")], ord("o"))

    np.testing.assert_allclose(result.values, [score("a") - score("")])
    long = [c.body for c in server.calls if len(c.body.get("prompt", "")) > 600]
    assert long and all(("prompt_logprobs" in body) != raw for body in long)
