"""Sums of parsed models, kernel machines, NGBoost and statsmodels, against brute force."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from brute_force import banzhaf_weight, interactions, semivalue
from scipy.sparse import csr_array
from sklearn import compose, ensemble, linear_model, multiclass, preprocessing, svm, tree
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from table_truth import mixed_table, numeric_table, path_payoffs, truth
from xgboost import XGBRegressor

import apportion as ap

X, Y = numeric_table(90, 4)
TWO, THREE, COUNTS = (Y > 0) * 1, np.digitize(Y, [-0.5, 0.5]), np.exp(Y / 2).round().astype(int)
BOTH = np.c_[Y, X.x1**2]
ROWS, BACKGROUND = X[:2], X[10:15]


def assert_closed(model, own, route, rows=ROWS, background=BACKGROUND, **options):
    result = ap.explain(model, rows, background=background, **options)
    assert (result.manifest.estimator, result.exact) == (route, True), str(result)
    np.testing.assert_allclose(result.prediction, own(rows), atol=1e-6)
    np.testing.assert_allclose(result.values, truth(semivalue, own, rows, background), atol=1e-6)
    return result


def forest(kind=ensemble.RandomForestRegressor):
    return kind(3, max_depth=3, random_state=0)


def named(*members):
    return [(str(number), member) for number, member in enumerate(members)]


def process(kernel, **options):
    return GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None, **options)


def regressors():
    return named(forest(), linear_model.Ridge(), XGBRegressor(n_estimators=3, max_depth=3))


def classifiers():
    return named(forest(ensemble.RandomForestClassifier), tree.DecisionTreeClassifier(max_depth=3))


RBF = kernels.RBF
MODELS = {
    "vote": (ensemble.VotingRegressor(regressors(), weights=[1, 2, 4]), Y, "tree"),
    "vote with a dropped member": (
        ensemble.VotingRegressor(named(forest(), "drop", forest()), weights=np.array([1, 9, 3])),
        Y,
        "tree",
    ),
    "vote of linear models": (
        ensemble.VotingRegressor(named(linear_model.Ridge(), linear_model.Lasso(0.3))),
        Y,
        "linear",
    ),
    "vote of votes": (
        ensemble.VotingRegressor(
            named(ensemble.VotingRegressor(regressors()), svm.SVR(), forest())
        ),
        Y,
        "rbf",
    ),
    "soft vote": (ensemble.VotingClassifier(classifiers(), voting="soft"), THREE, "tree"),
    "stack": (ensemble.StackingRegressor(regressors(), cv=2, passthrough=True), Y, "tree"),
    "stack that ignores its members": (
        ensemble.StackingRegressor(named(forest()), linear_model.Lasso(99), cv=2),
        Y,
        "tree",
    ),
    "stack of two classes": (
        ensemble.StackingClassifier([*classifiers(), ("machine", svm.SVC())], cv=2),
        TWO,
        "rbf",
    ),
    "stack of three classes": (ensemble.StackingClassifier(classifiers(), cv=2), THREE, "tree"),
    "SVR": (svm.SVR(), Y, "rbf"),
    "SVR with narrow bumps": (svm.NuSVR(gamma=300), Y, "rbf"),
    "SVC": (svm.NuSVC(), TWO, "rbf"),
    "SVC by pairs": (svm.SVC(decision_function_shape="ovo"), THREE + (X.x0 > 1) * 3, "rbf"),
    "SVC against the rest": (multiclass.OneVsRestClassifier(svm.SVC()), THREE, "rbf"),
    "one class": (svm.OneClassSVM(), None, "rbf"),
    "ridge": (KernelRidge(kernel="rbf"), BOTH, "rbf"),
    "Laplacian ridge": (KernelRidge(kernel="laplacian", gamma=0.4), Y, "rbf"),
    "linear ridge": (KernelRidge(), Y, "linear"),
    "ridge of a kernel object": (KernelRidge(kernel=2 * RBF(1.5)), Y, "rbf"),
    "process": (process(None), Y, "rbf"),
    "process of a sum": (
        process(3 * RBF([1, 2, 3, 9]) * (RBF(4) + 1) + kernels.WhiteKernel() + 2, normalize_y=True),
        BOTH,
        "rbf",
    ),
}


def raw_score(model):
    names = "decision_function", "predict_proba", "predict"
    return next(getattr(model, name) for name in names if hasattr(model, name))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_its_closed_form_and_keeps_it_in_an_archive(name, tmp_path):
    model, outcome, route = MODELS[name]
    own = raw_score(model.fit(X, outcome))
    assert_closed(model, own, route, archive=tmp_path / "run")
    again = ap.load(tmp_path / "run")[1].reanalyze(estimand=ap.BanzhafInteractions(0.3))
    expected = truth(lambda v: interactions(v, banzhaf_weight(0.3)), own, ROWS[1:], BACKGROUND)
    np.testing.assert_allclose(again.values, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        (svm.SVC(), THREE),
        (svm.SVR(kernel="poly"), Y),
        (process(kernels.Matern()), Y),
        (ensemble.VotingRegressor(named(forest(), linear_model.PoissonRegressor())), COUNTS),
        (ensemble.StackingRegressor(regressors(), forest(), cv=2), Y),
        (ensemble.StackingClassifier(named(linear_model.LogisticRegression()), cv=2), TWO),
    ],
)
def test_what_is_no_sum_of_terms_is_called(model, outcome):
    assert_closed(model, raw_score(model.fit(X, outcome)), "enumeration", budget="all")


@pytest.mark.parametrize(
    "options",
    [
        {"estimand": "leave-one-out"},
        {"estimand": ap.ShapleyInteractions(order=3)},
        {"estimand": ap.FaithShapley(order=2)},
        {"estimand": ap.Owen([["x0", "x3"], ["x1", "x2"]])},
        {"groups": {"both": ["x3", "x0"]}},
        {"absence": ap.Local(3)},
        {"absence": ap.Local(3), "estimand": "shapley-interactions"},
        {"absence": "mean"},
        {"background": ap.Background(X[10:13], [1, 2, 5])},
    ],
)
def test_a_machine_plays_the_games_that_enumeration_does(options, monkeypatch):
    monkeypatch.setattr("apportion.exact.radial._CACHED_FACTORS", 0)  # pieces of two rows
    model, options = svm.SVR().fit(X, Y), {"background": X[10:17]} | options
    ours = ap.explain(model, X[:3], estimator="rbf", **options)
    expected = ap.explain(model.predict, X[:3], budget="all", **options)
    np.testing.assert_allclose(ours.values, expected.values, atol=1e-9)


def test_encoded_columns_are_one_factor_and_dropped_ones_get_nothing():
    table, outcome = mixed_table(80)
    steps = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["shop", "plan"]),
        (preprocessing.StandardScaler(), ["x0"]),
        sparse_threshold=1,
    )
    for last in (svm.SVR(), ensemble.VotingRegressor(named(linear_model.Ridge(), svm.SVR()))):
        model = make_pipeline(steps, last).fit(table, outcome)
        assert_closed(model, model.predict, "rbf", table[:2], table[10:14])


def test_a_vote_joins_sets_of_categories():
    table, outcome = mixed_table(200)
    boosters = [
        XGBRegressor(n_estimators=2, max_depth=depth, enable_categorical=True) for depth in (2, 4)
    ]
    model = ensemble.VotingRegressor(named(*boosters)).fit(table, outcome)
    assert_closed(model, model.predict, "tree", table[:2], table[10:14])


def test_a_vote_takes_sparse_rows():
    cells = csr_array(X.to_numpy().clip(0))
    model = ensemble.VotingRegressor(named(forest(), linear_model.Ridge())).fit(cells, Y)
    ours = ap.explain(model, cells[:2], background=cells[10:15])
    expected = ap.explain(model.predict, cells[:2], background=cells[10:15], budget="all")
    assert ours.manifest.estimator == "tree"
    np.testing.assert_allclose(ours.values, expected.values, atol=1e-9)


def test_a_vote_of_trees_has_a_path_game():
    trees = named(*(tree.DecisionTreeRegressor(max_depth=depth) for depth in (2, 4)))
    model = ensemble.VotingRegressor(trees, weights=[1, 3]).fit(X, Y)
    first, second = (path_payoffs(own, X.to_numpy()[0]) for own in model.estimators_)
    result = ap.explain(model, X[:1], absence="path")
    np.testing.assert_allclose(result.values[0], semivalue((first + 3 * second) / 4), atol=1e-9)


def ngboost_cases():
    ngboost = pytest.importorskip("ngboost")
    regressor, classifier, families = ngboost.NGBRegressor, ngboost.NGBClassifier, ngboost.distns
    few = {"n_estimators": 3, "learning_rate": 0.3, "verbose": False, "random_state": 0}
    return {
        "normal": (regressor(col_sample=0.6, **few), Y),
        "linear": (regressor(Base=linear_model.Ridge(), col_sample=0.6, **few), Y),
        "two means": (regressor(families.MultivariateNormal(2), **few), BOTH),
        "counts": (regressor(families.Poisson, **few), COUNTS),
        "gamma": (regressor(families.Gamma, **few), COUNTS + 1),
        "log-normal": (regressor(families.LogNormal, **few), COUNTS + 1),
        "two classes": (classifier(**few), TWO),
        "three classes": (classifier(families.k_categorical(3), **few), THREE),
    }


def log_ratios(model, table):
    chances = model.predict_proba(table)
    ratios = np.log(chances / chances[:, :1])
    return ratios if ratios.shape[1] > 2 else ratios[:, 1]


def log_mean(model, table):
    return np.log(model.predict(table))


@pytest.mark.parametrize(
    ("name", "route", "scale", "score"),
    [
        ("normal", "tree", "prediction", None),
        ("linear", "linear", "prediction", None),
        ("two means", "tree", "prediction", None),
        ("counts", "tree", "log-prediction", log_mean),
        ("gamma", "tree", "log-prediction", log_mean),
        ("log-normal", "enumeration", "prediction", None),
        ("two classes", "tree", "log-odds", log_ratios),
        ("three classes", "tree", "logit", log_ratios),
    ],
)
def test_ngboost(name, route, scale, score):
    model, outcome = ngboost_cases()[name]
    with pytest.raises(ap.InputError, match="not fitted"):
        ap.explain(model, ROWS, background=BACKGROUND)
    model.fit(X, outcome)
    own = (lambda table: score(model, table)) if score else model.predict
    assert assert_closed(model, own, route, budget="all").manifest.scale == scale


WITH_CONSTANT = sm.add_constant(X)
LINKS = sm.families.links
FITS = {
    "OLS": (lambda: sm.OLS(Y, WITH_CONSTANT).fit(), "prediction"),
    "robust": (lambda: sm.RLM(Y, WITH_CONSTANT).fit(), "prediction"),
    "mixed": (lambda: sm.MixedLM(Y, WITH_CONSTANT, THREE).fit(), "prediction"),
    "logit": (lambda: sm.Logit(TWO, WITH_CONSTANT).fit(disp=0), "log-odds"),
    "probit": (lambda: sm.Probit(TWO, WITH_CONSTANT).fit(disp=0), "linear-predictor"),
    "classes": (lambda: sm.MNLogit(THREE, WITH_CONSTANT).fit(disp=0), "logit"),
    "counts": (lambda: sm.NegativeBinomial(COUNTS, WITH_CONSTANT).fit(disp=0), "log-prediction"),
    "GEE": (
        lambda: sm.GEE(COUNTS, WITH_CONSTANT, THREE, family=sm.families.Poisson()).fit(),
        "log-prediction",
    ),
    "root": (
        lambda: sm.GLM(COUNTS + 3, WITH_CONSTANT, sm.families.Poisson(LINKS.Sqrt())).fit(),
        "linear-predictor",
    ),
    "proportions": (
        lambda: sm.GLM(THREE / 2, WITH_CONSTANT, sm.families.Binomial()).fit(),
        "log-odds",
    ),
}


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", FITS)
def test_statsmodels_adds_up_on_its_linear_predictor(name):
    fit, scale = FITS[name]
    model = fit()

    def own(table, **options):
        return np.asarray(model.predict(table.assign(const=1.0)[["const", *X]], **options))

    linear = {} if scale == "prediction" else {"which": "linear"}
    assert assert_closed(model, lambda t: own(t, **linear), "linear").manifest.scale == scale
    if linear:
        mean = "probability" if name in ("logit", "probit", "classes") else "prediction"
        assert_closed(model, own, "enumeration", scale=mean, budget="all")


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
def test_a_formula_traces_its_terms_to_columns(engine, monkeypatch):
    from statsmodels.formula import options

    monkeypatch.setattr(options, "formula_engine", engine)
    table = X.assign(shop=pd.Series(THREE).map("s{}".format)).rename(columns={"x1": "net pay"})
    formula = 'y ~ x0 + I(x0 ** 2) + np.exp(Q("net pay")) + C(shop)'
    model = smf.poisson(formula, table.assign(y=COUNTS)).fit(disp=0)
    rows, background = table[:2], table[10:15]
    result = assert_closed(
        model, lambda t: model.predict(t, which="linear"), "linear", rows, background
    )
    assert result.unread == ("x2", "x3")


def test_a_product_in_a_formula_is_exact_within_a_group():
    model = smf.ols("y ~ x0 * x1 + x2", X.assign(y=Y)).fit()
    result = assert_closed(model, model.predict, "enumeration", budget="all")
    assert "may combine the players" in str(result)
    grouped = ap.explain(model, ROWS, background=BACKGROUND, groups={"both": ["x0", "x1"]})
    expected = truth(semivalue, model.predict, ROWS, BACKGROUND, owner=[0, 0, 1, 2])
    assert grouped.manifest.estimator == "linear"
    np.testing.assert_allclose(grouped.values, expected, atol=1e-9)
