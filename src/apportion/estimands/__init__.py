"""What is estimated: each estimand is a set of weighted sums of a game's payoffs."""

from apportion.estimands.base import Cardinal, Estimand, RandomOrder
from apportion.estimands.efficient import EfficientIndex, FaithShapley, KShapley, ShapleyTaylor
from apportion.estimands.interactions import BanzhafInteractions, ShapleyInteractions
from apportion.estimands.orders import AsymmetricShapley, Owen
from apportion.estimands.semivalues import (
    Banzhaf,
    BetaShapley,
    Diagonal,
    LeaveOneOut,
    Semivalue,
    Shapley,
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
        FaithShapley,
        ShapleyTaylor,
        KShapley,
    )
}

__all__ = [
    "BY_NAME",
    "AsymmetricShapley",
    "Banzhaf",
    "BanzhafInteractions",
    "BetaShapley",
    "Cardinal",
    "Diagonal",
    "EfficientIndex",
    "Estimand",
    "FaithShapley",
    "KShapley",
    "LeaveOneOut",
    "Owen",
    "RandomOrder",
    "Semivalue",
    "Shapley",
    "ShapleyInteractions",
    "ShapleyTaylor",
]
