"""From files, data and objects to upright RGB pixels and mono samples. Nothing is ever fetched."""

import base64
import io
from collections.abc import Mapping
from numbers import Real
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from apportion.errors import InputError
from apportion.prompts.extras import require
from apportion.prompts.media.medium import Form, MediaPart, Medium

MOST_PIXELS = 25_000_000
MOST_SAMPLES = 30_000_000  # in each channel: ten minutes at 48 kHz
RATES = range(4_000, 192_001)
MOST_CHANNELS = 8
# Pillow hands some other formats to outside programs.
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
PART_TYPES = ("image_url", "image", "input_audio", "audio", "audio_url")


def bare_part(prompt: object) -> dict[str, Any] | None:
    """The part of a prompt that is just an image, a (samples, rate) pair or the path of either."""
    if isinstance(prompt, PathLike):
        suffix = Path(prompt).suffix.lower()
        if suffix not in IMAGE_SUFFIXES + AUDIO_SUFFIXES:
            raise InputError(
                f"{str(prompt)!r} is not named like an image or a sound. Use one of "
                f"{', '.join(IMAGE_SUFFIXES + AUDIO_SUFFIXES)}, or pass a text file's text."
            )
        return {"type": "image" if suffix in IMAGE_SUFFIXES else "audio", "path": prompt}
    if isinstance(prompt, Image.Image) or (isinstance(prompt, np.ndarray) and prompt.ndim > 1):
        return {"type": "image", "image": prompt}
    if isinstance(prompt, tuple) and len(prompt) == 2 and isinstance(prompt[0], np.ndarray):
        return {"type": "audio", "audio": prompt[0], "sampling_rate": prompt[1]}
    return None


def read_part(part: Mapping[str, Any]) -> MediaPart:
    """A part as OpenAI or transformers writes it."""
    if isinstance(part, MediaPart):
        return part
    name = part["type"]
    fields = part[name] if isinstance(part.get(name), Mapping) else part
    source = next((fields[key] for key in (name, "url", "path", "data") if key in fields), None)
    if source is None:
        raise InputError(
            f'The part {part!r:.80} has no content. Write {{"type": "image", "path": ...}} or '
            '{"type": "audio", "path": ...}, or give OpenAI\'s base64 data.'
        )
    form: Form = "array" if isinstance(source, np.ndarray) else "object"
    if name not in ("image", "audio"):
        form, source = "openai", _decoded(source, is_url=name != "input_audio")
    if "image" in name:
        options = {"detail": fields["detail"]} if "detail" in fields else {}
        return MediaPart(Medium.of(read_image(source), form=form), options)
    return MediaPart(Medium.of(*read_sound(source, fields.get("sampling_rate")), form), {})


def read_image(source: Any) -> np.ndarray:
    """The pixels (height, width, 3) as a viewer shows them: upright, and on white."""
    if isinstance(source, np.ndarray):
        source = _image_of_array(source)
    try:
        if isinstance(source, Image.Image):
            return _pixels(source)
        with Image.open(_as_file(source), formats=IMAGE_FORMATS) as image:
            # The further frames of a camera's MPO file are previews and depth maps.
            if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
                raise InputError(f"{_name(source)} has several frames. Pass one, as a PIL image.")
            return _pixels(image)
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Could not read {_name(source)} as an image ({error}). Give a whole file in one of "
            f"{', '.join(IMAGE_FORMATS)}."
        ) from error


def read_sound(source: Any, rate: Any = None) -> tuple[np.ndarray, int]:
    """The mean of the channels, and the sample rate."""
    if isinstance(source, np.ndarray):
        samples = _samples_of_array(source)
        _check_sound(len(samples), samples.shape[1], rate)
    else:
        soundfile = require("soundfile", "audio")
        try:
            with soundfile.SoundFile(_as_file(source)) as file:
                if rate not in (None, file.samplerate):
                    raise InputError(
                        f"{_name(source)} has the rate {file.samplerate}, not {rate!r}. Drop "
                        "sampling_rate."
                    )
                rate = file.samplerate
                _check_sound(file.frames, file.channels, rate)
                samples = file.read(dtype="float32", always_2d=True)
        except soundfile.SoundFileError as error:
            raise InputError(
                f"Could not read {_name(source)} as sound ({error}). Convert it to WAV, FLAC, Ogg "
                "or MP3."
            ) from error
    # Decoders of lossy formats overshoot a little.
    if not (len(samples) and np.abs(samples).max() <= 4):
        raise InputError("Samples must be finite and lie from -1 to 1. Scale the sound.")
    return samples.mean(1, dtype=np.float32), int(rate)


