"""Reading a prompt, cutting it into players, and leaving some of them out."""

import numpy as np
import pytest

import apportion as ap
from apportion.prompts import Filler, Placeholder, Sentences

ODD = "  Family 👩‍👩‍👧  here!\r\n\r\n\tTabs\u00a0too . End "
TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Weather? In Oslo."},
    {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "weather"}}]},
    {"role": "tool", "content": "Rain.", "tool_call_id": "1"},
]


def lengths(prompts):
    return [len(str(prompt)) for prompt in prompts]


@pytest.mark.parametrize(
    ("unit", "text", "expected"),
    [
        ("sentences", "Dr. Smith lives in the U.S. now.", ["Dr. Smith lives in the U.S. now."]),
        ("sentences", "今天天气很好。我们去公园吧。", ["今天天气很好。", "我们去公园吧。"]),
        ("sentences", "今日は晴れです。公園に行きます。", ["今日は晴れです。", "公園に行きます。"]),
        (
            "sentences",
            "Q: a 👩\nwrapped line. Two\n- item",
            ["Q: a 👩\nwrapped line.", "Two", "- item"],
        ),
        ("sentences", "**Be brief.** <b>Go.</b>", ["**Be brief.**", "<b>Go.</b>"]),
        ("sentences", "1. No jokes.\n  2. no emoji\n3.", ["1. No jokes.", "2. no emoji", "3."]),
        ("sentences", "Rules: 1. Be. 2. Go.", ["Rules: 1. Be.", "2. Go."]),
        (
            "sentences",
            "## 2.1. A\n**B.** Go.\nStep 3. Do.",
            ["## 2.1. A", "**B.** Go.", "Step 3. Do."],
        ),
        ("sentences", "How many? 42. That is all.", ["How many?", "42.", "That is all."]),
        (
            "lines",
            " no jokes\r\nno emoji. Ever\n\nbe kind\n",
            ["no jokes", "no emoji. Ever", "be kind"],
        ),
        (Sentences("de"), "Am 3. Mai kam er. Gut.", ["Am 3. Mai kam er.", "Gut."]),
        (
            "words",
            "A well-known 👩‍👩‍👧 (cat), don't!",
            ["A", "well-known", "👩‍👩‍👧", "(cat),", "don't!"],
        ),
        ("words", "我们去公园。今天", ["我们", "去", "公园。", "今天"]),
        ("words", "公園に行く", ["公園", "に", "行く"]),
        ("paragraphs", "One.\nStill.\r\n \r\nTwo.\n\n\n", ["One.\nStill.", "Two."]),
    ],
)
def test_units_and_their_offsets(unit, text, expected):
    result = ap.explain_prompt(lengths, text, players=unit)
    assert list(result.players) == expected == [text[a:b] for _, a, b in result.spans]


@pytest.mark.parametrize("unit", ["words", "sentences", "lines", "paragraphs", "messages"])
@pytest.mark.parametrize("absence", ["delete", "placeholder", "filler"])
def test_the_full_coalition_is_the_original(shown, unit, absence):
    prompts = shown(ODD, players=unit, absence=absence)
    assert prompts[max(prompts)] == ODD != prompts[min(prompts)]


def test_deleting_a_word_keeps_the_paragraph_break_beside_it(shown):
    prompts = shown("one two\n\nthree four", players="words")
    assert prompts["1011"] == "one\n\nthree four"
    assert prompts["1101"] == "one two\n\nfour"
    assert prompts["1001"] == "one\n\nfour"
    assert prompts["0111"] == "two\n\nthree four"
    assert prompts["0000"] == ""


def test_deleting_a_paragraph_leaves_no_blank_lines(shown):
    prompts = shown("A.\n\nB.\n\nC.", players="paragraphs")
    assert [prompts[key] for key in ("011", "101", "110")] == ["B.\n\nC.", "A.\n\nC.", "A.\n\nB."]


