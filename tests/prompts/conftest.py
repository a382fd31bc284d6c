"""Real models, loaded once, and answers from plain passes that share no code with the library."""

from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import apportion as ap  # noqa: E402


@pytest.fixture(scope="session")
def chat():
    return ap.LocalModel("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")


@pytest.fixture(scope="session")
def gpt2():
    return ap.LocalModel("distilbert/distilgpt2", device="cpu")


@pytest.fixture(scope="session")
def t5():
    return ap.LocalModel("google/flan-t5-small", device="cpu")


@pytest.fixture(scope="session")
def sentiment():
    return ap.LocalModel("distilbert/distilbert-base-uncased-finetuned-sst-2-english", device="cpu")


@pytest.fixture(scope="session")
def tiny():
    """Makes a small random model that reads bytes. Its tokenizer has no pad token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    def make(family="llama", adds_bos=False, head="CausalLM", local=None, **settings):
        alphabet = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        core = Tokenizer(models.BPE({token: i for i, token in enumerate(alphabet)}, []))
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = decoders.ByteLevel()
        if adds_bos:
            core.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, bos_token="<s>", eos_token="</s>"
        )
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
        sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
        tokens = {"vocab_size": 258, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
        config = transformers.AutoConfig.for_model(family, **sizes | tokens | settings)
        torch.manual_seed(0)
        model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
        return ap.LocalModel(model, tokenizer, **local or {})

    return make


@pytest.fixture(scope="session")
def plain():
    def ids(local, prompt):
        if isinstance(prompt, str):
            return local.tokenizer.encode(prompt) or [local.tokenizer.bos_token_id]
        return local.tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]

    @torch.inference_mode()
    def distributions(local, prompt_ids, target, **inputs):
        if local.model.config.is_encoder_decoder:
            output = local.model(
                torch.tensor([prompt_ids]), labels=torch.tensor([target]), **inputs
            )
            return output.logits[0].log_softmax(-1)
        logits = local.model(torch.tensor([prompt_ids + target]), use_cache=False, **inputs).logits
        return logits[0, -len(target) - 1 : -1].log_softmax(-1)

    def token_scores(local, prompt, response, **inputs):
        target = local.tokenizer.encode(response, add_special_tokens=False)
        table = distributions(local, ids(local, prompt), target, **inputs)
        return table[range(len(target)), target].double().numpy()

    def logprob(local, prompt, response, **inputs):
        return token_scores(local, prompt, response, **inputs).sum()

    def greedy(local, prompt_ids, limit):
        written = []
        for _ in range(limit):
            token = int(distributions(local, prompt_ids, [*written, 0])[-1].argmax())
            if token == local.tokenizer.eos_token_id:
                break
            written.append(token)
        return written

    def spans(pieces, message=0):
        ends = np.cumsum([0, *map(len, pieces)]).tolist()
        return [(message, ends[i], ends[i + 1]) for i in range(len(pieces))]

    def subsets(pieces):
        """The pieces of every coalition, in the order of `brute_force.coalitions`."""
        return [[p for i, p in enumerate(pieces) if s >> i & 1] for s in range(1 << len(pieces))]

    return SimpleNamespace(**locals())


@pytest.fixture
def shown():
    """What a function is shown of a prompt, by coalition: {"101": prompt, ...}."""

    def run(prompt, **options):
        seen = []

        def number(prompts):
            seen.extend(prompts)
            return [seen.index(prompt) for prompt in prompts]

        result = ap.explain_prompt(number, prompt, budget="all", **options)
        return {
            "".join(str(int(member)) for member in record["coalition"]): seen[int(record["payoff"])]
            for record in result.records
        }

    return run
