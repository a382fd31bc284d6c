"""Outages, refusals, interruptions and keys."""

import logging
import signal
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from prompts.served.mock_server import completion

import apportion as ap
from apportion.prompts.served import ServedModel

PROMPT = "one two three four five"
CALLS = 1 + 32 + 16  # the answer, every coalition, and the repeats
KEY = "sk-very-secret"


def explain(model, **options):
    return ap.explain_prompt(model, PROMPT, players="words", **{"value": "tfidf"} | options)


def test_requests_fill_the_limit_and_stay_within_it(serve):
    server, model = serve(concurrency=4)
    gate, present, crowds = threading.Barrier(4, timeout=20), set(), []

    def gather(call, number):
        present.add(number)
        crowds.append(len(present))
        if 2 < number <= 30:  # the two ends go first, and then the other 30 coalitions
            gate.wait()
        present.remove(number)

    server.fault = gather
    explain(model, response="one")
    assert max(crowds) == 4


def test_a_retry_waits_as_long_as_it_is_told(serve, monkeypatch):
    server, model = serve(retries=1)
    server.fault = lambda call, number: (429, {}, {"Retry-After": "37"}) if number == 1 else None
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    assert explain(model).exact
    assert waits == [37] and len(server.calls) == CALLS + 1


def test_a_silent_server_times_out(serve):
    server, model = serve(timeout=0.05)
    released = threading.Event()
    server.fault = lambda call, number: released.wait(20) and None
    with pytest.raises(ap.ModelError, match=r"within 0\.05 s. Raise timeout"):
        explain(model)
    released.set()


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (500, {"error": "out of memory"}, r"HTTP 500.*out of memory.*resumes"),
        (400, {"error": "too long"}, r"HTTP 400.*too long"),
        (200, "<html>Sign in</html>", r"not what was asked for.*Sign in"),
        (200, {"choices": []}, "choices"),
    ],
)
def test_a_failed_call_is_an_error(serve, status, body, message):
    server, model = serve()
    server.fault = lambda call, number: (status, body, {}) if number == 9 else None
    with pytest.raises(ap.ModelError, match=message):
        explain(model)


def test_a_wrong_name_is_not_mistaken_for_a_limit(serve):
    server, model = serve("vllm")
    server.fault = lambda call, number: (404, {"error": "no such model"}, {})
    with pytest.raises(ap.ModelError, match="no such model"):
        explain(model, value="logprob")


@pytest.mark.parametrize(
    ("reply", "flag", "remedy"),
    [
        (completion(None, refusal="I cannot."), "refused", "pass its text"),
        (completion("", "content_filter"), "refused", "pass its text"),
        (completion(None, "length"), "empty", "raise max_new_tokens"),
    ],
)
def test_refusals_and_empty_replies_are_noticed(serve, reply, flag, remedy):
    server, model = serve()
    server.write = lambda prompt: prompt if "two" in prompt else reply
    with pytest.warns(UserWarning, match=flag):
        result = explain(model)
    assert all((record.get("flag") == flag) != record["coalition"][1] for record in result.records)
    assert flag in repr(result.reanalyze(estimand="banzhaf"))
    with pytest.raises(ap.ModelError, match=remedy):
        ap.explain_prompt(model, "one", value="tfidf")


@pytest.mark.parametrize(("start", "extra"), [(2, 0), (12, 0), (42, 2)])
def test_an_outage_costs_no_paid_call(serve, tmp_path, start, extra):
    """Once the repeats are under way, the two that confirm the archive may come on top."""
    server, model = serve()
    server.fault = lambda call, number: (503, {}, {}) if number >= start else None
    with pytest.raises(ap.ModelError, match="503"):
        explain(model, archive=tmp_path / "a")
    moved, model = serve()
    result = explain(model, archive=tmp_path / "a")
    assert CALLS <= (start - 1) + len(moved.calls) <= CALLS + extra
    assert result.exact and result.values == pytest.approx(explain(model).values)


