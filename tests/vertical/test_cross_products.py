import numpy as np
import pandas as pd
import pytest
from linear_support import Joint, pooled
from paillier_reference import phe_decrypt, shared_key
from support import Transcripts

from unpooled import LinearModel
from unpooled.crypto import encrypted_columns
from unpooled.crypto.montgomery import Ring
from unpooled.crypto.paillier import Encryptor
from unpooled.errors import PolicyError, ProtocolError, StoppedError
from unpooled.wire.link import Link
from unpooled.wire.memory import run_parties
from vertical import packed_products
from vertical.linear import products
from vertical.linear.design import MAX_ROWS
from vertical.linear.products import Multiplied, Sizes, cross_products
from vertical.linear.team import Team
from vertical.packed_products import EncryptedVectors, Layout, MaskedProducts


@pytest.fixture(autouse=True)
def known_key(monkeypatch):
    monkeypatch.setattr(packed_products, "PrivateKey", shared_key)


def normal(count, rows):
    return np.random.default_rng(0).normal(size=(count, rows))


def run(numbers, widths, progress=lambda *_: None, bits=(2048, 2048), rough=False):
    """The errors against numpy's correlations, and the transcripts."""
    centred = numbers - numbers.mean(axis=1, keepdims=True)
    columns, names = centred / centred.std(axis=1, keepdims=True), list("abc"[: len(widths)])
    silo, seen = np.repeat(names, widths), Transcripts()

    def play(links):
        own, sizes = columns[silo == links.me], Sizes(widths, *bits)
        return cross_products(Team(links, names), sizes, own, progress, rough=rough)

    found = run_parties(dict.fromkeys(names, play), seen)["a"]
    return found - np.corrcoef(numbers) * (silo[:, None] != silo), seen


@pytest.mark.parametrize(("widths", "bits"), [([45, 41, 3], 2048), ([2, 17], 3072)])
def test_products_are_numpys_over_several_batches_blocks_and_runs(monkeypatch, widths, bits):
    monkeypatch.setattr(packed_products, "_BLOCK_ROWS", 64)
    monkeypatch.setattr(encrypted_columns, "_RUN_ROWS", 256)
    numbers, told = normal(sum(widths), 300), []
    numbers[0] = np.arange(300) == 7
    numbers[-2:] = numbers[0], -numbers[1]  # the largest numbers and products that there can be
    errors, _ = run(numbers, widths, lambda *counts: told.append(counts), (bits, 2048))
    assert np.abs(errors).max() < 3e-6
    assert told == sorted(told)
    assert (told[0], told[-1]) == ((0, 100), (100, 100))
    assert len(set(told)) > 3


def test_one_pass_keeps_four_decimals_of_rare_flags_codes_and_long_tails(monkeypatch):
    monkeypatch.setattr(encrypted_columns, "_RUN_ROWS", 1 << 14)
    rows = products._ROUGH_ROWS
    place, noise = np.arange(rows), normal(1, rows)[0]
    flags = [place % every == 0 for every in (3001, 5003, 9001, 20011)]
    own = np.array([*flags, place % 3, place % 2, np.exp(3 * noise), noise])
    errors, seen = run(np.vstack([own, -own]), [8, 8], rough=True)
    assert np.abs(errors).max() < 1e-4  # seven standard deviations, at least
    assert sum(message.count for message in seen.received("a", Multiplied)) == 8 * rows


def test_a_label_that_varies_in_its_last_bit_alone_has_its_standard_errors(tmp_path):
    terms = pd.DataFrame(normal(2, 400).T, columns=["own", "other"])
    y = 1.0 * (terms.other > 0)
    frame = terms.assign(id=range(400), y=2.0**52 + y)
    layout = {"bank": ["y", "own"], "bureau": ["other"]}
    found = Joint(LinearModel("regression"), frame, layout, tmp_path).release().summary()
    truth = pooled("regression", y, terms)
    np.testing.assert_allclose(found[["coef", "std_err"]][1:], truth[1:], atol=1e-5)


