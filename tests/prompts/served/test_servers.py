"""What each kind of server can and cannot give, against answers worked out from its model."""

import base64
import io
import json
import re
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from prompts.served.mock_server import completion, logprob

import apportion as ap
from apportion.cli.app import run
from apportion.prompts import Contrast, Grid
from apportion.prompts.served import ServedModel

PROMPT = "red fox runs"
SCORERS, WRITERS = ["vllm", "llama.cpp"], ["openai", "ollama", "lm studio"]


def true_score(prompt, response):
    before, ids = f"<{prompt}>".encode(), response.encode()
    return sum(logprob(before + ids[:i], token) for i, token in enumerate(ids))


def truth(payoff):
    return ap.explain_prompt(lambda prompts: list(map(payoff, prompts)), PROMPT, players="words")


@pytest.mark.parametrize("kind", SCORERS)
def test_a_fixed_response_is_scored(serve, kind):
    result = ap.explain_prompt(serve(kind)[1], PROMPT, response="Oé!", players="words")
    assert result.exact
    assert result.values == pytest.approx(truth(lambda p: true_score(p, "Oé!")).values)
    assert result.by_token().outputs == ("O", "é", "é", "!")
    assert result.for_span("O").values == pytest.approx(truth(lambda p: true_score(p, "O")).values)


@pytest.mark.parametrize("kind", SCORERS)
def test_the_models_own_answer_is_contrasted_with_a_foil(serve, kind):
    server, model = serve(kind)
    server.write = lambda prompt: "Y"
    result = ap.explain_prompt(model, PROMPT, players="words", value=Contrast("No"))
    expected = truth(lambda p: true_score(p, "Y") - true_score(p, "No"))
    assert result.values == pytest.approx(expected.values)


@pytest.mark.parametrize("kind", SCORERS)
def test_tokens_are_players_where_the_server_tokenizes(serve, kind):
    result = ap.explain_prompt(serve(kind)[1], "aéb", response="Y", players="tokens")
    assert result.players == ("a", "é", "b")


@pytest.mark.parametrize("kind", SCORERS + WRITERS)
def test_generated_text_needs_only_the_chat_route(serve, kind):
    server, model = serve(kind)
    result = ap.explain_prompt(model, PROMPT, players="words", value="tfidf", max_new_tokens=9)
    function = ap.explain_prompt(lambda ps: list(map(server.write, ps)), PROMPT, players="words")
    assert result.values == pytest.approx(function.values)
    sent = {(c.path, c.body["max_tokens"], c.body["temperature"]) for c in server.calls}
    assert sent == {("/v1/chat/completions", 9, 0)}


def test_confidence_is_the_mean_logprob_of_the_answer(serve):
    result = ap.explain_prompt(serve()[1], PROMPT, players="words", value="confidence")
    expected = truth(lambda p: -np.mean([len(word) for word in f"You said {p}".split()]) / 10)
    assert result.values == pytest.approx(expected.values)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_server_that_cannot_score_names_the_values_that_work(serve, kind):
    server, model = serve(kind)
    with pytest.raises(ap.InputError, match=r"cannot score.*'tfidf', 'embedding'") as caught:
        ap.explain_prompt(model, PROMPT, value="logprob")
    assert ("confidence" in str(caught.value)) == (kind != "lm studio")
    probes = len(server.calls)
    with pytest.raises(ap.InputError, match="cannot score"):
        ap.explain_prompt(model, PROMPT, response="Yes", value="logprob")
    assert len(server.calls) == probes


@pytest.mark.parametrize("response", [None, "red"])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_server_that_cannot_score_compares_answers_by_default(serve, kind, response):
    server, model = serve(kind)
    server.write = lambda prompt: "red" if "red" in prompt and "fox" in prompt else "no"
    result = ap.explain_prompt(model, PROMPT, players="words", response=response)
    assert result.values == pytest.approx([0.5, 0.5, 0]) and result.manifest.scale == "tfidf"
    assert "'tfidf', not 'logprob': the server cannot score" in str(result)
    both = ap.explain_prompts(model, [PROMPT, "fox red"], players="words")
    assert both[1].values == pytest.approx([0.5, 0.5]) and str(both).count("cannot score") == 1


