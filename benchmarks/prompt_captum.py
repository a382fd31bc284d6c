"""Time per coalition against captum, on one model, prompt and fixed answer, in float32.

python benchmarks/prompt_captum.py [--facts 8] [--samples 24]
"""

import argparse
import warnings

from captum.attr import KernelShap, LLMAttribution, TextTemplateInput
from prompt_cases import (
    ANSWER,
    FACTS,
    MODEL,
    SYSTEMS,
    conversation,
    plain_logprobs,
    render,
    timed,
)

import apportion as ap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, default=8, choices=range(1, 9), help="players")
    parser.add_argument("--samples", type=int, default=24, help="coalitions that captum evaluates")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="captum")
    facts, local = FACTS[: options.facts], ap.LocalModel(MODEL, device="cpu")
    model, tokenizer = local.model, local.tokenizer
    for name, system in SYSTEMS.items():
        full = plain_logprobs(model, tokenizer, [render(tokenizer, system, facts)], 1)[0]
        template = TextTemplateInput(render(tokenizer, system, ["{}" * len(facts)]), values=facts)
        # One pass for the whole answer: captum's default of one per token is slower.
        theirs, _ = timed(
            LLMAttribution(KernelShap(model), tokenizer).attribute,
            template,
            target=ANSWER,
            n_samples=options.samples,
            forward_in_tokens=False,
        )
        prompt = conversation(system, facts)
        ours, result = timed(
            ap.explain_prompt, local, prompt, response=ANSWER, players=facts, budget="all"
        )
        theirs, ours = theirs / options.samples, ours / 2 ** len(facts)
        print(
            f"{name}: captum {theirs:.3f} s and apportion {ours:.3f} s a coalition, "
            f"{theirs / ours:.1f}x; {abs(result.prediction - full):.0e} from a plain pass"
        )


if __name__ == "__main__":
    main()
