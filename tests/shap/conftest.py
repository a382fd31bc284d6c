import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))


@pytest.fixture(scope="session")
def outcomes(frame):
    score = frame.a * frame.b * frame.d + frame.c
    return {"number": score, "two": (score > 0) * 1, "three": np.digitize(score, [-0.5, 0.5])}
