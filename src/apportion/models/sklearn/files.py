"""skops' files, which hold only the types that are trusted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import skops.io

from apportion.errors import InputError, argument, listing

# skops leaves these to the user's judgement. Each is data that its own library rebuilds.
_TRUSTED = (
    *("numpy.dtype", "collections.OrderedDict", "collections.defaultdict"),
    *("xgboost.core.Booster", "xgboost.sklearn.XGBClassifier", "xgboost.sklearn.XGBRegressor"),
    *("lightgbm.basic.Booster", "lightgbm.sklearn.LGBMClassifier"),
    "lightgbm.sklearn.LGBMRegressor",
)


def load(path: Path, trust: Sequence[str]) -> Any:
    needed = skops.io.get_untrusted_types(file=path)
    if unknown := [name for name in needed if name not in (*_TRUSTED, *trust)]:
        raise InputError(
            f"{str(path)!r} holds types that are not known to be safe: {listing(unknown, 30)}. "
            f"Pass {argument('trust', 'NAME')} for each, if you trust them."
        )
    return skops.io.load(path, trusted=needed)
