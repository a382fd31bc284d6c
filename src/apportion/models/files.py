"""Models from files. Only a pickle, which must be allowed, runs its author's code."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from apportion.errors import ApportionError, InputError, argument
from apportion.models.registry import adapt

_CATBOOST_JSON = rb'\s*\{.*"(ctr_data|features_info)"'
# Each kind of file: how it starts, its endings, and its loader. A loader is named, and not
# imported, so that a library is loaded only for a file of its own. The first that fits is taken.
_FORMATS = (
    ("CatBoost", rb"CBM1", (), "apportion.models.catboost:load"),
    ("LightGBM", rb"\s*tree\s", (), "apportion.models.lightgbm_files:load"),
    ("XGBoost", rb"\s*\{.*learner", (), "apportion.models.xgboost_files:load"),
    ("CatBoost JSON", _CATBOOST_JSON, (), "apportion.models.catboost:load_json"),
    ("skops", None, (".skops",), "apportion.models.sklearn.files:load"),
    ("pickle", None, (".pt", ".pth"), "apportion.models.torch:load"),
    ("pickle", rb"\x80", (".pkl", ".pickle", ".joblib"), "joblib:load"),
)


def load_model(path: Path, *, allow_pickle: bool = False, trust: Sequence[str] = ()) -> Any:
    """`trust` names more types to accept in a skops file."""
    name = repr(str(path))
    try:
        with path.open("rb") as file:
            start = file.read(256).removeprefix(BOM_UTF8)
    except OSError as error:
        raise InputError(
            f"Could not read the model {name}: {error.strerror}. Name a file, or module:object."
        ) from error
    for kind, signature, endings, loader in _FORMATS:  # noqa: B007
        if path.suffix.lower() in endings or (signature and re.match(signature, start, re.DOTALL)):
            break
    else:
        raise InputError(
            f"{name} is no known kind of model. Use XGBoost's .json or .ubj, LightGBM's .txt, "
            "CatBoost's .cbm, a .skops file, or module:object."
        )
    if kind == "pickle" and not allow_pickle:
        raise InputError(
            f"{name} is a pickle, and loading one runs whatever code it holds. Pass "
            f"{argument('allow_pickle')} if you trust its author."
        )
    try:
        load = resolve_name(loader)
        model = load(path, trust) if kind == "skops" else load(path)
        if isinstance(model, Mapping):
            raise InputError(
                f"{name} holds a dict, such as weights, and no model. Save the whole model, or "
                "build it in a module and name it as module:object."
            )
        adapt(model)  # reads the settings, which a library may leave unread until then
        return model
    except ApportionError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"{name} needs the module {error.name!r}. Install it.") from error
    # Each library raises errors of its own, and a pickle may raise any.
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"Could not load {name} as a {kind} file ({type(error).__name__}: {cause}). Save "
            "the model again, with the version of its library that is installed here."
        ) from error
