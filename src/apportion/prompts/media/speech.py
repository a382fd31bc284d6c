"""Spoken words as players.

A speech model says roughly where each word ends. Each cut then moves to the quietest moment nearby,
and the words share out the whole recording, so that no part of a word outlasts its absence.
"""

from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from apportion.errors import InputError, ModelError, argument
from apportion.prompts.backend import Backend
from apportion.prompts.extras import require
from apportion.prompts.media.medium import Medium
from apportion.prompts.media.units import Segmentation, Unit, cut_at

DEFAULT_ALIGNER = "openai/whisper-base"
# In seconds: the most that is aligned at once, how far a cut may move, and what loudness spans.
PASSAGE, REACH, SMOOTHING = 30, 0.12, 0.02


@dataclass(frozen=True)
class SpokenWords(Unit):
    """The words that Whisper hears in a sound, as `players`.

    Parameters
    ----------
    model : str, path or LocalModel, optional
        A Whisper model with alignment heads. By default the explained model if that is one, and
        else openai/whisper-base.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import SpokenWords
    >>> from pathlib import Path
    >>> words = SpokenWords("openai/whisper-tiny")
    >>> ap.explain_prompt(words.model, Path("order.wav"), players=words)  # doctest: +SKIP
    """

    kind, name = "audio", "spoken-words"
    model: Any = None

    def divide(self, medium: Medium, backend: Backend) -> Segmentation:
        aligner, samples, rate = self._aligner(backend), medium.read(), medium.rate
        power = uniform_filter1d(np.square(samples, dtype=float), round(SMOOTHING * rate))
        passages = [0]
        while len(samples) > (limit := passages[-1] + PASSAGE * rate):
            passages.append(_quietest(power, limit - 5 * rate, limit))
        words, ends = [], []
        for start, end in pairwise([*passages, len(samples)]):
            # Whisper makes words up for silence.
            if samples[start:end].any():
                heard = aligner.word_ends(Medium.of(samples[start:end], rate))
                words += [word for word, _ in heard]
                ends += [start + round(second * rate) for _, second in heard]
        if not words:
            raise ModelError(
                f"No word was heard in the sound. Use {argument('players', 'windows')}."
            )
        edges, reach = [0], round(REACH * rate)
        for place, end in enumerate(ends[:-1]):
            # Every word keeps at least one sample.
            low, high = edges[-1] + 1, len(samples) - len(words) + place + 1
            first, last = np.clip([end - reach, end + reach], low, high).tolist()
            edges.append(_quietest(power, first, last + 1))
        return Segmentation(cut_at([*edges, len(samples)], medium).layout, words)

    def _aligner(self, backend: Backend) -> Any:
        """A backend that finds the ends of words."""
        model = self.model
        if model is None and getattr(backend, "aligns", False):
            return backend
        if isinstance(model, str | PathLike | None):
            model = require("apportion.prompts.local", "audio").LocalModel(model or DEFAULT_ALIGNER)
        if not getattr(aligner := getattr(model, "_backend", None), "aligns", False):
            raise InputError(
                f"{self.model!r:.80} cannot align words. Name a Whisper model that has alignment "
                f"heads, such as {DEFAULT_ALIGNER}."
            )
        return aligner


def _quietest(power: np.ndarray, start: int, end: int) -> int:
    """The middle one of the samples from `start` up to `end` that are about as quiet as any."""
    near = power[start:end]
    quiet = np.flatnonzero(near <= near.min() + 1e-4 * np.ptp(near))
    return start + int(quiet[len(quiet) // 2])
