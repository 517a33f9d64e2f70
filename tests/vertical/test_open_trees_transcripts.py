"""What each side receives. Every check has a twin that takes the protection out, and fails."""

import numpy as np
import pandas as pd
import pytest
from joined_tables import MODEL, TWO, fit, people, piece_of, score, spread
from pydantic import Field
from support import Transcripts

from unpooled.arrays import Ints, Record
from unpooled.specs.trees import BoostedTrees
from unpooled.tables import Feature
from vertical import private_sums
from vertical.encoding import Encoding, scrambled
from vertical.matching import alignment
from vertical.open import routing
from vertical.open import training as open_trees
from vertical.open.training import Level

ROWS = 1024
SPEC = BoostedTrees("binary", n_estimators=2, max_depth=2, max_bin=8)


def leaves(value):
    """Every array, text and number inside a message."""
    if isinstance(value, Record):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def run(frame, home, spec=SPEC, layout=TWO, data=None):
    transcripts, sources = Transcripts(), spread(frame, layout, home, lacking=0)
    fit(spec, sources, home, data, observe=transcripts)
    score(sources, home, observe=transcripts)
    return transcripts


def strongest_sign_of_labels(home, monkeypatch):
    """The largest correlation with the labels of anything that the partner has per row.

    That is the agreed order, and every bit position of every array with an entry or a bit per
    row. Chance alone gives about 0.03 for each, and over 0.25 for the largest once in 10¹⁰ runs.
    """
    frame, orders, align = people(rows=ROWS).sort_values("y"), [], alignment.partner

    def note_order(link, ids, **options):
        rows = align(link, ids, **options)
        orders.append(ids.take(rows).to_pylist())
        return rows

    monkeypatch.setattr(alignment, "partner", note_order)
    transcripts, sources = Transcripts(), spread(frame, TWO, home, lacking=0)
    frame[["id", *TWO["bank"]]].to_csv(sources["bank"]["train"], index=False)  # sorted by label
    fit(SPEC, sources, home, observe=transcripts)
    y = (frame.set_index("id").y[orders[0]] == "yes").to_numpy()

    series = [np.arange(ROWS)[None]]
    for array in leaves(transcripts.received("bureau")):
        if isinstance(array, np.ndarray) and array.size and array.nbytes * 8 % ROWS == 0:
            bits = np.unpackbits(np.ascontiguousarray(array).view(np.uint8), bitorder="little")
            series.append(bits.reshape(-1, ROWS))
            if ROWS in array.shape:
                by_row = np.ascontiguousarray(np.moveaxis(array, array.shape.index(ROWS), 0))
                series.append(np.unpackbits(by_row.reshape(ROWS, -1).view(np.uint8), axis=1).T)
    assert len(series) > 5
    centred = (y - y.mean()) / y.std() / ROWS
    return max((np.abs(part @ centred) / (part.std(axis=1) + 1e-9)).max() for part in series)


def test_nothing_that_a_partner_has_per_row_follows_the_labels(tmp_path, monkeypatch):
    assert strongest_sign_of_labels(tmp_path, monkeypatch) < 0.25


def no_pads(monkeypatch):
    monkeypatch.setattr(private_sums, "random_words", lambda *shape: np.zeros(shape, np.uint64))


def no_shuffle(monkeypatch):
    monkeypatch.setattr(alignment, "secret_order", np.arange)


def nodes_in_the_clear(monkeypatch):
    """As other tools do: tell the partner which rows are in which node."""

    class Nodes(Record):
        at: Ints

    route, guide = routing.RouterWalk.level, routing.GuideWalk.level

    def tell(self, nodes, owned):
        self._link.send(Nodes(at=nodes))
        return route(self, nodes, owned)

    def hear(self, owned, turns):
        self._link.recv(Nodes)
        guide(self, owned, turns)

    monkeypatch.setattr(routing.RouterWalk, "level", tell)
    monkeypatch.setattr(routing.GuideWalk, "level", hear)


@pytest.mark.parametrize("weaken", [no_pads, no_shuffle, nodes_in_the_clear])
def test_the_labels_show_without_a_protection(weaken, tmp_path, monkeypatch):
    weaken(monkeypatch)
    assert strongest_sign_of_labels(tmp_path, monkeypatch) > 0.3


def outline(transcripts):
    """What the partner receives while trees grow, less the values of arrays."""
    return [
        (
            type(crossing.message),
            [getattr(leaf, "shape", leaf) for leaf in leaves(crossing.message)],
        )
        for crossing in transcripts["bureau"]
        if crossing.direction == "received"
        and type(crossing.message).__module__ in (open_trees.__name__, private_sums.__name__)
        and crossing.lane == "main"
    ]


