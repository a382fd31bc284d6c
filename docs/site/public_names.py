"""What is public: the names that the reference shows, and whose docstrings are tested."""

import inspect
from functools import cache, cached_property
from importlib import import_module

import apportion as ap
from apportion.plots.accessor import Plots
from apportion.plots.sets import PromptSetPlots

MODULES = ("apportion", "apportion.prompts", "apportion.models", "apportion.shap")
# Users read the attributes of these and of their subclasses, and never call the class.
RESULTS = ap.Audit, ap.Comparison, ap.Drift, ap.Explanation, ap.Manifest, ap.Plan
RESULTS += (ap.PromptSetExplanation,)
# These and their subclasses are only passed or caught, so users call none of their members.
WITHOUT_MEMBERS = {
    *("ApportionError", "Background", "Diagonal", "RandomOrder", "Rule", "ParsedModel"),
    *("Fill", "PromptAbsence", "Selection", "Sentences", "Unit", "Value"),
    "EfficientIndex",
}
# Members that only the package calls. Any other member without an underscore is public.
INTERNAL = {
    "Adapter": {
        *("call", "call_native", "from_raw", "guarded", "is_positional", "linked_method"),
        *("link", "native", "suited_to", "takes_matrix", "with_log_odds", "without_offset"),
        *("checked", "preprocessed"),
    },
    "CitedAnswer": {
        *("cited_by", "is_cited", "ranking", "singles", "source_numbers", "source_places"),
        *("errors", "is_supported", "why_uncited"),
    },
    **{name: {"partition"} for name in ("Along", "Blocks", "Lags")},
    "Comparison": {"views"},
    "Estimand": {"of_table", "summands", "term_count", "term_index", "terms_among"},
    "Estimator": {"refit", "run"},
    "Evaluations": {"distinct", "unseen", "with_payoffs", "with_repeats"},
    "Explanation": {
        *("as_cube", "as_pairs", "by_player", "has_error_bars", "labelled", "of", "term_index"),
        "terms_add_up",
    },
    "Manifest": {"has_rows", "is_same_game", "question", "rebuild_estimand", "statement"},
    "TableExplanation": {"cell_players", "column_of", "output_positions", "per_row"},
    "PromptExplanation": {"given_names", "response_parts"},
}


@cache
def public_names():
    """Each public function and class, by its full name."""
    names = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(import_module, MODULES)
        for name in module.__all__
    }
    return names | {f"{c.__module__}.{c.__name__}": c for c in (Plots, PromptSetPlots)}


def public_bases(cls):
    return {name: base for name, base in public_names().items() if base in cls.__mro__[1:]}


def public_members(cls):
    """The methods and properties that have an entry of their own under `cls`, by name.

    What it inherits from a public class, or overrides with no docstring, stands under that class.
    """
    if not inspect.isclass(cls) or WITHOUT_MEMBERS & {base.__name__ for base in cls.__mro__}:
        return {}
    inherited = {owner for base in public_bases(cls).values() for owner in base.__mro__}
    # A property that its class lists among the attributes needs an entry only for an example.
    left_out = section_names(cls.__doc__, "Attributes")
    internal = INTERNAL.get(cls.__name__, ())
    members = {}
    for owner in cls.__mro__:
        if owner in inherited or not owner.__module__.startswith("apportion."):
            continue
        for name, member in vars(owner).items():
            if name in internal or (name.startswith("_") and name != "__call__"):
                continue
            if not member.__doc__ and any(name in vars(base) for base in inherited):
                continue
            if isinstance(member, property | cached_property):
                if name not in left_out or ">>>" in (member.__doc__ or ""):
                    members.setdefault(name, member)
            elif inspect.isroutine(member):
                members.setdefault(name, getattr(cls, name))
    return members


def section_names(docstring, section):
    """The names that a numpydoc section describes."""
    lines = inspect.cleandoc(docstring or "").splitlines()
    names, current = [], None
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if following.startswith("---"):
            current = line
        elif current == section and line[:1] not in " -" and following.startswith(" "):
            names += [name.strip().lstrip("*") for name in line.split(" : ")[0].split(",")]
    return names
