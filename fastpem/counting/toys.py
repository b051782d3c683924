"""The statistic's distribution without a signal, and the p-value that follows from it."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from fastpem.arrays import Floats, Integers
from fastpem.blas import serial_blas
from fastpem.kernels.compiler.threads import free_threads, serially
from fastpem.permutation.pool import Labellings, Pool

ENOUGH_EXCEEDANCES = 10  # Toys stop once so many have reached the data (Besag and Clifford).

_LABELS_AT_ONCE, _LARGEST_BATCH = 2**22, 256
_LABELS_PER_THREAD = 2**17  # With fewer, threads would mostly wait for the interpreter.


class PermutationTest(Protocol):
    @property
    def pool(self) -> Pool: ...

    def __call__(self, labellings: Labellings) -> Floats:
        """The statistic of each labelling of the pool."""


class Toys(NamedTuple):
    statistics: Floats  # NaN where a fit broke down.
    numbers: Integers
    stopped_early: bool = False  # The last one ended the run, by reaching the data.

    @classmethod
    def none(cls) -> Toys:
        return cls(np.empty(0), np.empty(0, dtype=np.int64))

    @classmethod
    def join(cls, batches: Iterable[Toys]) -> Toys:
        """In the order of their numbers, and each once."""
        parts = [cls.none(), *batches]
        numbers, firsts = np.unique(np.concatenate([p.numbers for p in parts]), return_index=True)
        # With any further toy, the run does not end where the stopping rule put its end.
        stopped_early = any(p.stopped_early and len(p.numbers) == len(numbers) for p in parts)
        return cls(np.concatenate([p.statistics for p in parts])[firsts], numbers, stopped_early)


def reaches(toys: Floats, statistic: float) -> np.ndarray:
    """A failed toy, which is NaN, counts against a discovery."""
    return ~(toys < statistic)


def p_value(toys: Floats, statistic: float, stopped_early: bool = False) -> float:
    """(k + 1) / (B + 1), but k / B if the last toy was bound to reach the data."""
    free = toys[:-1] if stopped_early else toys
    return float(reaches(free, statistic).sum() + 1) / (len(free) + 1) if len(toys) else np.nan


def significance(p: float) -> float:
    return float(np.maximum(0.0, -ndtri(p))) + 0.0


def make_toys(test: PermutationTest, numbers: range, seed: np.random.SeedSequence) -> Toys:
    """A toy's labels depend only on the pool, the seed and its number, and not on the test."""
    _, statistics = judged(test, [partial(test.pool.toy, generator_for(seed, n)) for n in numbers])
    return Toys(statistics, np.array(numbers))


def generator_for(seed: np.random.SeedSequence, *key: int) -> np.random.Generator:
    own = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))
    return np.random.default_rng(own)


def largest_batch(test: PermutationTest) -> int:
    """For one thread."""
    return int(np.clip(_LABELS_AT_ONCE // len(test.pool.is_data), 1, _LARGEST_BATCH))


def judged(
    test: PermutationTest, makers: list[Callable[[], Labellings]]
) -> tuple[list[Labellings], Floats]:
    """The toys that these functions make, and their statistics.

    Whole batches run side by side, so that the work between the kernels is shared out too.
    """

    def of_batch(batch: tuple[Callable[[], Labellings], ...]) -> tuple[list[Labellings], Floats]:
        toys = [make() for make in batch]
        return toys, test(Labellings.join(toys))

    n_threads = min(free_threads(), 1 + len(makers) * len(test.pool.is_data) // _LABELS_PER_THREAD)
    n_batches = n_threads * math.ceil(len(makers) / n_threads / largest_batch(test))
    batches = [*batched(makers, math.ceil(len(makers) / n_batches), strict=False)]
    if min(n_threads, len(batches)) > 1:
        with serial_blas(), ThreadPoolExecutor(n_threads) as threads:
            parts = [*threads.map(partial(serially, of_batch), batches)]
    else:
        parts = [*map(of_batch, batches)]
    return [toy for toys, _ in parts for toy in toys], np.concatenate([part[1] for part in parts])
