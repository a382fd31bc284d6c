"""What stands in an image or a sound where a player is absent. Each rule is a different game."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from apportion.core.manifest import fingerprint
from apportion.errors import InputError
from apportion.prompts.media.medium import Medium
from apportion.prompts.media.reading import read_image
from apportion.prompts.media.units import check_positive

# What is left of a sound that is cut away entirely, in seconds of silence: servers refuse nothing.
REMNANT = 0.1


class Cover(NamedTuple):
    """How the players of one medium are hidden."""

    layout: np.ndarray
    fill: np.ndarray | None  # broadcasts to the medium; None cuts the samples out
    key: str

    @classmethod
    def of(cls, layout: np.ndarray, fill: np.ndarray | None) -> "Cover":
        return cls(layout, fill, fingerprint(layout, "cut" if fill is None else fill))

    def without(self, medium: Medium, absent: Sequence[int]) -> Medium:
        key = fingerprint(medium.key, self.key, repr(absent))
        return replace(medium, key=key, read=partial(self._drawn, medium, absent))

    def _drawn(self, medium: Medium, absent: Sequence[int]) -> np.ndarray:
        data, hidden = medium.read(), np.isin(self.layout, absent)
        if self.fill is not None:
            return np.where(hidden[..., None] if data.ndim == 3 else hidden, self.fill, data)
        return np.zeros(round(REMNANT * medium.rate), data.dtype) if hidden.all() else data[~hidden]


@dataclass(frozen=True)
class Fill(ABC):
    kind: ClassVar[str]
    name: ClassVar[str]

    @abstractmethod
    def make(self, data: np.ndarray) -> np.ndarray | None:
        """The `fill` of a cover, made once from the whole medium."""

    def parameters(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Blur(Fill):
    """A Gaussian blur of the whole image. `sigma` is a share of its longer side."""

    kind, name = "image", "blur"
    sigma: float = 0.1

    def __post_init__(self) -> None:
        check_positive("sigma", self.sigma)
        if self.sigma > 1:
            raise InputError(f"sigma is a share of the longer side: at most 1, not {self.sigma}.")

    def make(self, data: np.ndarray) -> np.ndarray:
        blur = ImageFilter.GaussianBlur(self.sigma * max(data.shape[:2]))
        return np.array(Image.fromarray(data).filter(blur))


class MeanColour(Fill):
    """The mean colour of the whole image."""

    kind, name = "image", "mean"

    def make(self, data: np.ndarray) -> np.ndarray:
        return np.rint(data.mean((0, 1), keepdims=True)).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Baseline(Fill):
    """The same pixels of another image of that size, or one (red, green, blue) from 0 to 255."""

    kind, name = "image", "baseline"
    image: Any

    def make(self, data: np.ndarray) -> np.ndarray:
        if self._pixels.shape not in (data.shape, (1, 1, 3)):
            raise InputError(
                f"The baseline has the shape {self._pixels.shape}, and the image {data.shape}. "
                "Resize the baseline."
            )
        return self._pixels

    def parameters(self) -> dict[str, Any]:
        if self._pixels.size == 3:
            return {"colour": self._pixels[0, 0].tolist()}
        return {"image": fingerprint(self._pixels)}

    @cached_property
    def _pixels(self) -> np.ndarray:
        is_colour = isinstance(self.image, tuple | list)
        return read_image(np.array([[self.image]]) if is_colour else self.image)


class Silence(Fill):
    kind, name = "audio", "silence"

    def make(self, data: np.ndarray) -> np.ndarray:
        return np.zeros(1, data.dtype)


@dataclass(frozen=True)
class Noise(Fill):
    """White noise at `level` times the sound's RMS. Every coalition hears the same noise."""

    kind, name = "audio", "noise"
    level: float = 0.3
    seed: int = 0

    def __post_init__(self) -> None:
        check_positive("level", self.level)
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"seed must be an integer from 0 up, not {self.seed!r}.")

    def make(self, data: np.ndarray) -> np.ndarray:
        size = self.level * np.sqrt(np.square(data, dtype=float).mean())
        noise = np.random.default_rng(self.seed).normal(0, size, len(data))
        return noise.clip(-1, 1).astype(data.dtype)


class Cut(Fill):
    """The samples are removed, and what follows moves up."""

    kind, name = "audio", "cut"

    def make(self, data: np.ndarray) -> None:
        return None
