"""Whether a setting is played inside a parsed model, and what happens where parsing fails."""

from apportion.core.method import CLOSED_FORMS
from apportion.errors import InputError, ModelError, argument
from apportion.estimands import Estimand
from apportion.models.base import Unreadable, parsing
from apportion.tables.layout import Layout
from apportion.tables.parsed.links import link_for
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scales import Outputs, choose_outputs
from apportion.tables.setting import Setting


def choose_route(
    setting: Setting, layout: Layout, estimand: Estimand
) -> tuple[ExactRoute | None, bool]:
    """The parsed model, if any, and whether it plays the game or only scores mixtures faster."""
    model, scale, wanted = setting.model, setting.scale, setting.method.estimator
    is_path = setting.absence.needs_trees
    # In a drawn game, every estimator gains from a linear model's closed form.
    needed = "tree" if is_path else "auto" if setting.is_drawn else wanted
    if needed not in ("auto", *CLOSED_FORMS):
        return None, False
    with parsing():
        route = _parsed_route(setting, layout, takes_link=needed == "auto")
    remedy = f"Pass a background and {argument('estimator', 'auto')}."
    if needed != "auto" and (route is None or route.name != needed):
        raise InputError(
            f"The {'path game' if wanted == 'auto' else str(wanted) + ' route'} needs a {needed} "
            f"model on its raw scale, with a built-in absence rule, but this is {model.name} "
            f"on the {scale.name} scale. {remedy}"
        )
    if route is None:
        return None, False
    is_supported = route.terms.solves(estimand, is_path)
    if needed != "auto" and not is_supported:
        raise InputError(
            f"The {'path game' if is_path else str(needed) + ' route'} of this {model.name} cannot "
            f"compute {estimand.name}. {remedy}"
        )
    is_affordable = needed != "auto" or route.terms.is_cheap
    return route, not route.link and not setting.is_drawn and is_supported and is_affordable


def _parsed_route(setting: Setting, layout: Layout, takes_link: bool) -> ExactRoute | None:
    model, scale = setting.model, setting.scale
    if setting.absence.is_custom or layout.cells or not (link := link_for(scale, model)):
        return None
    is_raw = scale.is_raw and link.scores is model
    # Only a game of reference rows can leave some of its mixtures to the model.
    takes_link &= not setting.is_drawn or (link.scores is model and not link.has_steps)
    if not (is_raw or takes_link) or not (parsed := link.scores.parse()):
        return None
    width = len(parsed.intercept)
    if is_raw:
        outputs = choose_outputs(model, scale, width, setting.target)
        return ExactRoute(model, parsed, outputs, layout, None)
    return ExactRoute(link.scores, parsed, Outputs.every(width), layout, link)


def fall_back(setting: Setting, reason: Unreadable) -> tuple[str, ...]:
    """The note that model calls took the parsed model's place, or an error where they cannot."""
    if setting.absence.needs_trees:
        raise ModelError(
            f"The path game exists only in parsed trees, and {reason}. Pass a background and "
            f"{argument('absence', 'interventional')}."
        ) from reason
    if setting.method.estimator in CLOSED_FORMS:
        raise ModelError(
            f"The {setting.method.estimator} route is closed, because {reason}. "
            f"Pass {argument('estimator', 'auto')}."
        ) from reason
    return (f"Computed through model calls, because {reason}.",)
