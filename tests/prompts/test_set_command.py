"""`apportion prompt --prompts`, on a scikit-learn pipeline in a file."""

import json

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from apportion.cli.app import run
from apportion.cli.options import ReadingArguments
from apportion.cli.reading.prompts import read_prompts

TEXTS = ['Dull, "dull" plot', "=good cast;\nno plot", "good café"]
TABLE = pd.DataFrame({"id": ["007", "b", "c"], "review": TEXTS, "label": ["bad", "good", "good"]})
MODEL = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, TABLE["label"])
WRITERS = {
    "a.csv": lambda path: TABLE.to_csv(path, index=False),
    "b.csv": lambda path: TABLE.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "c.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "d.json": lambda path: TABLE.to_json(path, orient="records"),
    "e.parquet": TABLE.to_parquet,
    "f.xlsx": lambda path: TABLE.replace("=good", "good", regex=True).to_excel(path, index=False),
}


def shown(prompts):
    return [len(json.dumps(prompt)) for prompt in prompts]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    skops.io.dump(MODEL, "model.skops")

    def invoke(line, code=0, model="model.skops"):
        assert run([*(["prompt", model] if line.startswith("--") else []), *line.split()]) == code
        return capsys.readouterr()[bool(code)]

    return invoke


@pytest.mark.parametrize("name", WRITERS)
def test_each_kind_of_file_gives_the_words_weights(command, name):
    WRITERS[name](name)
    columns = "--column Review --response-column label --index id"
    data = json.loads(command(f"--prompts {name} {columns} --players words --json"))
    weights = dict(zip(MODEL[0].get_feature_names_out(), MODEL[1].coef_[0], strict=True))
    means = {line["player"]: line["mean"] for line in data["importance"]}
    assert means["dull"] == pytest.approx(-2 * weights["dull"])
    assert means["café"] == pytest.approx(weights["café"])
    assert [line["prompt"] for line in data["values"]] == ["007"] * 3 + ["b"] * 4 + ["c"] * 2


def test_outputs_and_the_archive(command, tmp_path):
    TABLE["review"].to_csv("one.csv", header=["text"], index=False)
    files = "--out values.csv --importance words.xlsx --plot words.svg --archive set.sqlite"
    printed = command(f"--prompts one.csv --players words --response good {files}")
    assert "3 prompts" in printed and command("show set.sqlite --out page.html") == printed
    values = pd.read_csv("values.csv")
    assert "'=good" in set(values["player"])
    sums = values.groupby("prompt")["value"].sum() + MODEL[1].intercept_
    np.testing.assert_allclose(sums, MODEL.decision_function(TEXTS))
    assert pd.read_excel("words.xlsx")["player"][0] == "dull"
    assert "probability" in command("reanalyze set.sqlite --value probability")
    assert "would replace" in command("--prompts one.csv --importance one.csv", 2)


def test_a_system_prompt_messages_and_pairs(command, tmp_path):
    def players(lines, options=""):
        (tmp_path / "set.jsonl").write_text("\n\n".join(map(json.dumps, lines)))
        line = f"--prompts set.jsonl --json {options}"
        data = json.loads(command(line, model=f"{__name__}:shown"))
        return {line["player"]: line["prompts"] for line in data["importance"]}

    (tmp_path / "system.txt").write_text("be kind\nbe short\n")
    rules = players(["Hi", "Bye"], "--system system.txt --role system --players lines")
    assert rules == {"be kind": 2, "be short": 2}
    assert players([{"id": 1, "messages": [{"role": "user", "content": "Hi"}]}]) == {"Hi": 1}
    assert players([{"q": "Who", "d": "Bo"}], "--column q --column d --role text_pair") == {"Bo": 1}


@pytest.mark.parametrize(
    "content",
    [
        'Text\n"Dull, so dull"\ngood; not dull\n',
        'Text\nDull, so dull\n"good; not dull"\n',
        'id, text\n1,"Dull, so dull"\n2, good; not dull\n',
    ],
)
def test_a_texts_own_punctuation_separates_nothing(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    prompts, _ = read_prompts(tmp_path / "a.csv", (), None, ReadingArguments())
    assert prompts.tolist() == ["Dull, so dull", "good; not dull"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": "b"\n', "line 2 is not valid JSON"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}\n', "line 2 has no 'text'"),
        ("a.jsonl", b"\n", "holds no prompts"),
        ("a.csv", b"id,text\n1,good\n2,\n", "line 3 has nothing under 'text'"),
        ("a.csv", b"id,text\n1,good\n2,caf\xe9\n", "--encoding"),
        ("a.csv", b"no header\ngood\n", "--column"),
        ("a.csv", b"id,body\n1,good\n", "--column"),
        ("a.csv", b"id,text\n1,good\n2,good, not dull\n3,bad\n", "line 3 has 3 cells"),
    ],
)
def test_a_fault_is_named_by_its_line(command, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    assert message in command(f"--prompts {name}", 2)
