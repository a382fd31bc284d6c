"""How a protected column's groups differ: in mean score, split by player, and in approval rate.

Interventional Shapley values add up to each row's score less one base value, so the differences
between two groups' mean values add up to the gap between them.
"""

from collections.abc import Mapping
from math import comb
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import stats

from apportion.auditing.answer import LEVEL
from apportion.auditing.association import MISSING, bands_of
from apportion.auditing.study import Study
from apportion.game import Floats, Ints, Label
from apportion.tables.result import TableExplanation

MOST_GROUPS, FEWEST_ROWS = 50, 5
# A column of more distinct numbers than this is cut into quartiles.
MOST_NUMBERS, NUMBER_BANDS = 8, 4

# For each protected column, the rows of each group. The first group is the one to compare with.
Cohorts: TypeAlias = Mapping[Label, Mapping[str, Ints]]


def groups_of(study: Study, position: int) -> dict[str, Ints]:
    """The rows of each group that has enough: the largest first, and missing values last."""
    column, values = study.rows.columns[position], study.rows.matrix[:, position]
    has_levels = column.is_category or len(np.unique(values)) <= MOST_NUMBERS
    codes, labels = bands_of(column, values, MOST_GROUPS if has_levels else NUMBER_BANDS)
    counts = np.bincount(codes)
    order = np.lexsort([-counts, np.equal(labels, MISSING)])
    return {labels[k]: np.flatnonzero(codes == k) for k in order if counts[k] >= FEWEST_ROWS}


def gap_table(cohorts: Cohorts, scores: Floats) -> pd.DataFrame:
    """A line for each group against a column's first. `p_value` allows for all the lines.

    A first group in the middle would hide the gap between the ends. So the clearest pair of other
    groups gets a line too, if it is beyond noise and clearer than any of these.
    """
    tests = sum(len(groups) - 1 + (len(groups) > 2) for groups in cohorts.values())
    frames = []
    for column, groups in cohorts.items():
        pairs, count = _pairs(groups, scores), len(groups) - 1
        pairs.insert(0, "column", [column] * len(pairs))
        frames.append(pairs[:count])
        if (clearest := pairs.p_value.argmin()) >= count:
            line = pairs.iloc[[clearest]]
            line = line.assign(p_value=line.p_value * comb(count, 2))  # the data picked it
            frames += [line] * bool(line.p_value.item() * tests <= LEVEL)
    return _tested(pd.concat(frames, ignore_index=True), tests)


def _pairs(groups: Mapping[str, Ints], scores: Floats) -> pd.DataFrame:
    """A t-test for every pair of groups. Those with the first group come first."""
    labels, (base, own) = np.array(list(groups), dtype=object), np.triu_indices(len(groups), 1)
    sizes = np.array([len(rows) for rows in groups.values()])
    means, variances = np.array(
        [(scores[r].mean(), scores[r].var(ddof=1)) for r in groups.values()]
    ).T
    both, gap = np.array([base, own]), means[own] - means[base]
    # A few rows of a skewed score often lie close together, and then Welch's error is too small.
    # Student's, which pools the two variances, is not.
    pooled = np.average(variances[both], axis=0, weights=sizes[both] - 1)
    stderr = np.sqrt(
        np.maximum((variances / sizes)[both].sum(0), pooled * (1 / sizes[both]).sum(0))
    )
    ratio = np.abs(gap) / (stderr + 1e-9 * np.abs(scores).max() + 1e-300)
    return pd.DataFrame(
        {"group": labels[own], "against": labels[base], "rows": sizes[own]}
        | {"gap": gap, "stderr": stderr, "effect_size": gap / (scores.std() or 1)}
        | {"p_value": 2 * stats.t.sf(ratio, sizes[both].min(0) - 1)}
    )


def approval_table(cohorts: Cohorts, approved: np.ndarray) -> pd.DataFrame:
    """A line for each group, set against the one whose rate is surest to be high.

    The data pick that group, so the p values of Fisher's test allow for every pair of groups.
    """
    frames = []
    for column, groups in cohorts.items():
        sizes = np.array([len(rows) for rows in groups.values()])
        counts = np.array([approved[rows].sum() for rows in groups.values()])
        best = stats.beta.ppf(LEVEL, counts + 0.5, sizes - counts + 0.5).argmax()
        draw = stats.hypergeom(sizes + sizes[best], counts + counts[best], sizes)
        rates = counts / sizes
        frame = {
            "column": [column] * len(groups),
            "group": list(groups),
            "against": list(groups)[best],
        }
        frame |= {"rows": sizes, "approved": counts, "rate": rates}
        frame["ratio"] = rates / rates[best] if rates[best] else np.nan
        frame["p_value"] = 2 * np.minimum(draw.cdf(counts), draw.sf(counts - 1))
        frames.append(pd.DataFrame(frame))
    pairs = sum(comb(len(groups), 2) for groups in cohorts.values())
    return _tested(pd.concat(frames, ignore_index=True), pairs)


def split_gaps(
    study: Study, cohorts: Cohorts, gaps: pd.DataFrame
) -> tuple[pd.DataFrame, list[int], TableExplanation]:
    """Each player's part in each gap; the rows explained for each; and the result behind them."""
    samples = {
        column: {
            label: _sample(study, rows, len(groups), k == 0)
            for k, (label, rows) in enumerate(groups.items())
        }
        for column, groups in cohorts.items()
    }
    positions = np.unique(np.concatenate([r for own in samples.values() for r in own.values()]))
    values, result = study.score_values(positions)
    parts, explained = [], []
    for names in gaps[["column", "group", "against"]].to_dict("records"):
        own, base = (
            values[positions.searchsorted(samples[names["column"]][names[side]])]
            for side in ("group", "against")
        )
        split, errors = _difference(own, base)
        explained.append(len(own))
        parts += [
            names | {"player": study.layout.players[k], "part": split[k], "stderr": errors[k]}
            for k in np.argsort(-np.abs(split), kind="stable")
        ]
    return pd.DataFrame(parts), explained, result


def _sample(study: Study, rows: Ints, groups: int, is_base: bool) -> Ints:
    """A group's own sample, so that a small group is measured as well as a large."""
    most = study.most_rows
    if not study.is_closed(study.score_game):
        most = study.sampled_rows // (1 if is_base else groups - 1)
    count = min(max(most, FEWEST_ROWS), len(rows))
    # Evenly spaced by score, so that the sample's gap is close to the whole group's.
    ranks = (np.arange(count) + np.random.default_rng([study.seed, 5]).random()) * len(rows) / count
    return rows[study.row_scores[rows].argsort()][ranks.astype(np.intp)]


def _tested(table: pd.DataFrame, tests: int) -> pd.DataFrame:
    """With Bonferroni's allowance for the number of tests."""
    p_value = (table.p_value * tests).clip(upper=1)
    return table.assign(p_value=p_value, beyond_noise=p_value <= LEVEL)


def _difference(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """The difference of two samples' means, and its standard error."""
    variance = sum(part.var(0, ddof=1) / len(part) for part in (first, second))
    return first.mean(0) - second.mean(0), np.sqrt(variance)
