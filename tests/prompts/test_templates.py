"""Chat templates that hold reasoning, tools or the date."""

import re
from datetime import datetime
from functools import partial
from unittest.mock import patch

import pytest
import torch
from prompts.templates import PLAIN, THINKING

import apportion as ap

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("look", "send")]
CALLS = [{"function": {"name": name, "arguments": "{}"}} for name in ("look", "send")]


@pytest.mark.parametrize("name", THINKING)
def test_an_answer_is_scored_and_generated_after_the_reasoning(tiny, plain, name):
    source, between = THINKING[name]
    local = tiny(local={"chat_template": source})
    empty, full = (f"<user>{text}</><assistant>{between}" for text in ("", "Who?"))
    result = ap.explain_prompt(local, "Who?", response="Bo")
    ends = [plain.logprob(local, text, "Bo") for text in (empty, full)]
    assert [result.base_value, result.prediction] == pytest.approx(ends, abs=2e-4)
    assert between.endswith(result.manifest.details["reasoning_closed_by"])
    assert "reasoning is left empty" in str(result)
    written = ap.explain_prompt(local, "Who?", value="tfidf", max_new_tokens=2).response
    assert written == local.tokenizer.decode(plain.greedy(local, plain.ids(local, full), 2), True)


@pytest.mark.parametrize(
    ("prompt", "options"), [("/no_think", {}), ("Who?", {"enable_thinking": False})]
)
def test_reasoning_is_not_closed_twice(tiny, plain, prompt, options):
    source, between = THINKING["qwen3"]
    local = tiny(local={"chat_template": source, "template_options": options})
    result = ap.explain_prompt(local, prompt, response="Bo")
    ends = [plain.logprob(local, f"<user>{p}</><assistant>{between}", "Bo") for p in ("", prompt)]
    assert [result.base_value, result.prediction] == pytest.approx(ends, abs=2e-4)


def test_a_response_with_reasoning_needs_it_open(tiny, plain):
    options, thought = {"chat_template": THINKING["qwen3"][0]}, "<think>Hm</think>Bo"
    with pytest.raises(ap.InputError, match='reasoning="open"'):
        ap.explain_prompt(tiny(local=options), "Who?", response=thought)
    local = tiny(local=options | {"reasoning": "open"})
    result = ap.explain_prompt(local, "Who?", response=thought)
    held = plain.logprob(local, "<user>Who?</><assistant><think>Hm</think>", "Bo")
    assert result.for_span("Bo").prediction == pytest.approx(held, abs=2e-4)
    assert "reasoning is left open" in str(result)
    with pytest.raises(ap.InputError, match="same model"):
        result.refine(tiny(local=options))


@pytest.mark.parametrize(("shown", "lost"), [("[:0]", r"tools\[0\]"), ("[:1]", r"tools\[1\]")])
def test_tools_that_the_template_drops_are_refused(tiny, shown, lost):
    def explain(part):
        source = f"{{{{ tools{part} | tojson }}}}{PLAIN}"
        local = tiny(local={"chat_template": source, "template_options": {"tools": TOOLS}})
        return ap.explain_prompt(local, "Go.", response="a")

    with pytest.raises(ap.InputError, match=f"leaves out {lost}"):
        explain(shown)
    assert explain("").exact


@pytest.mark.parametrize(
    ("source", "lost"),
    [
        (False, "No chat template writes call 0"),
        (PLAIN, "leaves out call 0 in message 1"),
        ("{{ messages[1].tool_calls[0] }}" + PLAIN, "leaves out call 1"),
    ],
)
def test_calls_that_the_template_drops_are_refused(tiny, source, lost):
    talk = [("user", "Go."), {"role": "assistant", "tool_calls": CALLS}]
    with pytest.raises(ap.InputError, match=lost):
        ap.explain_prompt(tiny(local={"chat_template": source}), talk, response="a")


