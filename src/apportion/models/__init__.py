"""One adapter for each library: how to call its models, name their outputs, and parse them."""

from apportion.exact.linear import LinearModel
from apportion.exact.trees.forest import Nodes
from apportion.exact.trees.model import TreeModel
from apportion.models.base import Adapter, Parsed
from apportion.models.registry import adapt, register

__all__ = ["Adapter", "LinearModel", "Nodes", "Parsed", "TreeModel", "adapt", "register"]
