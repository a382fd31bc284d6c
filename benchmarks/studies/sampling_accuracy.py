"""The default sampler against the best of several shapiq approximators, at equal calls.

python -m benchmarks.studies.sampling_accuracy [seeds]      (needs shapiq and xgboost)
"""

import sys

from shapiq import approximator as peers

import apportion as ap
from benchmarks.studies.games import all_games, measure, peer_error, print_cells

CALLS_PER_PLAYER = (4, 16, 64)
PEERS = {
    ap.Shapley(): {
        "LeverageSHAP": lambda n, seed: peers.LeverageSHAP(n, random_state=seed),
        "OddSHAP": lambda n, seed: peers.OddSHAP(n, random_state=seed),
        "RegressionMSR": lambda n, seed: peers.RegressionMSR(n, "SV", random_state=seed),
    },
    ap.Banzhaf(): {
        "KernelBanzhaf": lambda n, seed: peers.RegressionFBII(
            n, max_order=1, pairing_trick=True, random_state=seed
        ),
        "RegressionMSR": lambda n, seed: peers.RegressionMSR(n, "BV", random_state=seed),
    },
}


def compare(game, estimand, budget, seeds):
    truth, terms = game.exact(estimand), [(i,) for i in range(game.n)]
    error, peer = min(
        (peer_error(make, game, truth, terms, budget, seeds), name)
        for name, make in PEERS[estimand].items()
    )
    cell = {"game": game.name, "estimand": estimand.name, "budget": budget}
    return cell | measure(game, estimand, budget, seeds) | {"peer": peer, "peer_error": error}


def main(seeds=4):
    print_cells(
        compare(game, estimand, calls * game.n, seeds)
        for game in all_games()
        for estimand in PEERS
        for calls in CALLS_PER_PLAYER
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
