"""Starts for signal fits: boxes that hold an excess, in one to five variables."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from fastpem.arrays import Flags, Floats, Integers, rows_of
from fastpem.bumps.batches import Bumps, best_of_each
from fastpem.bumps.confinement import Confinement
from fastpem.kernels.bumps.cuts import add_cuts
from fastpem.kernels.bumps.scan import DataCells, Views, best_boxes
from fastpem.kernels.bumps.windows import CellIndex
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events
from fastpem.kernels.lookup import count_up_to
from fastpem.kernels.relabelling import flagged_rows
from fastpem.model.mixture import Mixture
from fastpem.permutation.pool import Labellings

_FINE_CELLS = 4096
_LEAST_ROOM = 16.0  # In expected events: a well simulated tail gets cells even if it expects none.
_CHEAP_PAIR_CELLS, _MOST_PAIR_CELLS = 2**13, 2**21  # Over all pairs.
_WIDTHS_PER_BOX = 2.8  # The box that best shows a Gaussian over a flat background.
_NARROWEST = 1e-4
_NARROWNESS_COST = 1.0  # Per e-fold of a box's area: there are more small boxes than large ones.
_LARGE_WINDOW, _SIZE_PRICE = 16_384, 6.0  # In events, and in deviance for each e-fold beyond.
_SIZE_LIMITS = (12, 16, 20, 24, 28)  # Of that price. A bump needs more than this to be significant.

_MOST_SEEDS = 1024
_MOST_SEED_EVENTS = 2**27  # Seeds times pooled events.
_LARGEST_SEED = 0.012  # Its share of the events, if its variables were independent.
_CLASS_LEVELS = np.array([0, 1, 2, 4, 6, 8, 10, 12, 14, 15, 16]) / 16
_CLASS_SPANS = np.array(
    [
        (first, end)
        for first, end in itertools.combinations(range(len(_CLASS_LEVELS)), 2)
        if 1 / 8 <= _CLASS_LEVELS[end] - _CLASS_LEVELS[first] <= 5 / 8
    ]
)

_SLICE_CELLS, _FEWEST_IN_SLICE = 128, 100
_N_SLICED = 12  # Starts from the slices, for each number of variables.

_N_STARTS = (6, 8, 24, 24, 24)  # For each labelling, by the number of variables from 1 on.


class _Boxes(NamedTuple):
    labelling: Integers  # (boxes,)
    variables: Integers  # (boxes, d)
    spans: Integers  # (boxes, d, 2): the first and the end fine cell
    merits: Floats
    excesses: Floats

    def best(self, n_best: int) -> _Boxes:
        rows = best_of_each(self.labelling, self.merits, n_best)
        return _Boxes(*rows_of(self, rows))


class _Slice(NamedTuple):
    """The events in a window of the resonant variable."""

    span: Integers  # Its first and its end fine cell.
    grid: Views


class BoxScan:
    """The pool in cells that are even in the data's normal scores, which resolves tails too."""

    def __init__(
        self, scores: Floats, chances: Floats, model: Mixture, confinement: Confinement
    ) -> None:
        self._model, self._confinement = model, confinement
        n_events, p = scores.shape
        self._chances, self._expected_total = chances, chances.sum()
        reach = -ndtri(max(0.5 / n_events, 0.125 / max(self._expected_total, 1)))
        self._levels = ndtr(np.linspace(-reach, reach, _FINE_CELLS + 1))  # The edges' quantiles.
        weights = np.maximum(chances, _LEAST_ROOM / n_events)
        self.edges = np.array([_quantiles(column, weights, self._levels) for column in scores.T])
        self.edges[:, 0], self.edges[:, -1] = np.transpose([(z.min(), z.max()) for z in scores.T])
        cells = np.array([self.cell_of(j, scores[:, j]).astype(np.uint16) for j in range(p)])
        self.index = CellIndex.of(cells)
        self.cells = self.index.cells[:, :n_events]
        self._class_edges = np.searchsorted(self._levels, _CLASS_LEVELS).clip(max=_FINE_CELLS)
        class_of_cell = np.arange(len(_CLASS_LEVELS) - 1).repeat(np.diff(self._class_edges))
        self._classes = class_of_cell.astype(np.uint8)[self.cells.T].copy()
        self._n_seeds = int(
            min(self._expected_total / 64, _MOST_SEEDS, _MOST_SEED_EVENTS / n_events)
        ) * (p > 2)

        singles = np.array(confinement.required or range(p)).repeat(2).reshape(-1, 2)
        n_cells = _power_of_two(min(4 * self._expected_total, _FINE_CELLS))
        self._grids = {1: self._grid(singles, n_cells, 1)}
        if p > 1:
            pairs = np.array(list(itertools.combinations(range(p), 2)))
            if confinement.resonant is not None:  # No other pair can hold an excess.
                pairs = pairs[(pairs == confinement.resonant).any(axis=1)]
            affordable = max(self._expected_total / 4, _CHEAP_PAIR_CELLS / len(pairs))
            most = min(affordable, 8 * self._expected_total, _MOST_PAIR_CELLS / len(pairs), 64**2)
            n_cells = _power_of_two(np.sqrt(most))
            self._grids[2] = self._grid(pairs, n_cells, n_cells)
        is_sliced = confinement.resonant is not None and p > 2
        self._slices = self._sliced(confinement.resonant or 0) if is_sliced else []

    def cell_of(self, variable: int, scores: Floats) -> Integers:
        return count_up_to(self.edges[variable, 1:-1], scores)

    def starts(self, labellings: Labellings, scales: Floats) -> list[Bumps]:
        """Bumps on the best boxes of each labelling, in batches of one number of variables.

        A labelling's background is its number of data events times its entry in `scales`.
        """
        labels, n_data = labellings.labels, labellings.n_data
        scales = scales * n_data / self._expected_total
        each = [self.index.cells.take(flagged_rows(own), axis=1) for own in labels]
        data = DataCells.join(each)
        singles = self._scan(self._grids[1], 1, data, scales, _N_STARTS[0])
        found = [singles]
        if 2 in self._grids:
            pairs = self._scan(self._grids[2], 2, data, scales, max(_N_STARTS[1], self._n_seeds))
            found += [pairs, *self._with_cuts(pairs, labels)]
        best = [self._worth_fitting(boxes, n) for boxes, n in zip(found, _N_STARTS, strict=False)]
        if self._slices:
            sliced = zip(*self._in_slices(each, scales), strict=True)
            triples = _Boxes(*map(np.concatenate, sliced))
            best += [
                boxes.best(_N_SLICED) for boxes in (triples, *self._with_cuts(triples, labels))
            ]
        return [self._bumps(boxes, n_data) for boxes in best]

    def _worth_fitting(self, boxes: _Boxes, n_best: int) -> _Boxes:
        """A box of very many events takes long to fit, so it must stand out by more."""
        d = boxes.variables.shape[1]
        sizes = 3**d * self._shares(boxes) * self.cells.shape[1]  # Of their windows, roughly.
        prices = (_SIZE_PRICE * np.log(sizes / _LARGE_WINDOW + 1e-300)).clip(0, _SIZE_LIMITS[d - 1])
        merits = np.where((prices > 0) & (boxes.merits < prices), -np.inf, boxes.merits - prices)
        return boxes._replace(merits=merits).best(n_best)

    def _shares(self, boxes: _Boxes) -> Floats:
        """Of the events, if the variables were independent."""
        return np.asarray(np.diff(self._levels[boxes.spans]).prod(axis=(1, 2)))

    def _scan(self, grid: Views, d: int, data: DataCells, scales: Floats, n_boxes: int) -> _Boxes:
        per_view = max(2, -(-n_boxes // len(grid.views)))
        table = best_boxes(grid, data, scales, per_view, _NARROWNESS_COST)
        labelling, views, _ = np.nonzero(table[..., 0] > -np.inf)
        table = table[table[..., 0] > -np.inf]
        fine_per_cell = _FINE_CELLS // (grid.expected.shape[1] - 1)
        spans = table[:, 2:].reshape(-1, 2, 2)[:, :d].astype(np.int64) * fine_per_cell
        return _Boxes(labelling, grid.views[views, :d], spans, table[:, 0], table[:, 1])

    def _with_cuts(self, seeds: _Boxes, labels: Flags) -> Iterator[_Boxes]:
        """Boxes in more variables, grown from the small ones among the `seeds`."""
        is_small = self._shares(seeds) < _LARGEST_SEED
        small = seeds._replace(merits=np.where(is_small, seeds.merits, -np.inf))
        boxes = small.best(self._n_seeds)
        depth = min(len(self.cells), len(_N_STARTS)) - seeds.variables.shape[1]
        if not len(boxes.labelling) or not depth:
            return
        cuts = add_cuts(
            self.index,
            self._classes,
            _CLASS_SPANS,
            self._chances,
            labels,
            boxes.labelling,
            boxes.variables,
            boxes.spans - np.arange(2),
            depth,
        )
        for step in range(depth):
            variables, spans = cuts.choices[:, step].T
            boxes = _Boxes(
                boxes.labelling,
                np.column_stack([boxes.variables, variables]),
                np.hstack([boxes.spans, self._class_edges[_CLASS_SPANS[spans]][:, None]]),
                cuts.merits[:, step],
                cuts.excesses[:, step],
            )
            yield boxes

    def _bumps(self, boxes: _Boxes, n_data: Integers) -> Bumps:
        """Gaussians about as wide as the events in the boxes are spread."""
        start, end = self._levels[boxes.spans[..., :1]], self._levels[boxes.spans[..., 1:]]
        places = np.interp(
            start + (end - start) * [0.1, 0.5, 0.9], self._levels, range(_FINE_CELLS + 1)
        )
        cells = np.minimum(places.astype(np.intp), _FINE_CELLS - 1)
        below, above = (self.edges[boxes.variables[..., None], cells + side] for side in range(2))
        low, middle, high = np.moveaxis(below + (places - cells) * (above - below), -1, 0)
        widths = np.maximum((high - low) / (0.8 * _WIDTHS_PER_BOX), _NARROWEST)
        fractions = np.minimum(boxes.excesses / n_data[boxes.labelling], 0.9)
        return Bumps.uncorrelated(boxes.labelling, boxes.variables, fractions, middle, widths)

    def _sliced(self, resonant: int) -> list[_Slice]:
        """Pairs of the other variables can show a resonance only within a window of its own."""
        spans = _spans(_SLICE_CELLS) * (_FINE_CELLS // _SLICE_CELLS)
        is_window = self._confinement.is_window(resonant, *self.edges[resonant, spans.T])
        sizes = np.diff(self._levels[spans])[:, 0] * self._expected_total
        spans = spans[is_window & (sizes > _FEWEST_IN_SLICE)]
        pairs = np.array(
            list(itertools.combinations(np.delete(range(len(self.cells)), resonant), 2))
        )
        n_affordable = _MOST_PAIR_CELLS / len(pairs) / max(len(spans), 1)
        slices = []
        for span in spans if n_affordable >= 16**2 else ():
            rows = np.flatnonzero(
                (span[0] <= self.cells[resonant]) & (self.cells[resonant] < span[1])
            )
            n_cells = _power_of_two(
                np.sqrt(min(n_affordable, self._chances[rows].sum() / 4, 64**2))
            )
            slices.append(_Slice(span, self._grid(pairs, n_cells, n_cells, rows)))
        return slices

    def _in_slices(self, each: list[Integers], scales: Floats) -> Iterator[_Boxes]:
        n_boxes = max(_N_STARTS[1], 2 * self._n_seeds // len(self._slices))
        resonant = self._confinement.resonant or 0
        for span, grid in self._slices:
            low, high = span.tolist()
            inside = [c.compress((low <= c[resonant]) & (c[resonant] < high), axis=1) for c in each]
            pairs = self._scan(grid, 2, DataCells.join(inside), scales, n_boxes)
            sides = np.tile(span, (len(pairs.merits), 1, 1))
            yield pairs._replace(
                variables=np.insert(pairs.variables, 2, resonant, axis=1),
                spans=np.hstack([pairs.spans, sides]),
            )

    def _grid(
        self, views: Integers, n_rows: int, n_columns: int, rows: Integers | slice = slice(None)
    ) -> Views:
        shift = (_FINE_CELLS // n_rows).bit_length() - 1
        cells = self.cells[:, rows] >> shift
        chances = self._chances[rows]
        tables = np.zeros((3, len(views), n_rows + 1, n_columns + 1))
        variances = chances * (1 - chances)
        for view, (first, second) in enumerate(views):
            flat = cells[first].astype(np.intp) * n_columns + cells[second] * (n_columns > 1)
            for table, weights in zip(tables[:2], (chances, variances), strict=True):
                counts = np.bincount(flat, weights, n_rows * n_columns)
                table[view, 1:, 1:] = counts.reshape(n_rows, n_columns)
        expected = tables[0, :, 1:, 1:]
        tables[2, :, 1:, 1:] = self._modelled(views, expected) if n_columns > 1 else expected
        tables = tables.cumsum(axis=2).cumsum(axis=3)
        spans, step = (_spans(n_rows), _spans(n_columns)), _FINE_CELLS // n_rows
        suits = np.array(
            [
                self._confinement.suits(j, *edges[spans[0].T * step])
                for j, edges in enumerate(self.edges)
            ]
        )
        columns = suits[views[:, 1]] if n_columns > 1 else np.ones((len(views), 1), dtype=bool)
        return Views(shift, views, *spans, suits[views[:, 0]], columns, *tables)

    def _modelled(self, pairs: Integers, expected: Floats) -> Floats:
        """The model's density at the cells' centres, scaled to the pool's margins."""
        step = _FINE_CELLS // expected.shape[1]
        centres = self.edges[:, step // 2 :: step]
        points = np.empty((*expected.shape, 2))
        points[..., 0], points[..., 1] = centres[pairs[:, 0], :, None], centres[pairs[:, 1], None]
        ranges = (np.arange(len(pairs))[:, None] + (0, 1)) * expected[0].size
        events = Events.plain(points.reshape(-1, 2))
        log_density = passes.log_density(events, self._model.marginals(pairs), ranges)
        counts = np.exp(log_density.clip(min=-100)).reshape(expected.shape)
        for axis in (1, 2) * 4:
            margins = counts.sum(axis, keepdims=True).clip(min=1e-200)
            counts *= expected.sum(axis, keepdims=True) / margins
        return counts


def _quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    if weights.std() < 0.1 * weights.mean():  # A plain sort is much faster, and near enough.
        return np.interp(levels * len(values), np.arange(len(values)) + 0.5, np.sort(values))
    order = values.argsort()
    middles = weights[order].cumsum() - weights[order] / 2
    return np.interp(levels * weights.sum(), middles, values[order])


def _power_of_two(limit: float) -> int:
    return 2 ** max(4, int(np.log2(limit)))


def _spans(n_cells: int) -> Integers:
    """Runs of 1, 2, 4 ... cells, up to half of all, that overlap their neighbours by half."""
    spans = []
    for length in (2**power for power in range(max(1, n_cells.bit_length() - 1))):
        first = np.arange(0, n_cells - length + 1, max(1, length // 2))
        spans.append(np.column_stack([first, first + length]))
    return np.concatenate(spans)
