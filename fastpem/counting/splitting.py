"""Multilevel splitting, which counts a tail that plain toys cannot reach.

The strongest eighth of some toys each start a chain of moves, which may not fall below the level
of the rest. The chains' states are toys beyond that level, and are split in turn. The p-value is
the product of the shares that passed each level. This is Au and Beck's subset simulation.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.counting.toys import PermutationTest, judged, reaches
from fastpem.permutation.pool import Labellings
from fastpem.progress import OnPass

N_CHAINS, CHAIN_LENGTH = 40, 8
TOYS_PER_RUN = 175  # The toy of each such multiple brings a run with it.

_RESOLUTION = 1 / 32  # A level's toys measure a share down to this.
_ACCEPTANCE = 0.35
_CARRY_OVER = 1.5  # The levels' errors add up to so much more than if they were independent.


class TailEstimate(NamedTuple):
    p_value: float
    is_bound: bool
    relative_error: float


class Splitting(NamedTuple):
    """Independent runs by their numbers, each with its statistics: (levels, steps, chains)."""

    runs: dict[int, Floats]
    least_p_value: float = 1.0  # The runs were asked to go no further.

    @staticmethod
    def join(parts: list[Splitting]) -> Splitting:
        """Each run once. Those that were asked to stop sooner would only weaken a bound."""
        least = min((part.least_p_value for part in parts), default=1.0)
        runs = {n: r for part in parts if part.least_p_value == least for n, r in part.runs.items()}
        return Splitting(dict(sorted(runs.items())), least)

    def estimate(self, statistic: float) -> TailEstimate:
        """The runs' mean. Its variance is that of their chains plus their own scatter.

        Each alone is too small: chains cannot show a kind of bump that their run has lost, and a
        few runs seldom include one of the rare high ones.
        """
        depths, shares, variances = np.transpose([_walk(r, statistic) for r in self.runs.values()])
        p_values, floor = depths * shares, max(self.least_p_value, _RESOLUTION * depths.mean())
        if p_values.mean() < floor:
            return TailEstimate(float(floor), True, math.nan)
        scatter = p_values.var(ddof=int(len(p_values) > 1)) / p_values.mean() ** 2
        variance = (_CARRY_OVER**2 * variances.mean() + scatter) / len(p_values)
        return TailEstimate(float(p_values.mean()), False, math.sqrt(variance))


def _threshold(level: Floats) -> float:
    return float(np.sort(level, axis=None)[-N_CHAINS - 1])


def _walk(run: Floats, statistic: float) -> tuple[float, float, float]:
    """The chance of the level that holds the `statistic`, the share of its toys that reach that,
    and the relative variance of their product."""
    depth, variance = 1.0, 0.0
    for index, level in enumerate(run, 1):
        is_last = index == len(run) or _threshold(level) >= statistic
        passed = reaches(level, statistic) if is_last else level > _threshold(level)
        share = float(passed.mean())
        variance += passed.mean(axis=0).var(ddof=1) / N_CHAINS / max(share, _RESOLUTION) ** 2
        if is_last:
            break
        depth *= share
    return depth, share, variance


def most_toys(least_p_value: float) -> int:
    """About how many a run makes, if the data lie beyond its reach."""
    n_levels = max(math.ceil(math.log(_RESOLUTION / least_p_value, CHAIN_LENGTH)), 0)
    return N_CHAINS * (CHAIN_LENGTH + n_levels * (CHAIN_LENGTH - 1))


def split(
    test: PermutationTest,
    statistic: float,
    least_p_value: float,
    rng: np.random.Generator,
    on_toys: OnPass,
) -> Floats:
    """One run, up to the data's `statistic`: (levels, steps, chains)."""

    def states(makers: list[Callable[[], Labellings]]) -> list[tuple[float, Labellings]]:
        """A failed toy counts against a discovery."""
        toys, values = judged(test, makers)
        on_toys(len(toys))
        return [*zip(np.where(np.isnan(values), np.inf, values), toys, strict=True)]

    pool, threshold, depth, share = test.pool, -math.inf, 1.0, 0.4
    chains: list[tuple[float, Labellings]] = []
    levels: list[Floats] = []
    generators = rng.spawn(N_CHAINS)  # Chains move on several threads.
    while True:
        level, strongest = np.empty((CHAIN_LENGTH, N_CHAINS)), chains[:0]
        for step in range(CHAIN_LENGTH):
            if not levels:
                chains = states([partial(pool.toy, own) for own in generators])
            elif step:
                moving = zip(chains, generators, strict=True)
                trials = states([partial(pool.moved, toy, share, own) for (_, toy), own in moving])
                pairs = zip(chains, trials, strict=True)
                chains = [trial if trial[0] > threshold else old for old, trial in pairs]
                acceptance = np.mean([value > threshold for value, _ in trials])
                share = min(share * math.exp(1.5 * (acceptance - _ACCEPTANCE)), 1.0)
            level[step] = [value for value, _ in chains]
            strongest = sorted(strongest + chains, key=lambda state: -state[0])[:N_CHAINS]

        levels.append(level)
        threshold = _threshold(level)
        strongest = [state for state in strongest if state[0] > threshold]
        if threshold >= statistic or depth * _RESOLUTION <= least_p_value or not strongest:
            return np.array(levels)
        depth *= len(strongest) / level.size
        chains = [strongest[k] for k in np.resize(rng.permutation(len(strongest)), N_CHAINS)]
