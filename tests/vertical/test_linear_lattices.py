import numpy as np
import pytest

from vertical.linear.lattices import without_strays

RANDOM = np.random.default_rng(0)
WHOLE = 1.0 * RANDOM.integers(60, size=500)


@pytest.mark.parametrize(
    ("column", "strays"),
    [
        (WHOLE % 2, [1.001]),
        (WHOLE, [41.01]),
        (WHOLE, RANDOM.uniform(0, 59, 9)),
        (50 * WHOLE + 3, [77]),
        (np.array([0.0, 2, 5])[WHOLE.astype(int) % 3], [2.5]),
        (np.where(WHOLE < 3, 2.37, WHOLE % 5), [1.5]),
        (np.log1p(WHOLE % 4), [0.5]),
    ],
)
def test_strays_take_the_nearest_usual_value(column, strays):
    nearest = [column[np.abs(column - stray).argmin()] for stray in strays]
    found, moved = without_strays(np.r_[strays, column], 10)
    assert moved
    assert np.array_equal(found, np.r_[nearest, column])


@pytest.mark.parametrize(
    "column",
    [
        RANDOM.normal(size=500),
        RANDOM.normal(size=500).round(1).astype(np.float32),
        RANDOM.geometric(0.3, 500),
        RANDOM.lognormal(0, 1.5, 500).round(),
        np.r_[8, WHOLE % 2],
        np.r_[[2.5] * 10, WHOLE],
    ],
)
def test_other_columns_stay_as_they_are(column):
    found, moved = without_strays(column.astype(float), 10)
    assert not moved
    assert np.array_equal(found, column)
