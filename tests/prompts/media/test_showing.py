"""The overlay, the waveform, the HTML and the command."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from typer import Typer
from typer.testing import CliRunner

import apportion as ap
from apportion.cli.prompt import prompt
from apportion.prompts import Baseline, Grid, Stretches

GREY = np.full((40, 80, 3), 200, np.uint8)
PARTS = [
    {"type": "text", "text": "Look"},
    {"type": "audio", "audio": np.full(16000, 0.5), "sampling_rate": 8000},
    {"type": "image", "image": GREY},
    {"type": "image", "image": GREY},
]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    def score(chats):
        return [
            image["image"][0, 0, 0] / 100 - image["image"][0, -1, 0] / 200 + sound["audio"][-1]
            for _, sound, _, image in (chat[0]["content"] for chat in chats)
        ]

    words = Stretches({"$one$": (0, 1), "two": (1, 2)})
    players = {"text": "words", "image": Grid(1, 2), "audio": words}
    path, chat = tmp_path_factory.mktemp("media") / "a", [{"role": "user", "content": PARTS}]
    ap.explain_prompt(score, chat, players=players, absence=Baseline((0, 0, 0)), archive=path)
    return ap.load(path)


def drawn(plot, **options):
    ax = plot(ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return ax, {text.get_text(): text.get_position() for text in ax.texts}


def test_the_overlay_puts_each_value_on_its_region(result):
    ax, texts = drawn(result.plot.overlay, medium=2)
    assert texts["+2.00"][0] < 40 < texts["-1.00"][0]
    (red, _, blue), (other_red, _, other_blue) = ax.images[0].get_array()[20, [10, 70]]
    assert red > blue and other_red < other_blue
    assert any("absence: delete + baseline + silence" in text for text in texts)
    with pytest.raises(ap.InputError, match=r"one of \[1, 2\]"):
        result.plot.overlay()


def test_the_waveform_puts_each_value_under_its_word(result):
    _, texts = drawn(result.plot.waveform)
    assert texts["$one$\n0.00"][0] == 0.5
    assert texts["two\n+0.50"][0] == 1.5


def test_text_plots_and_html_show_the_media(result):
    ax, _ = drawn(result.plot.conversation)
    assert "[image 1] 0 [image 2] +1" in " ".join(text.get_text() for text in ax.texts)
    page = result.to_html()
    assert page.count('<img src="data:image/png') == 3
    assert page.count("Look") == 2  # in the conversation and in the table


def test_a_plot_needs_its_modality():
    text = ap.explain_prompt(lambda prompts: list(map(len, prompts)), "a b", players="words")
    with pytest.raises(ap.InputError, match="no audio players"):
        text.plot.waveform()


def test_the_command_takes_an_image_and_parameters(planted, tmp_path):
    planted("coffee", 0, 1, rows=1).save(path := tmp_path / "cup.jpg")
    app = Typer()
    app.command()(prompt)
    line = ["microsoft/resnet-50", "--attach", str(path), "--players", "grid(1, 2)", "--json"]
    line += ["--absence", "blur(0.2)", "--image-options", '{"crop_pct": 1.0}']
    data = json.loads(CliRunner().invoke(app, line, catch_exceptions=False).stdout)
    assert max(data["values"], key=lambda row: row["value"])["left"] == 160
    assert data["manifest"]["absence_parameters"] == {"sigma": 0.2}
    assert data["manifest"]["details"]["processing"]["crop_pct"] == 1
