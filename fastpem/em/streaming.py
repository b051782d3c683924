"""The E-step over events that are not in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.events.chunks import Chunk
from fastpem.events.streams import Stream, weights_of
from fastpem.kernels.em import passes
from fastpem.kernels.em.passes import Statistics
from fastpem.kernels.layout import ABSENT, Events, Parameters


@dataclass(frozen=True)
class Streamed:
    """The likelihood of a stream, whose chunks are standardised as the events of `sample` are."""

    stream: Stream
    sample: Events

    def statistics(self, parameters: Parameters, fits: Integers) -> Statistics:
        sums = self._by_chunk(passes.sufficient_statistics, parameters)
        totals = next(sums)
        for more in sums:
            totals = Statistics(*map(np.add, totals, more, strict=True))
        return Statistics(*(self.stream.unit * total for total in totals))

    def value(self, parameters: Parameters, fits: Integers) -> Floats:
        sums = self._by_chunk(passes.log_likelihood, parameters)
        return self.stream.unit * np.sum(list(sums), axis=0)

    def on_columns(self, columns: Integers) -> Self:
        return replace(self, sample=self.sample.on_columns(columns))

    def _by_chunk(self, kernel: Any, parameters: Parameters) -> Iterator[Any]:
        frame = self.sample._replace(values=np.empty((0, 0)), weights=ABSENT)  # It is sent out.
        return self.stream.chunks.map(_pass_over, kernel, frame, parameters)


def _pass_over(chunk: Chunk, kernel: Any, frame: Events, parameters: Parameters) -> Any:
    return kernel(frame._replace(values=chunk.values, weights=weights_of(chunk)), parameters)
