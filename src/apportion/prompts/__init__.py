"""Games over the parts of a prompt. These classes set the options of `explain_prompt`."""

from apportion.prompts.absence import Filler, Placeholder
from apportion.prompts.elements import Calls, Fields, Tools, Turns
from apportion.prompts.media.fills import Baseline, Blur, Noise
from apportion.prompts.media.speech import SpokenWords
from apportion.prompts.media.units import Grid, Masks, Stretches, Superpixels, Windows
from apportion.prompts.segments import Sentences
from apportion.prompts.values.calls import SameCall
from apportion.prompts.values.generated import BertScore, Embedding, Entailment
from apportion.prompts.values.scored import ClassScore, Contrast, Divergence, LogProb

__all__ = [
    "Baseline",
    "BertScore",
    "Blur",
    "Calls",
    "ClassScore",
    "Contrast",
    "Divergence",
    "Embedding",
    "Entailment",
    "Fields",
    "Filler",
    "Grid",
    "LogProb",
    "Masks",
    "Noise",
    "Placeholder",
    "SameCall",
    "Sentences",
    "SpokenWords",
    "Stretches",
    "Superpixels",
    "Tools",
    "Turns",
    "Windows",
]
