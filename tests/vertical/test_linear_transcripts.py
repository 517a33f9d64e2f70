"""What each party can make of all that it sees. Each check has a twin without the protection."""

import re
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
from joined_tables import THREE, TWO, people, spread
from linear_support import Joint
from paillier_reference import shared_key
from scipy import optimize
from support import Transcripts, run_task

from unpooled import LinearModel, Vertical
from unpooled.errors import DataError
from unpooled.policy import Policy
from unpooled.tasks.vertical import Correlate
from unpooled.wire.memory import run_parties
from vertical import correlations, private_sums
from vertical.linear import blind_scores, design, products, residuals
from vertical.linear.products import Gradients, Sizes
from vertical.linear.team import Team
from vertical.shares import Opening
from vertical.shares.transfers import Pads

ROWS = 403  # no other array has a multiple of this length


@pytest.fixture(autouse=True)
def known_key(monkeypatch):
    monkeypatch.setattr(private_sums, "PrivateKey", shared_key)


def table():
    frame = people("regression", ROWS)
    return frame.assign(y=1 * (frame.y + np.random.default_rng(1).logistic(size=ROWS) > 0.3))


class Watched:
    """A fit of three steps, with each party's own view and the truth that only both could tell."""

    def __init__(self, monkeypatch, home, frame, layout=TWO, ridge=0, **options):
        self.steps, self.scores, self.transcripts = defaultdict(list), [], Transcripts()
        of, shares = Gradients.of, residuals.shares

        def note_gradient(sums, columns, share):
            gradient = of(sums, columns, share)
            me = "bureau" if sums._owners[0].peer == "bank" else "bank"
            self.steps[me].append((columns / 512, share, gradient))
            return gradient

        def note_scores(team, curve, layout, scores, rows):
            if not team.leads:
                self.scores.append(scores)
            return shares(team, curve, layout, scores, rows)

        monkeypatch.setattr(Gradients, "of", note_gradient)
        monkeypatch.setattr(residuals, "shares", note_scores)
        spec = LinearModel("binary", max_iter=3, ridge=ridge)
        self.joint = Joint(spec, frame, layout, home, observe=self.transcripts, **options)
        both = zip(self.steps["bank"], self.steps["bureau"], strict=True)
        self.residuals = [(one[1] + other[1]).view(np.int64) for one, other in both]

    def per_row(self, party):
        """Every array with some words for each row, signed, and each with the party's own share."""
        shares = [share for _, share, _ in self.steps[party]]
        if party == "bank":  # its first is the residual of its own model
            del shares[0]
        yield from (share.view(np.int64) for share in shares)
        for message in self.transcripts.received(party):
            for array in dict(message).values():
                if isinstance(array, np.ndarray) and array.size and array.nbytes % ROWS == 0:
                    octets = array.reshape(-1).view(np.uint8).reshape(ROWS, -1)
                    if octets.shape[1] % 4 == 0:  # two tables for each row, or two wraps
                        yield from array.ravel().view(np.int16).reshape(2, ROWS, -1)[0].T[:16]
                    for dtype in (np.int16, np.int32, np.int64):
                        if octets.shape[1] % np.dtype(dtype).itemsize == 0:
                            yield from octets.view(dtype).T[:16]
                    if octets.shape[1] == 8:
                        yield from (
                            (array.ravel().view(np.uint64) + s).view(np.int64) for s in shares
                        )

    def strongest_sign(self):
        secrets = [*self.residuals, *self.scores]
        seen = [row for party in TWO for row in self.per_row(party) if np.ptp(row / 1)]
        assert len(seen) > 100
        return np.abs(np.corrcoef(seen, secrets)[: len(seen), len(seen) :]).max()

    def best_single_row(self, party):
        """How near the party's gradients let it come to some row's residual, at every step."""
        errors = []
        for (columns, _, gradient), residual in zip(self.steps[party], self.residuals, strict=True):
            if party == "bureau":  # Σr is near zero, so grant it that too
                columns, gradient = np.vstack([columns, [1] * ROWS]), [*gradient, residual.sum()]
            recipes = np.linalg.pinv(columns, rcond=1e-9)
            leverage = np.einsum("rc,cr->r", recipes, columns)
            row = leverage.argmax()
            errors.append(abs(recipes[row] @ gradient - residual[row]) / abs(residual[row]))
        return leverage.max(), max(errors)


def no_pads(monkeypatch):
    monkeypatch.setattr(private_sums, "random_words", lambda *shape: np.zeros(shape, np.uint64))


def no_hashing(monkeypatch):
    monkeypatch.setattr(Pads, "_hash", lambda _, keys, __: 0 * keys)
    monkeypatch.setitem(residuals.lookup.__globals__, "random_share", np.zeros)


def test_nothing_that_a_party_has_per_row_follows_residuals_or_scores(monkeypatch, tmp_path):
    assert Watched(monkeypatch, tmp_path, table()).strongest_sign() < 0.35


@pytest.mark.parametrize("weaken", [no_pads, no_hashing])
def test_they_show_without_a_protection(monkeypatch, tmp_path, weaken):
    weaken(monkeypatch)
    assert Watched(monkeypatch, tmp_path, table()).strongest_sign() > 0.5


