"""The sum is exact, both ways, and shows no silo's part."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from horizontal_support import drive
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Transcripts

from horizontal import Algorithm, Site, roles
from horizontal.sums import encrypted_sum, fixed_point
from horizontal.sums.secure_sum import Masks, Part
from unpooled import Horizontal
from unpooled.arrays import Record
from unpooled.crypto import paillier
from unpooled.errors import DataError, PolicyError, ProtocolError
from unpooled.policy import Policy

BOTH_WAYS = pytest.mark.parametrize("aggregation", ["masks", "paillier"])
STEPS = Algorithm()


def tables(*values):
    return {f"s{number}": pd.DataFrame({"x": [value]}) for number, value in enumerate(values)}


THREE = tables(1.0, 2.0, 4.0)


def own(site):
    return site.table.numbers("x")[0]


def secret_words(x):
    return np.random.default_rng(int(x)).integers(0, 2**64, 100, np.uint64)


@STEPS.step
def words(site: Site):
    return secret_words(own(site))


@STEPS.step
def value(site: Site):
    return own(site)


@STEPS.step
def mixed(site: Site):
    x = own(site)
    return secret_words(x).reshape(4, 25), np.array([-x, x / 3, 1e-20 * x]), int(-x), x > 1


@STEPS.step
def long_words(site: Site):
    return np.full(300_001, 2**63 + int(own(site)), np.uint64)


@STEPS.step
def ragged(site: Site):
    return np.zeros(int(own(site)))


@STEPS.step
def huge_count(site: Site):
    return 2**60


@STEPS.step
def total_and_rows(site: Site):
    return own(site), 1


class Own(Record):
    x: float


@STEPS.revealing_step("metrics")
def reveal(site: Site) -> Own:
    return Own(x=own(site))


@BOTH_WAYS
def test_sums_are_exact(aggregation):
    data = Horizontal(aggregation=aggregation)
    summed, floats, integer, flags = drive(STEPS, lambda silos: silos.sum(mixed), THREE, data)
    assert np.array_equal(summed.ravel(), sum(map(secret_words, (1, 2, 4))))
    assert floats == pytest.approx([-7, 7 / 3, 7e-20], rel=1e-15, abs=0)
    assert (integer, flags) == (-7, 2)


def test_long_arrays_wrap_around():
    total = drive(STEPS, lambda silos: silos.sum(long_words), THREE)
    assert (total == np.uint64(2**63 + 7)).all()


def test_a_small_value_survives_beside_huge_ones():
    assert drive(STEPS, lambda silos: silos.sum(value), tables(1e40, 1e-9, -1e40)) == 1e-9


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.floats(-2e43, 2e43), min_size=1, max_size=100))
def test_fixed_point_adds_as_fractions_do(values):
    parts = [fixed_point.encode(np.array(each), np.empty(5, np.uint64)) for each in values]
    for part in parts:
        fixed_point.carry(part, "float")
    (total,) = fixed_point.decode([("float", ())], sum(parts))
    assert total == pytest.approx(float(sum(map(Fraction, values))), rel=1e-15, abs=1e-36)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.floats(-4e15, 4e15), min_size=1, max_size=100))
def test_short_floats_add_in_two_words(values):
    arrays = [fixed_point.short(np.array([each])) for each in values]
    parts = [fixed_point.encode(array, np.empty(2, np.uint64)) for array in arrays]
    for part in parts:
        fixed_point.carry(part, "short")
    (total,) = fixed_point.decode(fixed_point.layout_of(arrays[:1]), sum(parts))
    assert total[0] == pytest.approx(float(sum(map(Fraction, values))), rel=1e-15, abs=2e-14)


@pytest.mark.parametrize(("step", "x"), [(value, np.nan), (value, -1e44), (huge_count, 1)])
def test_values_out_of_range_are_refused(step, x):
    with pytest.raises(DataError, match="not a number, or is beyond"):
        drive(STEPS, lambda silos: silos.sum(step), tables(1.0, 2.0, x))


@BOTH_WAYS
def test_parts_of_different_shapes_give_no_sum(aggregation):
    with pytest.raises(ProtocolError, match="A sum failed"):
        drive(STEPS, lambda silos: silos.sum(ragged), THREE, Horizontal(aggregation=aggregation))


def seen_by(party, aggregation):
    """Every word that a party receives in two rounds of one job."""
    seen = Transcripts()
    data = Horizontal(aggregation=aggregation)
    drive(STEPS, lambda silos: [silos.sum(words), silos.sum(words)], THREE, data, observe=seen)
    arrays = [part.words for part in seen.received(party, Part)]
    for part in seen.received(party, encrypted_sum.EncryptedPart):
        arrays += [part.ciphertexts.digits.ravel()] if part.ciphertexts else []
    assert arrays
    return np.concatenate(arrays), seen


def without_masks(monkeypatch):
    monkeypatch.setattr(Masks, "_mask", lambda self, plain, masked, limbs: np.copyto(masked, plain))


@pytest.mark.parametrize("protected", [True, False])
def test_the_coordinator_sees_no_part(protected, monkeypatch):
    if not protected:
        without_masks(monkeypatch)
    received, _ = seen_by("coordinator", "masks")
    assert np.isin(secret_words(2), received).any() != protected


def test_no_mask_serves_twice():
    received = np.concatenate([seen_by("coordinator", "masks")[0] for _ in range(2)])
    assert len(np.unique(received)) == len(received)


@pytest.mark.parametrize("protected", [True, False])
def test_under_paillier_the_coordinator_sees_no_total(protected, monkeypatch):
    # The masks are off in both, so that only the encryption is on trial.
    without_masks(monkeypatch)
    if not protected:  # h^0 is 1, which leaves each plaintext as its ciphertext's high digit
        draw = paillier.RandomPowers.__init__
        monkeypatch.setattr(
            paillier.RandomPowers,
            "__init__",
            lambda self, rings, base, *rest: draw(self, rings, 1, *rest),
        )
    _, seen = seen_by("coordinator", "paillier")
    assert {type(message).__name__ for message in seen.received("coordinator")} == {
        "PublicKey",
        "EncryptedPart",
    }
    total = seen.received("s0", paillier.Ciphertexts)[0]
    read = paillier.Slots(2048, 71).unpack(np.ascontiguousarray(total.digits[:, 1]))
    assert np.isin(secret_words(2) + secret_words(4), read).any() != protected


@pytest.mark.parametrize("protected", [True, False])
def test_one_part_handed_to_the_lead_silo_is_noise(protected, monkeypatch):
    if not protected:
        without_masks(monkeypatch)
    monkeypatch.setattr(paillier.PublicKey, "add", lambda self, terms: terms[0])
    opened = []
    open_total = encrypted_sum.open_total

    def spy(total, silos):
        opened.append(total.words[:-1] - secret_words(1))
        return open_total(total, silos)

    monkeypatch.setattr(encrypted_sum, "open_total", spy)
    with pytest.raises(ProtocolError, match="masks do not cancel"):
        drive(STEPS, lambda silos: silos.sum(words), THREE, Horizontal(aggregation="paillier"))
    assert np.isin(secret_words(2), opened).any() != protected


def test_too_few_silos_send_nothing():
    seen = Transcripts()
    with pytest.raises(PolicyError, match="3 silos or more"):
        drive(STEPS, lambda silos: silos.sum(value), tables(1.0, 2.0), observe=seen)
    assert not seen["s0"] + seen["s1"]
    two = Policy(min_silos=2)
    assert drive(STEPS, lambda silos: silos.sum(value), tables(1.0, 2.0), policy=two) == 3


def test_a_short_key_is_refused():
    data, policy = Horizontal(aggregation="paillier"), Policy(min_key_bits=3072)
    with pytest.raises(PolicyError, match="key_bits=3072"):
        drive(STEPS, lambda silos: silos.sum(value), THREE, data, policy=policy)


def test_a_new_roster_needs_consent(tmp_path):
    def total(silos, **options):
        return drive(STEPS, lambda silos: silos.sum(value), silos, home=tmp_path, **options)

    four = tables(1.0, 2.0, 4.0, 8.0)
    assert total(THREE) == total(dict(reversed(THREE.items()))) == 7
    with pytest.raises(PolicyError, match="new_roster"):
        total(four)
    assert total(four, policy=Policy(disclosures=["new_roster"])) == 15


def test_a_silo_runs_only_its_algorithms_steps():
    other = Algorithm()

    @other.step
    def stranger(site: Site):
        return 1

    def ask(silos):
        silos._steps = other.steps
        return silos.sum(stranger)

    with pytest.raises(ProtocolError, match="no step of this algorithm"):
        drive(STEPS, ask, THREE)


@BOTH_WAYS
def test_a_revealing_step_needs_consent(aggregation):
    data, consent = Horizontal(aggregation=aggregation), Policy(disclosures=["metrics"])
    with pytest.raises(PolicyError, match="does not allow 'metrics'"):
        drive(STEPS, lambda silos: silos.gather(reveal), THREE, data)
    answers = drive(STEPS, lambda silos: silos.gather(reveal), THREE, data, policy=consent)
    assert {silo: answer.x for silo, answer in answers.items()} == {"s0": 1, "s1": 2, "s2": 4}


def test_a_mean_needs_enough_rows():
    with pytest.raises(DataError, match="fewer than 10 rows"):
        drive(STEPS, lambda silos: silos.mean(total_and_rows), THREE)
    few = Policy(min_rows=3)
    assert drive(STEPS, lambda silos: silos.mean(total_and_rows), THREE, policy=few) == 7 / 3


def test_the_strictest_policy_holds(monkeypatch):
    def minimums(job):
        return roles.Minimums(rows=50 if job.me == "s1" else 10, silos=3)

    monkeypatch.setattr(roles, "_minimums", minimums)
    assert drive(STEPS, lambda silos: silos.min_rows, THREE) == 50
