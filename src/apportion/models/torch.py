"""torch modules, called in evaluation mode on their own device, and functions of tensors."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from apportion.data.arrays import ArrayContainer, Structure
from apportion.data.columns import Column
from apportion.data.table import Table
from apportion.models.networks import FinalLayer, NetworkAdapter, softmax_log_odds
from apportion.models.outputs import OutputPath, arrays_in
from apportion.models.registry import register
from apportion.parallel.threads import Lock

_LINEAR = {"linear", "conv1d", "conv2d", "conv3d"}
# Logits stay logits through these, as in SqueezeNet's pooling and the mean of DeiT's two heads.
_KEEP_LOGITS = {"relu", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "mean", "add", "mul", "div"}
# Functions that only select, move or convert their argument's cells.
_RESHAPES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous"),
    *("__getitem__", "clone", "to", "cpu", "float", "double"),
}

_switching_modes = Lock()
# The modules that were in training mode, with the number of calls that now keep them out of it.
_switched: Counter[torch.nn.Module] = Counter()


@register(torch.nn.Module)
class TorchAdapter(NetworkAdapter):
    def native(self, table: Table) -> Any:
        """A table's whole numbers stay whole for a module that looks them up."""
        native = super().native(table)
        if isinstance(table.container, ArrayContainer) or not all(
            column.storage.kind in "iu" for column in table.columns
        ):
            return native
        return Column(0, np.dtype(np.int64)).stored(native) if self.looks_up() else native

    def looks_up(self) -> bool:
        return any(type(module).__name__.startswith("Embedding") for module in self._modules())

    def on_device(self, array: Any) -> Any:
        """Floats take the type of the parameters."""
        is_tensor = isinstance(array, torch.Tensor)
        tensor = array if is_tensor else torch.tensor(array)
        like = tensor if is_tensor else torch.empty(0)
        if isinstance(self.subject, torch.nn.Module):
            # Counters and seeds are stored as integers, and say nothing of the input's type.
            stored = chain(self.subject.parameters(), self.subject.buffers())
            like = next(filter(torch.is_floating_point, stored), like)
        return tensor.to(like.device, like.dtype if tensor.is_floating_point() else tensor.dtype)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        # Threads may share a module, and the last one to finish puts its mode back.
        with _switching_modes:
            ours = [module for module in self._modules() if module.training or module in _switched]
            _switched.update(ours)
            _set_modes(dict.fromkeys(ours, False))
        try:
            yield
        finally:
            if ours:
                with _switching_modes:
                    _switched.subtract(ours)
                    free = {module for module in ours if not _switched[module]}
                    _set_modes({own: own.training or own in free for own in self._modules()})
                    for module in free:
                        del _switched[module]

    def without_gradients(self) -> AbstractContextManager[Any]:
        return torch.no_grad()

    def forward(self, arrays: list[Any], structure: Structure) -> Any:
        return self.apply(structure.pack(arrays), getattr(self.subject, "forward", None))

    def traced(
        self, arrays: list[Any], structure: Structure, with_gradients: bool = False
    ) -> tuple[Any, dict[OutputPath, FinalLayer]]:
        with _LayerTracer():
            output = self.forward(arrays, structure)
        layers = {path: _layer_of(array) for path, array in arrays_in(output).items()}
        return output, {path: layer for path, layer in layers.items() if layer}

    def _modules(self) -> Any:
        """A function has none, unless it is a module's method."""
        module = getattr(self.subject, "__self__", self.subject)
        return module.modules() if isinstance(module, torch.nn.Module) else ()


def _set_modes(modes: dict[torch.nn.Module, bool]) -> None:
    """Parents come first. A module's own `train` may do more, such as drop what it has cached."""
    for module, is_training in modes.items():
        if module.training != is_training and type(module).train is not torch.nn.Module.train:
            module.train(is_training)
        module.training = is_training


class _LayerTracer(TorchFunctionMode):
    """Marks each tensor that a sigmoid, a softmax or a linear layer returns."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name: Any = getattr(func, "__name__", "").partition(".")[0]  # exported: "softmax.int"
        kwargs = kwargs or {}
        result, layer = func(*args, **kwargs), None
        if not (args and isinstance(args[0], torch.Tensor)):
            return result
        if name in _KEEP_LOGITS and _are_logits(args):
            layer = FinalLayer("logits")
        elif result is args[0] or name == "__setitem__":
            if name not in (*_RESHAPES, "dropout"):  # it worked in place
                vars(args[0]).pop("_final_layer", None)
        elif name in _LINEAR:
            layer = FinalLayer("logits")
        elif name in ("sigmoid", "special_expit"):
            layer = FinalLayer("sigmoid", lambda: args[0])
        elif name in ("softmax", "log_softmax"):
            axis = args[1] if len(args) > 1 else kwargs.get("dim")
            # Without `dim`, torch picks the axis by the number of axes.
            axis = int(result.ndim not in (1, 3)) if axis is None else axis
            dtype = torch.promote_types(result.dtype, torch.float32)
            layer = FinalLayer(name, lambda: softmax_log_odds(args[0].to(dtype), axis))
        elif name in _RESHAPES and (earlier := _layer_of(args[0])):
            before = earlier.log_odds
            layer = earlier._replace(
                log_odds=before and (lambda: func(before(), *args[1:], **kwargs))
            )
        if layer:
            vars(result)["_final_layer"] = layer
        return result


def _are_logits(arguments: Any) -> bool:
    tensors = (own for own in arguments if isinstance(own, torch.Tensor))
    return all((layer := _layer_of(own)) and layer.kind == "logits" for own in tensors)


def _layer_of(tensor: Any) -> FinalLayer | None:
    return getattr(tensor, "_final_layer", None)


def load(path: Path) -> Any:
    """A whole module, or TorchScript."""
    warnings.filterwarnings("ignore", ".*looks like a TorchScript archive")
    return torch.load(path, map_location="cpu", weights_only=False)
