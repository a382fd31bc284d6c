"""The sizes past which a game is refused, before any evaluation."""

from apportion.errors import BudgetError

# Most coalitions that are sampled for one game, or for one row.
MOST_SAMPLED = 10_000_000
# Most coalitions x players that are laid out together. Each takes a byte.
MOST_CELLS = 1 << 33
# Most model rows in one call: over a day's work at ten million a second.
MOST_MODEL_ROWS = 10**12
# A replicate of 2^20 coalitions takes 16 million random draws.
MOST_ENUMERATED_RANDOM = 20


def check_sampled(coalitions: int) -> None:
    if coalitions > MOST_SAMPLED:
        raise BudgetError(
            f"A sampled game takes at most {MOST_SAMPLED:,} evaluations. Pass a smaller budget, "
            "or a tolerance in its place."
        )


def check_cells(coalitions: int, n: int) -> None:
    if coalitions * n > MOST_CELLS:
        raise BudgetError(
            f"This needs {coalitions:,} coalitions of {n:,} players, and the limit for so many "
            f"players is {MOST_CELLS // n:,}. Merge players into groups or larger units, or lower "
            "a budget that you set."
        )


def check_model_rows(rows: int, each: int) -> None:
    if rows * each > MOST_MODEL_ROWS:
        raise BudgetError(
            f"Explaining {rows:,} row(s) takes at least {rows * each:.1e} model rows, "
            f"and the limit is {MOST_MODEL_ROWS:.0e}. Pass a smaller background or fewer rows, or "
            "a tolerance in place of a budget or of enumeration."
        )
