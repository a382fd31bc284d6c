"""Pictures, speech and models for the tests of images and sound."""

import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
from PIL import Image

import apportion as ap

RATE = 22050  # of espeak-ng


@pytest.fixture(scope="session")
def planted():
    """Makes a field of grass with a photograph in one cell of a grid."""
    data = pytest.importorskip("skimage.data")

    def make(name, row, column, rows=2, columns=2):
        speckle = np.random.default_rng(0).normal(0, 8, (160 * rows, 160 * columns, 1))
        field = Image.fromarray((speckle + np.array([120, 160, 110])).astype(np.uint8))
        photograph = Image.fromarray(getattr(data, name)())
        margin = (photograph.width - photograph.height) // 2
        square = photograph.crop((margin, 0, margin + photograph.height, photograph.height))
        field.paste(square.resize((160, 160)), (160 * column, 160 * row))
        return field

    return make


@pytest.fixture(scope="session")
def spoken(tmp_path_factory):
    """Says words one by one. Gives (samples, rate), and each word's true (start, end)."""
    soundfile = pytest.importorskip("soundfile")
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not on the PATH")
    path = tmp_path_factory.mktemp("speech") / "word.wav"

    @cache
    def say(text, pause=0.15):
        pieces, times, now = [], [], 0.0
        for word in text.split():
            subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, word], check=True)
            samples = soundfile.read(path, dtype="float32")[0]
            first, last = np.flatnonzero(np.abs(samples) > 0.003)[[0, -1]]
            pieces += [samples[first:last], np.zeros(round(pause * RATE), np.float32)]
            times.append((now, now + (last - first) / RATE))
            now = sum(map(len, pieces)) / RATE
        return (np.concatenate(pieces), RATE), times

    return say


@pytest.fixture(scope="session")
def resnet():
    return ap.LocalModel("microsoft/resnet-50", device="cpu")


@pytest.fixture(scope="session")
def whisper():
    return ap.LocalModel("openai/whisper-tiny", device="cpu")


@pytest.fixture(scope="session")
def smolvlm():
    options = {"do_image_splitting": False}
    return ap.LocalModel("HuggingFaceTB/SmolVLM-256M-Instruct", device="cpu", image_options=options)