def one_row(frame):
    return frame.index == 5


SINGLING = {
    "a level": lambda frame: {"x": np.where(one_row(frame), "odd", frame.region)},
    "a number": lambda frame: {"x": 1.0 * one_row(frame)},
    "an outlier": lambda frame: {"x": frame.late + 1e9 * one_row(frame)},
    "a difference": lambda frame: {"x": frame.age, "z": frame.age + one_row(frame)},
    "a tiny difference": lambda frame: {"x": frame.age, "z": frame.age + one_row(frame) / 100},
    "a sum": lambda frame: {
        "x": 1.0 * (frame.index < 200),
        "z": 1.0 * ((frame.index >= 200) | one_row(frame)),
    },
}


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(
    ("singling", "party"),
    [*((name, "bureau") for name in SINGLING), ("a level", "bank"), ("a difference", "bank")],
)
def test_no_combination_of_columns_gives_a_rows_residual(
    monkeypatch, tmp_path, singling, party, guarded
):
    frame = table()
    extra = SINGLING[singling](frame)
    layout = {"bank": ["y", "late"], "bureau": ["job"]}
    layout[party] += extra
    policy = Policy(min_rows=10 if guarded else 1)
    ridge = 1 if party == "bank" else 0  # or its own fit would bring that residual to zero
    watched = Watched(monkeypatch, tmp_path, frame.assign(**extra), layout, ridge, policy=policy)
    leverage, error = watched.best_single_row(party)
    if guarded:
        assert leverage < 0.2
    else:
        assert leverage > 0.99
        assert error < 0.2


@pytest.mark.parametrize(("rows", "kept"), [(3, False), (9, False), (10, True)])
def test_a_difference_needs_ten_rows_behind_it(tmp_path, rows, kept):
    frame = table().assign(z=lambda frame: frame.debt.fillna(0) + 1e3 * (frame.index < rows))
    layout = TWO | {"bureau": ["debt", "z", "job"]}
    joint = Joint(LinearModel("regression"), frame, layout, tmp_path)
    assert (not joint.release().left_out) == kept
    assert any("stand out in bureau's" in text for text in joint.report.warnings) != kept


@pytest.mark.parametrize("blurred", [True, False])
def test_the_low_bits_of_a_sum_give_no_row_away(monkeypatch, blurred):
    """All of the partner's numbers but one are multiples of 512."""
    if not blurred:
        monkeypatch.setattr(products, "_blurred", lambda share, _: share)
    columns = np.array([[1, *[512, -512] * 20]])
    secrets = np.random.default_rng(0).integers(1 << 15, size=(12, 41), dtype=np.uint64)

    def play(links):
        team = Team(links, ["a", "b"])
        with products.gradients(team, Sizes([1, 1], 2048, 2048), columns, 12) as sums:
            return [sums.of(columns, share * team.leads)[0] * 512 for share in secrets]

    found = np.array(run_parties({"a": play, "b": play})["b"])
    assert (np.count_nonzero(found % 512 == secrets[:, 0] % 512) > 3) != blurred


@pytest.mark.parametrize("objective", ["binary", "regression", "poisson"])
@pytest.mark.parametrize("min_rows", [10, 1])
def test_held_out_sums_are_opened_only_over_enough_rows(monkeypatch, objective, min_rows):
    seen, opened = {}, blind_scores.opened
    monkeypatch.setattr(
        blind_scores, "opened", lambda *given: seen.setdefault(given[1], opened(*given))
    )
    random = np.random.default_rng(0)
    scores, y = random.normal(size=(2, 45)), 1.0 * random.integers(2, size=45)
    edges = blind_scores.edges_of(scores[0], [1.0])

    def play(links):
        team = Team(links, ["a", "b"])
        team.pair_up()
        own = (team.leads * each for each in (edges, y, np.ones(45)))
        blind_scores.held_out(team, objective, scores[team.place], *own, min_rows)

    run_parties({"a": play, "b": play})
    assert {what: len(words) for what, words in seen.items()} == {
        "held-out bands": 40,
        "held-out sums": 3 + 4 * 40,
    }
    under = seen["held-out sums"][3:].reshape(40, 4)
    rows = np.diff(under[under.any(axis=1), 0].astype(int), prepend=0)
    assert rows.sum() == 45
    assert (rows.min() >= 10) == (min_rows == 10)


