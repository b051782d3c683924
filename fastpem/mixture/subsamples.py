"""The subsamples on which starts are compared, and the rules for their sizes."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.em.likelihood import OneSample
from fastpem.events.subsamples import SLACK, draw_rows, remote_rows, subsample
from fastpem.kernels.layout import Events
from fastpem.mixture.problem import Problem

# With more variables a component needs more events to be worth its parameters in BIC, so a thinner
# subsample still shows it. The large subsample is therefore measured in events times variables.
_LARGE_VALUES = 2**18


class Subsample(NamedTuple):
    problem: Problem
    events: Events


class Subsamples:
    """Draws subsamples of a problem's events, and keeps them for other numbers of components.

    Each includes the remote outliers, since a start that has not met them never copes with them.
    """

    def __init__(self, problem: Problem, events: Events, rng: np.random.Generator) -> None:
        self.problem, self._events, self._rng = problem, events, rng
        self._drawn: dict[int, Subsample] = {}

    def points(self, count: int) -> Floats:
        """Events of equal weight for k-means: 64 for each component, and at least 512."""
        size = min(len(self._events.values), max(512, 64 * count))
        rows = draw_rows(self._events, size, self._rng)
        return self._events.standardised(np.concatenate([rows, self._remote]))

    def small(self, count: int) -> Subsample:
        """Enough events to rank starts: ten times the fewest that the components need."""
        return self._of_size(self._small_size(count))

    def large(self, count: int, fraction: float = 1.0) -> Subsample:
        """Enough events to show small components, out of a `fraction` of all events."""
        n_events = fraction * len(self._events.values)
        size = min(n_events, max(_LARGE_VALUES / len(self._events.columns), n_events / 16))
        return self._of_size(max(size, 2 * self._small_size(count)))

    def n_starts(self, count: int, most: int) -> int:
        """The `most`, but fewer if they would read more than a large subsample."""
        n_values = len(self.small(count).events.values) * len(self._events.columns)
        return int(np.clip(_LARGE_VALUES // (n_values * count // 2), 6, most))

    def _small_size(self, count: int) -> float:
        return 10 * max(count * self.problem.form.fewest_events(len(self._events.columns)), 200)

    def _of_size(self, wanted: float) -> Subsample:
        size = 2 ** round(math.log2(wanted))
        if len(self._events.values) <= SLACK * size:
            size = len(self._events.values)
        if size not in self._drawn:
            events = subsample(self._events, size, self._rng, including=self._remote)
            rough = self.problem.rough
            if events is not self._events:  # A subsample's optimum is off by more than this anyway.
                rough = rough._replace(tol=max(rough.tol, min(3e-4 * events.total_weight, 4.0)))
            problem = replace(
                self.problem, likelihood=OneSample(events), size=events.total_weight, rough=rough
            )
            self._drawn[size] = Subsample(problem, events)
        return self._drawn[size]

    @cached_property
    def _remote(self) -> Integers:
        return remote_rows(self._events)
