"""Planted words on Whisper. The speech is put together word by word, so its times are known."""

from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest
import torch
import transformers
from scipy.signal import resample_poly

import apportion as ap
from apportion.prompts import Contrast, LogProb, SpokenWords, Windows
from apportion.prompts.local.alignment import monotone_starts
from apportion.prompts.media.medium import Medium

TEXT = "open yellow window"


def test_each_spoken_word_gets_its_own_part_of_the_transcript(whisper, spoken):
    sound, times = spoken(TEXT)
    result = ap.explain_prompt(whisper, sound, players="words")
    assert [word.strip(".,").lower() for word in result.players] == TEXT.split()
    for cut, (earlier, later) in zip(result.to_frame()["end_s"], pairwise(times), strict=False):
        assert earlier[1] - 0.05 < cut < later[0] + 0.05
    for place, word in enumerate(result.players):
        assert result.for_span(word.strip(".,")).values.argmax() == place


@pytest.mark.parametrize(("absence", "second"), [("noise", 0), ("cut", 1)])
def test_the_window_with_the_word_gets_the_top_value(whisper, spoken, absence, second):
    (word, rate), _ = spoken("yellow")
    samples = np.zeros(2 * rate, np.float32)
    samples[second * rate :][: len(word)] = word
    stereo = np.outer(resample_poly(samples, 2, 1), [1, 0.5]), 2 * rate
    options = {"response": "Yellow", "players": Windows(1), "absence": absence}
    values = ap.explain_prompt(whisper, stereo, **options).values
    assert values[second] > 3 * max(values[1 - second], 0)


def test_scores_and_transcripts_are_whispers_own(whisper, spoken):
    (samples, rate), _ = spoken(TEXT)
    sound = resample_poly(samples, 16000, rate), 16000
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    features = processor(sound[0], sampling_rate=16000, return_tensors="pt").input_features
    opening = ["<|startoftranscript|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]

    @torch.inference_mode()
    def plain(text):
        ids = processor.tokenizer.encode(text, add_special_tokens=False)
        read = torch.tensor([processor.tokenizer.convert_tokens_to_ids(opening) + ids])
        table = whisper.model(features, decoder_input_ids=read).logits[0, 3:].log_softmax(-1)
        return float(table[range(len(ids)), ids].sum())

    german = ap.LocalModel(whisper.model, processor, language="de")
    result = ap.explain_prompt(german, sound, response=TEXT, players="sounds", value=Contrast("no"))
    assert result.prediction == pytest.approx(plain(f" {TEXT}") - plain(" no"), abs=1e-3)
    assert "".join(result.reanalyze(value=LogProb(per_token=True)).outputs) == TEXT
    written = ap.explain_prompt(whisper, sound, players="sounds", value="tfidf", max_new_tokens=12)
    assert written.response == processor.decode(
        whisper.model.generate(features)[0], skip_special_tokens=True
    )
    assert written.values == pytest.approx([1])


def test_a_stored_language_and_task_are_those_of_the_model(whisper, spoken, monkeypatch):
    (samples, rate), _ = spoken("yellow")
    sound, model = (resample_poly(samples, 16000, rate), 16000), whisper.model
    monkeypatch.setattr(model.generation_config, "language", "german", raising=False)
    monkeypatch.setattr(model.generation_config, "task", "translate", raising=False)
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    features = processor(sound[0], sampling_rate=16000, return_tensors="pt").input_features
    [own] = model.generate(features, max_new_tokens=1, return_dict_in_generate=True).sequences
    result = ap.explain_prompt(
        ap.LocalModel(model, processor), sound, players="sounds", max_new_tokens=1
    )
    with torch.no_grad():
        table = model(features, decoder_input_ids=own[None, :4]).logits[0, -1].log_softmax(-1)
    assert "<|de|><|translate|>" in processor.decode(own)
    assert result.prediction == pytest.approx(float(table[own[4]]), abs=1e-3)


def test_words_are_found_past_thirty_seconds_for_any_model(whisper, spoken):
    (words, rate), times = spoken(TEXT)
    long = np.r_[np.zeros(28 * rate, np.float32), words, np.zeros(rate, np.float32)]
    layout, names = SpokenWords(whisper).divide(Medium.of(long, rate), None)
    middles = [round((28 + (start + end) / 2) * rate) for start, end in times]
    assert [names[player].strip(".,").lower() for player in layout[middles]] == TEXT.split()
    with pytest.raises(ap.InputError, match="hears 30 at a time"):
        ap.explain_prompt(whisper, (long, rate), players="sounds")
    with pytest.raises(ap.ApportionError, match="No word was heard"):
        ap.explain_prompt(whisper, (np.zeros(rate), rate), players="spoken-words")


def test_time_warping_finds_the_best_of_all_divisions():
    def total(scores, starts):
        return sum(
            row[a:b].sum() for row, (a, b) in zip(scores, pairwise([*starts, 9]), strict=True)
        )

    for scores in np.random.default_rng(0).normal(size=(20, 4, 9)):
        best = max(
            total(scores, [0, *cuts]) for cuts in combinations_with_replacement(range(10), 3)
        )
        assert total(scores, monotone_starts(scores)) == pytest.approx(best)