def test_a_chosen_span_loses_exactly_its_characters(shown):
    assert shown("ab cd ef", players=[(0, 6, 7), (0, 3, 5)])["10"] == "ab  ef"
    assert shown("ab cd ef", players=["ef", "ab "])["00"] == "cd "
    named = ap.explain_prompt(lengths, "ab cd ef", players={"x": "cd ", "y": (0, 0, 1)})
    assert dict(zip(named.players, named.values, strict=True)) == pytest.approx({"x": 3, "y": 1})


@pytest.mark.parametrize(
    ("absence", "expected", "parameters"),
    [
        ("placeholder", "[...] Go.", {"text": "[...]"}),
        (Placeholder("<unk>"), "<unk> Go.", {"text": "<unk>"}),
        ("filler", "_ _ _ Go.", {"text": "_"}),
        (Filler("the"), "the the the Go.", {"text": "the"}),
    ],
)
def test_stand_ins_are_named_in_the_manifest(shown, absence, expected, parameters):
    assert shown("It is late. Go.", absence=absence)["01"] == expected
    manifest = ap.explain_prompt(lengths, "It is late. Go.", absence=absence).manifest
    assert manifest.absence == getattr(absence, "name", absence)
    assert manifest.absence_parameters == parameters


def test_a_role_filter_holds_the_rest_fixed(shown):
    prompts = shown(TALK, roles=["user", "tool"])
    assert prompts["111"] == TALK
    assert prompts["010"] == [
        TALK[0], TALK[1] | {"content": "In Oslo."}, TALK[2], TALK[3] | {"content": ""}
    ]  # fmt: skip
    frame = ap.explain_prompt(lengths, TALK, players="messages").to_frame()
    assert frame[["message", "end", "role"]].values.tolist() == [
        [0, 9, "system"], [1, 17, "user"], [3, 5, "tool"]
    ]  # fmt: skip


def test_text_parts_keep_their_form(shown):
    parts = [{"type": "text", "text": "abc"}, {"type": "text", "text": "def"}]
    [message] = shown([{"role": "user", "content": parts}], players=["cd"], absence="filler")["0"]
    assert [part["text"] for part in message["content"]] == ["ab_", "ef"]


def test_repeated_texts_get_distinct_labels_and_equal_prompts_one_call():
    calls = []

    def model(prompts):
        calls.extend(prompts)
        return lengths(prompts)

    result = ap.explain_prompt(model, "no no no", players="words")
    assert result.players == ("no", "no (2)", "no (3)")
    assert sorted(calls) == [""] * 5 + ["no", "no no"] + ["no no no"] * 5  # the ends are checked
    np.testing.assert_allclose(result.values, 8 / 3)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "prompt is empty"),
        ("  ", {}, "no players"),
        ("a\ud800", {}, "valid text"),
        (["a", "b"], {}, "Message 0"),
        ([{"role": "human", "content": "a"}], {}, "Unknown role"),
        ([{"role": "user", "text": "a"}], {}, "content"),
        ([{"role": "user", "content": [{"type": "video_url"}]}], {}, "Only text"),
        ("a b", {"players": "word"}, "Did you mean 'words'"),
        ("a b", {"players": "tokens"}, "tokenizer"),
        ("a b", {"players": 3}, "list of spans"),
        ("a b", {"players": [(0, 0, 2), (0, 1, 3)]}, "overlap"),
        ("a b", {"players": [(0, 0, 4)]}, "<= 3"),
        ("a b", {"players": [(1, 0, 1)]}, "message index"),
        ("a b", {"players": [(0, 1)]}, "start, end"),
        ("a a", {"players": ["a"]}, "more than once"),
        ("a b", {"players": ["a"], "roles": "user"}, "Drop it"),
        ("a b", {"roles": "tool"}, "No message"),
        ("a b", {"absence": "attention"}, "local model"),
        ("a b", {"absence": "mask"}, "mask token"),
        ("a b", {"value": "divergence"}, "Choose from 'output'"),
        ("a b", {"response": "c"}, "response"),
        ("a b", {"max_new_tokens": 5}, "no effect"),
    ],
)
def test_refusals_name_the_cause(prompt, options, message):
    with pytest.raises(ap.InputError, match=message):
        ap.explain_prompt(lengths, prompt, **options)
