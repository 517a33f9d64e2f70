"""The one-machine parts of averaging."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression

from unpooled.learning.dense import Dense, DenseProblem
from unpooled.learning.descent import Problem, Rows
from unpooled.learning.ditto import personalise

LOSSES = ["binary", "multiclass", "regression", "poisson", "hinge"]


def example(loss, hidden):
    random = np.random.default_rng(0)
    y = random.integers(0, 2 if loss in ("binary", "hinge") else 4, 50).astype(float)
    offset = random.normal(0, 0.3, 50) * (loss != "multiclass")
    rows = Rows(random.normal(size=(50, 3)), y, random.uniform(0.5, 1.5, 50), offset)
    dense = Dense((3, *hidden, 3 if loss == "multiclass" else 1))
    return dense, rows, random.normal(0, 0.5, dense.size), random


@pytest.mark.parametrize("hidden", [(), (5, 4)])
@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_are_the_numeric_ones(loss, hidden):
    dense, rows, parameters, _ = example(loss, hidden)
    problem = Problem(dense, loss, np.zeros(dense.size))
    numeric = approx_fprime(parameters, lambda point: problem.gradient(point, rows)[0])
    np.testing.assert_allclose(problem.gradient(parameters, rows)[1], numeric, atol=1e-5)


@pytest.mark.parametrize("rate", [0.05, 50.0])  # at the second, every step is cut short
@pytest.mark.parametrize("hidden", [(), (1,), (5, 4)])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_kernel_matches_its_twin(loss, hidden, rate):
    dense, rows, start, random = example(loss, hidden)
    ridge, order = random.uniform(0, 0.1, dense.size), random.permutation(50)
    plain, fast = start.copy(), start.copy()
    Problem(dense, loss, ridge).epoch(plain, rows, order, 7, rate, 0.1, start)
    DenseProblem(dense, loss, ridge).epoch(fast, rows, order, 7, rate, 0.1, start)
    assert np.abs(plain - start).max() > 0.01
    np.testing.assert_allclose(fast, plain, atol=1e-8)


def personal(count, shared, strength=None, truth=(0, 2, -2, 1), seed=1):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 3))
    y = 1.0 * (truth[0] + x @ truth[1:] + random.logistic(size=count) > 0)
    rows = Rows(x, y, np.ones(count), np.zeros(count))
    problem = Problem(Dense((3, 1)), "binary", np.zeros(4))
    anchors = np.array(shared, float), np.zeros(4)
    return personalise(problem, rows, anchors, np.arange(4) == 0, strength, random), rows


def test_a_pull_to_zero_is_ridge_regression():
    found, rows = personal(400, [0, 0, 0, 0], strength=0.05)
    truth = LogisticRegression(C=1 / (0.05 * 400), tol=1e-8).fit(rows.x, rows.y)
    np.testing.assert_allclose(found.parameters, [*truth.intercept_, *truth.coef_[0]], atol=2e-3)


def test_a_silo_follows_a_good_global_model_and_leaves_a_poisoned_one():
    good = [personal(80, [0, 2, -2, 1], seed=seed)[0] for seed in range(7)]
    assert sum(each.alone for each in good) <= 2
    assert np.median([np.abs(each.parameters[1:] - [2, -2, 1]).max() for each in good]) < 0.3
    poisoned, _ = personal(80, [0, -20, 20, -10])
    assert poisoned.alone
    assert (np.sign(poisoned.parameters[1:]) == [1, -1, 1]).all()


@pytest.mark.parametrize("count", [0, 1, 9, 10, 60])
def test_a_tiny_silo_or_one_with_one_class_stays_near_the_global_model(count):
    found, _ = personal(count, [0, 2, -2, 1], truth=(50, 0, 0, 0))
    assert 0 <= found.parameters[0] < 8
    if count < 10:
        assert found.strength == 1
        np.testing.assert_allclose(found.parameters[1:], [2, -2, 1], atol=0.5)
