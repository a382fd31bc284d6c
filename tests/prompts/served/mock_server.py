"""A loopback server that speaks like OpenAI, Ollama, LM Studio, vLLM or llama.cpp.

Its model reads bytes. `logprob` and `Server.write` define it, so tests know every true payoff.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

USAGE = {"prompt_tokens": 10, "completion_tokens": 3}


class Call(NamedTuple):
    path: str
    body: dict
    headers: dict


def text_of(messages):
    contents = [message.get("content") or "" for message in messages]
    parts = [[{"text": c}] if isinstance(c, str) else c for c in contents]
    return "\n".join("".join(part.get("text", "") for part in some) for some in parts)


def template(messages):
    return f"<{text_of(messages)}>"


def logprob(before, token):
    """Depends on every earlier byte, and has interactions of all orders."""
    return -0.1 - (sum(before) * token % 97) / 20


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": USAGE}


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, kind):
        super().__init__(("127.0.0.1", 0), Handler)
        self.kind, self.calls, self.lock = kind, [], threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.write = lambda prompt: f"You said {prompt}"  # a text, or a whole reply
        self.logprob = logprob
        self.raw_logprobs = True  # vLLM's default: those of the model, before any restriction
        self.template = lambda body: template(body["messages"])
        self.context = None  # in bytes. Once it is set, the chat route counts its tokens truly
        self.fault = lambda call, number: None  # or (status, body, headers)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def prompts(self):
        return [text_of(call.body["messages"]) for call in self.calls if "chat" in call.path]

    def handle_error(self, request, client_address):
        """A client that timed out has hung up."""

    def answer(self, call):
        routes = {"/v1/chat/completions": self.chat}
        if self.kind == "vllm":
            routes |= {"/tokenize": self.vllm_tokens, "/v1/completions": self.vllm_scores}
            routes["/detokenize"] = lambda b: {
                "prompt": bytes(b["tokens"]).decode(errors="replace")
            }
        if self.kind == "llama.cpp":
            routes |= {"/tokenize": self.llama_tokens, "/completion": self.llama_step}
            routes["/apply-template"] = lambda body: {"prompt": self.template(body)}
        if call.path not in routes:
            return 200 if self.kind == "lm studio" else 404, {"error": "Unknown route"}, {}
        reply = routes[call.path](call.body)
        return 400 if "error" in reply else 200, reply, {}

    def chat(self, body):
        if body.get("continue_final_message"):
            text = template(body["messages"][:-1]) + body["messages"][-1]["content"]
            return self.vllm_scores({"prompt": list(text.encode())})["choices"][0]
        messages = self.fitting(body)
        reply = self.write(text_of(messages))
        if isinstance(reply, str):
            scores = {"content": [{"logprob": -len(word) / 10} for word in reply.split()]}
            reply = completion(reply)
            if body.get("logprobs") and self.kind != "lm studio":
                reply["choices"][0]["logprobs"] = scores
        if self.context:
            count = len(self.template(body | {"messages": messages}).encode())
            reply = reply | {"usage": USAGE | {"prompt_tokens": min(count, self.context)}}
        return reply

    def fitting(self, body):
        """Ollama drops the oldest turns, and LM Studio the middle. The last message stays."""
        kept = list(body["messages"])
        while self.context and len(self.template(body | {"messages": kept})) > self.context:
            turns = [i for i, message in enumerate(kept[:-1]) if message["role"] != "system"]
            if not (turns := turns[self.kind == "lm studio" :]):
                break
            del kept[turns[0]]
        return kept

    def vllm_tokens(self, body):
        if "prompt" not in body and "messages" not in body:
            return {"error": "Field required"}
        text = body["prompt"] if "prompt" in body else self.template(body)
        return {"tokens": list(text.encode())}

    def vllm_scores(self, body):
        ids = body["prompt"]
        if "allowed_token_ids" in body:
            [token] = body["allowed_token_ids"]
            score = self.logprob(ids, token) if self.raw_logprobs else 0.0
            return {"choices": [{"logprobs": {"token_logprobs": [score]}}], "usage": USAGE}
        scores = [{t: {"logprob": self.logprob(ids[:i], t)}} for i, t in enumerate(ids)]
        return {"choices": [{"prompt_logprobs": [None, *scores[1:]]}], "usage": USAGE}

    def llama_tokens(self, body):
        ids = body.get("content", "").encode()
        return {"tokens": [{"id": i, "piece": chr(i) if i < 128 else [i]} for i in ids]}

    def llama_step(self, body):
        text, *more = [body["prompt"]] if isinstance(body["prompt"], str) else body["prompt"]
        before, [[forced, _]] = [*text.encode(), *more], body["logit_bias"]
        forced = ord(forced) if isinstance(forced, str) else forced
        scores = [{"id": i, "logprob": self.logprob(before, i)} for i in range(256)]
        step = scores[forced] | {"top_logprobs": scores[: body["n_probs"]]}
        reply = {"completion_probabilities": [step]} if forced < 128 else {}
        return reply | {"tokens_evaluated": len(before)}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = Call(self.path, body, {name.lower(): v for name, v in self.headers.items()})
        with self.server.lock:
            self.server.calls.append(call)
            number = len(self.server.calls)
        status, reply, headers = self.server.fault(call, number) or self.server.answer(call)
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
