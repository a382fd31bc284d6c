"""Models from files. Only a pickle, which needs a flag, and `module:object` run the user's code."""

import json
import warnings
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from apportion.cli.objects import import_object, is_reference
from apportion.cli.reading.damage import check_xgboost, checked_lightgbm
from apportion.errors import ApportionError, InputError, listing
from apportion.models import adapt

PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
# skops leaves these to the user's judgement. Each is data that its own library rebuilds.
_TRUSTED = (
    *("numpy.dtype", "collections.OrderedDict", "collections.defaultdict"),
    *("xgboost.core.Booster", "xgboost.sklearn.XGBClassifier", "xgboost.sklearn.XGBRegressor"),
    *("lightgbm.basic.Booster", "lightgbm.sklearn.LGBMClassifier"),
    "lightgbm.sklearn.LGBMRegressor",
)


def load_model(name: str, *, allow_pickle: bool = False, trust: Sequence[str] = ()) -> Any:
    path = Path(name).expanduser()
    if is_reference(name) and not path.exists():
        return import_object(name)
    try:
        with path.open("rb") as file:
            kind = _kind(path.suffix.lower(), file.read(256).removeprefix(BOM_UTF8))
    except OSError as error:
        raise InputError(
            f"Could not read the model {name!r}: {error.strerror}. Name a file, or module:object."
        ) from error
    if kind is None:
        raise InputError(
            f"{name!r} is no known kind of model. Use XGBoost's .json or .ubj, LightGBM's .txt, "
            "CatBoost's .cbm, a .skops file, or module:object."
        )
    if kind == "pickle" and not allow_pickle:
        raise InputError(
            f"{name!r} is a pickle, and loading one runs whatever code it holds. Pass "
            "--allow-pickle if you trust its author."
        )
    try:
        model = _load(kind, path, trust)
        if isinstance(model, Mapping):
            raise InputError(
                f"{name!r} holds a dict, such as weights, and no model. Save the whole model, or "
                "build it in a module and name it as module:object."
            )
        adapt(model)  # reads the settings, which a library may leave unread until then
        return model
    except ApportionError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"{name!r} needs the module {error.name!r}. Install it.") from error
    # Each library raises errors of its own, and a pickle may raise any.
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"Could not load {name!r} as a {kind} file ({type(error).__name__}: {cause}). Save "
            "the model again, with the version of its library that is installed here."
        ) from error


def _kind(suffix: str, start: bytes) -> str | None:
    """By content first, since names such as model.bin say nothing."""
    if start.startswith(b"CBM1"):
        return "CatBoost"
    if start.split()[:1] == [b"tree"]:
        return "LightGBM"
    if start.lstrip().startswith(b"{"):
        if b"learner" in start:
            return "XGBoost"
        return "CatBoost JSON" if b'"ctr_data"' in start or b'"features_info"' in start else None
    if suffix == ".skops":
        return "skops"
    return "pickle" if suffix in PICKLES or start.startswith(b"\x80") else None


def _load(kind: str, path: Path, trust: Sequence[str]) -> Any:
    if kind == "XGBoost":
        return _load_xgboost(path)
    if kind == "LightGBM":
        text = checked_lightgbm(path.read_text(encoding="utf-8-sig"))
        return import_module("lightgbm").Booster(model_str=text)
    if kind.startswith("CatBoost"):
        form = "json" if kind.endswith("JSON") else "cbm"
        if form == "json":
            json.loads(path.read_bytes())  # CatBoost takes what it can of a broken file
        return import_module("catboost").CatBoost().load_model(str(path), format=form)
    if kind == "skops":
        return _load_skops(path, trust)
    if path.suffix.lower() in (".pt", ".pth"):
        warnings.filterwarnings("ignore", ".*looks like a TorchScript archive")
        return import_module("torch").load(path, map_location="cpu", weights_only=False)
    return import_module("joblib").load(path)


def _load_xgboost(path: Path) -> Any:
    """A file saved by a scikit-learn wrapper predicts as that did: up to its best iteration."""
    from apportion.models.ubjson import from_ubjson

    data = path.read_bytes().removeprefix(BOM_UTF8)
    is_text = data.lstrip(b"{ \t\r\n").startswith(b'"')
    check_xgboost(json.loads(data) if is_text else from_ubjson(data, records=""))
    xgboost, content = import_module("xgboost"), bytearray(data)
    booster = xgboost.Booster(model_file=content)
    if (wrapper := booster.attr("scikit_learn")) is None:
        return booster
    kinds = {"classifier": xgboost.XGBClassifier, "regressor": xgboost.XGBRegressor}
    model = kinds.get(json.loads(wrapper).get("_estimator_type"), xgboost.XGBRanker)()
    model.load_model(content)
    return model.set_params(enable_categorical=True)


def _load_skops(path: Path, trust: Sequence[str]) -> Any:
    import skops.io

    needed = skops.io.get_untrusted_types(file=path)
    if unknown := [name for name in needed if name not in (*_TRUSTED, *trust)]:
        raise InputError(
            f"{str(path)!r} holds types that are not known to be safe: {listing(unknown, 30)}. "
            "Pass --trust NAME for each, if you trust them."
        )
    return skops.io.load(path, trusted=needed)
