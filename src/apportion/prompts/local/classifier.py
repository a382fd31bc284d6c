"""Classifiers. The response is a class: one token from a vocabulary of labels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import torch

from apportion.errors import InputError, ModelError, choose
from apportion.prompts.backend import Answer, Observations, Record, Request, foil_field
from apportion.prompts.conversation import Conversation, Variant
from apportion.prompts.local.checkpoints import load
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.memory import Room
from apportion.prompts.local.network import context_window, private_view, without_adapters
from apportion.prompts.local.padded import as_inputs
from apportion.prompts.local.scoring import divergence

# The problem types in which exactly one class holds.
_EXCLUSIVE = (None, "single_label_classification")

# Yields the positions of some of the variants, and their logits.
Logits: TypeAlias = Callable[[Sequence[Variant]], Iterator[tuple[list[int], Any]]]


def is_classifier(model: Any, head: str = "ForSequenceClassification") -> bool:
    return any(head in kind.__name__ for kind in type(without_adapters(model)).__mro__)


def text_logits(model: Any, encoder: Encoder) -> Logits:
    view, room = private_view(model), Room(model, on_cpu=2048, on_gpu=32768)
    # A decoder finds its last token by the pad token, and without one takes no batches.
    filler = getattr(model.config.get_text_config(), "pad_token_id", None)
    if filler is None:
        room.tokens = 1

    def logits(variants: Sequence[Variant]) -> Iterator[tuple[list[int], Any]]:
        prompts = encoder.encode(variants)

        def work(batch: list[int]) -> Any:
            inputs = as_inputs([prompts[i] for i in batch], view.device, filler or 0)
            return view(**inputs).logits.cpu().double()

        return room.batches([len(prompt.ids) for prompt in prompts], work, lambda _: True)

    return logits


class Classifier:
    def __init__(self, config: Any, logits: Logits, conversation: Conversation) -> None:
        self._config, self._logits, self._full = config, logits, Variant(conversation)
        self._labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        self._exclusive = config.num_labels > 1 and config.problem_type in _EXCLUSIVE

    def answer(self, response: str | None) -> Answer:
        predicted = int(self._full_logits().argmax())
        index = predicted if response is None else self._index(response)
        label = self._labels[index]
        return Answer(label, [index], [[0, len(label)]], self._labels)

    def observer(self, request: Request, answer: Answer) -> Callable[..., Observations]:
        index = answer.tokens[0]
        classes = {"logprobs": index}
        if request.foil:
            classes[foil_field(request.foil)] = self._index(request.foil)
        if request.divergence:
            full = self._distribution(self._full_logits()[None], index)

        def observe(variants: Sequence[Variant]) -> Observations:
            for batch, logits in self._logits(variants):
                columns = {"output": logits}
                if self._config.problem_type != "regression":
                    odds = columns["log-odds"] = self._log_odds(logits)
                    logprobs = torch.nn.functional.logsigmoid(odds)
                    columns |= {field: logprobs[:, [i]] for field, i in classes.items()}
                if request.divergence:
                    gaps = divergence(request.divergence, full, self._distribution(logits, index))
                    columns[request.divergence] = gaps[:, None]
                records: list[Record] = [
                    {field: column[row].tolist() for field, column in columns.items()}
                    for row in range(len(batch))
                ]
                yield list(zip(batch, records, strict=True))

        return observe

    def _index(self, label: str) -> int:
        return choose("class", label, {name: index for index, name in enumerate(self._labels)})

    def _full_logits(self) -> Any:
        return next(self._logits([self._full]))[1][0]

    def _log_odds(self, logits: Any) -> Any:
        if not self._exclusive:
            return logits
        # The rivals' share is 1 - p, but for the top class, where that would cancel.
        logprobs, top = logits.log_softmax(-1), logits.argmax(-1, keepdim=True)
        rivals_of_top = logprobs.scatter(-1, top, -torch.inf).logsumexp(-1, keepdim=True)
        return logprobs - (-logprobs.exp()).log1p().scatter(-1, top, rivals_of_top)

    def _distribution(self, logits: Any, index: int) -> Any:
        """Log-probabilities of the classes or, where several can hold, of yes and no to one."""
        if self._exclusive:
            return logits.log_softmax(-1)
        return torch.nn.functional.logsigmoid(logits[:, [index]] * torch.tensor([1, -1]))


def entailment(name: str) -> Callable[[str, str], float]:
    """The probability, by a natural-language-inference model, that a premise entails a claim."""
    model, tokenizer = load(name, None, None, None)
    found = [i for i, label in model.config.id2label.items() if label.lower() == "entailment"]
    if not is_classifier(model) or not found:
        raise ModelError(f'{name!r} has no class "entailment". Name a model trained on NLI.')
    view, window = private_view(model), context_window(model, tokenizer, is_causal=False)

    @torch.inference_mode()
    def entails(premise: str, claim: str) -> float:
        inputs = tokenizer([premise], [claim], return_tensors="pt", verbose=False).to(model.device)
        if (length := inputs["input_ids"].shape[1]) > window:
            raise InputError(
                f"Two answers have {length} tokens together, and {name} reads at most {window}. "
                "Lower max_new_tokens, or name another model."
            )
        return float(view(**inputs).logits[0].float().softmax(-1)[found[0]])

    return entails
