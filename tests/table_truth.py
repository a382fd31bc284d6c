"""Small tables, and their games played by brute force through a model's own output."""

import numpy as np
import pandas as pd
from brute_force import coalitions


def numeric_table(rows=300, width=5, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, width)), columns=[f"x{i}" for i in range(width)])
    y = X.x0 + 2 * X.x1 * X.x2 * (X.x3 > 0) + X.sum(axis=1) / 3 + 0.2 * rng.normal(size=rows)
    return X, y.to_numpy()


def mixed_table(rows=400, dtype="category", levels=7, seed=0):
    """Three numbers (one whole, one with gaps) and two columns of text."""
    X, y = numeric_table(rows, 4, seed)
    rng = np.random.default_rng(seed + 1)
    shop, plan = rng.integers(levels, size=rows), rng.integers(2, size=rows)
    y = y + 2 * rng.normal(size=levels)[shop] * (1 + (X.x0.to_numpy() > 0)) + 2 * plan
    return pd.DataFrame(
        {
            "x0": X.x0,
            "shop": pd.Series([f"s{code:02d}" for code in shop]).astype(dtype),
            "visits": (3 * X.x1).round().astype(int),
            "x2": X.x2.mask(rng.random(rows) < 0.2),
            "plan": pd.Series(np.array(["basic", "plus"])[plan]).astype(dtype),
        }
    ), y


def payoffs(output, row, background, weights=None, owner=None):
    """v(S) (2^players, ...) of a one-row frame; `owner` gives each column's player."""
    owner = np.arange(row.shape[1]) if owner is None else np.array(owner)
    members = coalitions(owner.max() + 1)[:, owner].repeat(len(background), axis=0)
    both = pd.concat([background[row.columns], row], ignore_index=True)
    draws = np.arange(len(members)) % len(background)
    mixed = pd.DataFrame(
        {
            name: both[name]
            .iloc[np.where(members[:, j], len(background), draws)]
            .reset_index(drop=True)
            for j, name in enumerate(row.columns)
        }
    )
    scores = np.asarray(output(mixed), dtype=float)
    return np.average(scores.reshape(-1, len(background), *scores.shape[1:]), 1, weights)


def truth(estimate, output, rows, background, **options):
    """`estimate` of each row's payoffs."""
    games = (payoffs(output, rows.iloc[[i]], background, **options) for i in range(len(rows)))
    return np.array([estimate(game) for game in games])


def path_payoffs(tree, row, owner=None):
    """v(S) of a scikit-learn regression tree when absent columns follow the training cover."""
    tree, owner = tree.tree_, np.arange(len(row)) if owner is None else np.array(owner)
    members, cover = coalitions(owner.max() + 1)[:, owner], tree.weighted_n_node_samples

    def below(node):
        left, right, column = (
            tree.children_left[node],
            tree.children_right[node],
            tree.feature[node],
        )
        if left < 0:
            return np.full(len(members), tree.value[node, 0, 0])
        goes_left = np.float32(row[column]) <= tree.threshold[node]
        share = np.where(members[:, column], goes_left, cover[left] / cover[node])
        return share * below(left) + (1 - share) * below(right)

    return below(0)