@pytest.mark.parametrize("kind", SCORERS)
@pytest.mark.parametrize("score", [0.0, -9999.0, None])
def test_scores_that_cannot_be_true_fail_the_probe(serve, kind, score):
    server, model = serve(kind)
    server.logprob = lambda before, token: score
    with pytest.raises(ap.InputError, match=r"does not score.*'tfidf'"):
        ap.explain_prompt(model, PROMPT, response="Yes", value="logprob")


def test_what_no_server_gives_is_refused(serve):
    model = serve("vllm")[1]
    with pytest.raises(ap.InputError, match=r"whole distributions.*'logprob', 'contrast', 'tfidf'"):
        ap.explain_prompt(model, PROMPT, value="divergence")
    with pytest.raises(ap.InputError, match="needs a local model"):
        ap.explain_prompt(model, PROMPT, absence="attention")


@pytest.mark.parametrize("kind", SCORERS)
def test_the_planned_calls_are_stated_and_kept_to(serve, kind, capsys):
    server, model = serve(kind)
    ap.explain_prompt(model, PROMPT, response="Hi", players="words")
    planned = int(re.search(r"up to (\d+) calls", capsys.readouterr().err)[1])
    first = next(
        i
        for i, call in enumerate(server.calls)
        if call.body.get("messages")
        in [[{"role": "user", "content": text}] for text in ("", "red", "fox", "runs", "red fox")]
    )
    assert len(server.calls) - first == planned


def test_tokens_are_recorded_across_runs(serve, tmp_path):
    server, model = serve()
    for _ in range(2):
        ap.explain_prompt(model, PROMPT, players="words", value="tfidf", archive=tmp_path / "a")
    calls = len(server.calls)
    assert model.spent() == {
        "calls": calls,
        "prompt_tokens": 10 * calls,
        "completion_tokens": 3 * calls,
    }
    assert f"Used {calls} calls: {10 * calls} prompt tokens" in repr(ap.load(tmp_path / "a"))


def test_prompts_that_begin_alike_are_sent_together(serve):
    server, model = serve(concurrency=1)
    ap.explain_prompt(model, "a b c", response="a", players="words", value="tfidf")
    assert server.prompts[:8] == ["", "c", "b", "b c", "a", "a c", "a b", "a b c"]


def test_options_reach_the_chat_and_the_template(serve):
    tools = [{"type": "function", "function": {"name": "look"}}]
    server, model = serve("vllm", options={"tools": tools, "temperature": None, "seed": 1})
    call = {"function": {"name": "look", "arguments": "{}"}}
    server.write = lambda prompt: completion(None, "tool_calls", tool_calls=[call])
    assert ap.explain_prompt(model, PROMPT).response == "look({})"
    assert all(
        c.body["tools"] == tools for c in server.calls if "messages" in c.body and "tok" in c.path
    )
    [chat] = [c.body for c in server.calls if "chat" in c.path and c.body["max_tokens"] > 1]
    assert chat["tools"] == tools
    assert chat["seed"] == 1 and "temperature" not in chat


def test_follow_ups_use_the_same_server(serve):
    model = serve("vllm")[1]
    result = ap.explain_prompt(model, "Red fox. Old dog.", value="tfidf")
    refined = result.refine(model, top=1, players="words", value="logprob")
    assert refined.prediction == pytest.approx(true_score("Red fox. Old dog.", result.response))
    assert result.faithfulness(model).deletion.ranked[0] == pytest.approx(1)
    with pytest.raises(ap.InputError, match="did not score"):
        result.faithfulness(model, value="logprob")


def test_the_command_calls_a_server(serve, capsys, monkeypatch):
    server, _ = serve("vllm")
    monkeypatch.setenv("MY_KEY", "secret")
    command = ["prompt", "mock", PROMPT, "--players", "words", "--response", "Y", "--json"]
    secrets = ["--api-key-env", "MY_KEY", "--header-env", "X-Gateway=MY_KEY"]
    assert run([*command, "--url", server.url, *secrets, "--repeats", "2"]) == 0
    assert {call.headers["x-gateway"] for call in server.calls} == {"secret"}
    printed = json.loads(capsys.readouterr().out)
    assert printed["prediction"] == pytest.approx(true_score(PROMPT, "Y"))
    assert printed["manifest"]["evaluations"] == 10
    assert {call.headers["authorization"] for call in server.calls} == {"Bearer secret"}
    assert run([*command, "--concurrency", "2"]) == 2
    for wrong in (["--device", "cpu"], ["--options", "[1]"], ["--api-key-env", "secret"]):
        assert run([*command, "--url", server.url, *wrong]) == 2
    assert "secret" not in capsys.readouterr().err


