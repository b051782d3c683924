"""How the log-density of the simulation changes with a parameter, as a function of the variables.

A change is measured in each cell, in interleaved batches of events, whose scatter gives its noise.
Only the detail that stands out from that noise is kept.
"""

from collections.abc import Sequence

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.systematics.basis.cells import N_CELLS, Surface
from fastpem.systematics.basis.terms import Candidates

N_BATCHES = 16

_CLEAR, _CLEAR_PAIR = 3.0, 4.5  # In standard errors.
_MOST_PAIRS = 16
_MOST_LINEAR = 16
_RIDGE = 1e-3


def batch_histograms(cells: Integers, weights: Floats) -> Floats:
    """(p, batches, cells)"""
    offsets = np.arange(len(weights)) % N_BATCHES * N_CELLS
    sums = [np.bincount(offsets + row, weights, N_BATCHES * N_CELLS) for row in cells]
    return np.reshape(sums, (len(cells), N_BATCHES, N_CELLS))


def relative_change(changes: Floats, masses: Floats, clear: float) -> Floats:
    """The `changes` (..., batches, cells) over the `masses`, less their mean and their noise.

    Runs of cells are halved again and again, as for Haar wavelets. The difference between two
    halves counts only if it exceeds `clear` standard errors.
    """
    result, size = np.zeros(changes[..., 0, :].shape), 1
    masses = masses[..., None, :]
    while changes.shape[-1] > 1:
        left, right = masses[..., ::2], masses[..., 1::2]
        masses = left + right
        flows = (changes[..., ::2] * right - changes[..., 1::2] * left) / masses.clip(min=1e-300)
        flow, noise = flows.sum(axis=-2), N_BATCHES * flows.var(axis=-2, ddof=1)
        flow *= (1 - clear**2 * noise / (flow**2).clip(min=1e-300 + noise)).clip(min=0)
        flow *= (left * right > 0)[..., 0, :]
        halves = [
            flow / left[..., 0, :].clip(min=1e-300),
            -flow / right[..., 0, :].clip(min=1e-300),
        ]
        result += np.stack(halves, axis=-1).reshape(*flow.shape[:-1], -1).repeat(size, axis=-1)
        changes, size = changes[..., ::2] + changes[..., 1::2], 2 * size
    return result


def tangent(candidates: Candidates, parts: Sequence[tuple[Integers, Floats]]) -> Surface:
    """The change of the log-density, from (cells, weights) whose weights sum to the change."""
    grid, p = candidates.grid, candidates.p
    changes = np.sum([batch_histograms(*part) for part in parts], axis=0)
    tables = relative_change(changes, grid.masses, _CLEAR)
    if p == 1:
        return Surface.along(0, tables[0])

    # Correlated variables show the same change twice. A regression shares it out among them.
    linear = candidates.modes[:, 0]
    singles = [(j, table) for j, table in enumerate(tables) if table.any()]
    singles += list(enumerate(linear)) * (p <= _MOST_LINEAR)
    surfaces = [Surface.along(j, table) for j, table in singles]
    moved = [table @ changes[j].sum(axis=0) for j, table in singles]
    for (first, second), change in _changed_pairs(candidates, parts):
        surfaces.append(Surface.product(first, linear[first], second, linear[second]))
        moved.append(change)
    if not surfaces:
        return Surface.along(0, tables[0])
    shares = grid.chances / grid.chances.sum()
    values = np.array([surface.at(grid.cells) for surface in surfaces])
    values -= (values @ shares)[:, None]
    covariance = values * shares @ values.T
    covariance += np.diag(_RIDGE * covariance.diagonal() + 1e-30)
    return Surface.sum(surfaces, np.linalg.solve(covariance, moved))


def _changed_pairs(
    candidates: Candidates, parts: Sequence[tuple[Integers, Floats]]
) -> list[tuple[Integers, float]]:
    """The pairs of variables whose mean product changes clearly, and by how much."""
    products = np.zeros((N_BATCHES, candidates.p, candidates.p))
    for cells, weights in parts:
        scores = np.array([*map(np.take, candidates.modes[:, 0], cells, strict=True)])
        for batch, total in enumerate(products):
            own = scores[:, batch::N_BATCHES].copy()
            total += own * weights[batch::N_BATCHES] @ own.T
    flows = products[:, *candidates.pairs.T]
    changes, errors = flows.sum(axis=0), np.sqrt(N_BATCHES * flows.var(axis=0, ddof=1))
    clear = np.flatnonzero(np.abs(changes) > _CLEAR_PAIR * errors)
    largest = clear[np.argsort(-np.abs(changes[clear]))[:_MOST_PAIRS]]
    return [*zip(candidates.pairs[largest], changes[largest], strict=True)]
