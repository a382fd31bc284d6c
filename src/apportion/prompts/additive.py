"""Exact values without sampling, for a model that adds up a weight for each word.

Each player is then worth what it adds to the empty prompt. The payoffs are still the model's own,
and some larger coalitions check that they add up.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from apportion.core.method import Method
from apportion.errors import BudgetError
from apportion.estimands import Estimand
from apportion.estimators.base import Estimate, Evaluations
from apportion.estimators.estimator import Estimator
from apportion.exact.linear import as_values, pays_own_worth
from apportion.game import Flags
from apportion.prompts.absence import Delete
from apportion.prompts.conversation import Conversation, Place, Span
from apportion.prompts.game import PromptSetting

CHECKS = 8


class Additive(Estimator):
    name, exact, requirement = "additive", True, "an estimand that pays a player what it adds"

    def supports(self, estimand: Estimand, n: int) -> bool:
        return pays_own_worth(estimand)

    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        halves = np.random.default_rng(self.seed).random((CHECKS, self.n)) < 0.5
        yield np.vstack([np.eye(self.n, dtype=bool), halves])

    def fit(self, seen: Evaluations) -> Estimate:
        gains = seen.payoffs - seen.payoffs[0]
        worth = gains[seen.find(np.eye(self.n, dtype=bool))]
        # Some models count words in single precision.
        slack = 1e-6 * (np.abs(worth).sum(0) + np.abs(seen.payoffs).max(0))
        if (np.abs(seen.coalitions @ worth - gains) > slack).any():
            raise BudgetError(
                "These payoffs do not add up word by word, and the run evaluated little but single "
                "players. Explain again with this value, or with a sampler as the estimator."
            )
        values = as_values(worth[None], self.estimand)[0]
        return Estimate(values, np.zeros_like(values))


def additive_method(setting: PromptSetting, method: Method) -> Method | None:
    """The method with this route, if the game is additive and the caller left the choice open."""
    spans = setting.players.spans
    needed, limit = len(spans) + 2 + CHECKS, method.coalition_limit(len(spans))
    applies = (
        method.estimator == "auto"
        and (limit is None or limit >= needed)
        and pays_own_worth(method.estimand)
        and isinstance(setting.absence, Delete)
        and setting.backend.is_additive(setting.value.name)
        and all(_holds_whole_words(setting.conversation, span) for span in spans)
    )
    return replace(method, estimator=Additive(), budget=needed, tolerance=None) if applies else None


def _holds_whole_words(conversation: Conversation, place: Place) -> bool:
    """Whether deleting it neither divides a word nor joins two."""
    if not isinstance(place, Span):
        return False
    text, start, end = conversation.texts[place.message], place.start, place.end
    ends_word = end == len(text) or any(map(str.isspace, text[end - 1 : end + 1]))
    return ends_word and (start == 0 or text[start - 1].isspace())
