"""Games over media with functions as models, so that the right values are known."""

import numpy as np
import pytest
from PIL import Image

import apportion as ap
from apportion.prompts import (
    Baseline,
    Blur,
    Grid,
    Masks,
    Noise,
    Placeholder,
    SpokenWords,
    Stretches,
    Superpixels,
    Windows,
)
from apportion.prompts.terminal import coloured

PIXELS = np.random.default_rng(0).integers(1, 256, (12, 18, 3), dtype=np.uint8)
RATE = 8000
SOUND = np.random.default_rng(1).uniform(0.1, 0.5, RATE).astype(np.float32), RATE
BLACK = Baseline((0, 0, 0))
IMAGE = {"type": "image", "image": PIXELS}
AUDIO = {"type": "audio", "audio": SOUND[0], "sampling_rate": RATE}
MIXED = [
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "a red"},
            IMAGE,
            {"type": "text", "text": "kite"},
            AUDIO,
        ],
    }
]
MIXED_GAME = {
    "players": {"text": "words", "image": Grid(1, 2), "audio": Windows(count=2)},
    "absence": {"text": Placeholder("_"), "image": BLACK},
}


def total(images):
    return [np.asarray(image).sum() for image in images]


def length(prompts):
    return [len(prompt) for prompt in prompts]


def three_way(chats):
    """6 for "red", the image's left half and the sound's end together; -1 for "kite"."""
    parts = [chat[0]["content"] for chat in chats]
    return [
        6 * ("red" in a["text"] and image["image"][0, 0, 0] > 0 and sound["audio"][-1] > 0)
        - ("kite" in b["text"])
        for a, image, b, sound in parts
    ]


def variants(prompt, **options):
    """What a function is given, by coalition."""
    seen = []

    def number(prompts):
        seen.extend(prompts)
        return np.arange(len(seen) - len(prompts), len(seen))

    records = ap.explain_prompt(number, prompt, **options).records
    return {tuple(map(int, r["coalition"])): seen[int(r["payoff"])] for r in records}


def test_three_modalities_share_one_game():
    result = ap.explain_prompt(three_way, MIXED, **MIXED_GAME)
    np.testing.assert_allclose(result.values, [0, 2, -1, 2, 0, 0, 2], atol=1e-12)
    assert result.players[2:4] == ("kite", "image 1: row 1, column 1")
    assert result.manifest.absence == "placeholder + baseline + silence"
    assert result.manifest.absence_parameters == {"text": "_", "colour": [0, 0, 0]}
    shares = result.shares()
    np.testing.assert_allclose(shares["value"], [1, 2, 2])
    np.testing.assert_allclose(
        shares.loc[["text", "image", "audio"], "share"], [3 / 7, 2 / 7, 2 / 7]
    )
    assert "text 43% (net +1), image 29% (net +2), audio 29% (net +2)" in repr(result)
    frame = result.to_frame()
    assert frame.loc[4, ["left", "top", "right", "bottom"]].tolist() == [9, 0, 18, 12]
    assert frame.loc[6, ["modality", "start_s", "end_s"]].tolist() == ["audio", 0.5, 1]
    assert "a redkite\n[image 1]" in coloured(result).plain


def test_grid_cells_get_their_own_pixels():
    result = ap.explain_prompt(total, PIXELS, players=Grid(2, 3), absence=BLACK)
    np.testing.assert_allclose(result.values, PIXELS.reshape(2, 6, 3, 6, 3).sum((1, 3, 4)).ravel())


@pytest.mark.parametrize("absence", ["blur", "mean", Baseline(255 - PIXELS)])
def test_only_absent_pixels_change(absence):
    seen = variants(PIXELS, players=Grid(1, 2), absence=absence)
    np.testing.assert_array_equal(seen[1, 1], PIXELS)
    np.testing.assert_array_equal(seen[1, 0], np.hstack([PIXELS[:, :9], seen[0, 0][:, 9:]]))
    if absence == "blur":
        assert seen[0, 0].std() < PIXELS.std() / 4
    else:
        fill = PIXELS.mean((0, 1)) if absence == "mean" else 255 - PIXELS
        assert np.abs(seen[0, 0] - fill).max() <= 0.5


