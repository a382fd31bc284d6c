"""`apportion prompt`, on a small model in a folder."""

import json

import numpy as np
import pandas as pd
import pytest
from prompts.served.mock_server import Server, completion
from typer import Typer
from typer.testing import CliRunner

import apportion as ap
from apportion.cli.app import app as whole_app
from apportion.cli.language import read_prompt
from apportion.cli.prompt import prompt
from apportion.cli.writing import OutputArguments
from apportion.prompts import Grid
from apportion.prompts.terminal import coloured

TALK = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Café? Yes."}]


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    local, folder, app = tiny(), tmp_path_factory.mktemp("model"), Typer()
    local.model.save_pretrained(folder)
    local.tokenizer.save_pretrained(folder)
    app.command()(prompt)

    def invoke(*arguments, **options):
        line = [str(folder), *map(str, arguments)]
        return CliRunner().invoke(app, line, catch_exceptions=False, **options).stdout

    return invoke


def test_json_output_equals_the_library(run, tiny):
    options = "--response", "No", "--role", "user", "--budget", "all", "--json"
    data = json.loads(run("--file", "-", *options, input=json.dumps({"messages": TALK})))
    result = ap.explain_prompt(tiny(), TALK, response="No", roles="user")
    assert [row["value"] for row in data["values"]] == pytest.approx(result.values)
    assert [(row["message"], row["start"], row["end"]) for row in data["values"]] == list(
        result.spans
    )


def test_the_prompt_is_printed_as_text(run):
    output = run("[bold]Hi[/bold] \x1b[2J :smile:", "--response", "[red]x", "--foil", "y")
    assert "[bold]Hi[/bold] \\x1b[2J :smile:" in output and "response: [red]x" in output
    assert "\x1b" not in output and "scale: contrast" in output


def test_colours_follow_the_signs():
    def model(prompts):
        return [("good" in prompt) - ("bad" in prompt) for prompt in prompts]

    page = coloured(ap.explain_prompt(model, "good so bad", players="words"))
    tints = {page.plain[span.start : span.end]: span.style for span in page.spans}
    assert tints["good"] == tints["raises"] != tints["so"] != tints["bad"] == tints["lowers"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_conversation_as_editors_save_it(tmp_path, encoding):
    file = tmp_path / "TALK.JSON"
    file.write_text(json.dumps(TALK, ensure_ascii=False, indent=2), encoding, newline="\r\n")
    assert read_prompt(file) == TALK


def test_a_text_saved_on_windows(tmp_path):
    (tmp_path / "a.txt").write_text("One.\nTwo.", "utf-8-sig", newline="\r\n")
    assert read_prompt(tmp_path / "a.txt") == "One.\nTwo."


def test_the_plot_of_an_image_shows_the_image(tmp_path):
    picture = np.random.default_rng(0).integers(0, 255, (32, 32, 3), dtype=np.uint8)
    result = ap.explain_prompt(
        lambda images: [np.asarray(image).std() for image in images], picture, players=Grid(2)
    )
    OutputArguments(plot=tmp_path / "v.svg").deliver(result)
    assert "<image" in (tmp_path / "v.svg").read_text()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'[{"role": "user",}]', "line 1 column"),
        ("a.json", b'{"role": "user"}', "list of messages"),
        ("a.txt", b"caf\xe9", "not UTF-8"),
    ],
)
def test_unreadable_files(run, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ap.InputError, match=message):
        run("--file", tmp_path / name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give the prompt once"),
        (["chat.json"], "--file chat.json"),
        (["Hi", "--value", "contrast"], "--foil"),
        (["Hi", "--value", "tfidf", "--foil", "x"], "Drop it"),
        (["Hi", "--budget", "lots"], "--budget takes"),
    ],
)
def test_arguments_that_make_no_sense(run, arguments, message):
    with pytest.raises(ap.InputError, match=message):
        run(*arguments)


def test_a_value_and_an_estimand_may_be_the_users_own(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_value.py").write_text("def seven(answer, response):\n    return 7.0\n")
    (tmp_path / "run.toml").write_text('value = "own_value:seven"\nestimand = "banzhaf(p=0.3)"\n')
    data = json.loads(run("One. Two.", "--config", "run.toml", "--max-new-tokens", "2", "--json"))
    assert (data["prediction"], data["manifest"]["estimand_parameters"]) == (7, {"p": 0.3})


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Runs a command on a model that answers with whichever facts it is told."""

    def invoke(command, *arguments):
        line = [command, "m", *arguments, "--url", server.url, "--repeats", "2"]
        return CliRunner().invoke(whole_app, line, catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    with Server("ollama") as server:
        server.write = lambda prompt: "Hello. " + "=Bo has a dog." * ("dog" in prompt)
        invoke.server = server
        yield invoke
        server.shutdown()


def test_citations_of_files(served, tmp_path):
    (tmp_path / "a.txt").write_text("Ann sings.\n=Bo has a dog.\n", "utf-8-sig", newline="\r\n")
    (tmp_path / "b.md").write_text("Velm lies by the sea.")
    shown = served("cite", "a.txt", "b.md", "-q", "Who?", "--out", "c.csv")
    assert "Hello.\n  UNSUPPORTED" in shown and "[a.txt] =Bo has a dog." in shown
    cited = pd.read_csv("c.csv").query("cited")
    assert cited[["source", "text", "value"]].values.tolist() == [["a.txt", "'=Bo has a dog.", 1]]

    (tmp_path / "s.json").write_text('["Hm.", "A dog."]')
    (tmp_path / "p.json").write_text('{"messages": [["user", "Hm. A dog. Who?"]]}')
    (tmp_path / "run.toml").write_text('sources = ["s.json"]\nfile = "p.json"')
    data = json.loads(served("cite", "--config", "run.toml", "--json"))
    assert [(line["source"], line["text"]) for line in data["citations"]] == [(1, "A dog.")]
    assert data["unsupported"] == ["Hello."]


def test_the_tools_of_a_request_and_an_argument_of_a_call(served, tmp_path):
    def answer(sent, number):
        arguments = json.dumps({"tools": len(sent.body.get("tools", ()))})
        calls = [{"function": {"name": "a", "arguments": arguments}}]
        return (200, completion(None, tool_calls=calls), {}) if "chat" in sent.path else None

    served.server.fault, tools = answer, [{"function": {"name": name}} for name in "ab"]
    (tmp_path / "r.json").write_text(json.dumps({"messages": TALK, "tools": tools}))
    call = "--call", '{"name": "a", "arguments": {"tools": 2}}', "--argument", "tools"
    data = json.loads(served("prompt", "-f", "r.json", "--players", "tools", *call, "--json"))
    assert [(line["player"], line["value"]) for line in data["values"]] == [("a", 0.5), ("b", 0.5)]