@pytest.mark.parametrize("terms", [30, 120])
def test_a_partner_whose_gradient_would_give_the_labels_is_refused(tmp_path, terms):
    """A transfer's first gradient is Xᵀy less a constant."""
    random = np.random.default_rng(0)
    columns, y = random.normal(size=(terms, ROWS)), 1 * (np.arange(ROWS) < 25)
    known = np.vstack([columns, np.ones(ROWS)])
    guess = optimize.linprog(np.zeros(ROWS), A_eq=known, b_eq=known @ y, bounds=(0, 1)).x
    own = pd.DataFrame(columns.T).add_prefix("x")
    frame, layout = table().assign(y=y).join(own), {"bank": ["y"], "shop": list(own)}
    fit = partial(Joint, LinearModel("binary", max_iter=1), frame, layout, tmp_path)
    if terms == 30:
        assert guess[y == 1].mean() < 0.5
        fit(columns_of="shop")
    else:
        np.testing.assert_allclose(guess, y, atol=1e-6)
        with pytest.raises(DataError, match="could give it each row's label"):
            fit(columns_of="shop")


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(("spacing", "stray"), [(1, 0.5), (1, 0.2), (2, 3)])
def test_a_sums_fraction_does_not_give_the_label_of_a_stray_row(
    monkeypatch, tmp_path, spacing, stray, guarded
):
    if not guarded:
        monkeypatch.setattr(design, "without_strays", lambda column, _: (column, False))
    frame = table().assign(
        x=spacing * np.random.default_rng(0).integers(2, size=ROWS).astype(float)
    )
    frame.loc[5, ["x", "y"]] = stray, 1
    watched = Watched(monkeypatch, tmp_path, frame, {"bank": ["y"], "bureau": ["x"]})
    (column,), _, (gradient,) = watched.steps["bureau"][0]
    levels, counts = np.unique(column, return_counts=True)
    levels = levels[counts > 1]
    step = levels[1] - levels[0]
    total = (frame.y.mean() * column.sum() - gradient / 2**15 - levels[0] * frame.y.sum()) / step
    expected = 0 if guarded else stray / spacing
    assert abs((total - expected + 0.5) % 1 - 0.5) < 0.1
    assert any("stand out in bureau's" in text for text in watched.joint.report.warnings) == guarded


@pytest.mark.parametrize("job", ["fit", "correlate"])
@pytest.mark.parametrize("guarded", [True, False])
def test_a_wide_label_holder_cannot_find_the_rows_of_a_rare_flag(
    monkeypatch, tmp_path, job, guarded
):
    seen, cross_products = [], products.cross_products

    def note(team, sizes, columns, progress, **options):
        found = cross_products(team, sizes, columns, progress, **options)
        seen.append((not team.leads, columns, found))
        return found

    for module in (products, correlations):
        monkeypatch.setattr(module, "cross_products", note)
    if not guarded:
        monkeypatch.setattr(design, "safe_sums", lambda *_: np.inf)
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 60))).add_prefix("z")
    frame = table().join(wide).assign(flag=lambda frame: 1 * (frame.index < 12))
    layout = {"bank": ["y", *wide], "bureau": ["flag", "age"] if job == "correlate" else ["flag"]}
    if job == "fit":
        Joint(LinearModel("regression"), frame, layout, tmp_path)
    else:
        task = Correlate(data=Vertical(id="id", label="y"))
        run_task(task, spread(frame, layout, tmp_path, lacking=0), tmp_path)
    (_, own, gram), (_, theirs, _) = sorted(seen, key=lambda each: each[0])
    known, found = np.vstack([own, np.ones(ROWS)]), False
    for column, sums in zip(theirs, gram[: len(own), len(own) :].T * ROWS, strict=True):
        for sign in (1, -1):
            guess = optimize.nnls(known, np.r_[sign * sums, ROWS / np.sqrt(12 * (ROWS - 12)) * 12])
            found |= np.array_equal(guess[0] > 3, sign * column > 3) and guess[0].max() > 3
    assert found != guarded


@pytest.mark.parametrize("masked", [True, False])
def test_only_the_partners_total_is_opened(monkeypatch, masked):
    if not masked:
        monkeypatch.setattr(Team, "_mask", lambda _, __, shape: np.zeros(shape, np.uint64))
    own, transcripts = {"a": 0.25, "b": -3.0, "c": 1e12, "d": 7.5}, Transcripts()

    def play(links):
        team = Team(links, list(own))
        return [team.total("numbers", np.array([own[links.me]])).item() for _ in range(2)]

    assert run_parties(dict.fromkeys(own, play), transcripts)["a"] == [sum(own.values())] * 2
    words = [message.share.view(np.int64)[0] for message in transcripts.received("a")]
    assert (len(set(words)) == 6 and not {-3, 10**12, 8} & set(words)) == masked


@pytest.mark.parametrize(
    ("objective", "to_leader", "to_partners"),
    [
        ("binary", {"gradient", "inner products"}, {"gradient"}),
        ("regression", {"cross products"}, set()),
    ],
)
def test_these_are_all_the_openings(tmp_path, objective, to_leader, to_partners):
    transcripts, spec = Transcripts(), LinearModel(objective, max_iter=2)
    Joint(spec, table(), THREE, tmp_path, {"holdout": 0.2}, observe=transcripts)
    seen = {silo: {each.what for each in transcripts.received(silo, Opening)} for silo in THREE}
    bank = to_leader | {"score bands", "held-out bands", "held-out sums"}
    assert seen == {"bank": bank, "bureau": to_partners, "telco": to_partners}
    for silo, columns in THREE.items():
        others = repr([transcripts.received(other) for other in THREE if other != silo])
        assert not any(re.search(rf"'{name}['\[]", others) for name in columns if name != "y")
