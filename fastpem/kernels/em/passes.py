"""The fused pass over events: log-density, responsibilities and sufficient statistics.

Each fit of a batch reads its own range of rows. A range is cut into blocks by its length and the
model's shape alone, and the blocks' sums are added in order, so a result depends neither on the
threads nor on the other fits. No events-by-components array exists unless the caller asks for one.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.elementary import NEAR_UNDERFLOW
from fastpem.kernels.compiler.jit import allocating, cold, cold_allocating, helper
from fastpem.kernels.compiler.lanes import WIDE
from fastpem.kernels.compiler.threads import Queue, ThreadedKernel, spread
from fastpem.kernels.em.density import (
    exponentiate,
    find_largest,
    log_likelihood_of,
    log_terms,
    name_largest,
    share_out,
)
from fastpem.kernels.em.matrices import factorise
from fastpem.kernels.em.moments import add_moments
from fastpem.kernels.em.tiles import load_row, load_tile
from fastpem.kernels.layout import Events, Parameters, aligned_rows, copy_row

ALL_ROWS = np.empty((0, 2), dtype=np.int64)

_TILE_EVENTS = 384  # Long rows spread the cost of summing lanes, which matters more than the cache.
_BELOW_ROUNDING = -42.0  # A term this much below the largest, in its log, changes no sum.
_BLOCK_CYCLES = 1e5
_MOST_BLOCKS = 256
_MOST_PARTIAL_SUMS = 2**20  # Of one fit: 8 MB.
_NO_SCORES = np.empty(0), np.empty((0, 0)), np.empty(0, dtype=np.intp)


class Statistics(NamedTuple):
    """Weighted sums over events, for each fit. Sums over separate events add up.

    r is a responsibility and d = x - mean, with the means that the pass was given.
    """

    log_likelihood: Floats  # (fits,); NaN if a component has no Cholesky factor
    counts: Floats  # (fits, K + 1): r, with the frozen background's last
    first: Floats  # (fits, K, p): r d
    second: Floats  # shaped like the covariances: r d x', valid up to the diagonal


@allocating
def _pass_share(
    queue: Queue,
    blocks: Integers,
    length: int,
    second_shape: tuple[int, int, int],
    values: Floats,
    columns: Integers,
    centre: Floats,
    scale: Floats,
    weights: Floats,
    log_background: Floats,
    means: Floats,
    whiteners: Floats,
    shifts: Floats,
    log_heights: Floats,
    log_likelihood: Floats,
    counts: Floats,
    first: Floats,
    second: Floats,
    log_densities: Floats,
    responsibilities: Floats,
    labels: Integers,
) -> None:
    """Pass over blocks (fit, first row, end row), filling those outputs that are not empty.

    The sums are flattened. They grow apart from their neighbours', whose cores would share lines.
    """
    _, n_components, p = means.shape
    n_terms = n_components + (len(log_background) > 0)
    tile = aligned_rows(p + 1, length)  # Its row of zeros pairs up with an odd variable.
    scratch = aligned_rows(np.intp(2), max(length, (p + 1) * WIDE))
    members = aligned_rows(p + 2, length), np.empty(length, dtype=np.int64)
    per_event = aligned_rows(n_terms + 3, length)
    terms, tile_weights = per_event[:n_terms], per_event[n_terms]
    largest, sums = per_event[n_terms + 1], per_event[n_terms + 2]
    lowest = NEAR_UNDERFLOW if len(responsibilities) else _BELOW_ROUNDING
    one_by_one = len(weights) + len(log_densities) > 0
    own_counts = np.zeros(n_components + 1)
    moments = np.zeros((n_components, p)), np.zeros(second_shape)

    for block in queue:
        fit, stop, value = blocks[block, 0], blocks[block, 2], 0.0
        for start in range(blocks[block, 1], stop, length):
            n_events = min(length, stop - start)
            rows = slice(start, start + n_events)
            size = load_tile(values[rows], columns, centre, scale, tile)
            log_terms(tile, size, whiteners[fit], shifts[fit], log_heights[fit], scratch, terms)
            if n_terms > n_components:
                height = log_heights[fit, n_components]
                load_row(log_background[rows], height, n_events, size, terms[n_components])
            find_largest(terms, size, largest)
            if len(labels):
                name_largest(terms, size, largest, labels[rows])
                continue

            load_row(weights[rows], 0.0 if len(weights) else 1.0, n_events, size, tile_weights)
            exponentiate(terms, size, lowest, largest, sums)
            value += log_likelihood_of(size, tile_weights, sums, one_by_one, largest)
            if len(log_densities):
                copy_row(largest, log_densities[rows])
            if len(first) or len(responsibilities):
                share_out(terms, size, tile_weights, sums, own_counts)
            if len(first):
                add_moments(tile, size, terms, means[fit], scratch, *members, *moments)
            for event in range(start, min(start + n_events, len(responsibilities))):
                for k in range(n_components):
                    responsibilities[event, k] = terms[k, event - start]
        log_likelihood[block] = value
        _hand_in(own_counts, block, counts)
        if len(first):
            _hand_in(moments[0].ravel(), block, first)
            _hand_in(moments[1].ravel(), block, second)


@helper
def _hand_in(own: Floats, block: int, sums: Floats) -> None:
    """Move a block's sums to its row of `sums`, and leave zeros for the next block."""
    row = sums[block * len(own) :]
    for at in range(len(own)):
        row[at], own[at] = own[at], 0.0


@cold
def event_cycles(n_components: int, n_matrices: int, n_rows: int, p: int) -> float:
    """Roughly what a pass spends on one event, given the shape of a fit's covariances."""
    is_full = n_rows > 1 and n_matrices == n_components
    return n_components * (12.0 + p * (not is_full)) + (n_rows > 1) * n_matrices * p * p / 4


