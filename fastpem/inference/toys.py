"""The statistic's distribution without a signal, and the p-value that follows from it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fastpem.arrays import Floats, Integers
from fastpem.fitting.finder import Finder
from fastpem.fitting.pool import Splits

ENOUGH_EXCEEDANCES = 10  # Toys stop once so many have reached the data (Besag and Clifford).


class Toys(NamedTuple):
    statistics: Floats  # NaN where a fit broke down.
    numbers: Integers

    @classmethod
    def none(cls) -> "Toys":
        return cls(np.empty(0), np.empty(0, dtype=np.int64))

    @classmethod
    def join(cls, batches: "Iterable[Toys]") -> "Toys":
        """In the order of their numbers, and each once."""
        statistics, numbers = map(np.concatenate, zip(cls.none(), *batches, strict=True))
        numbers, firsts = np.unique(numbers, return_index=True)
        return cls(statistics[firsts], numbers)


def reaches(toys: Floats, statistic: float) -> np.ndarray:
    """A failed toy, which is NaN, counts against a discovery."""
    return ~(toys < statistic)


def p_value(toys: Floats, statistic: float) -> float:
    return float(reaches(toys, statistic).sum() + 1) / (len(toys) + 1) if len(toys) else np.nan


def significance(p: float) -> float:
    return float(np.maximum(0.0, -ndtri(p))) + 0.0


def make_toys(finder: Finder, numbers: range, seed: np.random.SeedSequence) -> Toys:
    """A toy depends only on the seed and its number."""
    streams = (
        np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, number))
        for number in numbers
    )
    found = finder.find(Splits.join([finder.pool.toy(np.random.default_rng(s)) for s in streams]))
    return Toys(np.where(found.failed, np.nan, found.statistics), np.array(numbers))
