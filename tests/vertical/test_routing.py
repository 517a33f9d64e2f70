from dataclasses import dataclass

import numpy as np
import pytest
from support import Transcripts, run_pair, unpack_bits

from unpooled.crypto import extension, ot
from unpooled.errors import ProtocolError
from vertical.open import routing
from vertical.open.routing import Guide, MaskedTurns, Router


@dataclass
class Forest:
    """By tree and heap index: whether it is a split, whether the partner's, and all turns."""

    split: np.ndarray
    owned: np.ndarray
    turns: np.ndarray  # (trees, nodes, rows)

    def levels(self):
        """Walk in the clear: each level's nodes, the owned ones, and the turns taken."""
        trees, size, rows = self.turns.shape
        nodes, tree = np.zeros((trees, rows), np.int64), np.arange(trees)[:, None]
        for level in range(size.bit_length()):
            first = 2**level - 1
            owned = np.argwhere(self.owned[:, first : 2 * first + 1]) + np.array([0, first])
            taken = self.turns[tree, nodes, np.arange(rows)]
            yield nodes, owned, taken & (nodes >= 0) & self.owned[tree, nodes]
            nodes = np.where((nodes >= 0) & self.split[tree, nodes], 2 * nodes + 1 + taken, -1)


def grow(trees, depth, rows, splits=1.0, owns=1.0, right=0.5, seed=0):
    rng, size = np.random.default_rng(seed), 2**depth - 1
    split = rng.random((trees, size)) < splits
    for node in range(1, size):
        split[:, node] &= split[:, (node - 1) // 2]
    owned = split & (rng.random(split.shape) < owns)
    return Forest(split, owned, rng.random((trees, size, rows)) < right)


def route(*forests):
    """Route through each forest in one job, and check every turn."""

    def label_holder(link):
        router = Router(link)
        for forest in forests:
            walk = router.start(forest.turns.shape[2], len(forest.turns))
            for nodes, owned, taken in forest.levels():
                assert np.array_equal(walk.level(nodes, owned), taken)

    def partner(link):
        guide = Guide(link)
        for forest in forests:
            walk = guide.start(forest.turns.shape[2], len(forest.turns))
            for _, owned, _ in forest.levels():
                walk.level(owned, forest.turns[owned[:, 0], owned[:, 1]])

    transcripts = Transcripts()
    run_pair(label_holder, partner, transcripts)
    return transcripts


def test_turns_equal_those_of_a_walk_in_the_clear():
    rng = np.random.default_rng(0)
    shapes = [
        (rng.integers(1, 6), rng.integers(1, 11), rng.choice([0, 1, 63, 64, 65, 200]))
        for _ in range(60)
    ]
    route(*(grow(*shape, 0.9, rng.random(), seed=seed) for seed, shape in enumerate(shapes)))


def test_deep_full_trees_and_many_rows():
    route(grow(2, 10, 500), grow(100, 5, 1), grow(1, 3, 70_000))


def test_a_full_tree_costs_twenty_bytes_a_row():
    transcripts = route(grow(1, 5, 6400))
    sent = sum(m.columns.nbytes for m in transcripts.received("b", extension.Corrections))
    sent += sum(m.turns.nbytes for m in transcripts.received("a", MaskedTurns))
    assert sent <= 20 * 6400


def test_transfers_are_spent_only_above_the_partners_nodes():
    forest = grow(10, 5, 64, owns=0)
    assert len(route(forest)["b"]) == 3  # the set-up
    forest.owned[0, 0] = forest.owned[3, 4] = forest.owned[3, 9] = True
    spent = route(forest).received("b", extension.Corrections)
    assert [message.columns.shape[1] for message in spent] == [2, 1]


def is_balanced(flags):
    """Each row is within seven standard deviations of fair coins."""
    return bool(np.all(np.abs(flags.mean(axis=-1) - 0.5) < 3.5 / np.sqrt(flags.shape[-1])))


def rank(flags):
    """Over the field of two elements."""
    basis = []
    for row in flags:
        value = int.from_bytes(np.packbits(row).tobytes())
        for other in basis:
            value = min(value, value ^ other)
        basis += [value] if value else []
    return len(basis)


def partner_sees_only_noise():
    views = []
    for right in (0, 1):
        received = route(grow(1, 4, 2048, right=right)).received("b", extension.Corrections)
        views.append(np.vstack([unpack_bits(message.columns, 2048) for message in received]))
    both = np.vstack(views)
    # No XOR of what it receives, over columns, levels or jobs, is constant either.
    independent = rank([*both, np.ones(2048, bool)]) == len(both) + 1
    return views[0].shape == views[1].shape and is_balanced(both) and independent


def test_what_the_partner_receives_does_not_depend_on_the_nodes():
    assert partner_sees_only_noise()


def test_without_key_streams_it_does(monkeypatch):
    real = extension._Streams.next
    monkeypatch.setattr(extension._Streams, "next", lambda *a: [0 * part for part in real(*a)])
    assert not partner_sees_only_noise()


def test_the_size_of_what_the_partner_receives_does_not_show_rows_at_leaves():
    sizes = []
    for right in (0, 1):
        forest = grow(1, 3, 640, right=right)
        forest.split[0, [2, 5, 6]] = forest.owned[0, [2, 5, 6]] = False
        received = route(forest).received("b", extension.Corrections)
        sizes.append([message.columns.shape for message in received])
    assert sizes[0] == sizes[1]


def errors_elsewhere(monkeypatch, *forests):
    """Where the label holder errs if it opens other nodes too. All rows share one path."""
    opened, pick = [], routing._pick
    monkeypatch.setattr(routing, "_pick", lambda *args: (opened.append(args[0]), pick(*args)))
    route(*forests)
    errors = []
    for forest in forests:
        for nodes, owned, _ in forest.levels():
            if len(owned):
                tree, node = owned.T
                wrong = unpack_bits(opened.pop(0), nodes.shape[1]) ^ forest.turns[tree, node]
                errors.append(wrong[nodes[tree, 0] != node])
    return np.vstack(errors)


def one_path(trees, depth):
    """Random turns, but all rows go right and then left."""
    forest = grow(trees, depth, 1024)
    forest.turns[:, 0] = True
    forest.turns[:, 3 * 2 ** np.arange(depth - 1) - 1] = False
    return forest


def test_the_label_holder_cannot_read_turns_at_other_nodes(monkeypatch):
    assert is_balanced(errors_elsewhere(monkeypatch, one_path(2, 5)))


def test_nor_for_rows_that_have_stopped(monkeypatch):
    forest = one_path(1, 4)
    below_the_leaf = [2, 5, 6, 11, 12, 13, 14]
    forest.split[0, below_the_leaf] = forest.owned[0, below_the_leaf] = False
    assert is_balanced(errors_elsewhere(monkeypatch, forest))


def test_with_both_keys_it_can(monkeypatch):
    monkeypatch.setattr(extension, "random_choices", lambda n: np.ones(extension.DEPTH * n, bool))
    assert not is_balanced(errors_elsewhere(monkeypatch, one_path(2, 5)))


def pads_are_independent(monkeypatch):
    """No XOR of other nodes' turns shows, across levels, key blocks, trees or walks."""
    errors = errors_elsewhere(monkeypatch, one_path(2, 4), one_path(2, 4), one_path(1, 9))
    return rank(errors) == len(errors)


def test_no_key_bit_serves_twice(monkeypatch):
    assert pads_are_independent(monkeypatch)


def test_counting_nodes_by_level_would_reuse_bits(monkeypatch):
    monkeypatch.setattr(routing, "_key_bit", lambda nodes: nodes - nodes.min())
    assert not pads_are_independent(monkeypatch)


def test_repeating_a_key_block_would_reuse_bits(monkeypatch):
    block = ot.Keys.block
    monkeypatch.setattr(ot.Keys, "block", lambda keys, number: block(keys, 0))
    assert not pads_are_independent(monkeypatch)


ROOT, NONE = np.array([[0, 0]]), np.empty((0, 2), np.int64)


def test_turns_of_another_shape_are_refused():
    def partner(link):
        Guide(link)
        link.send(MaskedTurns(turns=np.zeros((1, 1), np.uint64)))

    with pytest.raises(ProtocolError, match="no valid MaskedTurns"):
        run_pair(
            lambda link: Router(link).start(65, 1).level(np.zeros((1, 65), int), ROOT), partner
        )


@pytest.mark.parametrize(
    ("node", "owned"),
    [(0, NONE), (3, NONE), (-1, [[0, 1]]), (1, [[0, 0]]), (1, [[0, 1], [0, 1]])],
    ids=["stays", "skips", "hides its leaf", "owned above", "owned twice"],
)
def test_a_walk_that_would_open_other_turns_is_stopped(node, owned):
    def label_holder(link):
        walk = Router(link).start(1, 1)
        walk.level(np.array([[0]]), NONE)
        walk.level(np.array([[node]]), np.array(owned))

    with pytest.raises(ValueError, match="must"):
        run_pair(label_holder, Guide)
