"""shap's explainers, with their signatures and shapes, on apportion's engine.

Write `import apportion.shap as shap`. Every name that is not listed here is shap's own.

Examples
--------
>>> import numpy as np
>>> import apportion.shap as shap
>>> explainer = shap.KernelExplainer(lambda t: t.prod(axis=1), np.zeros((1, 2)))
>>> explainer.shap_values(np.array([2.0, 3.0])), explainer.expected_value
(array([3., 3.]), np.float64(0.0))
"""

from typing import Any

from apportion.core.to_shap import import_shap
from apportion.shap.automatic import Explainer
from apportion.shap.functions import KernelExplainer, PermutationExplainer
from apportion.shap.networks import DeepExplainer, GradientExplainer
from apportion.shap.parsed import LinearExplainer, TreeExplainer

__all__ = [
    "DeepExplainer",
    "Explainer",
    "GradientExplainer",
    "KernelExplainer",
    "LinearExplainer",
    "PermutationExplainer",
    "TreeExplainer",
]


def __getattr__(name: str) -> Any:
    # Tools probe modules for private names, which must not cost the import of shap.
    if name.startswith("_") and name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_shap(f"apportion.shap.{name}"), name)
