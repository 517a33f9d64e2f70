import numpy as np
import pytest

from unpooled.learning.losses import means
from unpooled.wire.memory import run_parties
from vertical.linear import residuals
from vertical.linear.residuals import MAX_RESIDUAL, MAX_WEIGHT, NARROW, WIDE, Outcomes
from vertical.linear.team import Team


def summed(objective, layout, scores, outcomes):
    silos = list("abcd"[: len(scores)])

    def play(links):
        team = Team(links, silos)
        team.pair_up()
        own = outcomes if team.leads else None
        return residuals.shares(team, objective, layout, scores[team.place], own)

    shares = run_parties(dict.fromkeys(silos, play))
    return (shares["a"] + shares["b"]).view(np.int64) / 2**layout.unit_bits


@pytest.mark.parametrize("partners", [1, 2, 3])
@pytest.mark.parametrize(
    ("objective", "layout", "error"),
    [
        ("binary", NARROW, 3e-3),
        ("binary", WIDE, 3e-3),
        ("poisson", WIDE, 3e-4),
        ("regression", WIDE, 2e-4),
    ],
)
def test_shares_add_up_to_the_residual_under_the_true_link(objective, layout, error, partners):
    random, rows = np.random.default_rng(0), 3000
    scores = random.uniform(-18, 18, (1 + partners, rows))
    scores[1:, :2] = [-1e9, 1e9]
    total = random.uniform(-8, 5, rows)
    scores[0] = total - scores[1:].clip(-15, 15).sum(axis=0)
    weight = np.ones(rows) if layout is NARROW else random.uniform(0, 1, rows)
    outcomes = Outcomes(1.0 * random.integers(2, size=rows), weight, np.zeros(rows))
    found = summed(objective, layout, scores, outcomes)
    mean = means(objective, total)
    errors = (found - weight * (mean - outcomes.y)) / np.maximum(
        1, mean if objective == "poisson" else 1
    )
    assert np.abs(errors).max() < error
    assert abs(errors.mean()) < 7e-5
    assert abs(errors @ np.sign(total)) / rows < 7e-5  # chords err one way on each side of zero


@pytest.mark.parametrize("objective", ["binary", "poisson", "regression"])
def test_the_largest_residuals_saturate_and_do_not_wrap(objective):
    random, rows = np.random.default_rng(0), 3000
    scores, weight = random.uniform(-6, 6, (2, rows)), np.full(rows, float(MAX_WEIGHT))
    outcomes = Outcomes(0.5 * random.integers(2, size=rows), weight, np.zeros(rows))
    exact = weight * means(objective, scores.sum(axis=0))
    exact = exact.clip(max=MAX_RESIDUAL if objective == "poisson" else None) - weight * outcomes.y
    errors = summed(objective, WIDE, scores, outcomes) - exact.clip(-MAX_RESIDUAL, MAX_RESIDUAL)
    assert np.abs(errors).max() < MAX_RESIDUAL / 7  # in the one cell where it levels off
    assert np.median(np.abs(errors)) < 1
