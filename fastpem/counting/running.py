"""Runs toys and splitting, here or on an executor, and keeps what is finished."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from fastpem.counting.count import Count
from fastpem.counting.executors import on_executor
from fastpem.counting.splitting import TOYS_PER_RUN, Splitting, most_toys, split
from fastpem.counting.toys import (
    ENOUGH_EXCEEDANCES,
    PermutationTest,
    Toys,
    generator_for,
    largest_batch,
    make_toys,
    reaches,
)
from fastpem.kernels.compiler.threads import free_threads
from fastpem.progress import OnPass, progress_bar, unwatched

_FIRST_BATCH = 24
_TASK_SECONDS = 0.5  # Ctrl-C loses about this much of each worker's time.
_SMALLEST_TASK = 4  # Toys, which must outweigh sending the pool.
_FEWEST_TASKS = 32


class _Job(NamedTuple):
    """One run of splitting."""

    number: int
    statistic: float
    least_p_value: float


class ToyRun:
    """Neither the batches nor the executor change a toy."""

    def __init__(self, test: PermutationTest, seed: np.random.SeedSequence) -> None:
        self._test, self._seed = test, seed
        self._done: list[Toys] = []
        self._runs: list[Splitting] = []

    def finished(self) -> Toys:
        return Toys.join(self._done)

    def count(self, statistic: float) -> Count:
        return Count(statistic, self.finished(), Splitting.join(self._runs))

    def run(
        self,
        numbers: range,
        stop_at: float | None,
        executor: Any,
        progress: bool | None,
        title: str = "Toys",
    ) -> Toys:
        """Make these toys, or the first of them up to where enough have reached `stop_at`."""
        n_reached = 0
        with (
            progress_bar(progress, title, "toys", len(numbers)) as bar,
            closing(self._batches(numbers, executor)) as batches,
        ):
            for batch in batches:
                bar.update(len(batch.numbers))
                if stop_at is None:
                    continue
                reached = batch.numbers[reaches(batch.statistics, stop_at)]
                if n_reached + len(reached) >= ENOUGH_EXCEEDANCES:
                    n_toys = reached[ENOUGH_EXCEEDANCES - n_reached - 1] - numbers.start + 1
                    break
                n_reached += len(reached)
            else:
                return self.finished()
        made = self.finished()
        self._done = [Toys(made.statistics[:n_toys], made.numbers[:n_toys], stopped_early=True)]
        return self.finished()

    def split(
        self,
        numbers: range,
        statistic: float,
        least_p_value: float,
        executor: Any,
        progress: bool | None,
    ) -> None:
        """Make the runs that come with these toys, unless the plain toys have sufficed."""
        count = self.count(statistic)
        if count.n_reached >= ENOUGH_EXCEEDANCES or count.estimate.p_value <= least_p_value:
            return
        chosen = numbers[-numbers.start % TOYS_PER_RUN :: TOYS_PER_RUN]
        jobs, each = [_Job(n, statistic, least_p_value) for n in chosen], most_toys(least_p_value)
        with progress_bar(progress, "Splitting", "toys", each * len(jobs)) as bar:
            if executor is not None:
                with closing(
                    on_executor(executor, _run, self._test, jobs, self._seed, self._runs)
                ) as runs:
                    for _ in runs:
                        bar.update(each)
            finished = Splitting.join(self._runs).runs
            for job in (job for job in jobs if job.number not in finished):
                self._runs.append(_run(self._test, job, self._seed, bar.update))

    def _batches(self, numbers: range, executor: Any) -> Generator[Toys]:
        """In order. The first toys are made here: they may be enough, and they set the pace."""
        started = time.perf_counter()
        yield from self._here(numbers[:_FIRST_BATCH])
        seconds_each = (time.perf_counter() - started) / _FIRST_BATCH
        rest = numbers[_FIRST_BATCH:]
        if executor is not None and rest:
            most = min(max(_TASK_SECONDS / seconds_each, _SMALLEST_TASK), len(rest) / _FEWEST_TASKS)
            size, whole = math.ceil(most), rest
            tasks = (whole[start : start + size] for start in range(0, len(whole), size))
            with closing(
                on_executor(executor, _toys, self._test, tasks, self._seed, self._done)
            ) as batches:
                for batch in batches:
                    rest = rest[len(batch.numbers) :]
                    yield batch
        yield from self._here(rest)

    def _here(self, numbers: range) -> Iterator[Toys]:
        for batch in _in_batches(self._test, numbers):
            self._done.append(make_toys(self._test, batch, self._seed))
            yield self._done[-1]


def _in_batches(test: PermutationTest, numbers: range) -> Iterator[range]:
    """Batches grow, so that little is wasted if the toys stop early."""
    start = 0
    while start < len(numbers):
        size = min(max(_FIRST_BATCH, numbers[start]), largest_batch(test) * free_threads())
        yield numbers[start : start + size]
        start += size


def _toys(test: PermutationTest, numbers: range, seed: np.random.SeedSequence) -> Toys:
    return Toys.join(make_toys(test, batch, seed) for batch in _in_batches(test, numbers))


def _run(
    test: PermutationTest, job: _Job, seed: np.random.SeedSequence, on_toys: OnPass = unwatched
) -> Splitting:
    rng = generator_for(seed, job.number, 0)  # A toy's key is its number alone.
    levels = split(test, job.statistic, job.least_p_value, rng, on_toys)
    return Splitting({job.number: levels}, job.least_p_value)
