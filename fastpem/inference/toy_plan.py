"""The toys that a search runs, for both of its tests."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.special import ndtr

from fastpem.arrays import RandomSource
from fastpem.bumps.preparation import BumpSearch
from fastpem.bumps.test_statistic import BumpTest
from fastpem.counting.executors import require_executor
from fastpem.counting.running import ToyRun
from fastpem.differences.statistic import DifferenceTest
from fastpem.inference.agreement import UNION_FACTOR
from fastpem.inference.comparison import TOYS, stream
from fastpem.inference.inputs import whole_number
from fastpem.inference.result import SearchResult
from fastpem.interrupts import one_interrupt

MOST_TOYS = 10**9
FEWEST_SPLIT = 1000  # A search that is no shard has the runs of splitting of at least so many toys.
_MOST_SIGMA = 10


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
    max_sigma: float | None
    executor: Any
    progress: bool | None

    @classmethod
    def checked(
        cls,
        n_toys: int,
        first_toy: int | None,
        max_sigma: float | None,
        executor: Any,
        rng: RandomSource,
        progress: bool | None,
    ) -> ToyPlan:
        seed = rng if isinstance(rng, Integral) else np.random.default_rng(rng).integers(2**63)
        first = whole_number(0 if first_toy is None else first_toy, "first_toy", 0, 10**15)
        numbers = range(first, first + whole_number(n_toys, "n_toys", 0, MOST_TOYS))
        require_executor(executor)
        return cls(
            int(seed), numbers, first_toy is not None, _checked_sigma(max_sigma), executor, progress
        )

    def run(
        self, untested: SearchResult, search: BumpSearch, differences: DifferenceTest
    ) -> SearchResult:
        """The test of all differences may stop early only if the search for a bump has."""
        tests = BumpTest(search), differences
        bump, others = runs = [ToyRun(test, stream(self.seed, TOYS)) for test in tests]
        statistics = untested.statistic, untested.departure.counted.statistic
        where = self.executor, self.progress

        def finished() -> SearchResult:
            return untested.with_counts(*map(ToyRun.count, runs, statistics, strict=True))

        with one_interrupt():
            try:
                toys = bump.run(self.numbers, None if self.is_shard else statistics[0], *where)
                stop_at = statistics[1] if toys.stopped_early else None
                others.run(self.numbers, stop_at, *where, "Agreement")
                if self.max_sigma is not None:
                    # Rounding must not leave the significance of a bound below `max_sigma`.
                    least = float(ndtr(-self.max_sigma)) * (1 - 1e-9)
                    numbers = (
                        self.numbers
                        if self.is_shard
                        else range(max(len(self.numbers), FEWEST_SPLIT))
                    )
                    bump.split(numbers, statistics[0], least, *where)
                    others.split(numbers, statistics[1], least / UNION_FACTOR, *where)
                return finished()
            except KeyboardInterrupt:
                raise Interrupted(finished()) from None


def _checked_sigma(max_sigma: object) -> float | None:
    if max_sigma is None:
        return None
    if (
        isinstance(max_sigma, bool)
        or not isinstance(max_sigma, Real)
        or not 0 < float(max_sigma) <= _MOST_SIGMA
    ):
        raise ValueError(
            f"`max_sigma` must be None, or a significance above 0 and at most {_MOST_SIGMA}, not "
            f"{max_sigma!r}. A discovery takes 5."
        )
    return float(max_sigma)