def test_a_dated_template_resumes_tomorrow_as_the_same_game(tiny, plain, tmp_path, monkeypatch):
    class Clock(datetime):
        @classmethod
        def now(cls):
            return cls(2030, 1, days[-1])

    monkeypatch.setattr("apportion.prompts.local.template.datetime", Clock)
    local, days = tiny(local={"chat_template": "{{ strftime_now('%d %b') }}" + PLAIN}), [1]
    text, options = "a b c d e f", {"response": "x", "players": "words"}
    ap.explain_prompt(local, text, budget=20, archive=tmp_path / "run", **options)
    days.append(2)
    resumed = ap.explain_prompt(local, text, budget="all", archive=tmp_path / "run", **options)
    for record in resumed.records:
        kept = " ".join(w for w, on in zip(text.split(), record["coalition"], strict=True) if on)
        truth = plain.logprob(local, f"01 Jan<user>{kept}</><assistant>", "x")
        assert record["payoff"] == pytest.approx(truth, abs=2e-4)
    assert "2030-01-01" in str(resumed)
    refined = ap.load(tmp_path / "run").refine(local, top=1)
    assert refined.prediction == pytest.approx(resumed.prediction, abs=2e-4)
    fresh = ap.explain_prompt(local, text, **options)
    truth = plain.logprob(local, f"02 Jan<user>{text}</><assistant>", "x")
    assert fresh.prediction == pytest.approx(truth, abs=2e-4)


def test_a_control_token_that_the_tokenizer_escapes_is_refused(tiny):
    local = tiny(local={"chat_template": PLAIN})
    local.tokenizer.sanitize_control_tokens = True
    assert ap.explain_prompt(local, "Hi.", response="a").exact
    with pytest.raises(ap.InputError, match="control token '</s>'"):
        ap.explain_prompt(local, "Hi</s>.", response="a")


def thinking_aloud(tiny, opening, closing, special=False, **options):
    """A model that reasons about its prompt, at a log-probability near -1, and then repeats it."""
    local = tiny(local={"chat_template": PLAIN} | options, vocab_size=260)
    tokenizer = local.tokenizer
    tokenizer.add_tokens([opening, closing] * special, special_tokens=True)

    def write(input_ids, max_new_tokens, logits_processor, **_):
        scripts = []
        for ids in input_ids:
            words = " ".join(re.findall("one|two", tokenizer.decode(ids)))
            thought = tokenizer.encode(f"{opening}one two{'.' * 20 * (not words)}{closing}\n\n")
            answer = tokenizer.encode(f"{words or '-'}</s>")
            scripts.append([(token, 5) for token in thought] + [(token, 50) for token in answer])
        for step in range(min(max_new_tokens, max(map(len, scripts)))):
            logits = torch.zeros(len(scripts), 260)
            for row, script in enumerate(scripts):
                token, logits[row, token] = script[min(step, len(script) - 1)]
            chosen = logits_processor[0](input_ids, logits).argmax(1, keepdim=True)
            input_ids = torch.cat([input_ids, chosen], 1)
        return input_ids

    return local, patch.object(type(local.model), "generate", staticmethod(write))


def words_in(text, response):
    return ("one" in text) + 2 * ("two" in text)


@pytest.mark.parametrize("markers", [("<think>", "</think>"), ("[THINK]", "[/THINK]", True)])
def test_reasoning_that_the_model_writes_is_no_part_of_its_answer(tiny, markers):
    local, scripted = thinking_aloud(tiny, *markers)
    explain = partial(ap.explain_prompt, local, "one two", players="words")
    with scripted:
        result = explain(value=words_in)
        assert result.response == "one two" and result.values == pytest.approx([1, 2])
        assert explain(value="confidence").prediction == pytest.approx(0, abs=1e-6)
        assert explain().values == pytest.approx(explain(response="one two").values)


def test_unfinished_reasoning_is_no_answer_and_open_reasoning_is_kept(tiny):
    local, scripted = thinking_aloud(tiny, "<think>", "</think>")
    explain = partial(ap.explain_prompt, prompt="one two", players="words", value=words_in)
    with scripted:
        with pytest.raises(ap.ModelError, match=r"reasoning.*max_new_tokens from 12"):
            explain(local, max_new_tokens=12)
        result = explain(local, max_new_tokens=33)  # only the empty prompt takes longer
    assert result.values == pytest.approx([1, 2]) and "1 ended in" in str(result)
    local, scripted = thinking_aloud(tiny, "<think>", "</think>", reasoning="open")
    with scripted:
        assert explain(local).response == "<think>one two</think>\n\none two"
