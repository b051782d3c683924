"""The passes over events: log-densities, responsibilities and sufficient statistics (the E-step).

Each is a `prange` over blocks of events. A block is read tile by tile, and a tile stays in the
cache from its events to its results. No events-by-components array exists unless it is asked for.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import get_thread_id, prange

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.elementary import NEAR_UNDERFLOW
from fastpem.kernels.compiler.jit import helper
from fastpem.kernels.compiler.lanes import LINE
from fastpem.kernels.compiler.threads import ParallelKernel
from fastpem.kernels.compiler.tuning import optimise_for_size
from fastpem.kernels.em import terms
from fastpem.kernels.em.blocks import ALL_ROWS, plan_pass
from fastpem.kernels.em.matrices import Factors, factorise, subtract_multiple
from fastpem.kernels.em.moments import add_moments
from fastpem.kernels.em.tiles import TILE_EVENTS, load_weights, tile_in
from fastpem.kernels.layout import Events, Parameters

_BELOW_ROUNDING = -42.0  # A term this much below the largest, in its log, changes no sum.


class Statistics(NamedTuple):
    """Weighted sums over events, for each fit. Sums over separate events add up.

    r is a responsibility and d = x - mean, with the means that the pass was given.
    """

    log_likelihood: Floats  # (fits,); NaN if a component has no Cholesky factor
    counts: Floats  # (fits, K + 1): r, with the frozen background's last
    first: Floats  # (fits, K, p): r d
    second: Floats  # shaped like the covariances: r d x', valid up to the diagonal


@helper
def _block_log_density(
    events: Events, factors: Factors, block: Integers, scratch: Floats, out: Floats
) -> None:
    optimise_for_size()
    fit, end, tile = block[0], block[2], tile_in(scratch, events, factors.shifts.shape[1])
    for start in range(block[1], end, TILE_EVENTS):
        stop = min(start + TILE_EVENTS, end)
        size = terms.log_terms(events, start, stop, factors, fit, tile)
        terms.exponentiate(tile, size, _BELOW_ROUNDING)
        terms.write_log_densities(tile, size, out[start:stop])


@ParallelKernel
def _log_density(
    n_threads: int, events: Events, parameters: Parameters, ranges: Integers, out: Floats
) -> None:
    factors = Factors(*factorise(n_threads, parameters))
    blocks, scratch = plan_pass(n_threads, events, parameters, ranges)
    if len(scratch) > 1:
        for block in prange(len(blocks)):
            _block_log_density(events, factors, blocks[block], scratch[get_thread_id()], out)
    else:
        for block in range(len(blocks)):
            _block_log_density(events, factors, blocks[block], scratch[0], out)


def log_density(events: Events, parameters: Parameters, ranges: Integers = ALL_ROWS) -> Floats:
    """The log-density of each event, under the one fit whose range of rows holds it."""
    result = np.empty(len(events.values))
    _log_density(events, parameters, ranges, out=(result,))
    return result


@helper
def _block_responsibilities(
    events: Events, factors: Factors, block: Integers, scratch: Floats, out: Floats
) -> None:
    fit, end, tile = block[0], block[2], tile_in(scratch, events, factors.shifts.shape[1])
    for start in range(block[1], end, TILE_EVENTS):
        stop = min(start + TILE_EVENTS, end)
        size = terms.log_terms(events, start, stop, factors, fit, tile)
        terms.exponentiate(tile, size, NEAR_UNDERFLOW)
        load_weights(events, start, stop, size, tile)
        terms.normalise(tile, size, tile.offsets[0, :0])  # No counts are wanted.
        for event in range(stop - start):
            for k in range(out.shape[1]):
                out[start + event, k] = tile.terms[k, event]


@ParallelKernel
def _responsibilities(n_threads: int, events: Events, parameters: Parameters, out: Floats) -> None:
    factors = Factors(*factorise(n_threads, parameters))
    blocks, scratch = plan_pass(n_threads, events, parameters, ALL_ROWS)
    if len(scratch) > 1:
        for block in prange(len(blocks)):
            _block_responsibilities(events, factors, blocks[block], scratch[get_thread_id()], out)
    else:
        for block in range(len(blocks)):
            _block_responsibilities(events, factors, blocks[block], scratch[0], out)


def responsibilities(events: Events, parameters: Parameters) -> Floats:
    """Each event's weight times its probability of each component of a lone fit: (n, K)."""
    result = np.empty((len(events.values), parameters.means.shape[1]))
    _responsibilities(events, parameters, out=(result,))
    return result


@helper
def _block_likeliest(
    events: Events, factors: Factors, block: Integers, scratch: Floats, out: Integers
) -> None:
    fit, end, tile = block[0], block[2], tile_in(scratch, events, factors.shifts.shape[1])
    for start in range(block[1], end, TILE_EVENTS):
        stop = min(start + TILE_EVENTS, end)
        size = terms.log_terms(events, start, stop, factors, fit, tile)
        terms.label_largest(tile, size, out[start:stop])