def test_superpixels_follow_an_edge_in_a_large_image():
    pytest.importorskip("skimage")
    disc = np.hypot(*(np.indices((700, 900)) - 300)) < 170
    image = np.where(disc[..., None], [255, 0, 0], [0, 0, 90])

    def redness(images):
        return [image[::4, ::4, 0].mean() for image in images]

    result = ap.explain_prompt(redness, image, players=Superpixels(9), absence=BLACK, budget=40)
    found = np.isin(result.layouts[0], np.flatnonzero(result.values > 0.1 * result.values.max()))
    assert (found & disc).sum() / (found | disc).sum() > 0.9


def test_pixels_outside_the_masks_stay():
    numbers = np.full((12, 18), -1)
    numbers[:3], numbers[6:, 4:] = 7, 2
    for masks in (numbers, {"region 2": numbers == 2, "region 7": numbers == 7}):
        result = ap.explain_prompt(total, PIXELS, players=Masks(masks), absence=BLACK)
        assert result.players == ("region 2", "region 7")
        np.testing.assert_allclose(result.values, [PIXELS[6:, 4:].sum(), PIXELS[:3].sum()])
        assert result.base_value == PIXELS[numbers < 0].sum()


def test_silence_noise_and_cutting():
    samples, players = SOUND[0], Windows(0.75)
    silent, noisy, cut = (
        {key: sound[0] for key, sound in variants(SOUND, players=players, absence=rule).items()}
        for rule in ("silence", Noise(0.5), "cut")
    )
    np.testing.assert_array_equal(silent[1, 0], np.r_[samples[:6000], np.zeros(2000)])
    np.testing.assert_array_equal(noisy[1, 0], np.r_[samples[:6000], noisy[0, 0][6000:]])
    assert noisy[0, 0].std() == pytest.approx(0.5 * np.sqrt(np.mean(samples**2)), rel=0.05)
    np.testing.assert_array_equal(cut[0, 1], samples[6000:])
    np.testing.assert_array_equal(cut[0, 0], np.zeros(800))


def test_stretches_leave_the_rest_in_place():
    players = Stretches({"b": (0.5, 1), "a": (0, 0.125)})
    result = ap.explain_prompt(
        lambda ss: [len(s) for s, _ in ss], SOUND, players=players, absence="cut"
    )
    assert (result.players, result.base_value) == (("b", "a"), 3000)
    np.testing.assert_allclose(result.values, [4000, 1000])


def test_a_function_gets_the_form_that_was_given():
    assert isinstance(variants(Image.fromarray(PIXELS), players="images")[0,], Image.Image)
    sent = ap.explain_prompt(three_way, MIXED, **MIXED_GAME).conversation.as_request()["messages"]
    seen = variants(sent, players="images+sounds")
    assert seen[1, 1] == sent
    assert [a == b for a, b in zip(seen[0, 1][0]["content"], sent[0]["content"], strict=True)] == [
        True,
        False,
        True,
        True,
    ]


def test_defaults_roles_and_several_images():
    def players(prompt, **options):
        return ap.explain_prompt(length, prompt, budget=64, estimator="permutation", **options)

    assert players(MIXED).modalities == ("text",) * 2 + ("image",) * 16 + ("audio",) * 2
    assert players(MIXED, players="words").players == ("a", "red", "kite")
    assert players(MIXED, players=["words", Grid(1)]).modalities == ("text",) * 3 + ("image",)
    chat = [{"role": role, "content": [IMAGE]} for role in ("system", "user")]
    assert players(chat, players="images", roles="user").players == ("image 2: whole image",)
    assert list(players(chat, players={"image": [None, Grid(1, 2)]}).layouts) == [1]


