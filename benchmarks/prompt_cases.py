"""The prompts and the reference computations that the prompt benchmarks share."""

import time
from itertools import product

import torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FACTS = [
    "The mill at Arden stands beside a slow river in the eastern valley. ",
    "Its wheel was repaired in 1902 by a carpenter called Jonas Reed. ",
    "Farmers bring their barley and oats there at the end of summer. ",
    "The village school keeps a collection of four hundred fossils. ",
    "Each spring there is a market with cheese and woollen cloth. ",
    "The stone bridge fell in 1938 and was never rebuilt. ",
    "Mornings are cold and often foggy down by the water. ",
    "A bus runs three times a day to the county town. ",
]
QUESTION, ANSWER = "Who repaired the wheel?", "Jonas Reed repaired it in 1902."
SYSTEMS = {
    "short system prompt": "You answer questions about villages.",
    "long system prompt": " ".join(
        f"Rule {i}: use only the notes below and be concise." for i in range(1, 45)
    ),
}


def conversation(system, facts):
    return [
        {"role": "system", "content": system},
        {"role": "user", "content": "".join(facts) + QUESTION},
    ]


def render(tokenizer, system, facts):
    messages = conversation(system, facts)
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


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


def timed(function, *arguments, **options):
    """(seconds, result). The functions timed here all wait for their device."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result
