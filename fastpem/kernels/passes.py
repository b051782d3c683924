"""The fused pass over events: log-density, responsibilities and sufficient statistics.

Each fit of a batch reads its own range of rows. A range is cut into blocks by its length alone,
and the blocks' sums are added in order, so a result depends neither on the threads nor on the
other fits. No events-by-components array exists unless the caller asks for one.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import prange

from fastpem.arrays import Floats, Integers
from fastpem.kernels.density import copy_row, half_distances, load_row, load_tile, share_out
from fastpem.kernels.jit import run, serial, threaded
from fastpem.kernels.lanes import WIDE
from fastpem.kernels.layout import Events, Parameters, aligned_rows
from fastpem.kernels.matrices import Factors, factorise
from fastpem.kernels.moments import add_moments, row_product, row_sum

_TILE_EVENTS = 384  # Long rows spread the cost of summing lanes, which matters more than the cache.
_BLOCK_EVENTS = 4096
_MOST_BLOCKS = 256
_MOST_PARTIAL_SUMS = 2**21  # Of one fit: 16 MB.


class Statistics(NamedTuple):
    """Weighted sums over events, for each fit. Sums over separate events add up.

    r is a responsibility and d = x - mean, with the means that the pass was given.
    """

    log_likelihood: Floats  # (fits,)
    counts: Floats  # (fits, K + 1): r, with the frozen background's last
    first: Floats  # (fits, K, p): r d
    second: Floats  # shaped like the covariances: r d x', valid up to the diagonal


@serial
def _pass_share(
    worker: int,
    n_workers: int,
    blocks: Integers,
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
) -> None:
    """Pass over blocks (fit, first row, end row), filling those outputs that are not empty."""
    _, n_components, p = means.shape
    n_terms = n_components + (len(log_background) > 0)
    length = WIDE
    for block in range(worker, len(blocks), n_workers):
        while length < min(_TILE_EVENTS, blocks[block, 2] - blocks[block, 1]):
            length += WIDE
    tile = aligned_rows(p + 3, length)  # Register blocks read up to three rows of zeros.
    scratch = aligned_rows(p + 1, length)
    terms = aligned_rows(n_terms + 2, length)
    tile_weights, log_density = terms[n_terms], terms[n_terms + 1]

    for block in range(worker, len(blocks), n_workers):
        fit, stop = blocks[block, 0], blocks[block, 2]
        for start in range(blocks[block, 1], stop, length):
            n_events = min(length, stop - start)
            rows = slice(start, start + n_events)
            size = load_tile(values[rows], columns, centre, scale, tile)
            load_row(weights[rows], 1.0, n_events, size, tile_weights)
            half_distances(tile, size, whiteners[fit], shifts[fit], scratch, terms)
            if n_terms > n_components:
                load_row(log_background[rows], -1.0, n_events, size, terms[n_components])
            share_out(terms, size, log_heights[fit, :n_terms], tile_weights, log_density)

            if len(log_likelihood):
                log_likelihood[block] += row_product(tile_weights, log_density, size)
            if len(counts):
                for k in range(n_terms):
                    counts[block, k] += row_sum(terms[k], size)
                add_moments(tile, size, terms, means[fit], scratch, first[block], second[block])
            if len(log_densities):
                copy_row(log_density, log_densities[rows])
            if len(responsibilities):
                for k in range(n_components):
                    copy_row(terms[k], responsibilities[rows, k])


@threaded
def _pass(n_workers: int, arguments: Any) -> None:
    for worker in prange(n_workers):
        _pass_share(np.int64(worker), n_workers, *arguments)


_NO_OUTPUTS = {
    "log_likelihood": np.empty(0),
    "counts": np.empty((0, 0)),
    "first": np.empty((0, 0, 0)),
    "second": np.empty((0, 0, 0, 0)),
    "log_densities": np.empty(0),
    "responsibilities": np.empty((0, 0)),
}


@serial
def _cut_blocks(ranges: Integers, most: int) -> tuple[Integers, Integers]:
    """The blocks (fit, first row, end row) of all fits, and each fit's first block."""
    firsts = np.zeros(len(ranges) + 1, dtype=np.int64)
    for fit in range(len(ranges)):
        n_pairs = (ranges[fit, 1] - ranges[fit, 0]) // (2 * _BLOCK_EVENTS)  # For two threads.
        firsts[fit + 1] = firsts[fit] + max(1, min(2 * n_pairs, most))
    blocks = np.empty((firsts[-1], 3), dtype=np.int64)
    for fit in range(len(ranges)):
        start, length = ranges[fit, 0], ranges[fit, 1] - ranges[fit, 0]
        n_blocks = firsts[fit + 1] - firsts[fit]
        for place in range(n_blocks):
            block = blocks[firsts[fit] + place]
            block[0], block[1] = fit, start + place * length // n_blocks
            block[2] = start + (place + 1) * length // n_blocks
    return blocks, firsts[:-1]