def test_an_archive_keeps_the_media_and_resumes(tmp_path):
    calls, path = [], tmp_path / "mixed.apportion"

    def counted(chats):
        calls.extend(chats)
        return three_way(chats)

    first = ap.explain_prompt(counted, MIXED, archive=path, budget=30, **MIXED_GAME)
    calls.clear()
    ap.explain_prompt(counted, MIXED, archive=path, budget=30, **MIXED_GAME)
    assert len(calls) <= 3
    loaded = ap.load(path)
    assert len(loaded.manifest.model_dump_json()) < 3000
    np.testing.assert_array_equal(loaded.conversation.media[0].read(), PIXELS)
    assert loaded.reanalyze(estimand="banzhaf").shares().shape == first.shares().shape
    curves = loaded.faithfulness(counted)
    assert curves.insertion.ranked[[0, 3, -1]].tolist() == [0, 6, 5]


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": PIXELS[::-1]},
        {"players": Masks([PIXELS[..., 0] > 99, PIXELS[..., 0] <= 99])},
        {"absence": Baseline(PIXELS // 3)},
    ],
)
def test_an_archive_refuses_other_pixels_masks_or_baselines(tmp_path, change):
    players = Masks([PIXELS[..., 0] > 50, PIXELS[..., 0] <= 50])
    game = {"prompt": PIXELS, "players": players, "absence": Baseline(PIXELS // 2)}
    ap.explain_prompt(total, **game, archive=tmp_path / "a")
    with pytest.raises(ap.ApportionError, match="another game"):
        ap.explain_prompt(total, **game | change, archive=tmp_path / "a")


def test_refining_the_text_keeps_the_media_whole():
    coarse = ap.explain_prompt(
        three_way, MIXED, players="sentences+images", absence={"image": BLACK}
    )
    fine = coarse.refine(three_way, top=1, players="words")
    assert (fine.players, fine.manifest.absence) == (("a", "red"), "delete")
    np.testing.assert_allclose(fine.values, [0, 6])
    assert len(fine.conversation.media) == 2


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("cat.png", {"players": "grid"}, "holds none"),
        ("a b", {"absence": "blur"}, "holds none"),
        (PIXELS, {"absence": "delete"}, "holds no players"),
        (PIXELS, {"players": "superpixel"}, "Did you mean 'superpixels'"),
        (PIXELS, {"players": "grid+images"}, "two choices"),
        (PIXELS, {"players": Grid}, "instance"),
        (PIXELS, {"players": {"image": "windows"}}, "cannot be"),
        (PIXELS, {"players": {"image": None}}, "no players"),
        (PIXELS, {"players": {"image": [Grid(), Grid()]}}, "2 choice"),
        (PIXELS, {"players": Grid(13)}, "from 1 to 12"),
        (PIXELS, {"players": Masks([np.ones((18, 12), bool)])}, "upright"),
        (PIXELS, {"players": Masks([np.ones((12, 18), bool)] * 2)}, "overlap"),
        (PIXELS, {"players": Masks([np.zeros((12, 18), bool)])}, "covers nothing"),
        (PIXELS, {"absence": Baseline(PIXELS[1:])}, "Resize"),
        (PIXELS, {"players": Masks(np.ones((18, 12), int))}, "upright"),
        (np.zeros((70, 70)), {"players": Masks(np.arange(4900).reshape(70, 70))}, "not 4900"),
        (PIXELS, {"absence": "baseline"}, "Baseline"),
        (PIXELS, {"absence": {"image": [Blur()]}}, "one rule"),
        (SOUND, {"players": Windows(0.5, 2)}, "Drop one"),
        (SOUND, {"players": Windows(-1)}, "positive"),
        (SOUND, {"players": Stretches([(0.5, 2)])}, "1.00 seconds"),
        (SOUND, {"players": SpokenWords(len)}, "cannot align"),
    ],
)
def test_refusals_name_the_cause(prompt, options, message):
    with pytest.raises(ap.InputError, match=message):
        ap.explain_prompt(length, prompt, **options)
