"""ONNX Runtime's sessions, which run on the providers that they were made with."""

from typing import Any, Self

import numpy as np
import onnxruntime

from apportion.data.arrays import Structure, as_numpy
from apportion.data.columns import Column
from apportion.errors import InputError, listing
from apportion.models.networks import NetworkAdapter
from apportion.models.registry import register

# ONNX's names for types, where NumPy means another by them.
_TYPES = {"float": "float32", "double": "float64"}


@register(onnxruntime.InferenceSession)
class OnnxAdapter(NetworkAdapter):
    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        rows = (own.shape[0] for own in subject.get_inputs() if own.shape)
        self.fixed_rows = next((count for count in rows if isinstance(count, int)), None)

    def forward(self, arrays: list[Any], structure: Structure) -> Any:
        types = {own.name: own.type[len("tensor(") : -1] for own in self.subject.get_inputs()}
        names = structure.keys if structure.kind == "dict" else list(types)[: len(arrays)]
        if set(names) != set(types) or len(arrays) != len(types):
            raise InputError(
                f"The session's inputs are {listing(types)}. Pass a dict with these keys, or a "
                "tuple in this order."
            )
        feed = {n: _typed(as_numpy(a), types[n]) for n, a in zip(names, arrays, strict=True)}
        # A classifier's predicted label is no number to average.
        outputs = [own for own in self.subject.get_outputs() if own.type.startswith("tensor(")]
        scores = [own for own in outputs if "float" in own.type or "double" in own.type]
        wanted = [own.name for own in scores]
        if not wanted:
            raise InputError(
                "The session returns no tensor of floats. Export a classifier with its "
                "probabilities as one: in skl2onnx, pass options={'zipmap': False}."
            )
        results = self.subject.run(wanted, feed)
        return results[0] if len(wanted) == 1 else dict(zip(wanted, results, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        """A session cannot be pickled, so a worker opens its model again on the same providers."""
        options = self.subject.get_provider_options()
        source = self.subject._model_path or self.subject._model_bytes
        providers = [(name, options.get(name, {})) for name in self.subject.get_providers()]
        return vars(self) | {"subject": (source, providers), "outermost": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        source, providers = state["subject"]
        session = onnxruntime.InferenceSession(source, providers=providers)
        vars(self).update(state, subject=session, outermost=session)

    def __copy__(self) -> Self:
        """A copy shares the session."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


def _typed(array: np.ndarray, name: str) -> np.ndarray:
    """Fractions stay as they are for an input of integers, and the session refuses them."""
    return Column(0, np.dtype(_TYPES.get(name, name))).stored(array)
