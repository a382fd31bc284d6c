"""Keras models on any back end, called through their own compiled prediction step."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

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
# For each graph, its last layers' kinds and a model of the same layers that also returns what
# enters those. It is kept, since each new model is compiled anew and TensorFlow warns of that.
_opened: "WeakKeyDictionary[Any, tuple[list[str], KerasAdapter]]" = WeakKeyDictionary()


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

    def compiled(self, forward: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        """Outside of jit, JAX compiles a recurrent layer again at every call."""
        if keras.backend.backend() != "jax" or not self.subject.jit_compile:
            return forward
        import jax

        variables = self.subject.variables

        # The weights are arguments, since a prediction step deletes their buffers.
        @jax.jit
        def stateless(values: list[Any], arrays: list[Any]) -> Any:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return forward(arrays)

        return lambda arrays: stateless([variable.value for variable in variables], arrays)

    def predict(self, arrays: list[Any], structure: Structure) -> Any:
        return self.subject.predict_on_batch(self._packed(arrays, structure))

    def traced(
        self, arrays: list[Any], structure: Structure, with_gradients: bool = False
    ) -> tuple[Any, dict[OutputPath, FinalLayer]]:
        """A subclass of Model has no graph of layers to read."""
        graph, layers, befores = getattr(self.subject, "_functional", self.subject), {}, []
        outputs = getattr(graph, "_outputs_struct", None)
        outputs = outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs
        for path, symbol in arrays_in(outputs).items():
            layer, node, _ = symbol._keras_history
            if _kind_of(layer):
                layers[path] = layer
                befores.append(layer._inbound_nodes[node].input_tensors[0])
        if not layers:
            return super().traced(arrays, structure, with_gradients)
        kinds = list(map(_kind_of, layers.values()))
        if graph not in _opened or _opened[graph][0] != kinds:
            # With a name of its own, it leaves the numbering of the user's models alone.
            model = keras.Model(graph._inputs_struct, [outputs, *befores], name="opened")
            _opened[graph] = kinds, KerasAdapter(model)
        output, *entering = _opened[graph][1].output(arrays, structure, with_gradients)
        return output, {
            path: FinalLayer(_kind_of(layer), partial(_log_odds, layer, before))
            for (path, layer), before in zip(layers.items(), entering, strict=True)
        }

    def _packed(self, arrays: list[Any], structure: Structure) -> Any:
        return arrays if structure.kind == "tuple" else structure.pack(arrays)


def _kind_of(layer: Any) -> Any:
    """None unless what the layer returns follows plainly from what enters it."""
    if type(layer) is keras.layers.Softmax:
        return "softmax"
    is_dense = type(layer) is keras.layers.Dense and not layer.quantization_mode
    is_plain = is_dense or type(layer) is keras.layers.Activation
    return _KINDS.get(layer.activation) if is_plain else None


def _log_odds(layer: Any, before: Any) -> Any:
    logits = keras.ops.cast(before, keras.backend.result_type(before.dtype, "float32"))
    if isinstance(layer, keras.layers.Dense):
        logits = keras.ops.matmul(logits, layer.kernel)
        logits = keras.ops.add(logits, layer.bias) if layer.use_bias else logits
    is_sigmoid = _kind_of(layer) == "sigmoid"
    return logits if is_sigmoid else softmax_log_odds(logits, getattr(layer, "axis", -1))
