"""Citations, against brute force through the model's own call."""

import re
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from brute_force import semivalue
from matplotlib.figure import Figure
from prompts.served.mock_server import Server

import apportion as ap
from apportion.prompts import LogProb, Sentences

SOURCES = {"pets": "Ann has a cat. Bo has a dog.", "town": "  Velm lies by the sea.\n"}
FACTS = "Bo has a dog.", "Velm lies by the sea."


def reader(prompts):
    return [" ".join([*(f for f in FACTS if f in str(p)), "Goodbye now."]) for p in prompts]


def test_each_sentence_gets_the_values_of_its_own_tokens(tiny, plain, tmp_path):
    local, answer, pieces = tiny(), "No. It is Bo.", ["Ann is.", "Bo is.", "Ann is."]
    result = ap.cite(local, pieces, "Who?", response=answer, archive=tmp_path / "run")
    # A paragraph break is kept where the first sentences are absent.
    prompts = [
        "\n\n" * (not s & 1) + "\n\n".join([*kept, "Who?"])
        for s, kept in enumerate(plain.subsets(pieces))
    ]
    scores = np.array([plain.token_scores(local, prompt, answer) for prompt in prompts])
    truth = [semivalue(scores[:, tokens].sum(1)) for tokens in (slice(3), slice(4, None))]
    assert result.outputs == ("No.", "It is Bo.")
    assert result.values == pytest.approx(np.transpose(truth), abs=1e-3)

    loaded = ap.load(tmp_path / "run")
    frame = loaded.citations()
    assert frame.equals(result.citations()) and len(frame) == 6
    for line in frame.itertuples():
        assert line.value == pytest.approx(truth[line.sentence][line.source], abs=1e-3)
    name = loaded.for_span("Bo")
    assert name.values == pytest.approx(semivalue(scores[:, 10:12].sum(1)), abs=1e-3)
    assert name.citations(top=1)["answer"].tolist() == ["Bo"]
    assert loaded.by_token().values.shape == (3, len(answer))
    assert type(loaded.reanalyze(estimand="banzhaf", value=LogProb(mean=True))) is ap.CitedAnswer
    assert len(loaded.reanalyze(estimand="shapley-interactions").citations()) == 6


def test_a_model_that_only_writes_is_cited_by_what_it_writes():
    result = ap.cite(reader, SOURCES, "What is known?")
    cited = result.citations().query("cited")
    assert cited[["answer", "source", "text"]].values.tolist() == [
        [FACTS[0], "pets", FACTS[0]], [FACTS[1], "town", FACTS[1]]
    ]  # fmt: skip
    assert [SOURCES[c.source][c.start : c.end] for c in cited.itertuples()] == list(FACTS)
    assert cited["value"].tolist() == pytest.approx([1, 1])
    assert result.unsupported == ("Goodbye now.",)
    assert "Goodbye now.\n  UNSUPPORTED" in str(result)
    assert result.to_frame().query("cited")["source"].tolist() == ["pets", "town"]


def test_a_little_from_every_source_is_no_support():
    def echo(prompts):
        return ["".join(filter(str.isalnum, prompt)) for prompt in prompts]

    def score(text, sentence):
        """Every source adds 0.04 to each sentence, and the first 0.5 more to one of them."""
        return 0.04 * text.count("x") + 0.5 * ("x0" in text and sentence == "A.")

    reply = {"role": "assistant", "content": "A.\nB."}
    result = ap.cite(
        echo, " ".join(f"Is x{k}." for k in range(8)), "?", response=reply, value=score
    )
    assert (result.prediction - result.base_value).tolist() == pytest.approx([0.82, 0.32])
    assert result.support.tolist() == pytest.approx([0.54, 0])
    assert result.citations().query("cited")["text"].tolist() == ["Is x0."]


def test_a_fact_in_two_chunks_is_shared():
    frame = ap.cite(reader, [FACTS[0], "", "Hm.", FACTS[0]], "What?").citations().query("cited")
    assert dict(zip(frame["source"], frame["value"], strict=True)) == pytest.approx(
        {0: 0.5, 3: 0.5}
    )


