"""What is estimated: each estimand is a set of weighted sums of a game's payoffs."""

from apportion.estimands.base import Estimand, RandomOrder
from apportion.estimands.orders import AsymmetricShapley, Owen
from apportion.estimands.semivalues import (
    Banzhaf,
    BanzhafInteractions,
    BetaShapley,
    Diagonal,
    LeaveOneOut,
    Semivalue,
    Shapley,
    ShapleyInteractions,
)

BY_NAME: dict[str, type[Estimand]] = {
    kind.name: kind
    for kind in (
        Shapley,
        Banzhaf,
        BetaShapley,
        LeaveOneOut,
        Owen,
        AsymmetricShapley,
        ShapleyInteractions,
        BanzhafInteractions,
    )
}

__all__ = [
    "BY_NAME",
    "AsymmetricShapley",
    "Banzhaf",
    "BanzhafInteractions",
    "BetaShapley",
    "Diagonal",
    "Estimand",
    "LeaveOneOut",
    "Owen",
    "RandomOrder",
    "Semivalue",
    "Shapley",
    "ShapleyInteractions",
]
