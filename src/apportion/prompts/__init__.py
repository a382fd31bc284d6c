"""Games over the parts of a prompt. These classes set the options of `explain_prompt`."""

from apportion.prompts.absence import Filler, Placeholder
from apportion.prompts.segments import Sentences
from apportion.prompts.values.generated import BertScore, Embedding, Entailment
from apportion.prompts.values.scored import ClassScore, Contrast, Divergence, LogProb

__all__ = [
    "BertScore",
    "ClassScore",
    "Contrast",
    "Divergence",
    "Embedding",
    "Entailment",
    "Filler",
    "LogProb",
    "Placeholder",
    "Sentences",
]
