"""The statistic's distribution without a signal, and the p-value that follows from it."""

import numpy as np

from fastpem.arrays import Floats
from fastpem.fitting.finder import Finder
from fastpem.progress import progress_bar

ENOUGH_EXCEEDANCES = 10  # Toys stop once so many have reached the data (Besag and Clifford).

_LABELS_AT_ONCE = 2**21
_FIRST_BATCH = 16
_LARGEST_BATCH = 256


def reaches(toys: Floats, statistic: float) -> np.ndarray:
    """A failed toy, which is NaN, counts against a discovery."""
    return ~(toys < statistic)


def p_value(toys: Floats, statistic: float) -> float:
    return float(reaches(toys, statistic).sum() + 1) / (len(toys) + 1) if len(toys) else np.nan


def run_toys(
    finder: Finder,
    statistic: float,
    n_toys: int,
    seed: np.random.SeedSequence,
    progress: bool | None,
) -> Floats:
    """Repeat the search on random labels. A toy depends only on the seed and its number."""
    largest = int(np.clip(_LABELS_AT_ONCE // len(finder.pool.is_data), 2, _LARGEST_BATCH))
    toys = np.empty(0)
    with progress_bar(progress, "Toys", "toys", n_toys) as bar:
        while len(toys) < n_toys:
            size = min(max(_FIRST_BATCH, len(toys)), largest, n_toys - len(toys))
            streams = (substream(seed, number) for number in range(len(toys), len(toys) + size))
            labels = [finder.pool.relabelled(np.random.default_rng(stream)) for stream in streams]
            found = finder.find(np.array(labels))
            toys = np.append(toys, np.where(found.failed, np.nan, found.statistics))
            bar.update(size)
            reached = np.flatnonzero(reaches(toys, statistic))
            if len(reached) >= ENOUGH_EXCEEDANCES:
                return toys[: reached[ENOUGH_EXCEEDANCES - 1] + 1]
    return toys


def substream(seed: np.random.SeedSequence, number: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, number))