@pytest.mark.parametrize(("heavy", "splits"), [(3, 0), (30, 1)])
def test_scoring_offers_no_turn_of_an_undone_split(tmp_path, heavy, splits):
    """The partner's column singles out heavy rows: too few for a leaf, or enough."""
    flag = np.arange(200) < heavy
    frame = pd.DataFrame({"id": range(200), "late": flag * 1, "y": 50 * flag, "w": 1 + 9 * flag})
    spec = BoostedTrees("regression", n_estimators=1, max_depth=1)
    seen = run(frame, tmp_path, spec, {"bank": ["y", "w"], "bureau": ["late"]}, {"weight": "w"})
    assert [len(level.splits.nodes) for level in seen.received("bureau", Level)] == [1]
    assert len(piece_of("bureau", tmp_path).part.trees[0].nodes) == splits
    assert len(piece_of("bank", tmp_path).part.trees[0].partner_nodes["bureau"]) == splits


def test_a_split_of_levels_does_not_tell_which_side_is_the_riskier(tmp_path):
    """The same partner's table with opposite labels gets the very same splits."""
    frame, layout, told = people(), {"bank": ["y"], "bureau": ["job"]}, []
    for positive in ("yes", "no"):
        levels = run(frame, tmp_path, SPEC, layout, {"positive": positive}).received(
            "bureau", Level
        )
        told.append(levels[0].splits.right.tolist())
    assert told[0] == told[1] != []


def test_each_of_a_partners_files_gives_its_columns_another_order(tmp_path):
    spec, orders = BoostedTrees("binary", n_estimators=1, max_depth=1, max_bin=2), set()
    for seed in range(4):
        fit(spec, spread(people(seed=seed), TWO, tmp_path), tmp_path)
        features = [encoding.feature for encoding in piece_of("bureau", tmp_path).encodings]
        orders.add(repr(features))
    assert len(orders) > 2


def secrets_at_the_label_holder(home):
    """Those of the partner's names, levels and thresholds that reach or stay with the bank."""
    # Short words would turn up in random bytes by chance.
    frame = people().assign(total_debt=lambda f: f.debt, job=lambda f: "chief " + f.job)
    layout = TWO | {"bureau": ["total_debt", "job", "late"]}
    received = run(frame, home, layout=layout).received("bank")
    seen = (home / "bank" / "models" / f"{MODEL}.json").read_bytes() + b" ".join(
        leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf).encode()
        for leaf in leaves(received)
        if not isinstance(leaf, bytes)
    )
    encodings = {each.feature.name: each for each in piece_of("bureau", home).encodings}
    secrets = {word: [word.encode()] for word in ["total_debt", *encodings["job"].feature.levels]}
    for edge in encodings["total_debt"].binning.edges:
        secrets[edge] = [edge.tobytes(), np.int64(edge).tobytes(), b"%d" % edge]
    assert len(secrets) == 1 + 5 + 7
    return [secret for secret, forms in secrets.items() if any(form in seen for form in forms)]


def test_no_name_level_or_threshold_reaches_the_label_holder(tmp_path):
    assert secrets_at_the_label_holder(tmp_path) == []


def test_they_are_found_if_the_offer_describes_the_columns(tmp_path, monkeypatch):
    described, partner = [], open_trees.partner

    class Offer(open_trees.Offer):
        encodings: list[Encoding] = Field(default_factory=lambda: described)

    def telling(job, link, own, *rest):
        described.extend(own.encodings)
        return partner(job, link, own, *rest)

    monkeypatch.setattr(open_trees, "Offer", Offer)
    monkeypatch.setattr(open_trees, "partner", telling)
    assert len(secrets_at_the_label_holder(tmp_path)) == 13


def test_the_order_of_columns_and_levels_does_not_follow_their_names(tmp_path):
    features = [Feature(name=name, levels=list("abc")) for name in "xyz"]
    columns, levels = set(), set()
    for content in range(100):
        (tmp_path / "table").write_text(str(content))
        order = scrambled(features, tmp_path / "table")
        columns.add("".join(feature.name for feature in order))
        levels.add("".join(order[0].levels))
    assert len(columns) == len(levels) == 6


def test_a_partners_piece_holds_no_leaf_label_or_other_column(tmp_path):
    run(people(), tmp_path)
    bank, bureau = ((tmp_path / silo / "models" / f"{MODEL}.json").read_text() for silo in TWO)
    for word in ('"leaves"', '"yes"', '"age"', '"north"'):
        assert word in bank
        assert word not in bureau
