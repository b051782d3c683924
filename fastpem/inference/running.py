"""Runs toys in batches, here or on an executor, and keeps those that are finished."""

import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from fastpem.events.chunks import is_client, sending_events, unchanged
from fastpem.inference.toys import ENOUGH_EXCEEDANCES, PermutationTest, Toys, make_toys, reaches
from fastpem.kernels.compiler.threads import one_thread
from fastpem.progress import progress_bar

_LABELS_AT_ONCE = 2**22
_FIRST_BATCH = 24
_LARGEST_BATCH = 256
_TASK_SECONDS = 0.5  # Ctrl-C loses about this much of each worker's time.
_SMALLEST_TASK = 4  # Toys, which must outweigh sending the pool.
_FEWEST_TASKS = 32
_MOST_PENDING = 2048


def require_executor(executor: Any) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise ValueError(
            "`executor` must be one of concurrent.futures or a Dask client, but is a "
            f"{type(executor).__name__}."
        )


class ToyRun:
    """Neither the batches nor the executor change a toy."""

    def __init__(self, test: PermutationTest, seed: np.random.SeedSequence) -> None:
        self._test, self._seed = test, seed
        self._done: list[Toys] = []

    def finished(self) -> Toys:
        return Toys.join(self._done)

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
                    made = self.finished()
                    return Toys(made.statistics[:n_toys], made.numbers[:n_toys], stopped_early=True)
                n_reached += len(reached)
        return self.finished()

    def _batches(self, numbers: range, executor: Any) -> Generator[Toys]:
        """In order. The first toys are made here: they may be enough, and they set the pace."""
        started = time.perf_counter()
        yield from self._here(numbers[:_FIRST_BATCH])
        seconds_each = (time.perf_counter() - started) / _FIRST_BATCH
        rest = numbers[_FIRST_BATCH:]
        if executor is not None and rest:
            size = min(max(_TASK_SECONDS / seconds_each, _SMALLEST_TASK), len(rest) / _FEWEST_TASKS)
            try:
                for batch in self._there(rest, math.ceil(size), executor):
                    rest = rest[len(batch.numbers) :]
                    yield batch
            except BrokenExecutor as error:
                warnings.warn(f"The other toys run in this process. {error}", stacklevel=4)
        yield from self._here(rest)

    def _here(self, numbers: range) -> Iterator[Toys]:
        for batch in _in_batches(self._test, numbers):
            self._done.append(make_toys(self._test, batch, self._seed))
            yield self._done[-1]

    def _there(self, numbers: range, size: int, executor: Any) -> Iterator[Toys]:
        submit: Callable[..., Any] = executor.submit
        test: Any = self._test
        if is_client(executor):  # One copy for each worker, which Dask can make again.
            submit = partial(executor.submit, pure=False)
            with sending_events():
                test = submit(unchanged, test)
        tasks = (numbers[start : start + size] for start in range(0, len(numbers), size))
        futures: deque[Any] = deque()
        try:
            while True:
                for task in islice(tasks, _MOST_PENDING - len(futures)):
                    futures.append(submit(_task, test, task, self._seed))
                if not futures:
                    return
                self._done.append(futures[0].result())
                futures.popleft()
                yield self._done[-1]
        finally:
            self._harvest(list(futures), executor)

    def _harvest(self, futures: list[Any], executor: Any) -> None:
        """Keep the batches that came in out of turn, and call off the others."""
        if is_client(executor):
            self._done += executor.gather([f for f in futures if f.status == "finished"])
            executor.cancel(futures)
        else:
            ended = [future for future in futures if not future.cancel() and future.done()]
            self._done += [future.result() for future in ended if not future.exception()]


def _in_batches(test: PermutationTest, numbers: range) -> Iterator[range]:
    """Batches grow, so that little is wasted if the toys stop early."""
    largest = int(np.clip(_LABELS_AT_ONCE // len(test.pool.is_data), 2, _LARGEST_BATCH))
    start = 0
    while start < len(numbers):
        size = min(max(_FIRST_BATCH, numbers[start]), largest)
        yield numbers[start : start + size]
        start += size


def _task(test: PermutationTest, numbers: range, seed: np.random.SeedSequence) -> Toys:
    with one_thread():
        return Toys.join(make_toys(test, batch, seed) for batch in _in_batches(test, numbers))
