"""Sampled pairwise Shapley interaction indices against shapiq's, at equal calls.

python -m benchmarks.studies.sampled_interactions [seeds]      (needs shapiq and xgboost)
"""

import sys
from itertools import combinations

from shapiq import approximator as peers

import apportion as ap
from benchmarks.studies.games import all_games, measure, peer_error, print_cells

BUDGETS = (256, 1024)
PEERS = {
    "ProxySHAP": lambda n, seed: peers.ProxySHAP(n, index="SII", random_state=seed),
    "KernelSHAPIQ": lambda n, seed: peers.KernelSHAPIQ(
        n, index="SII", pairing_trick=True, random_state=seed
    ),
}


def compare(game, budget, seeds):
    estimand, pairs = ap.ShapleyInteractions(), slice(game.n, None)
    truth, terms = game.exact(estimand)[pairs], list(combinations(range(game.n), 2))
    errors = {
        name: peer_error(make, game, truth, terms, budget, seeds) for name, make in PEERS.items()
    }
    cell = {"game": game.name, "budget": budget} | measure(game, estimand, budget, seeds, pairs)
    return cell | errors | {"peer_error": min(errors.values())}


def main(seeds=3):
    games = [game for game in all_games() if game.n <= 40]
    print_cells(compare(game, budget, seeds) for game in games for budget in BUDGETS)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
