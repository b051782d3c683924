"""The statistic's distribution without a signal, and the p-value that follows from it."""

import numpy as np
from scipy.special import ndtri

from fastpem.arrays import Floats
from fastpem.fitting.finder import Finder
from fastpem.fitting.pool import Splits
from fastpem.progress import progress_bar

ENOUGH_EXCEEDANCES = 10  # Toys stop once so many have reached the data (Besag and Clifford).

_LABELS_AT_ONCE = 2**22
_FIRST_BATCH = 24
_LARGEST_BATCH = 256


def reaches(toys: Floats, statistic: float) -> np.ndarray:
    """A failed toy, which is NaN, counts against a discovery."""
    return ~(toys < statistic)


def p_value(toys: Floats, statistic: float) -> float:
    return float(reaches(toys, statistic).sum() + 1) / (len(toys) + 1) if len(toys) else np.nan


def significance(p: float) -> float:
    return float(np.maximum(0.0, -ndtri(p))) + 0.0


def run_toys(
    finder: Finder,
    numbers: range,
    seed: np.random.SeedSequence,
    stop_at: float | None,
    progress: bool | None,
) -> Floats:
    """Repeat the search on random labels, until enough toys have reached `stop_at`."""
    largest = int(np.clip(_LABELS_AT_ONCE // len(finder.pool.is_data), 2, _LARGEST_BATCH))
    batches: list[Floats] = []
    n_done = n_reached = 0
    with progress_bar(progress, "Toys", "toys", len(numbers)) as bar:
        while n_done < len(numbers):
            size = largest if stop_at is None else min(max(_FIRST_BATCH, n_done), largest)
            toys = toy_statistics(finder, numbers[n_done : n_done + size], seed)
            bar.update(len(toys))
            reached = np.flatnonzero(reaches(toys, stop_at) if stop_at is not None else [])
            if n_reached + len(reached) >= ENOUGH_EXCEEDANCES:
                batches.append(toys[: reached[ENOUGH_EXCEEDANCES - n_reached - 1] + 1])
                break
            batches.append(toys)
            n_done, n_reached = n_done + len(toys), n_reached + len(reached)
    return np.concatenate([np.empty(0), *batches])


def toy_statistics(finder: Finder, numbers: range, seed: np.random.SeedSequence) -> Floats:
    """A toy depends only on the seed and its number."""
    streams = (
        np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, number))
        for number in numbers
    )
    found = finder.find(Splits.join([finder.pool.toy(np.random.default_rng(s)) for s in streams]))
    return np.where(found.failed, np.nan, found.statistics)
