"""A classifier's classes. The response is one of them: one token of a vocabulary of labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, logsumexp

from apportion.errors import choose
from apportion.game import Floats
from apportion.prompts.backend import Answer, Record, Request


class Classes(NamedTuple):
    labels: Sequence[str]
    exclusive: bool  # whether exactly one holds, so that their probabilities add up to 1

    def position(self, label: str) -> int:
        return choose("class", label, {name: index for index, name in enumerate(self.labels)})

    def answer(self, index: int) -> Answer:
        label = self.labels[index]
        return Answer(label, [index], [[0, len(label)]], list(self.labels))

    def records(self, logits: Floats, request: Request, answer: Answer) -> list[Record]:
        """Of logits (k, classes). A class whose logit is minus infinity has no probability."""
        chosen = [answer.tokens[0], *([self.position(request.foil)] if request.foil else [])]
        odds = self._log_odds(logits)
        lines = logits.tolist(), odds.tolist(), log_expit(odds)[:, chosen, None].tolist()
        return [
            {"output": raw, "log-odds": own} | request._replace(divergence=None).record(scores)
            for raw, own, scores in zip(*lines, strict=True)
        ]

    def _log_odds(self, logits: Floats) -> Floats:
        if not self.exclusive:
            return logits
        # The rivals' share is 1 - p, but for the top class, where that would cancel.
        is_top = np.arange(logits.shape[1]) == logits.argmax(1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            logprobs = logits - logsumexp(logits, axis=1, keepdims=True)
            rivals_of_top = logsumexp(np.where(is_top, -np.inf, logprobs), axis=1, keepdims=True)
            odds = logprobs - np.where(is_top, rivals_of_top, np.log1p(-np.exp(logprobs)))
        return np.where(np.isneginf(logits), -np.inf, odds)
