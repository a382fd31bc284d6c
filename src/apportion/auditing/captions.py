"""The report's words for each of the audit's tables, and for their columns."""

_CHANGES = (
    "Changed: the share of rows that get other reasons than in the audited explanation. Two parts "
    "of that follow. Flipped: a reason pushes the other way. Beyond noise: the change is larger "
    "than the error of the estimates."
)
_CHANCE = (
    "P value: how often chance alone would give so large a difference, allowing for the number of "
    "comparisons. Beyond noise: it is 0.01 or less."
)
CAPTIONS = {
    "changes": ("How the reasons change", _CHANGES),
    "populations": (
        "Populations",
        "Effective rows: how many of equal weight would give as steady a mean.",
    ),
    "columns": (
        "The background's columns",
        "A number's mean and standard deviation, or a category's commonest level and its share.",
    ),
    "shifts": (
        "How far each population is from the background",
        "The share of its rows that would have to change level or range to match the background. "
        "A small sample shows some by chance.",
    ),
    "pairs": (
        "The most closely related pairs of columns that the model uses",
        "Association runs from 0 to 1, and is about the correlation's size for normal columns.",
    ),
    "groups": (
        "Grouped against separate",
        "Mean sizes of the group's contribution, of the sum of its columns' separate ones, and of "
        "the largest of those. Hidden: the share of rows where the group outweighs one of the "
        "reasons, although none of its columns is a reason.",
    ),
    "approvals": (
        "Approval rates",
        f"Ratio: to the rate of the most favoured group, named under Against. {_CHANCE}",
    ),
    "gaps": (
        "Gaps in mean score",
        f"Over all the rows. Effect size: the gap in standard deviations of the score. {_CHANCE}",
    ),
    "gap_parts": ("Each column's part in the gaps", "Differences in mean contribution."),
    "credit": (
        "Does the score vary with columns that the model does not use?",
        "Spread: how far the mean score typically moves between the column's levels or ranges. "
        "Limit of chance: only 1 shuffle of the rows in 100 takes any column over it. There is a "
        "proxy where the spread is over the limit. Share: of the score's variance.",
    ),
    "channels": (
        "The columns through which the score varies with them",
        "Share: of the way the mean score varies with the column; a negative one offsets the "
        "others. Association: 0 is none, and 1 a copy. P value: from 999 shuffles, so at least "
        "0.001.",
    ),
    "purposes": ("Purposes", "Each purpose asks another question, and so needs another method."),
    "noise": (
        "Two kinds of error",
        "Standard errors, as means over the rows. One comes from the background's being a sample, "
        "and one from estimating the contributions.",
    ),
    "backgrounds": (
        "Other backgrounds",
        f"{_CHANGES} Times noise: the difference in contributions, over what two samples of one "
        "population would show.",
    ),
    "rows": (
        "Rows whose reasons are in doubt",
        "In doubt: the weakest reason whose lead is within its 95% margin of error. Rival: the "
        "column that could take its place; with none, the reason may be no reason at all.",
    ),
}
HEADINGS = {
    "player": "Contribution of",
    "through": "Carried by",
    "result": "Compared with",
    "output": "Score",
    "mean_output": "Mean score",
    "sd": "Standard deviation",
    "stderr": "Standard error",
    "credit": "Spread",
    "control": "Limit of chance",
    "reason_only_together": "Hidden",
    "suited_games": "Suited methods",
    "background_stderr": "From the background",
    "estimator_stderr": "From estimating",
}
