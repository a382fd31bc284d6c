"""A small language model and an image classifier, on the CPU in single precision."""

import json
from functools import cache

import numpy as np

import apportion as ap
from benchmarks.jobs.base import COMPARED_ROWS, Job, kept, scratch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FACTS = [
    "The mill at Arden stands beside a slow river in the eastern valley. ",
    "Its wheel was repaired in 1902 by a carpenter called Jonas Reed. ",
    "Farmers bring their barley and oats there at the end of summer. ",
    "The village school keeps a collection of four hundred fossils. ",
    "Each spring there is a market with cheese and woollen cloth. ",
    "The stone bridge fell in 1938 and was never rebuilt. ",
    "Mornings are cold and often foggy down by the water. ",
    "A bus runs three times a day to the county town. ",
]
QUESTION, ANSWER = "Who repaired the wheel?", "Jonas Reed repaired it in 1902."
SYSTEMS = {
    "short system prompt": "You answer questions about villages.",
    "long system prompt": " ".join(
        f"Rule {i}: use only the notes below and be concise." for i in range(1, 45)
    ),
}


def conversation(system, facts):
    return [
        {"role": "system", "content": system},
        {"role": "user", "content": "".join(facts) + QUESTION},
    ]


def render(tokenizer, system, facts):
    messages = conversation(system, facts)
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


@cache
def pretrained(kind, name):
    import transformers

    return getattr(transformers, kind).from_pretrained(name, dtype="float32")


@cache
def local_model(name, **image_options):
    return ap.LocalModel(name, device="cpu", image_options=image_options or None)


class Sentences(Job):
    """A fixed answer's log-probability, divided among the user's nine sentences."""

    def __init__(self, budget, system="short system prompt"):
        self.count, self.system = budget, SYSTEMS[system]
        self.messages = conversation(self.system, FACTS)

    def read(self):
        self.model = pretrained("AutoModelForCausalLM", MODEL)
        self.tokenizer = pretrained("AutoTokenizer", MODEL)

    def load(self):
        local_model(MODEL)
        return super().load()

    def run(self):
        method = {"response": ANSWER, "roles": "user", "budget": self.count}
        return ap.explain_prompt(local_model(MODEL), self.messages, **method).values[None]

    def command(self):
        (file := scratch(".json")).write_text(json.dumps(self.messages))
        words = ["--response", ANSWER, "--role", "user", "--budget", self.count, "--device", "cpu"]
        return ["prompt", MODEL, "--file", file, *words, "--out", scratch(self.suffix)]


class Words(Job):
    """The greedy answer is written first, and then divided among twelve words."""

    text = "Jonas Reed repaired the old mill wheel in 1902. Who repaired it?"
    new_tokens = 15

    def __init__(self, budget):
        self.count = budget

    def load(self):
        local_model(MODEL)
        return self

    def run(self):
        method = {"players": "words", "max_new_tokens": self.new_tokens, "budget": self.count}
        return ap.explain_prompt(local_model(MODEL), self.text, **method).values[None]


def reviews(count):
    """Made-up reviews of two clauses, with 12 to 19 tokens each."""
    parts = (
        ["The plot is", "The acting was", "I found the ending", "Its script feels", "The cast is"],
        ["", "not", "really", "never", "a little too"],
        ["dull", "moving", "clever", "awful", "predictable", "funny", "slow", "beautiful"],
        [", but", ", and", ", although", "and yet"],
        ["the music is", "the last hour was", "most of the jokes are", "the director seems"],
        ["", "hardly", "always", "surprisingly"],
        ["wonderful", "tired", "honest", "a mess", "worth the ticket", "easy to forget"],
    )
    rng = np.random.default_rng(0)
    texts = (" ".join(filter(None, map(rng.choice, parts))) for _ in range(count))
    return [text.replace(" ,", ",") + "." for text in texts]


def padded(rows):
    """Each review's values, then zeros."""
    return np.array([np.pad(row, (0, 32 - len(row))) for row in rows])


class Reviews(Job):
    """shap's default game for a pipeline: a class's probability, with absent tokens masked.

    A tolerance is first tested at 64 coalitions, which is well past shap's error. So the budget is
    fixed, at about the least that matches that error.
    """

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

    def __init__(self, count):
        self.count, self.texts = count, reviews(count)

    def read(self):
        import transformers

        # shap hands over ten texts at a time, and takes twice as long if they are not batched.
        options = {"top_k": None, "batch_size": 10, "device": "cpu"}
        self.pipeline = transformers.pipeline("text-classification", self.name, **options)

    def truth(self):
        def write(path):
            first = Reviews(COMPARED_ROWS).load()
            np.save(path, first.run(budget=600, seed=1))

        return np.load(kept("reviews-truth.npy", write))

    def run(self, budget=40, **method):
        game = {"players": "tokens", "absence": "mask", "value": "probability"}
        results = ap.explain_prompts(
            self.pipeline, self.texts, response="POSITIVE", **game, budget=budget, **method
        )
        return padded(results.values)


class Picture(Job):
    """The top class's log-probability, divided among cells that are absent as the mean colour."""

    name, side, cells = "microsoft/resnet-50", 96, 3

    def __init__(self, budget):
        self.count = budget

    def file(self):
        def write(path):
            from PIL import Image
            from skimage import data

            Image.fromarray(data.chelsea()).resize((self.side, self.side)).save(path)

        return kept(f"cat-{self.side}.png", write)

    def read(self):
        self.model = pretrained("AutoModelForImageClassification", self.name)
        self.processor = pretrained("AutoImageProcessor", self.name)

    def load(self):
        self.local = local_model(self.name, do_resize=False)
        return super().load()

    def run(self):
        from apportion.prompts import Grid

        method = {"players": Grid(self.cells), "absence": "mean", "budget": self.count}
        return ap.explain_prompt(self.local, self.file(), **method).values[None]

    def command(self):
        words = ["--players", f"grid({self.cells})", "--absence", "mean", "--budget", self.count]
        words += ["--image-options", '{"do_resize": false}', "--device", "cpu"]
        return ["prompt", self.name, "--attach", self.file(), *words, "--out", scratch(self.suffix)]
