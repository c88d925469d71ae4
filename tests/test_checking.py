import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench import Incorrect, assert_matches
from nightbench.harness import checking


@given(st.integers(1, 50), st.integers(0, 1000))
def test_the_error_is_the_ratio_of_norms_however_the_array_is_split(size, seed):
    actual, expected = np.random.default_rng(seed).normal(size=(2, size))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checking, "_PART", 7)
        error = checking.relative_error(actual, expected)
    assert error == pytest.approx(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([1.0, math.nan], [1.0, math.nan]),
        ([1.0, math.inf], [1.0, 2.0]),
        ([1.0, 2.0], [1.0, math.inf]),
        ([1e-9], [0.0]),
        ([1_000_001], [1_000_000]),
        ([[1.0, 1.0]], [1.0, 1.0]),
    ],
)
def test_these_arrays_do_not_match(actual, expected):
    with pytest.raises(Incorrect):
        assert_matches(np.array(actual), np.array(expected))


def test_the_narrower_dtype_sets_the_tolerance_and_equal_infinities_match():
    expected = np.array([1, -math.inf], np.float32)
    assert_matches({"a": [(expected * 1.01).astype(np.float16)]}, {"a": [expected]})
    with pytest.raises(Incorrect, match=r"output\['a'\]\[0\] differs"):
        assert_matches({"a": [expected * 1.01]}, {"a": [expected]})
