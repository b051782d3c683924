"""The labels of toys: a plain choice of events, or one whose odds are fitted anew.

Each event's uniform number is a hash of its row and of one of a few thousand seeds. So a toy is
small to keep, and new seeds for some events change a part of it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.kernels.compiler.bits import WORD, list_flagged
from fastpem.kernels.compiler.jit import Kernel, helper

N_SEEDS = 4096


class FittedOdds(NamedTuple):
    odds: Floats
    terms: np.ndarray  # (events, any), whitened
    lengths: Floats  # Of each event's row of terms.


@helper
def _split_mix(seed: int, number: int) -> float:
    """A uniform number of the generator SplitMix64."""
    bits = np.uint64(seed) + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@helper
def _uniform(seeds: Integers, event: int) -> float:
    return _split_mix(seeds[event & (N_SEEDS - 1)], event)


@Kernel
def _choose(seed: int, count: int, flags: Flags) -> None:
    n_drawn = 0
    while count:  # An event that is drawn again does not count.
        event = np.uintp(np.intp(_split_mix(seed, n_drawn) * len(flags)))
        count, n_drawn = count - 1 + flags[event], n_drawn + 1
        flags[event] = True


def chosen(count: int, size: int, rng: np.random.Generator) -> Flags:
    """Any `count` of `size` events, all equally likely."""
    flags = np.zeros(size, dtype=bool)
    _choose(int(rng.integers(2**63)), int(min(count, size - count)), out=(flags,))
    return ~flags if 2 * count > size else flags


@Kernel
def _list(flags: Flags, rows: Integers) -> int:
    return list_flagged(flags, rows)


def flagged_rows(flags: Flags) -> Integers:
    """As `np.flatnonzero`, which takes several times as long if a tenth are flagged."""
    rows = np.empty(np.count_nonzero(flags) + WORD, dtype=np.intp)
    return rows[: _list(flags, out=(rows,))]


@Kernel
def _relabel(seeds: Integers, fitted: FittedOdds, slopes: Floats, labels: Flags) -> None:
    odds, terms, lengths = fitted
    rows = np.empty(len(odds) + WORD, dtype=np.uintp)
    for event in range(len(odds)):
        labels[event] = _uniform(seeds, event) * (odds[event] + 1) < odds[event]
    for row in rows[: list_flagged(labels, rows)]:
        for term in range(len(slopes)):
            slopes[term] += terms[row, term]

    steepest = 0.0
    for slope in slopes:
        steepest += slope * slope
    steepest = math.sqrt(steepest)
    for event in range(len(odds)):
        draw, bound = _uniform(seeds, event), steepest * lengths[event]
        left, right = draw, (1 - draw) * odds[event]
        # Only a label near its threshold can change, since e^x < 1 + 2x below 1.
        if bound > 1 or max(left, right) < (1 + 2 * bound) * min(left, right):
            change = 0.0
            for term in range(len(slopes)):
                change += terms[event, term] * slopes[term]
            labels[event] = left * math.exp(min(change, 50.0)) < right


def refitted_labels(seeds: Integers, fitted: FittedOdds, offsets: Floats) -> Flags:
    """Draw labels, and draw them again from the same numbers with other odds.

    Those are odds * exp(-terms @ slopes), where the slopes are the `offsets` plus the sum of the
    terms over the data of the first draw.
    """
    labels = np.empty(len(fitted.odds), dtype=bool)
    _relabel(seeds, fitted, out=(offsets.copy(), labels))
    return labels
