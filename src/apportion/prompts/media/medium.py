"""An image or a sound, and the message part that stands for it.

As JSON a part is only a kind and a fingerprint, so that manifests stay small and equal variants are
recognised without being drawn. The pixels or samples ride along as an attribute.
"""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import Image

from apportion.core.manifest import fingerprint
from apportion.prompts.extras import require

# How a medium was given, and so how a user's function gets it back.
Form: TypeAlias = Literal["openai", "array", "object"]


@dataclass(frozen=True)
class Medium:
    kind: str  # "image" or "audio"
    key: str  # equal for equal content
    # Makes the content on demand: thousands of variants wait at a time.
    # An image is uint8 (height, width, 3), and a sound float32 (samples,) in -1 to 1.
    read: Callable[[], np.ndarray] = field(compare=False, repr=False)
    rate: int = 0  # samples per second
    form: Form = field(default="object", compare=False)

    @classmethod
    def of(cls, data: np.ndarray, rate: int = 0, form: Form = "object") -> "Medium":
        data.flags.writeable = False
        kind = "audio" if rate else "image"
        return cls(kind, fingerprint(data, str(rate)), data.view, rate, form)

    def as_given(self) -> Any:
        """A PIL image, an array of pixels, or (samples, rate). The caller may change it."""
        data = self.read().copy()
        if self.kind == "audio":
            return data, self.rate
        return data if self.form == "array" else Image.fromarray(data)


class MediaPart(dict[str, Any]):
    """`options` are the part's other keys, such as an image's "detail"."""

    def __init__(self, medium: Medium, options: Mapping[str, Any]) -> None:
        super().__init__(options, type=medium.kind, fingerprint=medium.key)
        self.medium, self.options = medium, dict(options)

    def as_openai(self) -> dict[str, Any]:
        data = _encoded(self.medium)
        if self.medium.kind == "audio":
            return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
        source = {"url": f"data:image/png;base64,{data}"} | self.options
        return {"type": "image_url", "image_url": source}

    def as_given(self) -> dict[str, Any]:
        if self.medium.form == "openai":
            return self.as_openai()
        if self.medium.kind == "image":
            return {"type": "image", "image": self.medium.as_given()} | self.options
        samples, rate = self.medium.as_given()
        return {"type": "audio", "audio": samples, "sampling_rate": rate}


@lru_cache(16)
def _encoded(medium: Medium) -> str:
    """Base64 of a PNG or a 16-bit WAV. A lossy format would also change the present players."""
    buffer = io.BytesIO()
    if medium.kind == "image":
        Image.fromarray(medium.read()).save(buffer, "PNG", compress_level=3)
    else:
        soundfile = require("soundfile", "audio")
        soundfile.write(buffer, medium.read(), medium.rate, "PCM_16", format="WAV")
    return base64.b64encode(buffer.getvalue()).decode()