@cold_allocating
def _cut_blocks(ranges: Integers, n_fits: int, n_events: int, cycles: float, most: int) -> Integers:
    """The blocks (fit, first row, end row) of all fits, in order."""
    shortest = max(_TILE_EVENTS, int(_BLOCK_CYCLES / cycles))
    blocks, n_blocks = np.empty((0, 3), dtype=np.int64), 0
    for _ in range(2):  # Count them, and then list them.
        blocks, n_blocks = np.empty((n_blocks, 3), dtype=np.int64), 0
        for fit in range(n_fits):
            start, end = (ranges[fit, 0], ranges[fit, 1]) if len(ranges) else (0, n_events)
            n_tiles = (end - start + _TILE_EVENTS - 1) // _TILE_EVENTS
            # Each block's sums travel between cores, so a longer range has longer blocks too.
            n_possible = (end - start) / shortest
            n_pairs = int(min(n_possible / 2, math.sqrt(n_possible)))  # For two threads.
            n_cuts = max(1, min(2 * n_pairs, most))
            for cut in range(n_cuts if len(blocks) else 0):
                block = blocks[n_blocks + cut]
                block[0], block[1] = fit, start + cut * n_tiles // n_cuts * _TILE_EVENTS
                block[2] = min(end, start + (cut + 1) * n_tiles // n_cuts * _TILE_EVENTS)
            n_blocks += n_cuts
    return blocks


@helper
def _add_blocks(blocks: Integers, sums: Floats) -> None:
    """Add up each fit's rows of `sums`, which are flattened, into the row of the fit's number."""
    width = len(sums) // len(blocks)
    for block in range(len(blocks)):
        fit = blocks[block, 0]
        part, whole = sums[block * width :][:width], sums[fit * width :][:width]
        if block and fit == blocks[block - 1, 0]:
            for at in range(width):
                whole[at] += part[at]
        elif fit < block:
            copy_row(part, whole)


@ThreadedKernel
def sweep(
    n_threads: int,
    with_moments: bool,
    ranges: Integers,
    values: Floats,
    columns: Integers,
    centre: Floats,
    scale: Floats,
    weights: Floats,
    log_background: Floats,
    proportions: Floats,
    means: Floats,
    covariances: Floats,
    log_densities: Floats,
    responsibilities: Floats,
    labels: Integers,
) -> tuple[Floats, Floats, Floats, Floats]:
    """One pass. Returns the fields of `Statistics`, and fills the last three unless empty."""
    n_fits, n_components, p = means.shape
    _, n_matrices, n_rows, _ = covariances.shape
    n_entries = n_matrices * n_rows * p
    factors = factorise(n_threads, proportions, means, covariances)
    cycles = event_cycles(n_components, n_matrices, n_rows, p)
    most = min(_MOST_BLOCKS, max(8, _MOST_PARTIAL_SUMS // n_entries))
    blocks = _cut_blocks(ranges, n_fits, len(values), cycles, most)
    n_events, length = 0, WIDE
    for block in blocks:
        n_events += block[2] - block[1]
        while length < min(_TILE_EVENTS, block[2] - block[1]):
            length += WIDE

    n_summed = len(blocks) * with_moments
    log_likelihood, counts = np.empty(len(blocks)), np.empty((len(blocks), n_components + 1))
    first = np.empty((n_summed, n_components, p))
    second = np.empty((n_summed, n_matrices, n_rows, p))
    events = (values, columns, centre, scale, weights, log_background)
    flat_sums = log_likelihood, counts.ravel(), first.ravel(), second.ravel()
    outputs = (*flat_sums, log_densities, responsibilities, labels)
    arguments = (blocks, length, (n_matrices, n_rows, p), *events, means, *factors, *outputs)
    spread(_pass_share, n_threads, len(blocks), cycles * n_events, arguments)

    for sums in flat_sums:
        _add_blocks(blocks, sums)
    for fit in range(n_fits):
        for log_height in factors[2][fit]:
            if math.isnan(log_height):
                log_likelihood[fit] = math.nan
    return log_likelihood[:n_fits], counts[:n_fits], first[:n_fits], second[:n_fits]


def sufficient_statistics(
    events: Events, parameters: Parameters, ranges: Integers = ALL_ROWS
) -> Statistics:
    """The E-step. `ranges` (fits, 2) gives each fit's rows."""
    return Statistics(*sweep(True, ranges, *events, *parameters, out=_NO_SCORES))


def log_likelihood(events: Events, parameters: Parameters, ranges: Integers = ALL_ROWS) -> Floats:
    """Each fit's weighted sum of log-densities."""
    return sweep(False, ranges, *events, *parameters, out=_NO_SCORES)[0]


def log_density(events: Events, parameters: Parameters, ranges: Integers = ALL_ROWS) -> Floats:
    """The log-density of each event, under the one fit whose range holds it."""
    return _scored(0, np.empty(len(events.values)), events, parameters, ranges)


def responsibilities(events: Events, parameters: Parameters) -> Floats:
    """Each event's weight times its probability of each component of a lone fit: (n, K)."""
    shape = len(events.values), parameters.means.shape[1]
    return _scored(1, np.empty(shape), events, parameters, ALL_ROWS)


def likeliest(events: Events, parameters: Parameters) -> Integers:
    """Each event's likeliest component of a lone fit."""
    return _scored(2, np.empty(len(events.values), dtype=np.intp), events, parameters, ALL_ROWS)


def _scored(
    place: int, scores: np.ndarray, events: Events, parameters: Parameters, ranges: Integers
) -> np.ndarray:
    out = (*_NO_SCORES[:place], scores, *_NO_SCORES[place + 1 :])
    sweep(False, ranges, *events, *parameters, out=out)
    return scores
