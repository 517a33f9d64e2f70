"""Score rows with open trees: route them down many trees at once, and add up the leaves.

Both ends work out the blocks and the owned nodes from their pieces, so routing sends the only
messages. See docs/protocols/open-trees.md.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from unpooled.arrays import Flags, Floats, Ints, Octets
from unpooled.learning.tree import Splits, descend, level_of
from unpooled.threads import side_by_side
from unpooled.wire.link import Link
from vertical.open.pieces import Forest, SharedTree
from vertical.open.routing import Guide, Router, RouterWalk

# A block is some trees and some rows. Each tree and row has a path, and a turn at each node.
_MOST_TREES, _MOST_PATHS, _MOST_TURNS = 128, 2**18, 2**24


def label_holder(
    links: list[Link],
    bins: Octets,
    forest: Forest,
    depth: int,
    progress: Callable[[int, int], None],
) -> Floats:
    """(outputs, rows): the margins, before any offset."""
    margins = np.repeat(forest.start[:, None], len(bins), axis=1)
    for number, rows, values in leaf_values(links, bins, forest.trees, depth, progress):
        margins[number % len(margins), rows] += values
    return margins


def leaf_values(
    links: list[Link],
    bins: Octets,
    forest: list[SharedTree],
    depth: int,
    progress: Callable[[int, int], None],
) -> Iterator[tuple[int, slice, Floats]]:
    """A tree's number, some rows, and what it adds to their margins."""
    routers = {link.peer: Router(link) for link in links}
    done, total = 0, len(forest) * len(bins)
    for group in _groups(len(forest)):
        trees = [forest[number] for number in group]
        owned = {peer: _by_level([t.partner_nodes[peer] for t in trees], depth) for peer in routers}
        for rows in _blocks(len(bins), len(group), depth):
            walks = {peer: end.start(len(bins[rows]), len(group)) for peer, end in routers.items()}
            ends = _walk_down(trees, bins[rows], walks, owned, depth)
            for number, tree, at in zip(group, trees, ends, strict=True):
                yield number, rows, tree.own.values_at(at, depth)
            done += ends.size
            progress(done, total)


def partner(link: Link, bins: Octets, trees: list[Splits], depth: int) -> None:
    guide = Guide(link)
    for group in _groups(len(trees)):
        splits = [trees[number] for number in group]
        owned = _by_level([tree.nodes for tree in splits], depth)
        levels = [Splits.join([tree.on_level(level) for tree in splits]) for level in range(depth)]
        for rows in _blocks(len(bins), len(group), depth):
            walk = guide.start(len(bins[rows]), len(group))
            for nodes, level in zip(owned, levels, strict=True):
                walk.level(nodes, level.all_turns(bins[rows]))


def _walk_down(
    trees: list[SharedTree],
    bins: Octets,
    walks: dict[str, RouterWalk],
    owned: dict[str, list[Ints]],
    depth: int,
) -> Ints:
    """(trees, rows): the node of the last level at which each row ends."""
    at = np.zeros((len(trees), len(bins)), np.int64)

    def ask(level: int, peer: str) -> Flags:
        return walks[peer].level(at, owned[peer][level])

    for level in range(depth):
        turns = np.any(side_by_side(partial(ask, level), walks), axis=0)
        for tree, nodes, theirs in zip(trees, at, turns, strict=True):
            for node in tree.undone:
                theirs &= nodes != node
            descend(nodes, theirs | tree.own.splits.turns(bins, nodes))
    return at


def _groups(trees: int) -> Iterator[range]:
    return (range(trees)[first : first + _MOST_TREES] for first in range(0, trees, _MOST_TREES))


def _blocks(rows: int, trees: int, depth: int) -> Iterator[slice]:
    step = min(_MOST_PATHS, _MOST_TURNS >> depth - 1) // trees
    return (slice(first, first + step) for first in range(0, rows, step))


def _by_level(nodes: list[Ints], depth: int) -> list[Ints]:
    """From each tree's nodes to each level's pairs of tree and node."""
    trees = np.repeat(np.arange(len(nodes)), [len(of_tree) for of_tree in nodes])
    pairs = np.column_stack([trees, np.concatenate(nodes)])
    return [pairs[level_of(pairs[:, 1]) == level] for level in range(depth)]
