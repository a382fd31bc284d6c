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

# The silence that stands for a sound that is cut away entirely, as servers refuse an empty one.
EMPTY_SOUND_SECONDS = 0.1


class Occlusion(NamedTuple):
    """How the players of one medium are hidden."""

    layout: np.ndarray
    fill: np.ndarray | None  # broadcasts to the medium; None cuts the samples out
    key: str

    @classmethod
    def of(cls, layout: np.ndarray, fill: np.ndarray | None) -> "Occlusion":
        return cls(layout, fill, fingerprint(layout, "cut" if fill is None else fill))

    def without(self, medium: Medium, absent: Sequence[int]) -> Medium:
        key = fingerprint(medium.key, self.key, repr(absent))
        return replace(medium, key=key, read=partial(self._drawn, medium, absent))

    def _drawn(self, medium: Medium, absent: Sequence[int]) -> np.ndarray:
        data, hidden = medium.read(), np.isin(self.layout, absent)
        if self.fill is not None:
            return np.where(hidden[..., None] if data.ndim == 3 else hidden, self.fill, data)
        return (
            np.zeros(round(EMPTY_SOUND_SECONDS * medium.rate), data.dtype)
            if hidden.all()
            else data[~hidden]
        )


@dataclass(frozen=True)
class Fill(ABC):
    kind: ClassVar[str]
    name: ClassVar[str]

    @abstractmethod
    def make(self, data: np.ndarray) -> np.ndarray | None:
        """The `fill` of an occlusion, made once from the whole medium."""

    def parameters(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Blur(Fill):
    """An `absence` that takes an absent region from a Gaussian blur of the whole image.

    Parameters
    ----------
    sigma : float, default 0.1
        The blur's width as a share of the image's longer side: above 0, and at most 1.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Blur, Grid
    >>> import numpy as np
    >>> image = np.zeros((4, 4, 3), np.uint8)
    >>> image[:2, :2] = 200  # the top left is bright
    >>> def brightness(images):
    ...     return [image.mean() for image in images]
    >>> result = ap.explain_prompt(brightness, image, players=Grid(2), absence=Blur(0.5))
    >>> result.players[result.values.argmax()]
    'row 1, column 1'
    """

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
    """An `absence` that takes an absent region from another image, or fills it with a colour.

    Parameters
    ----------
    image : PIL image, numpy.ndarray, path or (int, int, int)
        An image of the same size, or one (red, green, blue) from 0 to 255.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Baseline, Grid
    >>> import numpy as np
    >>> image = np.zeros((4, 4, 3), np.uint8)
    >>> image[:2, :2] = 200  # the top left is bright
    >>> def brightness(images):
    ...     return [image.mean() for image in images]
    >>> black = Baseline((0, 0, 0))
    >>> result = ap.explain_prompt(brightness, image, players=Grid(2), absence=black)
    >>> float(result.values[0].round(1)), float(result.base_value)
    (50.0, 0.0)
    """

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
    """An `absence` that fills an absent stretch with white noise, the same in every coalition.

    Parameters
    ----------
    level : float, default 0.3
        The noise's RMS as a multiple of the sound's, above 0.
    seed : int, default 0
        From 0 up.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Noise, Windows
    >>> import numpy as np
    >>> sound = np.repeat([0.0, 0.5], 8000), 8000  # silent for one second of two
    >>> def loudness(sounds):
    ...     return [np.abs(samples).max() for samples, rate in sounds]
    >>> result = ap.explain_prompt(loudness, sound, players=Windows(1), absence=Noise(0.1))
    >>> result.players[result.values.argmax()]
    '1.00-2.00 s'
    """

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
