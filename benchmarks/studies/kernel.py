"""The pass against this CPU's measured peak of multiply-adds, and all threads against one.

For AVX2 alone, set NUMBA_CPU_NAME=haswell and NUMBA_CPU_FEATURES=+avx2,+fma.
"""

import timeit
from functools import partial

import numba
import numpy as np

import fastpem
from benchmarks.peers.grid import passes
from benchmarks.studies.common import print_row
from benchmarks.suite.events import events_and_start
from fastpem.kernels.compiler.lanes import WIDE, fill_wide, fma, total

N_ROUNDS = 30_000_000


@numba.njit(parallel=True)
def multiply_and_add(results):
    """Twelve independent chains in each thread keep all its units busy."""
    for thread in numba.prange(len(results)):
        a, b, c = fill_wide(results[thread]), fill_wide(1.0), fill_wide(2.0)
        a, b, c = chains(a, b, c, results[thread])
        results[thread] = total(a + b + c)


@numba.njit
def chains(a, b, c, factor):
    for _ in range(N_ROUNDS):
        a, b, c = fma(a, factor, factor), fma(b, factor, factor), fma(c, factor, factor)
    return a, b, c


def on_one_and_all_threads(call):
    """The least seconds. The two take turns, so that a busy spell of the machine hits both."""
    seconds = []
    for n_threads in (1, numba.config.NUMBA_NUM_THREADS) * 3:
        numba.set_num_threads(n_threads)
        seconds.append(timeit.timeit(call, number=1))
    return min(seconds[::2]), min(seconds[1::2])


def main():
    n_threads = numba.config.NUMBA_NUM_THREADS
    alone, together = on_one_and_all_threads(lambda: multiply_and_add(np.full(n_threads, 0.5)))
    peak = 2 * 3 * WIDE * N_ROUNDS * n_threads / together
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s on {n_threads} threads, {alone / together:.2f}× one")

    print_row("job", "one thread", "all", "gain", "share of the peak")
    for cell in (cell for cell in passes(0) if cell.form == "full"):
        events, start = events_and_start(*cell[2:5], cell.form, cell.separation)
        call = partial(fastpem.fit_mixture, events, start=start, tol=0, max_iter=10)
        # Densities and moments each take a multiply-add for every mean and covariance.
        flops = 10 * cell.n_events * cell.n_components * 2 * cell.p * (cell.p + 3)
        report(f"10 passes, {cell.p} variables, {cell.n_components} components", call, flops / peak)
    events, _ = events_and_start(200_000, 8, 8)
    report("BIC, 200,000 × 8", partial(fastpem.fit_mixture, events, rng=0))
    samples = fastpem.datasets.dijets(200_000, 20_000, 0, rng=0)[:2]
    report("search, 100 toys", partial(fastpem.search, *samples, n_toys=100, first_toy=0, rng=0))


def report(name, call, seconds_at_peak=None):
    alone, together = on_one_and_all_threads(call)
    share = f"{seconds_at_peak / together:.0%}" if seconds_at_peak else ""
    print_row(name, f"{alone:.3f} s", f"{together:.3f} s", f"{alone / together:.2f}×", share)


if __name__ == "__main__":
    main()