def test_the_manuals_examples_run(serve, tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/served-models.md").read_text()
    monkeypatch.chdir(tmp_path)
    names, url = {}, serve("vllm")[0].url
    for example in re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(re.sub(r"http://localhost:\d+/v1", url, example), names)
    assert names["scored"].exact and not names["written"].stderr.any()


@pytest.mark.parametrize(
    "options",
    [
        {"concurrency": 0},
        {"timeout": -1},
        {"retries": 1.5},
        {"repeats": 0},
        {"options": {"stream": True}},
        {"options": {"seed": object()}},
        {"url": "localhost:8000"},
        {"url": "http://localhost:port"},
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ap.InputError, match=next(iter(options))):
        ServedModel("mock", **{"url": "http://localhost/v1"} | options)


def pictured():
    picture = Image.new("RGB", (8, 8), "white")
    picture.paste("red", (0, 0, 4, 4))
    parts = [{"type": "image", "image": picture}, {"type": "text", "text": PROMPT}]
    return [{"role": "user", "content": parts}]


def corner(call):
    url = call.body["messages"][0]["content"][0]["image_url"]["url"]
    return Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).getpixel((0, 0))


def test_an_image_is_sent_as_data(serve):
    server, model = serve()
    ap.explain_prompt(model, pictured(), players="words", value="tfidf")
    assert {corner(call) for call in server.calls} == {(255, 0, 0)}


def test_a_response_to_an_image_is_scored_on_vllm_only(serve):
    server, model = serve("vllm")
    result = ap.explain_prompt(model, pictured(), response="Hi", players="words")
    assert result.values == pytest.approx(truth(lambda p: true_score(p, "Hi")).values)
    assert corner(server.calls[-1]) == (255, 0, 0)
    with pytest.raises(ap.InputError, match="after an image"):
        ap.explain_prompt(serve("llama.cpp")[1], pictured(), response="Hi", players="words")


def test_an_images_cells_are_players(serve, tmp_path):
    server, model = serve()
    server.fault = lambda call, number: (200, completion(str(corner(call))), {})
    options = {"players": {"image": Grid(2)}, "absence": "mean", "archive": tmp_path / "a"}
    result = ap.explain_prompt(model, pictured(), value=str.__eq__, **options)
    assert result.exact and result.values == pytest.approx([1, 0, 0, 0])
    assert ap.load(tmp_path / "a").reanalyze().manifest.evaluations == 16 + 16


def test_a_sound_is_sent_as_data(serve):
    server, model = serve()

    def loudness(call, number):
        sound = call.body["messages"][0]["content"][0]["input_audio"]
        with wave.open(io.BytesIO(base64.b64decode(sound["data"]))) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return 200, completion(str(np.abs(samples).max() / 2**15)), {}

    server.fault = loudness
    samples = np.zeros(16000)
    samples[500:600] = 0.5
    result = ap.explain_prompt(model, (samples, 8000), value=lambda text, response: float(text))
    assert result.values[0] == pytest.approx(0.5, abs=1e-3)
    assert result.values[1:] == pytest.approx(0, abs=1e-9)


def test_the_command_attaches_an_image(serve, tmp_path, capsys):
    server, _ = serve("vllm")
    pictured()[0]["content"][0]["image"].save(tmp_path / "red.png")
    command = ["prompt", "mock", "--attach", str(tmp_path / "red.png"), "--url", server.url]
    assert run([*command, PROMPT, "--response", "Y", "--players", "words", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["prediction"] == pytest.approx(true_score(PROMPT, "Y"))
    assert corner(server.calls[-1]) == (255, 0, 0)
    assert run([*command, "--response", "Y", "--players", "images"]) == 0
    assert "absence: blur" in capsys.readouterr().out
