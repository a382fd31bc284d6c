"""The share of the ideal throughput that a served model reaches. The target is 90%.

The server runs in another process and takes 100 ms over each call, so 16 at once allow 160 a
second. The time is that of the whole `explain_prompt` call, with an archive.

    python -m benchmarks.studies.served_throughput
"""

import json
import multiprocessing
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import apportion as ap
from apportion.prompts.served import ServedModel

LATENCY, CONCURRENCY = 0.1, 16
# Words, estimator and budget.
CASES = [
    (8, "enumeration", None),
    (10, "enumeration", None),
    (20, "regression", 1024),
    (20, "surrogate", 256),
    (20, "surrogate", 1024),
    (50, "surrogate", 500),
    (100, "surrogate", 128),
]


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"content": "You said " + request["messages"][0]["content"]}
        reply = json.dumps({"choices": [{"message": message}]}).encode()
        time.sleep(LATENCY)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 4 * CONCURRENCY


def serve(ports):
    server = Server(("127.0.0.1", 0), Echo)
    ports.put(server.server_port)
    server.serve_forever()


def measure(model, words, estimator, budget):
    """The calls made, and the seconds that they took."""
    prompt = " ".join(f"word{number}" for number in range(words))
    options = {"response": prompt, "players": "words", "value": "tfidf", "budget": budget}
    with tempfile.TemporaryDirectory() as folder:
        before, began = model.spent()["calls"], time.perf_counter()
        ap.explain_prompt(model, prompt, estimator=estimator, archive=Path(folder, "a"), **options)
        return model.spent()["calls"] - before, time.perf_counter() - began


def main():
    ports = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(ports,), daemon=True).start()
    url = f"http://127.0.0.1:{ports.get()}/v1"
    model = ServedModel("echo", url=url, concurrency=CONCURRENCY, quiet=True)
    measure(model, 6, "surrogate", 48)  # loads the libraries
    print("words  estimator    calls  seconds  of ideal")
    for words, estimator, budget in CASES:
        calls, seconds = measure(model, words, estimator, budget)
        share = calls * LATENCY / CONCURRENCY / seconds
        print(f"{words:5}  {estimator:11}  {calls:5}  {seconds:7.2f}  {share:8.0%}")


if __name__ == "__main__":
    main()