def _pixels(image: Image.Image) -> np.ndarray:
    if not 0 < image.width * image.height <= MOST_PIXELS:
        raise InputError(
            f"The image has {image.width} x {image.height} pixels, and must have 1 to "
            f"{MOST_PIXELS:,}. Resize it, as with image.thumbnail((1024, 1024))."
        )
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow's conversion would clip these at 255
        image = _image_of_array(np.asarray(image).astype(np.uint16))
    elif image.mode in ("I", "F"):
        image = _image_of_array(np.asarray(image))
    white = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def _image_of_array(array: np.ndarray) -> Image.Image:
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise InputError(
            f"An image has the shape (height, width) or (height, width, 1, 3 or 4 channels), not "
            f"{array.shape}. Put the channels last; a sound is (samples, rate)."
        )
    white = 1 if array.dtype.kind in "fb" else 65535 if array.dtype == np.uint16 else 255
    if array.dtype.kind not in "fbiu" or not 0 <= array.min() <= array.max() <= white:
        raise InputError(f"Pixels of type {array.dtype} must lie from 0 to {white}. Scale them.")
    levels = array if array.dtype == np.uint8 else np.rint(array * (255 / white)).astype(np.uint8)
    return Image.fromarray(levels[..., 0] if array.shape[2:] == (1,) else levels)


def _samples_of_array(array: np.ndarray) -> np.ndarray:
    """(samples, channels). soundfile puts the channels last, and librosa first."""
    if array.ndim not in (1, 2) or not (array.dtype.kind == "f" or array.dtype in ("i2", "i4")):
        raise InputError(
            f"A sound is floats, int16 or int32 with one or two axes, not {array.dtype} "
            f"{array.shape}. Convert it."
        )
    full_scale = 1 if array.dtype.kind == "f" else -np.iinfo(array.dtype).min
    table = np.atleast_2d(array) / full_scale
    return table.T if len(table) < table.shape[1] else table


def _check_sound(frames: int, channels: int, rate: Any) -> None:
    if not isinstance(rate, Real) or rate not in RATES:
        raise InputError(
            f"The sampling_rate is {rate!r}. Give a whole number from {RATES[0]:,} to "
            f"{RATES[-1]:,}."
        )
    if not (0 < frames <= MOST_SAMPLES and 0 < channels <= MOST_CHANNELS):
        raise InputError(
            f"The sound has {frames:,} samples in {channels} channel(s). Give one with 1 to "
            f"{MOST_SAMPLES:,} samples in up to {MOST_CHANNELS} channels."
        )


def _as_file(source: Any) -> Any:
    if isinstance(source, str) and (source.startswith("data:") or "://" in source):
        source = _decoded(source, is_url=True)
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not isinstance(source, str | PathLike):
        raise InputError(f"Give a path, bytes or an array as a medium, not {source!r:.80}.")
    path = Path(source).expanduser()
    if not isfile(path):  # unlike Path.is_file, this takes a name that is too long
        raise InputError(f"There is no file {_name(source)}. Check the path.")
    return path


def _decoded(text: Any, is_url: bool) -> bytes:
    if is_url:
        header, _, text = str(text).partition(",")
        if not (header.startswith("data:") and header.endswith(";base64")):
            # A signed URL's query is a secret.
            raise InputError(
                f"{header.partition('?')[0]!r:.80} is not a base64 data URL, and apportion fetches "
                'nothing. Download the file and write {"type": "image" or "audio", "path": ...}.'
            )
    try:
        return base64.b64decode("".join(str(text).split()), validate=True)
    except ValueError as error:
        raise InputError(f"A part's data is not base64 ({error}). Encode it again.") from error


def _name(source: Any) -> str:
    is_path = isinstance(source, str | PathLike) and not str(source).startswith("data:")
    return f"{str(source)!r:.120}" if is_path else "the data"
