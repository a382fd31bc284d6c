"""A guess at which parts of a prompt each token of a response rests on, from two backward passes.

Add log(gate) to the scores with which the response attends to a player's tokens, and take the
gradient by each gate. All players are dimmed alike, and each token counts by its log-odds.
Otherwise a sure token would hardly move. In the second pass, each token cannot attend to its chief
source, which shows the players that would stand in for it, such as a second copy of a fact.

Only the response is differentiated, a chunk at a time. The prompt comes from the scorer's cache, so
time and memory hardly exceed those of a plain pass.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint
from transformers.cache_utils import Cache, DynamicLayer

from apportion.game import Floats, Ints
from apportion.prompts.local.network import cache_argument, device_of
from apportion.prompts.local.packed import PackedScorer, node_keys, tree_mask
from apportion.prompts.local.padded import Job
from apportion.prompts.local.views import private_view

GATE = 0.3
# The second pass has these gates on a token's chief source and on the others, and this weight.
SHUT, OPEN, SECOND = 1e-3, 0.5, 0.3
# Log-odds are cut off smoothly where the other tokens' chance falls below this.
LEAST_DOUBT = 0.05
# A player that only draws attention from the source costs little once deleted, so it counts less.
RIVALS = 0.3
# A token whose gradients add up to less than this rests on no player.
FAINT = 0.02
# Small gradients mean less than in proportion, so sources are weighed by this power of theirs.
POWER = 1.5
# Sources that have this share of the weight leave 1/e of a token's loss.
SUFFICIENT = 0.125
# The most queries, and the most pairs of a query and a key, in one backward pass.
MOST_QUERIES, MOST_PAIRS = 128, 1 << 20


def gate_effects(model: Any, scorer: PackedScorer, job: Job, owners: Ints, n: int) -> Floats:
    """(n, response tokens) each player's signed share in what the prompt does for each token.

    `owners` has the player of each token of the prompt, or n for none.
    """
    view = private_view(model)
    for module in view.modules():
        # Scores are computed again in the backward pass, so only one layer's are ever held.
        if type(module).__name__.endswith("Attention"):
            module.forward = partial(checkpoint, module.forward, use_reentrant=False)
    keys, count = node_keys(job), len(job.response)
    owners, effects = np.append(owners, np.full(count, n)), np.zeros((n, count))
    first = len(keys) - count
    step = max(1, min(MOST_PAIRS // len(keys), MOST_QUERIES, scorer.sizer.tokens))
    for start in range(0, count, step):
        chunk, end = slice(start, start + step), min(first + start + step, len(keys))
        cache = Cache(layers=[_FixedLayer(*pair) for pair in scorer.states(keys[: first + start])])
        gates = np.full((n, end - first - start), GATE)
        for weight in (1, SECOND):
            shifts = np.log(np.vstack([gates, np.ones(gates.shape[1])]))[owners[:end]].T
            found = _gradient(view, cache, keys[first + start : end], job.response[chunk], shifts)
            slopes = np.zeros((n + 1, len(found)))
            np.add.at(slopes, owners[:end], found.T)
            effects[:, chunk] += weight * _shares(slopes[:n])
            gates = np.where(slopes[:n] == slopes[:n].max(0), SHUT, OPEN)
    return effects


def _shares(slopes: Floats) -> Floats:
    """(n, tokens) Banzhaf values, if each source that is present cuts a token's loss by a factor.

    So a token that any of many players could supply, such as a word that they share, counts little.
    """
    weights = slopes.clip(0) ** POWER
    factors = np.exp(-weights / (weights.sum(0) + FAINT**POWER) / SUFFICIENT)
    halves = (1 + factors) / 2
    slopes = np.maximum(slopes, RIVALS * slopes)
    rivals = slopes.clip(max=0) / (np.abs(slopes).sum(0) + FAINT)
    return (1 - factors) * halves.prod(0) / halves + rivals


def _gradient(model: Any, cache: Cache, nodes: Ints, targets: Ints, shifts: Floats) -> Floats:
    """(nodes, keys) of the targets' summed log-odds, by what is added to each score."""
    device, start = device_of(model), shifts.shape[1] - len(nodes)
    with torch.inference_mode(False), torch.enable_grad():
        keys = torch.tensor(nodes, device=device)
        mask = tree_mask(torch.arange(start, shifts.shape[1], device=device), start, model.dtype)
        mask = (mask + mask.new_tensor(shifts)).requires_grad_()
        logits = model(
            input_ids=(keys & 0xFFFFFFFF)[None],
            position_ids=(keys >> 32)[None],
            attention_mask=mask[None, None],
            use_cache=True,
            **cache_argument(model, cache),
        ).logits
        logprobs = logits[0].float().log_softmax(-1)[np.arange(len(targets)), targets]
        slopes = 1 / (1 + LEAST_DOUBT - logprobs.detach().exp())
        [gradient] = torch.autograd.grad(logprobs, mask, slopes)
    return gradient.float().cpu().numpy()


class _FixedLayer(DynamicLayer):
    """One layer's earlier keys and values, which a pass leaves as they are."""

    def __init__(self, keys: Any, values: Any) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True

    def update(self, keys: Any, values: Any, *arguments: Any, **options: Any) -> tuple[Any, Any]:
        return torch.cat([self.keys, keys], -2), torch.cat([self.values, values], -2)
