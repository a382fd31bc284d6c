"""256 coalitions on a random 1B Llama in bfloat16: the public call against plain passes.

python -m benchmarks.studies.prompt_gpu                                        # needs CUDA
python -m benchmarks.studies.prompt_gpu --device cpu --layers 1 --facts 2 --repeats 1
"""

import argparse
import timeit
from functools import partial
from itertools import product

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import apportion as ap
from benchmarks.jobs.prompts import ANSWER, FACTS, MODEL, SYSTEMS, conversation, render


def random_llama(layers, device):
    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def subsets(facts):
    return [
        [fact for fact, kept in zip(facts, flags, strict=True) if kept]
        for flags in product((False, True), repeat=len(facts))
    ]


@torch.inference_mode()
def plain_logprobs(model, tokenizer, texts, batch_size):
    """The answer's log-probability after each text, in batches that are padded on the left."""
    target = tokenizer.encode(ANSWER, add_special_tokens=False)
    rows = [ids + target[:-1] for ids in tokenizer(texts, add_special_tokens=False)["input_ids"]]
    scores = []
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        width = max(map(len, batch))
        ids = torch.tensor([[-1] * (width - len(row)) + row for row in batch], device=model.device)
        mask = (ids >= 0).long()
        logits = model(
            ids.clamp(0),
            attention_mask=mask,
            position_ids=(mask.cumsum(1) - 1).clamp(0),
            logits_to_keep=len(target),
            use_cache=False,
        ).logits
        scores += logits.float().log_softmax(-1)[:, range(len(target)), target].sum(1).tolist()
    return scores


def best_time(function, repeats):
    """The least time of several calls after a first that warms up, and the result."""
    result = function()
    return min(timeit.repeat(function, number=1, repeat=repeats)), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--facts", type=int, default=8, choices=range(1, 9), help="players")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tokenizer", default=MODEL, help="a name or folder with a chat template")
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("There is no CUDA device. For a small run on the CPU, see --help.")
    facts, tokenizer = FACTS[: options.facts], AutoTokenizer.from_pretrained(options.tokenizer)
    model = random_llama(options.layers, options.device)
    local = ap.LocalModel(model, tokenizer)
    print(f"{2 ** len(facts)} coalitions on {options.device}; packed: {local.packs()}")
    for name, system in SYSTEMS.items():
        texts = [render(tokenizer, system, kept) for kept in subsets(facts)]
        passes = partial(plain_logprobs, model, tokenizer, texts)
        single, truth = best_time(partial(passes, 1), 1)
        batched, _ = best_time(partial(passes, 64), options.repeats)
        call = partial(ap.explain_prompt, local, conversation(system, facts), response=ANSWER)
        ours, result = best_time(partial(call, players=facts, budget="all"), options.repeats)
        records = sorted(result.records, key=lambda record: record["coalition"])
        gap = np.abs(np.array([record["payoff"] for record in records]) - truth).max()
        print(
            f"{name}: apportion {ours:.3f} s, plain batches {batched:.3f} s, one at a time "
            f"{single:.3f} s; payoffs differ by up to {gap:.2g} in a range of {np.ptp(truth):.2g}"
        )


if __name__ == "__main__":
    main()
