"""Turning LightGBM's trees into tables of bits, which predict faster and save as plain arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from itrplatform import Flags, Floats, Ints

from .fitted import Trees

# A table's size is its words times its thresholds, so many trees are spread over several tables.
_WORDS_IN_A_TABLE = 128
# The bits of LightGBM's `decision_type`.
_BY_LEVEL, _GAPS_GO_LEFT, _HAD_GAPS = 1, 2, 8


class _Splits(NamedTuple):
    """Some splits, with an entry for each in every field."""

    column: Ints
    threshold: Floats
    kind: Ints
    levels: Ints
    """Python's integers, with a bit for each level that goes left."""
    edges: Ints
    """With leaves numbered from left to right: the first on each of its sides, and the first beyond."""


def tabulate(model: str, scale: float, typical: Floats) -> Iterator[Trees]:
    """`model` is a booster as text, which it writes ten times faster than JSON.

    `typical` stands in for a gap in a column that had none, which LightGBM would read as zero.
    """
    trees = [
        {key: cells.split() for key, _, cells in (line.partition("=") for line in tree.splitlines())}
        for tree in model.partition("\nend of trees")[0].split("\nTree=")[1:]
    ]
    most_leaves = max(len(tree["leaf_value"]) for tree in trees)
    bits = next((bits for bits in (8, 16, 32) if most_leaves <= bits), 64)
    words = -(-most_leaves // bits)
    together = max(_WORDS_IN_A_TABLE // words, 1)
    for start in range(0, len(trees), together):
        leaves, counts, splits = _flatten(trees[start : start + together], words * bits)
        if not len(splits.column):
            continue
        present = _spans(0, counts[:, None] - bits * np.arange(words), bits).ravel()
        columns = np.unique(splits.column)
        by_column = (_Splits(*(field[splits.column == column] for field in splits)) for column in columns)
        cuts, masks = zip(
            *(_masks(own, typical[own.column[0]], present, words) for own in by_column), strict=True
        )
        yield Trees(columns, cuts, masks, np.pad(scale * leaves.reshape(-1, bits), ((0, 0), (0, 1))))


def _flatten(trees: list[dict[str, list[str]]], room: int) -> tuple[Floats, Ints, _Splits]:
    """Each tree's leaves from left to right, in so much `room`; their number; and all the splits."""
    leaves, edges, levels = np.zeros((len(trees), room)), [], []
    for number, tree in enumerate(trees):
        children = list(zip(map(int, tree["left_child"]), map(int, tree["right_child"]), strict=True))
        order, own = _in_order(children, number * room)
        leaves[number, : len(order)] = np.array(tree["leaf_value"], float)[order]
        edges += own
        kinds = zip(tree["decision_type"], tree["threshold"], strict=True)
        levels += [_levels(tree, int(at)) if int(kind) & _BY_LEVEL else 0 for kind, at in kinds]
    column, threshold, kind = (
        np.array([cell for tree in trees for cell in tree[key]], dtype)
        for key, dtype in (("split_feature", int), ("threshold", float), ("decision_type", int))
    )
    splits = _Splits(column, threshold, kind, np.array(levels, object), np.array(edges))
    return leaves, np.array([len(tree["leaf_value"]) for tree in trees]), splits


def _in_order(children: list[tuple[int, int]], first: int) -> tuple[list[int], list[tuple[int, int, int]]]:
    """The leaves from left to right, and each split's edges. The child `~n` is leaf `n`."""
    order: list[int] = []
    edges = [(0, 0, 0)] * len(children)

    def visit(node: int) -> int:
        if node < 0:
            order.append(~node)
        else:
            edges[node] = first + len(order), visit(children[node][0]), visit(children[node][1])
        return first + len(order)

    visit(0 if children else ~0)
    return order, edges


def _levels(tree: dict[str, list[str]], at: int) -> int:
    start, end = map(int, tree["cat_boundaries"][at : at + 2])
    return sum(int(word) << 32 * place for place, word in enumerate(tree["cat_threshold"][start:end]))


def _spans(start: Ints | int, end: Ints, bits: int) -> Ints:
    """Words whose bits from `start` to `end` are set, as far as these lie within a word."""
    below = np.array([(1 << edge) - 1 for edge in range(bits + 1)], f"uint{bits}")
    return np.asarray(below[np.clip(end, 0, bits)] - below[np.clip(start, 0, bits)])


def _goes_left(splits: _Splits, typical: float) -> tuple[Floats, Flags]:
    """The upper ends of a column's bins; and by split and bin, the last being the gaps, the side taken."""
    if splits.kind[0] & _BY_LEVEL:
        count = max(splits.levels).bit_length()
        packed = b"".join(each.to_bytes(count // 8 + 2, "little") for each in splits.levels)
        left = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little").reshape(len(splits.kind), -1)
        return np.append(np.arange(count), np.inf), left[:, : count + 2] > 0
    cuts = np.unique(np.append(splits.threshold, np.inf))
    gaps = np.where(splits.kind & _HAD_GAPS, splits.kind & _GAPS_GO_LEFT > 0, typical <= splits.threshold)
    return cuts, np.column_stack([cuts <= splits.threshold[:, None], gaps])


def _masks(splits: _Splits, typical: float, present: Ints, words: int) -> tuple[Floats, Ints]:
    """One column's cuts, and by bin and word the leaves that its splits leave within reach."""
    (cuts, left), bits = _goes_left(splits, typical), 8 * present.itemsize
    tree, masks = splits.edges[:, 0] // (words * bits), np.tile(present, (len(cuts) + 1, 1))
    firsts = np.flatnonzero(np.diff(tree, prepend=-1))
    for word in tree * words + np.arange(words)[:, None]:
        start, middle, end = (splits.edges - bits * word[:, None]).T[:, :, None]
        ruled_out = np.where(left, _spans(middle, end, bits), _spans(start, middle, bits))
        masks[:, word[firsts]] &= ~np.bitwise_or.reduceat(ruled_out, firsts).T
    return cuts, masks