@lru_cache(maxsize=64)
def _whole_blocks(n_fits: int, n_events: int, most: int) -> tuple[Integers, Integers]:
    return _cut_blocks(np.full((n_fits, 2), (0, n_events), dtype=np.int64), most)


class _Plan:
    """A pass that is ready to run: the factors, and each fit's rows cut into blocks."""

    def __init__(self, events: Events, parameters: Parameters, ranges: Integers | None) -> None:
        self.factors: Factors = factorise(parameters)
        n_fits, n_terms = self.factors.log_heights.shape
        n_entries = self.factors.whiteners.size // n_fits
        most = min(_MOST_BLOCKS, max(2, _MOST_PARTIAL_SUMS // n_entries))
        if ranges is None:
            blocks, self.first_blocks = _whole_blocks(n_fits, len(events.values), most)
            n_events = n_fits * len(events.values)
        else:
            blocks, self.first_blocks = _cut_blocks(np.array(ranges, np.int64, order="C"), most)
            n_events = int((ranges[:, 1] - ranges[:, 0]).sum())
        self.n_blocks = len(blocks)
        self._cycles = (10 * n_terms + n_entries / 4) * n_events
        self._inputs = (blocks, *events, parameters.means, *self.factors)

    def run(self, **outputs: Floats) -> None:
        arrays = tuple((_NO_OUTPUTS | outputs).values())
        run(_pass_share, _pass, self.n_blocks, self._cycles, self._inputs, arrays)

    def add_blocks(self, sums: Floats) -> Floats:
        if self.n_blocks == len(self.first_blocks):
            return sums
        return np.add.reduceat(sums, self.first_blocks)

    def log_likelihood(self, sums: Floats) -> Floats:
        """Each fit's sum, or NaN if one of its components has no factor."""
        totals, broken = self.add_blocks(sums), np.isnan(self.factors.log_heights)
        if np.count_nonzero(broken):
            totals[broken.any(axis=1)] = np.nan
        return totals


def sufficient_statistics(
    events: Events, parameters: Parameters, ranges: Integers | None = None
) -> Statistics:
    """The E-step. `ranges` (fits, 2) gives each fit's rows; by default every fit reads all."""
    plan = _Plan(events, parameters, ranges)
    _, n_components, p = parameters.means.shape
    n_matrices, n_rows = parameters.covariances.shape[1:3]
    padded_rows, padded_columns = plan.factors.whiteners.shape[2], (p + 3) // 4 * 4
    sums = Statistics(
        np.zeros(plan.n_blocks),
        np.zeros((plan.n_blocks, n_components + 1)),
        np.zeros((plan.n_blocks, n_components, p)),
        np.zeros((plan.n_blocks, n_matrices, padded_rows, padded_columns)),
    )
    plan.run(**sums._asdict())
    return Statistics(
        plan.log_likelihood(sums.log_likelihood),
        plan.add_blocks(sums.counts),
        plan.add_blocks(sums.first),
        plan.add_blocks(sums.second)[:, :, :n_rows, :p],
    )


def log_likelihood(
    events: Events, parameters: Parameters, ranges: Integers | None = None
) -> Floats:
    """Each fit's weighted sum of log-densities."""
    plan = _Plan(events, parameters, ranges)
    sums = np.zeros(plan.n_blocks)
    plan.run(log_likelihood=sums)
    return plan.log_likelihood(sums)


def log_density(events: Events, parameters: Parameters, ranges: Integers | None = None) -> Floats:
    """The log-density of each event, under the one fit whose range holds it."""
    result = np.empty(len(events.values))
    _Plan(events, parameters, ranges).run(log_densities=result)
    return result


def responsibilities(events: Events, parameters: Parameters) -> Floats:
    """Each event's weight times its probability of each component of a lone fit: (n, K)."""
    result = np.empty((len(events.values), parameters.means.shape[1]))
    _Plan(events, parameters, None).run(responsibilities=result)
    return result
