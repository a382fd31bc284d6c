"""Games over arrays, played by brute force through a model's own call."""

import numpy as np
from brute_force import coalitions, semivalue


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def array_payoffs(call, rows, background, owners):
    """v(S) (rows, 2^players, outputs). Each argument is a list with an item for each input."""
    members = coalitions(1 + max(np.max(owner) for owner in owners))
    count, draws, games = len(members), len(background[0]), []
    for i in range(len(rows[0])):
        mixed = []
        for ours, theirs, owner in zip(rows, background, owners, strict=True):
            present = members[:, np.broadcast_to(owner, ours.shape[1:])]
            mixed.append(np.where(present[:, None], ours[i], theirs).reshape(-1, *ours.shape[1:]))
        games.append(np.asarray(call(*mixed), dtype=float).reshape(count, draws, -1).mean(1))
    return np.array(games)


def assert_enumerated(result, call, rows, background, owners, estimate=semivalue, atol=2e-6):
    games = array_payoffs(call, rows, background, owners)
    expected = [np.stack([estimate(output) for output in game.T], axis=-1) for game in games]
    assert result.exact and np.abs(expected).max() > 20 * atol
    np.testing.assert_allclose(result.as_cube(result.values), expected, atol=atol)
    np.testing.assert_allclose(result.base_value.reshape(len(games), -1), games[:, 0], atol=atol)