def test_only_the_two_silos_of_a_product_add_noise_to_it():
    names, layout, zeros = list("abcd"), Layout(50, 22, 2), np.zeros((10, 50))

    def play(links):
        sizes = Sizes([10] * 4, 2048, 2048)
        return cross_products(Team(links, names), sizes, zeros, lambda *_: None)

    noise = run_parties(dict.fromkeys(names, play))["a"] * layout.unit / layout.vector_reach
    for partners_noise in np.hsplit(noise[:10, 10:], 3):
        assert 0.5 < np.abs(partners_noise).max() < 1.001
    assert np.abs(noise).max() < 2.001


def test_a_product_fits_a_word_and_a_mask_hides_all_slots():
    for rows in np.geomspace(1, MAX_ROWS, 100).round().astype(int).tolist():
        for layout in (Layout(rows, 22, 2), Layout(rows, 10, 1)):
            slots = layout.slots(2048)
            assert layout.unit * (1 + 2**-8) ** 2 < 2 ** (layout.bits - 1) <= 2**63
            assert slots.count * slots.bits + 51 <= 2046


def test_products_are_masked_and_blinded(monkeypatch):
    blinding = []

    def note(key, count, **options):
        blinding.append(options.get("blinding", False))
        return Encryptor(key, count, **options)

    monkeypatch.setattr(packed_products, "Encryptor", note)
    (reply,) = run(normal(21, 50), [1, 20])[1].received("a", MaskedProducts)
    tops = [plain >> 2046 - 51 for plain in phe_decrypt(shared_key(2048), reply.products)]
    assert len(set(tops)) == 20
    assert max(tops) > 2**48
    assert blinding == [False, True]


def test_the_work_does_not_depend_on_the_numbers(monkeypatch):
    monkeypatch.setattr(products, "_ROUGH_ROWS", 1)
    monkeypatch.setattr(products, "_LOOSE_ROWS", 10)
    multiply_at = Ring.multiply_at

    def work(numbers):
        sizes = []

        def count(ring, values, at, table, picks, split=False):
            sizes.append(picks.size)
            multiply_at(ring, values, at, table, picks, split)

        monkeypatch.setattr(Ring, "multiply_at", count)
        run(numbers, [2, 2], rough=True)
        return sum(sizes)

    assert work(np.exp(3 * normal(4, 200))) == work(1.0 * (normal(4, 200) > 0))


def test_a_partner_stops_multiplying_once_its_link_fails(monkeypatch):
    passes, send = [], Link.send

    def fail(link, message):
        if isinstance(message, Multiplied):
            raise StoppedError("The job has ended.")
        send(link, message)

    monkeypatch.setattr(Link, "send", fail)
    monkeypatch.setattr(encrypted_columns, "CORES", 1)
    monkeypatch.setattr(encrypted_columns, "on_cores", lambda _, turn: passes.append(turn))
    with pytest.raises(StoppedError):
        run(normal(41, 50), [1, 40])
    assert len(passes) == 1


@pytest.mark.parametrize(("kind", "cause"), [(EncryptedVectors, "rows"), (MaskedProducts, "colum")])
def test_a_short_message_ends_the_job(monkeypatch, kind, cause):
    recv, (field,) = Link.recv, kind.model_fields

    def shorten(link, wanted, **shapes):
        message = recv(link, wanted, **shapes)
        if wanted is not kind:
            return message
        whole = getattr(message, field)
        return kind(**{field: whole.model_copy(update={"digits": whole.digits[1:]})})

    monkeypatch.setattr(Link, "recv", shorten)
    with pytest.raises(ProtocolError, match=cause):
        run(normal(4, 20), [2, 2])


def test_a_short_key_is_refused():
    with pytest.raises(PolicyError, match="2048-bit"):
        run(normal(4, 20), [2, 2], bits=(2048, 3072))
