"""Whether a setting is played inside a parsed model, and what happens where parsing fails."""

from functools import partial

from apportion.errors import InputError, ModelError, argument
from apportion.estimands import Estimand
from apportion.models.base import Unreadable, parsing
from apportion.tables.layout import Layout
from apportion.tables.parsed.links import is_linked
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
    if needed not in ("auto", "tree", "linear"):
        return None, False
    route = None
    if not (setting.absence.is_custom or layout.cells) and (
        scale.is_raw or (needed == "auto" and is_linked(scale, model))
    ):
        pick = partial(choose_outputs, model, scale, target=setting.target)
        with parsing():
            if parsed := model.parse():
                outputs = (pick if scale.is_raw else Outputs.every)(len(parsed.intercept))
                route = ExactRoute(model, parsed, outputs, layout)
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
    return route, scale.is_raw and not setting.is_drawn and is_supported and is_affordable


def fall_back(setting: Setting, reason: Unreadable) -> tuple[str, ...]:
    """The note that model calls took the parsed model's place, or an error where they cannot."""
    if setting.absence.needs_trees:
        raise ModelError(
            f"The path game exists only in parsed trees, and {reason}. Pass a background and "
            f"{argument('absence', 'interventional')}."
        ) from reason
    if setting.method.estimator in ("tree", "linear"):
        raise ModelError(
            f"The {setting.method.estimator} route is closed, because {reason}. "
            f"Pass {argument('estimator', 'auto')}."
        ) from reason
    return (f"Computed through model calls, because {reason}.",)
