"""shapiq's solvers of plain games."""

from itertools import combinations

import numpy as np

from benchmarks.timing.case import Peer, peer


def as_row(result, players, order=1):
    terms = (term for size in range(order) for term in combinations(range(players), size + 1))
    return np.array([[result[term] for term in terms]])


def approximator(kind, **options):
    def prepare(job):
        import shapiq

        solver = getattr(shapiq.approximator, kind)(job.players, random_state=0, **options)
        order = options.get("max_order", 1)

        def play(coalitions):  # some approximators pass a single coalition as a vector
            return job.game.play(np.atleast_2d(coalitions))

        return lambda calls: as_row(solver.approximate(calls, play), job.players, order)

    return Peer(f"shapiq {kind}", "shapiq", prepare)


@peer("shapiq", "shapiq")
def exact(job):
    from shapiq import ExactComputer

    return lambda _: as_row(ExactComputer(job.game.play, job.players)("SV"), job.players)