def test_ctrl_c_keeps_the_calls_under_way(serve, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    server, model = serve()
    main = threading.main_thread().ident
    server.fault = lambda call, n: signal.pthread_kill(main, signal.SIGINT) if n == 20 else None
    with pytest.raises(KeyboardInterrupt):
        explain(model, archive=tmp_path / "a")
    assert f"Used {CALLS} calls" in repr(explain(model, archive=tmp_path / "a"))
    assert len(server.calls) == CALLS


def test_a_failing_judge_costs_no_paid_call(serve, tmp_path):
    server, model = serve()
    verdicts = Counter()

    def judge(text, response):
        verdicts["given"] += 1
        return len(text) / (verdicts["given"] != 5)

    with pytest.raises(ZeroDivisionError):
        explain(model, value=judge, archive=tmp_path / "a")
    explain(model, value=judge, archive=tmp_path / "a")
    assert len(server.calls) == CALLS


def test_another_model_under_the_same_name_cannot_resume(serve, tmp_path):
    server, model = serve()
    explain(model, archive=tmp_path / "a")
    stored = (tmp_path / "a").read_bytes()
    server.write = lambda prompt: "Something else"
    with pytest.raises(ap.ArchiveError, match="another game"):
        explain(model, archive=tmp_path / "a")
    with pytest.raises(ap.ArchiveError, match="model_fingerprint"):
        explain(serve(options={"temperature": 1})[1], archive=tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == stored


def test_the_openai_account_is_kept_from_other_servers(serve, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nauthorization: {KEY}")
    server, model = serve()
    explain(model)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    explain(ServedModel("mock"))
    assert len(server.calls) == 2 * CALLS and KEY not in repr(server.calls)


def test_headers_reach_their_server_and_nothing_else(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-GATEWAY: ambient")
    (server, model), (other, _) = serve(headers={"X-gateway": KEY}), serve()
    elsewhere = {"Location": f"{other.url}/chat/completions"}
    server.fault = lambda call, number: (307, {"got": call.headers["x-gateway"]}, elsewhere)
    with pytest.raises(ap.ModelError, match="307") as caught:
        explain(model)
    assert server.calls[0].headers["x-gateway"] == KEY and "ambient" not in repr(server.calls)
    assert KEY not in str(caught.value) and not other.calls
    with pytest.raises(ap.InputError, match="single lines"):
        serve(headers={"X-Gateway": "a\nb"})


def test_threads_that_share_a_model_count_their_own_calls(serve):
    _, model = serve()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(explain, [model] * 3))
    assert all(f"Used {CALLS} calls" in str(result) for result in results)
    assert model.spent()["calls"] == 3 * CALLS


@pytest.mark.parametrize(
    ("url", "trusted"),
    [
        (None, True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://proxy.example/api.openai.com", False),
    ],
)
def test_only_openai_gets_its_key(monkeypatch, url, trusted):
    """The client is inspected, and sends nothing."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    model = ServedModel("mock", url=url)
    assert (KEY in repr(model._backend.chat.endpoint.client.default_headers)) == trusted
    assert model._backend.chat.dialect.limit_field == f"max_{'completion_' * trusted}tokens"


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_no_key_reaches_an_archive_a_log_or_an_error(serve, tmp_path, caplog, capsys, status):
    caplog.set_level(logging.DEBUG)
    server, model = serve(api_key=KEY)
    server.fault = lambda call, number: (status, call.headers, {}) if number == 9 else None
    with pytest.raises(ap.ModelError) as caught:
        explain(model, archive=tmp_path / "a")
    result = explain(model, archive=tmp_path / "a")
    assert server.calls[0].headers["authorization"] == f"Bearer {KEY}"
    shown = [traceback.format_exception(caught.value), caplog.text, capsys.readouterr()]
    assert KEY not in repr([*shown, model, result.manifest, (tmp_path / "a").read_bytes()])


@pytest.mark.parametrize(
    "options",
    [
        {"url": f"http://me:{KEY}@localhost"},
        {"url": f"http://localhost?key={KEY}"},
        {"api_key": f"{KEY}\nx"},
    ],
)
def test_a_misplaced_key_is_refused_and_not_repeated(options):
    with pytest.raises(ap.InputError) as caught:
        ServedModel("mock", **{"url": "http://localhost"} | options)
    assert KEY not in str(caught.value)
