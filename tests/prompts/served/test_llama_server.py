"""A real llama-server on loopback must agree with the same weights run locally."""

import shutil
import socket
import subprocess
import time
from urllib.request import urlopen

import pytest

import apportion as ap
from apportion.prompts.served import ServedModel

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")

CHAT = [
    {"role": "system", "content": "Answer briefly."},
    {"role": "user", "content": "Ann has a cat. Bo has a dog. Who has a dog?"},
]


@pytest.fixture(scope="module")
def served(chat, tmp_path_factory):
    from prompts.served.gguf_file import write_gguf

    weights = tmp_path_factory.mktemp("llama") / "smol.gguf"
    write_gguf(chat.model, chat.tokenizer, weights)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", weights, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--threads", "1", "--ctx-size", "512", "--parallel", "2"]
    # In single precision throughout, so that only the library can make the two differ.
    command += ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    with subprocess.Popen(command) as server:
        try:
            wait_until_ready(server, f"http://127.0.0.1:{port}/health")
            yield ServedModel("smol", url=f"http://127.0.0.1:{port}", concurrency=2, repeats=2)
        finally:
            server.kill()
            weights.unlink()


def wait_until_ready(server, health):
    for _ in range(600):
        assert server.poll() is None, "llama-server exited"
        try:
            return urlopen(health).close()
        except OSError:
            time.sleep(0.2)
    raise TimeoutError("llama-server did not start")


def both(served, chat, **options):
    return (ap.explain_prompt(model, CHAT, roles="user", **options) for model in (served, chat))


def test_scores_agree_with_the_local_backend(served, chat):
    ours, local = both(served, chat, response="Bo has a dog.")
    assert ours.values == pytest.approx(local.values, abs=2e-3)
    assert ours.prediction == pytest.approx(local.prediction, abs=2e-3)
    assert ours.by_token().outputs == local.by_token().outputs
    assert ours.stderr.max() < 2e-3


def test_a_character_of_several_tokens_is_scored(served, chat):
    ours, local = both(served, chat, response="Bo 🦒", players="messages")
    assert ours.by_token().values == pytest.approx(local.by_token().values, abs=2e-3)


@pytest.mark.parametrize("value", ["tfidf", "confidence"])
def test_generations_agree_with_the_local_backend(served, chat, value):
    ours, local = both(served, chat, value=value, players="messages", max_new_tokens=8)
    assert ours.response == local.response
    assert ours.values == pytest.approx(local.values, abs=2e-3)
