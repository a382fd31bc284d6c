"""Keras models on any back end, called through their own compiled prediction step."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import keras

from apportion.data.arrays import Structure, as_numpy, library_of
from apportion.models.networks import FinalLayer, NetworkAdapter, softmax_log_odds
from apportion.models.outputs import OutputPath, arrays_in
from apportion.models.registry import register

_KINDS: dict[Any, Any] = {
    keras.activations.sigmoid: "sigmoid",
    keras.activations.softmax: "softmax",
    keras.activations.log_softmax: "log_softmax",
    keras.activations.linear: "logits",
}


@register(keras.Model)
class KerasAdapter(NetworkAdapter):
    compiles = keras.backend.backend() != "torch"

    def on_device(self, array: Any) -> Any:
        array = array if library_of(array) == keras.backend.backend() else as_numpy(array)
        is_double = "float64" in str(array.dtype)  # which `predict` converts too
        return keras.ops.convert_to_tensor(array, keras.config.floatx() if is_double else None)

    def looks_up(self) -> bool:
        return any(isinstance(layer, keras.layers.Embedding) for layer in self.subject.layers)

    def without_gradients(self) -> AbstractContextManager[Any]:
        if keras.backend.backend() != "torch":
            return nullcontext()
        import torch

        return torch.no_grad()

    def forward(self, arrays: list[Any], structure: Structure) -> Any:
        return self.subject(self._packed(arrays, structure), training=False)

    def predict(self, arrays: list[Any], structure: Structure) -> Any:
        return self.subject.predict_on_batch(self._packed(arrays, structure))

    def traced(
        self, arrays: list[Any], structure: Structure
    ) -> tuple[Any, dict[OutputPath, FinalLayer]]:
        """A subclass of Model has no graph of layers to read."""
        output, layers = self.predict(arrays, structure), {}
        graph, paths = getattr(self.subject, "_functional", self.subject), arrays_in(output)
        for path, symbol in arrays_in(getattr(graph, "output", None)).items():
            layer, node, _ = symbol._keras_history
            kind: Any = _KINDS.get(getattr(layer, "activation", None))
            kind = "softmax" if type(layer) is keras.layers.Softmax else kind
            is_plain = type(layer) in (keras.layers.Activation, keras.layers.Softmax) or (
                type(layer) is keras.layers.Dense and not layer.quantization_mode
            )
            if kind and is_plain:
                before = layer._inbound_nodes[node].input_tensors[0]
                inputs = self._packed(arrays, structure)
                log_odds = partial(_log_odds, graph, inputs, layer, before, kind)
                layers[path if len(paths) > 1 else next(iter(paths))] = FinalLayer(kind, log_odds)
        return output, layers

    def _packed(self, arrays: list[Any], structure: Structure) -> Any:
        return arrays if structure.kind == "tuple" else structure.pack(arrays)


def _log_odds(graph: Any, inputs: Any, layer: Any, before: Any, kind: str) -> Any:
    """From the tensor `before` the last layer."""
    logits = keras.Model(graph.input, before)(inputs, training=False)
    if isinstance(layer, keras.layers.Dense):
        logits = keras.ops.matmul(logits, layer.kernel)
        logits = keras.ops.add(logits, layer.bias) if layer.use_bias else logits
    return logits if kind == "sigmoid" else softmax_log_odds(logits, getattr(layer, "axis", -1))