def test_a_source_that_a_game_cannot_see_is_not_called_missing(tmp_path):
    coarse = ap.cite(reader, [*FACTS, FACTS[0]], "What?", players="sources")
    coarse.refine(reader, top=1, archive=tmp_path / "run")
    finer = ap.load(tmp_path / "run")
    assert finer.texts == FACTS[1:] and finer.unsupported == ("Goodbye now.",)
    assert finer.citations()["supported"].tolist() == [True, True, False]
    assert f"{FACTS[0]}\n  Supported by a source that was not refined" in str(finer)
    alone = str(coarse.reanalyze(estimand="leave-one-out"))
    assert f"{FACTS[0]}\n  UNSUPPORTED by any one" in alone and "now.\n  UNSUPPORTED: no" in alone


def test_a_plot_takes_a_sentence_by_its_position():
    axes = ap.cite(reader, SOURCES, "What?").plot.bar(output=1, ax=Figure().subplots())
    assert axes.get_yticklabels()[0].get_text() == FACTS[1]


def test_a_retrievers_documents_are_sources():
    documents = [SimpleNamespace(page_content=FACTS[0]), {"title": "Velm", "text": FACTS[1]}]
    assert ap.cite(reader, documents, "What?").texts == FACTS


def test_sources_are_found_in_the_prompt_that_was_sent():
    chunks = pd.Series([FACTS[0], SOURCES["pets"], FACTS[0]], index=[7, 8, 9])
    chat = [("system", f"[1] {chunks[8]}\n[2] {chunks[7]}"), ("user", f"{chunks[9]} Who? Say.")]
    result = ap.cite(reader, chunks, prompt=chat, players="sources")
    assert result.spans == ((0, 37, 50), (0, 4, 32), (1, 0, 13))
    assert sorted(result.citations().query("cited")["source"]) == [7, 8, 9]
    finer = result.refine(reader, top=3).citations()
    assert finer.query("text == 'Ann has a cat.'")["source"].unique().tolist() == [8]


def test_the_answer_is_split_in_the_language_of_the_sources():
    answer = "Am 3. Mai kam er. Gut."
    result = ap.cite(reader, "Ja.", "Wann?", response=answer, players=Sentences("de"))
    assert result.reanalyze(value="tfidf").outputs == ("Am 3. Mai kam er.", "Gut.")


@pytest.mark.parametrize(("kind", "scale"), [("vllm", "logprob"), ("ollama", "tfidf")])
def test_a_server_scores_if_it_can(kind, scale):
    with Server(kind) as server:
        server.write = lambda prompt: reader([prompt])[0]
        result = ap.cite(ap.ServedModel("m", url=server.url, repeats=2), SOURCES, "What?")
        server.shutdown()
    assert (result.manifest.scale, result.outputs) == (scale, (*FACTS, "Goodbye now."))


def test_the_page_lights_each_sentences_sources_and_keeps_text_as_text():
    odd = '</style><script>alert("x")</script> {{ 1 }}'
    sources = SOURCES | {odd: odd}
    page = ap.cite(reader, sources, "What?", response=" ".join([*FACTS, odd])).to_html(page=True)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(page)
    assert "script" not in tags and "".join(texts).count(odd) == 3
    assert re.findall(r'style="--c(\d): [^>]*>([^<]*)', page) == [("0", FACTS[0]), ("1", FACTS[1])]


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([], {}, "no text"),
        (3, {}, "list or a dict"),
        ({"a": None}, {}, "source 'a' is None"),
        (["a"], {"question": " "}, "question must be a text"),
        (["a"], {"prompt": "a"}, "either a question"),
        (["a"], {"question": None, "prompt": "b"}, r"0 time\(s\)"),
        (["a"], {"question": None, "prompt": "a a"}, r"2 time\(s\)"),
        (["a"], {"players": ["a"]}, "unit's name"),
        (["a"], {"value": "divergence"}, "no number for each sentence"),
        (["a"], {"response": " "}, "no sentence"),
        (["a"], {"model": lambda prompts: [1] * len(prompts)}, "writes text"),
    ],
)
def test_refusals_name_the_cause(sources, options, message):
    with pytest.raises(ap.InputError, match=message):
        ap.cite(**{"model": reader, "sources": sources, "question": "Who?"} | options)
