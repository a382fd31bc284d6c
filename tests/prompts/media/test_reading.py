"""However an image or a sound is stored, the model gets what a person sees or hears."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import apportion as ap
from apportion.prompts.conversation import Conversation
from apportion.prompts.media import reading

soundfile = pytest.importorskip("soundfile")

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


def chat(part):
    return [{"role": "user", "content": [part]}]


def content(prompt):
    return Conversation.of(prompt).media[0].read()


def saved(image, form="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return chat({"type": "image", "image": buffer.getvalue()})


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 2) / rate)


@pytest.mark.parametrize("form", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, PIXELS[:, ::-1]),
        (3, np.rot90(PIXELS, 2)),
        (6, np.rot90(PIXELS)),
        (8, np.rot90(PIXELS, 3)),
    ],
)
def test_exif_turns_the_image_upright(form, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    prompt = saved(Image.fromarray(stored), form, exif=exif, lossless=True)
    np.testing.assert_array_equal(content(prompt), PIXELS)


def test_transparency_shows_white_and_not_the_hidden_colour():
    rgba = np.array([[[255, 0, 0, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], dtype=np.uint8)
    assert content(rgba).tolist() == [[[255] * 3, [127] * 3, [1, 2, 3]]]
    palette = Image.new("P", (1, 1), 0)
    palette.putpalette([9, 9, 9])
    assert content(saved(palette, transparency=0)).tolist() == [[[255] * 3]]
    assert content(Image.new("LA", (1, 1), (0, 0))).tolist() == [[[255] * 3]]


@pytest.mark.parametrize(
    "prompt",
    [
        GREY,
        GREY[..., None],
        GREY / 255,
        GREY.astype(np.uint16) * 257,
        saved(Image.fromarray(GREY)),
        saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
        saved(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
    ],
)
def test_greys_keep_their_levels(prompt):
    np.testing.assert_array_equal(content(prompt), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (22050, 2), (44100, 2), (96000, 6)])
@pytest.mark.parametrize("suffix", [".wav", ".flac", ".aiff"])
def test_any_rate_and_channel_count(tmp_path, rate, channels, suffix):
    table = np.zeros((rate // 2, channels))
    table[:, -1] = tone(rate)
    soundfile.write(path := tmp_path / f"tone{suffix}", table, rate)
    whole = (table * 32768).astype(np.int16)
    for prompt in (path, (table, rate), (table.T, rate), (whole, rate)):
        assert Conversation.of(prompt).media[0].rate == rate
        np.testing.assert_allclose(content(prompt), tone(rate) / channels, atol=1e-4)


@pytest.mark.parametrize("suffix", [".mp3", ".ogg"])
def test_lossy_sound(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"tone{suffix}", tone(44100), 44100)
    assert np.corrcoef(content(path), tone(44100))[0, 1] > 0.99


def test_openai_parts_read_back_as_they_were_and_stay_out_of_the_json():
    parts = [
        {"type": "image", "image": PIXELS, "detail": "low"},
        {"type": "text", "text": "Hello"},
        {"type": "audio", "audio": (tone(8000) * 32768).astype(np.int16), "sampling_rate": 8000},
    ]
    ours = Conversation.of([{"role": "user", "content": parts}])
    image, _, sound = (sent := json.loads(json.dumps(ours.as_request()["messages"])))[0]["content"]
    assert image["image_url"]["detail"] == "low"
    assert soundfile.info(io.BytesIO(base64.b64decode(sound["input_audio"]["data"]))).frames == 4000
    assert Conversation.of(sent) == ours == Conversation.of(ours.as_prompt())
    assert len(ours.as_json) < 300


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (
            chat({"type": "image_url", "image_url": {"url": "https://a.invalid/b"}}),
            "fetches nothing",
        ),
        (chat({"type": "image_url", "image_url": "cat.png"}), "fetches nothing"),
        (chat({"type": "image", "url": "https://a.invalid/b.png"}), "fetches nothing"),
        (chat({"type": "audio_url", "audio_url": {"url": "file:///a.wav"}}), "fetches nothing"),
        (chat({"type": "input_audio", "input_audio": {"data": "?"}}), "not base64"),
        (chat({"type": "image"}), "no content"),
        (chat({"type": "image", "image": b"hello"}), "as an image"),
        (chat({"type": "image", "path": "x" * 300}), "no file"),
        (chat({"type": "audio", "audio": b"hello"}), "as sound"),
        (chat({"type": "audio", "audio": np.zeros(9)}), "sampling_rate"),
        (
            chat(
                {
                    "type": "image",
                    "image": saved(Image.fromarray(PIXELS))[0]["content"][0]["image"][:90],
                }
            ),
            "whole file",
        ),
        (
            saved(
                Image.new("L", (2, 2)),
                "GIF",
                append_images=[Image.new("L", (2, 2), 9)],
                save_all=True,
            ),
            "frames",
        ),
        (saved(Image.new("1", (6000, 5000))), "Resize"),
        (Path("missing.png"), "no file"),
        (Path("notes.txt"), "not named like"),
        (np.zeros((3, 9, 9)), "channels last"),
        (np.full((9, 9), 200.0), "from 0 to 1"),
        (np.full((9, 9), np.nan), "from 0 to 1"),
        ((np.full(99, 900.0), 8000), "from -1 to 1"),
        ((np.full(99, np.nan), 8000), "finite"),
        ((np.zeros(0), 8000), "samples in up to"),
        ((np.zeros(99), 16), "sampling_rate"),
    ],
)
def test_refusals_name_the_cause(prompt, message):
    with pytest.raises(ap.InputError, match=message):
        Conversation.of(prompt)


def test_a_long_sound_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "MOST_SAMPLES", 1000)
    with pytest.raises(ap.InputError, match="1,000 samples"):
        Conversation.of((tone(8000), 8000))