@ParallelKernel
def _likeliest(n_threads: int, events: Events, parameters: Parameters, out: Integers) -> None:
    factors = Factors(*factorise(n_threads, parameters))
    blocks, scratch = plan_pass(n_threads, events, parameters, ALL_ROWS)
    if len(scratch) > 1:
        for block in prange(len(blocks)):
            _block_likeliest(events, factors, blocks[block], scratch[get_thread_id()], out)
    else:
        for block in range(len(blocks)):
            _block_likeliest(events, factors, blocks[block], scratch[0], out)


def likeliest_component(events: Events, parameters: Parameters) -> Integers:
    """Each event's likeliest component of a lone fit."""
    result = np.empty(len(events.values), dtype=np.intp)
    _likeliest(events, parameters, out=(result,))
    return result


@helper
def _block_statistics(
    events: Events,
    parameters: Parameters,
    factors: Factors,
    with_moments: bool,
    block: Integers,
    scratch: Floats,
    sums: Floats,
) -> None:
    """Write the block's `Statistics`, end to end, into `sums`."""
    fit, end = block[0], block[2]
    means, covariances = parameters.means[fit], parameters.covariances[fit]
    tile = tile_in(scratch, events, len(means))
    counts, moments = sums[1:], sums[len(means) + 2 :]
    first = moments[: means.size].reshape(means.shape)
    second = moments[means.size :][: covariances.size].reshape(covariances.shape)
    sums.fill(0.0)
    for start in range(block[1], end, TILE_EVENTS):
        stop = min(start + TILE_EVENTS, end)
        size = terms.log_terms(events, start, stop, factors, fit, tile)
        terms.exponentiate(tile, size, _BELOW_ROUNDING)
        load_weights(events, start, stop, size, tile)
        sums[0] += terms.log_likelihood(tile, size, len(events.weights) > 0)
        if with_moments:
            terms.normalise(tile, size, counts)
            add_moments(tile, size, means, first, second)


@helper
def _add_blocks(blocks: Integers, sums: Floats, factors: Factors, statistics: Statistics) -> None:
    """Add each block's sums, in order, to those of its fit."""
    optimise_for_size()
    log_likelihood, counts, first, second = statistics
    for block in range(len(blocks)):
        fit, parts = blocks[block, 0], sums[block]
        flat_first, flat_second = first[fit].reshape(-1), second[fit].reshape(-1)
        for totals in (log_likelihood[fit : fit + 1], counts[fit], flat_first, flat_second):
            subtract_multiple(totals, -1.0, parts)
            parts = parts[len(totals) :]
        for log_height in factors.log_heights[fit]:
            if math.isnan(log_height):
                log_likelihood[fit] = math.nan


@ParallelKernel
def sum_statistics(
    n_threads: int, events: Events, parameters: Parameters, ranges: Integers, with_moments: bool
) -> Statistics:
    """Without moments, all sums but the log-likelihood are left at 0."""
    factors = Factors(*factorise(n_threads, parameters))
    blocks, scratch = plan_pass(n_threads, events, parameters, ranges)
    n_fits, n_components, p = parameters.means.shape
    _, n_matrices, n_rows, _ = parameters.covariances.shape
    n_sums = 2 + n_components * (1 + p) + n_matrices * n_rows * p
    sums = np.empty((len(blocks), n_sums + 2 * LINE))  # The gap keeps cores off each other's lines.
    if len(scratch) > 1:
        for block in prange(len(blocks)):
            own, row = scratch[get_thread_id()], sums[block]
            _block_statistics(events, parameters, factors, with_moments, blocks[block], own, row)
    else:
        for block in range(len(blocks)):
            own, row = scratch[0], sums[block]
            _block_statistics(events, parameters, factors, with_moments, blocks[block], own, row)
    moments = np.zeros(parameters.means.shape), np.zeros(parameters.covariances.shape)
    statistics = Statistics(np.zeros(n_fits), np.zeros((n_fits, n_components + 1)), *moments)
    _add_blocks(blocks, sums, factors, statistics)
    return statistics


def sufficient_statistics(
    events: Events, parameters: Parameters, ranges: Integers = ALL_ROWS
) -> Statistics:
    """The E-step. `ranges` (fits, 2) gives each fit's rows."""
    return sum_statistics(events, parameters, ranges, True)


def log_likelihood(events: Events, parameters: Parameters, ranges: Integers = ALL_ROWS) -> Floats:
    """Each fit's weighted sum of log-densities."""
    return sum_statistics(events, parameters, ranges, False).log_likelihood
