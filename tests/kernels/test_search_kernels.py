"""The kernels of the search against naive twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.stats import binom

from fastpem.kernels.bumps.cuts import add_cuts
from fastpem.kernels.bumps.deviance import BumpInputs, fit_deviances
from fastpem.kernels.bumps.scan import DataCells, Views, best_boxes
from fastpem.kernels.bumps.windows import CellIndex, WindowEvents, gather_windows, window_sizes


@pytest.mark.parametrize("n", [11, 64, 4096, 9003])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_windows_hold_their_events_with_the_data_first(rng, n, is_sorted):
    cells, scores = rng.integers(4096, size=(3, n), dtype=np.uint16), rng.normal(size=(n, 3))
    cells = cells[:, np.lexsort(cells // 512)] if is_sorted else cells
    labels = rng.random((2, n)) < 0.3
    splits, variables = np.array([1, 0, 1]), np.array([[0, 2], [1, 0], [1, 2]])
    limits = np.array([[[0, 4095], [100, 900]], [[7, 7], [0, 0]], [[2000, 4095], [0, 3000]]])
    boxes = CellIndex.of(cells), variables, limits
    windows = gather_windows(*boxes, window_sizes(*boxes), scores, labels, splits)
    for index, (first, middle, end) in enumerate(windows.bounds):
        chosen, is_data = cells[variables[index]].T, labels[splits[index]]
        inside = ((chosen >= limits[index, :, 0]) & (chosen <= limits[index, :, 1])).all(axis=1)
        assert_array_equal(windows.rows[first:middle], np.flatnonzero(inside & is_data))
        assert_array_equal(windows.rows[middle:end], np.flatnonzero(inside & ~is_data))
        expected = scores[windows.rows[first:end]][:, variables[index]]
        assert_array_equal(windows.values[first:end], expected)


def test_scan_finds_the_box_of_highest_binomial_deviance(rng):
    cells = rng.integers(8, size=(2, 4000), dtype=np.uint16)
    labels = rng.random(4000) < np.where((cells[0] == 2) & (cells[1] // 2 == 3), 0.7, 0.25)
    spans = np.array([(first, first + size) for size in (1, 2, 4) for first in range(9 - size)])
    table = np.zeros((1, 9, 9))
    table[0, 1:, 1:] = np.histogram2d(*cells, bins=range(9))[0].cumsum(0).cumsum(1)
    allowed = np.ones((1, len(spans)), dtype=bool)
    grid = Views(
        2,
        np.array([[0, 1]]),
        spans,
        spans,
        allowed,
        allowed,
        table / 4,
        table * 3 / 16,
        table / 4,
    )

    def deviance(box):
        inside = np.all(
            [(low <= c) & (c < end) for c, (low, end) in zip(cells, box, strict=True)], 0
        )
        k, n = labels[inside].sum(), inside.sum()
        return 2 * (binom.logpmf(k, n, k / n) - binom.logpmf(k, n, 0.25)) * (k > n / 4)

    best = max(((rows, columns) for rows in spans for columns in spans), key=deviance)
    found = best_boxes(grid, DataCells.join([4 * cells[:, labels] + 3]), np.ones(1), 2, 0.0)[0, 0]
    assert_array_equal(found[0, 2:], np.ravel(best))
    assert found[0, 0] == pytest.approx(deviance(best))
    assert found[1, 0] < found[0, 0]


def test_cuts_close_in_on_a_corner(rng):
    n = 20_000
    cells = rng.integers(4, size=(5, n), dtype=np.uint16)
    corner = (cells[0] == 1) & (cells[4] == 0) & (cells[2] >= 2)
    labels = rng.random(n) < np.where(corner, 0.8, 0.5)
    spans = np.array([[0, 1], [0, 2], [1, 3], [2, 4], [3, 4]])
    seed = (np.zeros(1, int), np.array([[0, 1]]), np.array([[[1, 1], [0, 3]]]))
    classes = cells.T.astype(np.uint8)
    cuts = add_cuts(CellIndex.of(cells), classes, spans, np.full(n, 0.5), labels[None], *seed, 2)
    assert_array_equal(cuts.choices[0], [[4, 0], [2, 3]])
    assert cuts.excesses[0, 1] == pytest.approx(labels[corner].sum() - corner.sum() / 2)


@pytest.mark.parametrize(("over_model", "factor"), [(0.0, 1.0), (1e9, 1 / 0.7)])
def test_contrast_is_the_likelihood_ratio_of_the_labels(rng, over_model, factor):
    x, chance = rng.normal(size=3010), 0.3
    log_ratio = 1.5 - (x - 1) ** 2 / 0.1
    labels = (rng.random(len(x)) - 0.07 * np.exp(log_ratio)).argsort().argsort() < 903

    def cost(point):
        odds = chance / (1 - chance) * np.exp(point[1]) * (1 + np.exp(point[0] + log_ratio))
        return np.log1p(odds).sum() - np.log(odds[labels]).sum()

    expected = 2 * (cost([-np.inf, 0]) - minimize(cost, [-2, 0]).fun)
    rows = np.argsort(~labels, kind="stable")
    window = WindowEvents(np.array([[0, labels.sum(), len(x)]]), rows, x[rows, None])
    inputs = BumpInputs(
        log_ratio[rows],
        np.zeros(len(x)),
        np.full(len(x), chance / (1 - chance)),
        x[:, None],
        np.empty((0, 0), dtype=np.float32),
        np.array([0.05]),
        np.array([over_model]),
        np.zeros(1),
        len(x) * chance * (1 - chance),
    )
    assert_allclose(fit_deviances(window, inputs).deviances, factor * expected, rtol=2e-3)


def test_scan_keeps_the_best_boxes_that_overlap_little(rng):
    cells = rng.integers(32, size=(1, 20_000), dtype=np.uint16)
    labels = rng.random(20_000) < 0.27 + 0.05 * np.sin(cells[0] / 2)
    spans = np.array([(first, first + size) for size in (1, 2, 5) for first in range(33 - size)])
    table = np.zeros((1, 33, 2))
    table[0, 1:, 1] = np.bincount(cells[0]).cumsum()
    views, whole = np.zeros((1, 2), int), np.array([[0, 1]])
    allowed = (np.ones((len(views), len(own)), dtype=bool) for own in (spans, whole))
    grid = Views(0, views, spans, whole, *allowed, table / 4, table * 3 / 16, table / 4)

    ranked = []
    for first, end in spans:
        inside = (first <= cells[0]) & (cells[0] < end)
        k, n = labels[inside].sum(), inside.sum()
        if k - n / 4 > np.sqrt(n * 3 / 16):
            ranked.append((binom.logpmf(k, n, 0.25) - binom.logpmf(k, n, k / n), first, end))
    kept = []
    for _, first, end in sorted(ranked):
        if all(min(end, e) - max(first, f) <= 0.3 * (max(end, e) - min(first, f)) for f, e in kept):
            kept.append((first, end))
    found = best_boxes(grid, DataCells.join([cells[:, labels]]), np.ones(1), len(kept) + 1, 0.0)[
        0, 0
    ]
    assert_array_equal(found[:-1, 2:4], kept)
    assert found[-1, 0] == -np.inf
