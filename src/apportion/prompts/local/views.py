"""Private copies of the user's model, which share its tensors and leave it unchanged."""

from collections import OrderedDict
from functools import cache, partial
from inspect import isfunction
from types import MethodType
from typing import Any

import torch

from apportion.errors import ModelError


def own_model(model: Any) -> Any:
    """The user's own object or, while that is in training mode, a view without dropout."""
    return private_view(model) if any(module.training for module in model.modules()) else model


def private_view(model: Any) -> Any:
    """A copy in evaluation mode, and without compilation, that shares every tensor."""
    views: dict[int, Any] = {}

    def copied(item: Any) -> Any:
        if isinstance(item, torch.nn.Module):
            return views.get(id(item)) if id(item) in views else view_of(uncompiled(item))
        # Children, hooks and buffers. Running a model may add hooks and replace buffers.
        if type(item) in (dict, OrderedDict):
            return type(item)((key, copied(each)) for key, each in item.items())
        # accelerate and PEFT store methods that are bound to the original.
        item = uncompiled(item)
        if isinstance(item, MethodType) and isinstance(item.__self__, torch.nn.Module):
            return MethodType(item.__func__, copied(item.__self__))
        if type(item) is partial:
            return partial(copied(item.func), *map(copied, item.args), **item.keywords)
        return item

    def view_of(module: Any) -> Any:
        if id(module) not in views:
            view = views[id(module)] = object.__new__(type(module))
            state = copied(vars(module))
            state.pop("_compiled_call_impl", None)  # left by `module.compile()`
            if module.training and not isinstance(
                state.get("forward"), MethodType | partial | None
            ):
                raise ModelError(
                    f"The model is in training mode, and its {type(module).__name__}.forward was "
                    "replaced by a function that a copy cannot follow. Call model.eval() first."
                )
            vars(view).update(state, training=False)
        return views[id(module)]

    return copied(model)


def uncompiled(item: Any) -> Any:
    """The module or method inside the result of `torch.compile`."""
    if isinstance(item, torch.nn.Module):
        return dict(item.named_children()).get("_orig_mod", item)
    return getattr(item, "_torchdynamo_orig_callable", item) if isfunction(item) else item


def fast_view(model: Any) -> Any:
    """A private view for one run: it keeps copies of weights, and would miss a later edit."""
    view = private_view(model)
    for layer in view.modules():
        if type(layer) is torch.nn.Linear and _suits_onednn(layer.weight):
            layer.__class__ = _OneDnnLinear
        is_plain = type(layer) is torch.nn.Conv2d and layer.padding_mode == "zeros"
        if is_plain and not isinstance(layer.padding, str) and _suits_onednn(layer.weight):
            layer.__class__ = _PackedConv2d
    return view


class _OneDnnLinear(torch.nn.Linear):
    """The same float32 product by oneDNN. torch's default, MKL, is slower on AMD processors."""

    def forward(self, inputs: Any) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


class _PackedConv2d(torch.nn.Conv2d):
    """torch puts the weights in oneDNN's order on every call, which can outlast the convolution."""

    _packed: Any = None

    def forward(self, images: Any) -> Any:
        # The packed form always answers with channels last, and other orders must be kept.
        if images.is_contiguous() or not images.is_contiguous(memory_format=torch.channels_last):
            return super().forward(images)
        onednn, geometry = torch.ops.mkldnn, (self.padding, self.stride, self.dilation, self.groups)
        if self._packed is None:
            self._packed = onednn._reorder_convolution_weight(self.weight, *geometry, images.shape)
        return onednn._convolution_pointwise(
            images, self._packed, self.bias, *geometry, "none", [], ""
        )


def _suits_onednn(weight: Any) -> bool:
    return (
        type(weight) is torch.nn.Parameter
        and weight.is_cpu
        and weight.dtype == torch.float32
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and torch.backends.mkldnn.enabled
        and _onednn_works()
    )


@cache
def _onednn_works() -> bool:
    """Whether this torch has its private operations, and they give what the public ones do."""
    images = (
        torch.linspace(-1, 1, 96).view(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    )
    linear = torch.nn.utils.skip_init(_OneDnnLinear, 4, 2)
    convolution = torch.nn.utils.skip_init(_PackedConv2d, 3, 2, 3, stride=2, padding=1)
    with torch.no_grad():
        for tensor in (*linear.parameters(), *convolution.parameters()):
            tensor.copy_(torch.linspace(-1, 2, tensor.numel()).view_as(tensor))
        try:
            return all(
                torch.allclose(layer(images), super(type(layer), layer).forward(images), atol=1e-5)
                for layer in (linear, convolution)
            )
        except (AttributeError, RuntimeError, TypeError):
            return False
