"""Numbers are written as people write them, in text, figures and pages."""

import re

import numpy as np
import pytest

import apportion as ap
from apportion.formatting import format_number


@pytest.mark.parametrize(
    ("value", "options", "text"),
    [
        (2.822e-16, {}, "0"),
        (-2.822e-16, {"signed": True}, "0"),
        (204_321.7, {}, "204,322"),
        (-1000.0, {}, "-1,000"),
        (0.00001234, {"scale": 0.01}, "0.00001234"),
        (0.99996, {}, "1"),
        (0.25, {"signed": True}, "+0.25"),
        (3e-12, {"scale": 5e-12}, "3e-12"),
        (1.5e20, {}, "1.5e+20"),
        (100.0031, {"scale": 0.002, "fixed": True}, "100.003100"),
        (-1e-9, {"scale": 2, "fixed": True, "signed": True}, "0.000"),
        (np.float32(0.5), {"scale": 0}, "0.5"),
        (np.nan, {}, "nan"),
    ],
)
def test_a_number_is_written_plainly(value, options, text):
    assert format_number(value, **options) == text


def test_a_written_number_reads_back_to_its_digits():
    rng = np.random.default_rng(0)
    for value in rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500):
        text = format_number(value, scale=value)
        assert float(text.replace(",", "")) == pytest.approx(value, rel=5.1e-4, abs=0)


@pytest.mark.parametrize("size", [1e-4, 1, 2.043e5])
def test_printed_text_has_no_exponent(size):
    weights = size * np.array([1, 0.1, 0.2, 0.3, *np.zeros(8)])
    result = ap.solve(lambda c: c @ weights, 12, budget=100, estimator="regression")
    assert not re.search(r"\de[+-]", "\n".join(str(result).splitlines()[1:16]))


def test_printed_text_shows_the_output_that_is_predicted_highest():
    result = ap.solve(lambda c: c[:, :1] * [0.01, 0.01, 0, 0.01, 0, 0.97], 2)
    assert "value (5)" in str(result) and "0.9700" in str(result)
