"""Time to equal error against mllm-shap 0.8, end to end, with the words of a prompt as players.

python benchmarks/prompt_mllm_shap.py [--players 12 24 40] [--per-player 8] [--long-system]

Both libraries write the greedy answer and explain its summed log-probability, deleting absent
words, in float32 with the model already loaded. mllm-shap runs `tf_logprob` with `leverage` and
`proxy`. apportion's budget then grows until its error is as low as each of theirs. The truth is
exact where `--reference` covers all coalitions; otherwise it is a regression on that many, which
shares neither its sample nor its model with the estimates. Needs Python 3.12 and mllm-shap[proxy].
"""

import argparse

import numpy as np
from mllm_shap import ConversationSnapshot, ExplainConfig, ExplainRunner, Message, Role, Turn
from mllm_shap.backends.transformers.text import TransformersTextBackend
from mllm_shap.plugins.context import PluginContext
from mllm_shap.plugins.registry import PluginRegistry
from prompt_cases import MODEL, SYSTEMS, timed

import apportion as ap

# None of the answers is cut at a space, which mllm-shap would strip before scoring.
NEW_TOKENS = 15
PROMPTS = {
    12: "Jonas Reed repaired the old mill wheel in 1902. Who repaired it?",
    24: "The mill at Arden stands beside a slow river. Its wheel was repaired in 1902 by a "
    "carpenter called Jonas Reed. Who repaired it?",
    40: "The mill at Arden stands beside a slow river. Its wheel was repaired in 1902 by a "
    "carpenter called Jonas Reed. The stone bridge fell in 1938 and was never rebuilt. A bus runs "
    "daily. Who repaired the mill wheel?",
}


def their_config(estimator, budget, seed):
    return ExplainConfig.model_validate(
        {
            "backend": {"kind": "transformers", "model_id": MODEL, "options": {"dtype": "float32"}},
            "generation": {"max_new_tokens": NEW_TOKENS},
            "explanation": {
                "estimator": estimator,
                "value_fn": "tf_logprob",
                "plugin_options": {"tf_logprob": {"reduce": "sum"}, "tokens": {"roles": ["user"]}},
                "budget": {"evaluations": budget},
                "archive": {"path": ""},
                "seed": seed,
            },
        }
    )


def snapshot(prompt):
    messages = tuple(Message(role=Role(each["role"]), text=each["content"]) for each in prompt)
    return ConversationSnapshot.from_turns((Turn(messages=messages),))


def their_runs(prompt, estimator, budget, seeds):
    """(seconds, result) for each seed."""
    warm_up = snapshot([{"role": "user", "content": "Say hello"}])
    for seed in range(seeds):
        config = their_config(estimator, budget, seed)
        backend = TransformersTextBackend(PluginContext(config=config, registry=PluginRegistry()))
        with ExplainRunner(config, backend=backend) as runner:
            runner.explain_sync(warm_up)  # loads the model
            seconds, output = timed(runner.explain_sync, snapshot(prompt))
        yield seconds, output.result


def summary(runs, truth):
    """Mean seconds, and the root mean square of the relative errors."""
    errors = [np.linalg.norm(np.array(result.values) - truth.values) for _, result in runs]
    relative = np.sqrt(np.mean(np.square(errors))) / np.linalg.norm(truth.values)
    return np.mean([seconds for seconds, _ in runs]), relative


def compare(local, n, options):
    system = [{"role": "system", "content": SYSTEMS["long system prompt"]}] * options.long_system
    prompt = [*system, {"role": "user", "content": PROMPTS[n]}]

    def ours(**method):
        settings = {"players": "words", "roles": "user", "max_new_tokens": NEW_TOKENS} | method
        return ap.explain_prompt(local, prompt, **settings)

    truth = ours(budget=options.reference, estimator="regression", seed=10**6)
    noise = np.linalg.norm(truth.stderr) / np.linalg.norm(truth.values)
    print(
        f"{len(truth.players)} players; the truth has a relative error of {noise:.3f}", flush=True
    )
    ours(budget=3 * n)  # loads the default estimator
    budget, ladder = options.per_player * n, {}
    for estimator in ("leverage", "proxy"):
        runs = list(their_runs(prompt, estimator, budget, options.seeds))
        ends = runs[0][1].base_value, runs[0][1].grand_value
        if not np.allclose(ends, [truth.base_value, truth.prediction], atol=2e-3):
            raise SystemExit(f"The two libraries play different games: {ends} against\n{truth}")
        their_time, their_error = summary(runs, truth)
        print(f"  {estimator}, {budget} coalitions: {their_time:.1f} s, error {their_error:.3f}")
        for size in np.geomspace(2 * n + 2, 2 * budget, 10).astype(int).tolist():
            if size not in ladder:
                runs = [timed(ours, budget=size, seed=seed) for seed in range(options.seeds)]
                ladder[size] = summary(runs, truth)
            seconds, error = ladder[size]
            if error <= their_error:
                break
        verdict = f"{their_time / seconds:.1f}x" if error <= their_error else "error not reached"
        print(f"    apportion, {size}: {seconds:.1f} s, error {error:.3f}, {verdict}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--players", type=int, nargs="+", default=list(PROMPTS), choices=PROMPTS)
    parser.add_argument("--per-player", type=int, default=8, help="mllm-shap's coalitions")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--reference", type=int, default=4096, help="coalitions behind the truth")
    parser.add_argument("--long-system", action="store_true", help="600 fixed tokens come first")
    options = parser.parse_args()
    local = ap.LocalModel(MODEL, dtype="float32")
    for n in options.players:
        compare(local, n, options)


if __name__ == "__main__":
    main()
