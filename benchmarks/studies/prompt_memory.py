"""Peak memory beyond the weights, for a context of 8,000 tokens with 200 players, on the CPU.

python -m benchmarks.studies.prompt_memory --seconds 300   # the whole model, for a while
python -m benchmarks.studies.prompt_memory --layers 1      # its first layer, to the end

The whole run on the whole model takes hours on a small CPU. Only the cache of one prompt grows
with the layers, and it is full once the full prompt has been scored, in the first batch.
"""

import argparse
import resource
import sys
import time

import psutil
from transformers import AutoModelForCausalLM, AutoTokenizer

import apportion as ap
from benchmarks.jobs.prompts import ANSWER, FACTS, MODEL, conversation, render

PLAYERS, TOKENS = 200, 8000


def notes(tokenizer):
    """Distinct passages of 40 tokens each."""
    texts = (f"Note {i}: " + "".join((FACTS * 2)[i % 8 :]) for i in range(PLAYERS))
    return [tokenizer.decode(tokenizer.encode(t)[: TOKENS // PLAYERS - 1]) + "\n" for t in texts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype="float32", num_hidden_layers=options.layers
    )
    players, system, tokens_read = notes(tokenizer), "Answer from the notes.", 0
    length = len(tokenizer.encode(render(tokenizer, system, players)))
    weights, deadline = psutil.Process().memory_info().rss, time.monotonic() + options.seconds

    def count_tokens(module, inputs):
        nonlocal tokens_read
        if time.monotonic() > deadline:
            raise TimeoutError
        tokens_read += inputs[0].numel()

    model.get_input_embeddings().register_forward_pre_hook(count_tokens)
    local, prompt = ap.LocalModel(model, tokenizer), conversation(system, players)
    try:
        result = ap.explain_prompt(
            local, prompt, response=ANSWER, players=players, budget=2 * PLAYERS + 2
        )
        outcome = f"finished {result.manifest.evaluations} coalitions"
    except TimeoutError:
        outcome = "stopped"
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(
        f"{length:,} tokens, {PLAYERS} players, {options.layers} layers: {outcome} after reading "
        f"{tokens_read:,} tokens; peak {(peak - weights) / 1e9:.2f} GB beyond the loaded model"
    )


if __name__ == "__main__":
    main()
