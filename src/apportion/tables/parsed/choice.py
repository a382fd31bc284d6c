"""Whether a setting is played inside a parsed model, and what happens where parsing fails."""

import struct
from collections.abc import Callable
from functools import partial

from apportion.errors import InputError, ModelError
from apportion.estimands import Estimand
from apportion.exact.combinations.symmetric import SymmetricModel
from apportion.models.base import Model, Unreadable
from apportion.tables.absence import Path, Rule
from apportion.tables.layout import Layout
from apportion.tables.parsed.combination import CombinationRoute
from apportion.tables.parsed.linear import LinearRoute
from apportion.tables.parsed.links import link_to
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.parsed.tree import TreeRoute
from apportion.tables.scales import Outputs, choose_outputs
from apportion.tables.setting import Setting

_ROUTES: dict[type, type[ExactRoute]] = {list: TreeRoute, SymmetricModel: CombinationRoute}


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
    is_path = isinstance(setting.absence, Path)
    if is_path and isinstance(route, CombinationRoute) and not route.path.supports(estimand):
        raise InputError(
            f"{model.name} combines categorical columns, so its path game has no "
            f'{estimand.name}. Pass a background and absence="interventional".'
        )
    affordable = needed != "auto" or not isinstance(route, CombinationRoute) or route.game.is_cheap
    return route, additive and not setting.is_drawn and route.supports(estimand) and affordable


def open_route(model: Model, layout: Layout, pick: Callable[[int], Outputs]) -> ExactRoute | None:
    """The route that this kind of model has, if any. `pick` chooses among its raw outputs."""
    try:
        parsed = model.parse()
    except (AttributeError, KeyError, IndexError, ValueError, TypeError, struct.error) as error:
        # Readers lean on libraries' internals, which a new release may change.
        raise Unreadable(f"its internals could not be read ({error!r})") from error
    if parsed is None:
        return None
    kind = _ROUTES.get(type(parsed.terms), LinearRoute)
    return kind(model, parsed, pick(len(parsed.offsets)), layout)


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
