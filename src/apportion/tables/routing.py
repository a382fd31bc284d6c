"""Whether a setting is played inside a parsed model, and what happens where parsing fails."""

from functools import partial

from apportion.errors import InputError, ModelError
from apportion.estimands import Estimand
from apportion.tables.absence import Path, Rule
from apportion.tables.exact import ExactRoute, open_route
from apportion.tables.layout import Layout
from apportion.tables.links import link_to
from apportion.tables.models.base import Unreadable
from apportion.tables.scales import Outputs, choose_outputs
from apportion.tables.setting import Setting


def choose_route(
    setting: Setting, layout: Layout, estimand: Estimand
) -> tuple[ExactRoute | None, bool]:
    """The parsed model, if any, and whether it plays the game or only scores mixtures faster."""
    model, scale, wanted = setting.model, setting.scale, setting.method.estimator
    built_in = isinstance(setting.absence, Rule)
    needed = "tree" if isinstance(setting.absence, Path) else wanted
    if setting.is_drawn:
        needed = "auto"  # every estimator gains from a linear model's closed form
    if needed not in ("auto", "tree", "linear"):
        return None, False
    route, additive = None, scale.is_raw and built_in
    if additive:
        pick = partial(choose_outputs, model, scale, target=setting.target)
        route = open_route(model, layout, pick)
    elif needed == "auto" and built_in and link_to(scale, model):
        route = open_route(model, layout, Outputs.every)
    if needed != "auto" and (route is None or route.name != needed):
        raise InputError(
            f"The {'path game' if wanted == 'auto' else wanted + ' route'} needs a {needed} "
            f"model on its raw scale, with a built-in absence rule, but this is {model.name} "
            f'on the {scale.name} scale. Pass a background and estimator="auto".'
        )
    if route is None:
        return None, False
    if needed != "auto" and not route.supports(estimand):
        raise InputError(
            f"The {needed} route cannot compute {estimand.name}. Pass a background and "
            'estimator="auto".'
        )
    return route, additive and not setting.is_drawn and route.supports(estimand)


def fall_back(setting: Setting, reason: Unreadable) -> tuple[str, ...]:
    """The note that model calls took the parsed model's place, or an error where they cannot."""
    if isinstance(setting.absence, Path):
        raise ModelError(
            f"The path game exists only in parsed trees, and {reason}. Pass a background and "
            'absence="interventional".'
        ) from reason
    if setting.method.estimator in ("tree", "linear"):
        raise ModelError(
            f"The {setting.method.estimator} route is closed, because {reason}. "
            'Pass estimator="auto".'
        ) from reason
    return (f"Computed through model calls, because {reason}.",)
