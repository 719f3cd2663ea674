"""Matched pairs and small blocks.

A model cannot learn the level of a stratum of two. But if a block stays whole in one fold, and its units'
errors are summed as a cluster's are, its level cancels from every comparison of arms.
"""

import numpy as np

from itrplatform.arrays import Ints

_LARGEST_BLOCK, _FEWEST_BLOCKS = 20, 10


def find_blocks(strata: Ints, clusters: Ints | None) -> Ints | None:
    """Return each unit's stratum if that is small, and else -1. None unless most units are in small ones."""
    draw = np.arange(len(strata)) if clusters is None else clusters
    stratum_of = np.empty(draw.max() + 1, strata.dtype)
    stratum_of[draw] = strata
    small = np.bincount(stratum_of) <= _LARGEST_BLOCK
    if (stratum_of[draw] != strata).any() or small.sum() < _FEWEST_BLOCKS or small[strata].mean() < 0.5:
        return None
    return np.where(small[strata], strata, -1)


def merge_blocks(blocks: Ints, clusters: Ints | None) -> Ints:
    """Return clusters in which each block is one, and the other units keep their own."""
    draw = np.arange(len(blocks)) if clusters is None else clusters
    return np.asarray(
        np.unique(np.where(blocks < 0, blocks.max() + 1 + draw, blocks), return_inverse=True)[1]
    )
