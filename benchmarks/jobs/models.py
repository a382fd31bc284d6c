"""Models to explain. Each function fits one, and imports only its own library."""

import joblib


def is_classes(y):
    return y.dtype.kind != "f"


def xgboost(X, y, trees=100, depth=6):
    from xgboost import XGBClassifier, XGBRegressor

    kind = XGBClassifier if is_classes(y) else XGBRegressor
    options = {"max_depth": depth, "learning_rate": min(0.1, 30 / trees), "max_bin": 64}
    return kind(n_estimators=trees, enable_categorical=True, **options).fit(X, y).get_booster()


def calibrated(X, y, folds=None):
    """XGBoost under isotonic calibration: on the last fifth of the rows, or in folds."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.frozen import FrozenEstimator
    from xgboost import XGBClassifier

    booster = XGBClassifier(n_estimators=100, learning_rate=0.1, max_bin=64)
    if folds is None:
        cut = len(X) * 4 // 5
        booster, X, y = FrozenEstimator(booster.fit(X[:cut], y[:cut])), X[cut:], y[cut:]
    return CalibratedClassifierCV(booster, method="isotonic", cv=folds).fit(X, y)


def lightgbm(X, y, trees=100, leaves=31):
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMClassifier if is_classes(y) else LGBMRegressor
    options = {"num_leaves": leaves, "learning_rate": min(0.1, 30 / trees), "verbose": -1}
    return kind(n_estimators=trees, min_data_per_group=10, **options).fit(X, y).booster_


def catboost(X, y):
    from catboost import CatBoostRegressor

    labels = list(X.select_dtypes("category"))
    return CatBoostRegressor(cat_features=labels, verbose=0, allow_writing_files=False).fit(X, y)


def forest(X, y, trees=20, depth=None):
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    kind = RandomForestClassifier if is_classes(y) else RandomForestRegressor
    return kind(trees, max_depth=depth, max_features=0.5, random_state=0).fit(X, y)


def ngboost(X, y):
    from ngboost import NGBRegressor

    # Fitting is slow, and the trees' size does not depend on the number of rows.
    return NGBRegressor(n_estimators=200, verbose=False, random_state=0).fit(X[:2000], y[:2000])


def linear(X, y):
    from sklearn.linear_model import Ridge

    return Ridge().fit(X, y)


def network(X, y):
    from sklearn.neural_network import MLPRegressor

    return MLPRegressor(hidden_layer_sizes=(64, 32), max_iter=30, random_state=0).fit(X, y)


def one_hot_boosting(X, y):
    from sklearn.ensemble import GradientBoostingRegressor

    booster = GradientBoostingRegressor(max_depth=5, max_features=0.3, random_state=0)
    return one_hot(["shop", "product", "region"], booster, is_sparse=True).fit(X, y)


def credit_pipeline(X, y):
    from sklearn.ensemble import HistGradientBoostingClassifier

    booster = HistGradientBoostingClassifier(early_stopping=False)
    pipeline = one_hot(["job", "region", "housing"], booster, is_sparse=False)
    return pipeline.fit(X.drop(columns=["sex", "coin"]), y)


def one_hot(columns, last_step, is_sparse):
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=is_sparse)
    encoding = make_column_transformer((encoder, columns), remainder="passthrough")
    return make_pipeline(encoding, last_step)


SUFFIXES = {xgboost: ".ubj", lightgbm: ".txt", catboost: ".cbm"}


def save(model, path):
    if path.suffix == ".joblib":
        joblib.dump(model, path)
    else:
        model.save_model(str(path))


def load(path):
    if path.suffix == ".ubj":
        from xgboost import Booster

        return Booster(model_file=path)
    if path.suffix == ".txt":
        from lightgbm import Booster

        return Booster(model_file=path)
    if path.suffix == ".cbm":
        from catboost import CatBoostRegressor

        return CatBoostRegressor().load_model(str(path))
    return joblib.load(path)
