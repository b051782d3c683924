"""The toys that a search runs, for both of its tests."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fastpem.arrays import RandomSource
from fastpem.bumps.preparation import BumpSearch
from fastpem.bumps.test_statistic import BumpTest
from fastpem.differences.statistic import DifferenceTest
from fastpem.inference.comparison import TOYS, stream
from fastpem.inference.inputs import whole_number
from fastpem.inference.result import SearchResult
from fastpem.inference.running import ToyRun, require_executor
from fastpem.interrupts import one_interrupt

MOST_TOYS = 10**9


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during the toys. `result` has those that were finished."""

    def __init__(self, result: SearchResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return (
            f"Stopped after {len(self.result.toys):,} toys. They are in this exception's `result`, "
            "which at a prompt is `sys.last_value.result`."
        )


@dataclass(frozen=True)
class ToyPlan:
    seed: int  # Of the whole search.
    numbers: range
    is_shard: bool
    executor: Any
    progress: bool | None

    @classmethod
    def checked(
        cls,
        n_toys: int,
        first_toy: int | None,
        executor: Any,
        rng: RandomSource,
        progress: bool | None,
    ) -> ToyPlan:
        seed = rng if isinstance(rng, Integral) else np.random.default_rng(rng).integers(2**63)
        first = whole_number(0 if first_toy is None else first_toy, "first_toy", 0, 10**15)
        numbers = range(first, first + whole_number(n_toys, "n_toys", 0, MOST_TOYS))
        require_executor(executor)
        return cls(int(seed), numbers, first_toy is not None, executor, progress)

    def run(
        self, untested: SearchResult, search: BumpSearch, differences: DifferenceTest
    ) -> SearchResult:
        """The test of all differences may stop early only if the search for a bump has."""
        runs = [ToyRun(test, stream(self.seed, TOYS)) for test in (BumpTest(search), differences)]
        with one_interrupt():
            try:
                stop_at = None if self.is_shard else untested.statistic
                toys = runs[0].run(self.numbers, stop_at, self.executor, self.progress)
                stop_at = untested.departure.statistic if toys.stopped_early else None
                others = runs[1].run(
                    self.numbers, stop_at, self.executor, self.progress, "Agreement"
                )
                return untested.with_toys(toys, others)
            except KeyboardInterrupt:
                raise Interrupted(untested.with_toys(*(run.finished() for run in runs))) from None
