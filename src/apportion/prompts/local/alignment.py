"""When each token of a transcript is spoken, by time warping over Whisper's cross-attention."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from scipy.ndimage import median_filter

from apportion.game import Floats, Ints
from apportion.prompts.local.network import device_of
from apportion.prompts.local.views import private_view


@torch.no_grad()
def token_starts(model: Any, encoded: Any, start: list[int], ids: list[int], frames: int) -> Ints:
    """The encoder frame at which each token begins, and last the one at which speech ends."""
    view, config = private_view(model), deepcopy(model.config)
    config._attn_implementation = "eager"  # the only one that gives its weights
    for module in view.modules():
        if hasattr(module, "config"):
            module.config = config
    layers = view(
        **encoded,
        decoder_input_ids=torch.tensor([start + ids], device=device_of(model)),
        output_attentions=True,
        use_cache=False,
    ).cross_attentions
    heads = [layers[layer][0, head] for layer, head in model.generation_config.alignment_heads]
    weights = torch.stack(heads)[..., :frames].cpu().double().numpy()
    weights /= weights.sum(-1, keepdims=True)
    # For each frame, how much more a token attends to it than the other tokens do.
    scores = (weights - weights.mean(1, keepdims=True)) / (weights.std(1, keepdims=True) + 1e-12)
    scores = median_filter(scores, (1, 1, config.median_filter_width)).mean(0)
    # A position attends to the token that it predicts.
    return monotone_starts(scores[len(start) - 1 :])


def monotone_starts(scores: Floats) -> Ints:
    """Deal the frames to the tokens in order, for the highest total of (tokens, frames) scores."""
    sums = np.pad(scores.cumsum(1), ((0, 0), (1, 0)))
    best, gains = sums[0], []  # best[f]: the total when the tokens so far take the first f frames
    for row in sums[1:]:
        gains.append(best - row)
        best = row + np.maximum.accumulate(gains[-1])
    starts = [scores.shape[1]]
    for gain in reversed(gains):
        starts.append(int(gain[: starts[-1] + 1].argmax()))
    return np.array([0, *starts[:0:-1]])
