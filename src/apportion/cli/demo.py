"""`apportion demo`: a real table, a model and its explanation, offline."""

import apportion as ap


def demo() -> None:
    """Train a model on scikit-learn's diabetes table and explain it."""
    from sklearn.compose import make_column_transformer
    from sklearn.datasets import load_diabetes
    from sklearn.ensemble import GradientBoostingRegressor
    from sklearn.model_selection import train_test_split
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    table, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    train, test, outcomes, _ = train_test_split(table, progression, random_state=0)
    encoder = make_column_transformer((OneHotEncoder(), ["sex"]), remainder="passthrough")
    model = make_pipeline(encoder, GradientBoostingRegressor(random_state=0)).fit(train, outcomes)
    print(
        f"Boosted trees predict a year's progression of diabetes from {len(train)} patients\n"
        "(Efron, Hastie, Johnstone and Tibshirani, 2004). The six blood tests are one player.\n"
        "The first run compiles the kernels, which takes some seconds."
    )
    blood = {"blood tests": ["s1", "s2", "s3", "s4", "s5", "s6"]}
    explainer = ap.Explainer(model, background=train, groups=blood)
    patient = explainer(test[:1])
    print(f"\nWhy does one new patient's prediction differ from the average?\n\n{patient}")
    print(f"\nThe same game, another estimand:\n\n{patient.reanalyze(estimand='banzhaf')}")
    print(f"\nAll the new patients:\n\n{explainer(test)}")
