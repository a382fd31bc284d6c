"""How often +-1.96 standard errors hold the true value, with fewer than two calls per player.

python -m benchmarks.studies.few_calls_coverage [--seeds 2] [--first-seed 100] [--families ...]

Each seed draws a new game of each family. A synthetic game's values are known. A language model's
come from a long run of another seed, whose own standard errors join the interval. "Leading" players
have a quarter of the largest true value or more. The width is the norm of the standard errors over
that of the errors. The default is a prompt's, and is "right" if it reports every player with a
third of the largest value as leading, each with its true sign.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import apportion as ap
from apportion.estimators.settling import SETTLED, leaders
from benchmarks.jobs.prompts import FACTS, local_model
from benchmarks.studies import games

MODEL = "distilbert/distilgpt2"
LONG_RUN = 12  # calls per player
NAMES = "Ann Bob Carl Dora Eve Fred Gus Hal Ida Joe Kim Lee Max Ned Pam Roy Sam Tom Val Zoe"
PETS = "cats dogs fish birds horses goats ducks mice frogs bees"


def synthetic(make):
    """The game as a function of a prompt, whose words are the players' numbers."""

    def build(rng):
        game = make(rng)

        def model(prompts):
            present = [np.isin(range(game.n), list(map(int, text.split()))) for text in prompts]
            return game.play(np.array(present))

        prompt = " ".join(map(str, range(game.n)))
        return partial(ap.explain_prompt, model, prompt, players="words"), game.exact

    return build


def passages(rng, n=120):
    """Either of two passages gives one fact, two together another, and all others drift."""
    (a, b, c, d), present, absent = rng.choice(n, 4, replace=False), *np.ones((2, 3, n))
    present[0, [a, b]], absent[1, [c, d]], present[2] = 0, 0, rng.lognormal(0, 0.03, n)
    return games.sum_of_products("passages", np.array([-6.0, 4.0, 1.0]), present, absent)


def additive(rng, n=60):
    weights = rng.normal(size=n)
    return games.sum_of_products("additive", weights, np.ones((n, n)), 1 - np.eye(n))


def pets(rng):
    names = rng.permutation(NAMES.split())
    said = list(zip(names, rng.choice(PETS.split(), len(names)), strict=True))
    lines, (name, pet) = [f"{a} has {b}. " for a, b in said], said[rng.integers(len(said))]
    prompt = f"{''.join(lines)}So {name} has"
    run = partial(ap.explain_prompt, local_model(MODEL), prompt, response=f" {pet}", players=lines)
    return run, None


def story(rng):
    words = "".join(rng.permutation(FACTS)).split()
    prompt, response = " ".join(words[:24]), " " + " ".join(words[24:27])
    run = partial(ap.explain_prompt, local_model(MODEL), prompt, response=response, players="words")
    return run, None


DENSE = additive, games.kernel_machine, games.boosting, games.unanimity, games.airport
FAMILIES = {make.__name__: synthetic(make) for make in (passages, *DENSE)}
FAMILIES |= {"pets": pets, "story": story}


def runs(family, seed, estimand):
    explain, exact = FAMILIES[family](np.random.default_rng([seed, *family.encode()]))
    explain = partial(explain, estimand=estimand, seed=seed)
    default = explain()
    n = len(default.players)
    if exact:
        truth, doubt = exact(estimand.bind(range(n))), 0.0
    else:
        long = explain(budget=LONG_RUN * n, seed=seed + 1)
        truth, doubt = long.values, long.stderr
    results = {"12": explain(budget=12)}
    results |= {f"{calls}n": explain(budget=int(calls * n)) for calls in (0.75, 1.5)}
    shares = np.abs(truth) / np.abs(truth).max()
    for budget, result in (results | {"default": default}).items():
        errors, bars = np.abs(result.values - truth), np.hypot(result.stderr, doubt) + 1e-9
        reported = leaders(result.values[:, None], result.stderr[:, None])[:, 0]
        is_right = (reported & (result.values * truth > 0))[shares >= 1 / 3].all()
        is_settled = any(note.startswith(SETTLED) for note in result.manifest.notes)
        yield {
            "family": family,
            "budget": budget,
            "calls per player": result.manifest.evaluations / n,
            "covered": np.mean(errors <= 1.96 * bars),
            "leading covered": np.mean((errors <= 1.96 * bars)[shares >= 1 / 4]),
            "width": np.linalg.norm(bars) / np.linalg.norm(errors + 1e-9),
            "stderr / values": np.linalg.norm(result.stderr) / np.linalg.norm(truth),
            "settled": is_settled,
            "settled and right": is_settled and is_right,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--banzhaf", action="store_true", help="in place of Shapley values")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    estimand = ap.Banzhaf() if options.banzhaf else ap.Shapley()
    table = pd.DataFrame(
        run for name in options.families for seed in seeds for run in runs(name, seed, estimand)
    )
    for keys in (["family", "budget"], ["budget"]):
        print(table.groupby(keys, sort=False).mean(numeric_only=True).round(2).to_string(), "\n")


if __name__ == "__main__":
    main()
