"""This checkout's time over that of another copy of fastpem, such as the last release."""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import fastpem

ROUNDS, SECONDS_EACH, N_TOYS = 2, 0.4, 200


def clusters(rng, n_events, p, n_components):
    means = rng.normal(0, 3 / np.sqrt(p), (n_components, p))
    start = fastpem.Mixture(
        np.full(n_components, 1 / n_components), means, [np.eye(p)] * len(means)
    )
    return means[rng.integers(n_components, size=n_events)] + rng.normal(size=(n_events, p)), start


def jobs(rng):
    for p, n_components in ((2, 5), (8, 8), (24, 12)):
        events, start = clusters(rng, 10**6, p, n_components)
        for form in ("full", "diag", "tied"):
            steps = {"start": start, "covariance": form, "max_iter": 5, "tol": 0}
            yield (
                f"passes, {form}, {p}, {n_components}",
                partial(fastpem.fit_mixture, events, **steps),
            )
        yield f"logpdf, {p}, {n_components}", partial(start.logpdf, events)
        yield f"predict, {p}, {n_components}", partial(start.predict, events)
        yield f"sample, {p}, {n_components}", partial(start.sample, 10**6, rng=0)

    def fits(samples, *arguments, **options):
        return [fastpem.fit_mixture(events, *arguments, **options, rng=0) for events in samples]

    for size, p, n_components, n_samples in (
        (100, 2, 2, 40),
        (3000, 4, 4, 10),
        (100_000, 8, 8, 3),
        (10**6, 4, 5, 2),
    ):
        samples = [clusters(rng, size, p, n_components)[0] for _ in range(n_samples)]
        yield f"fit, {size:,} × {p}", partial(fits, samples, n_components)
        yield f"fit by BIC, {size:,} × {p}", partial(fits, samples)
        yield f"penalty path, {size:,} × {p}", partial(fits, samples, n_components, penalty="auto")

    searches = {
        "200,000 + 2,000 × 1": (rng.exponential(size=200_000), rng.exponential(size=2000)),
        "2,000 + 200 × 1": (rng.exponential(size=2000), rng.exponential(size=200)),
        "1,000 + 100 × 4": fastpem.datasets.dijets(1000, 100, 0, rng=rng)[:2],
        "100,000 + 10,000 × 4": fastpem.datasets.dijets(100_000, 10_000, 0, rng=rng)[:2],
    }
    for name, samples in searches.items():
        search = partial(fastpem.search, *samples, first_toy=0, rng=0)
        yield f"search without toys, {name}", partial(search, n_toys=0)
        yield f"search with {N_TOYS} toys, {name}", partial(search, n_toys=N_TOYS)


def real_searches(rng):
    """These take minutes, so each is timed once."""
    paths = sorted(Path(os.environ["FASTPEM_DATA"], "nplm_dimuon").glob("*.h5"))
    events = rng.permutation(np.vstack([h5py.File(path)["HLF"][:, :6] for path in paths]))
    search = partial(fastpem.search, n_toys=100, first_toy=0, rng=0)
    search(events[:2000], events[2000:2500])
    for n_simulated, n_observed, p in ((100_000, 20_000, 5), (400_000, 300_000, 6)):
        started = time.perf_counter()
        search(events[:n_simulated, :p], events[-n_observed:, :p])
        yield f"dimuons, {n_simulated:,} + {n_observed:,} × {p}", time.perf_counter() - started


def large_search(rng):
    """As a shard, it runs all its toys. That takes a quarter of an hour with 0.4.0."""
    search = partial(fastpem.search, first_toy=0, rng=0)
    search(*fastpem.datasets.dijets(30_000, 3_000, 0, rng=rng)[:2], n_toys=10)
    samples = fastpem.datasets.dijets(8 * 10**6, 10**6, 0, rng=rng)[:2]
    started = time.perf_counter()
    search(*samples, n_toys=1000)
    yield "dijets, 8,000,000 + 1,000,000 × 4", time.perf_counter() - started


LONG_JOBS = {"real": real_searches, "large": large_search}


def best_time(call):
    times = []
    while sum(times) < SECONDS_EACH or len(times) < 2:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def times_in(folder, options):
    command = [sys.executable, __file__, "--seed", str(options.seed)]
    command += ["--long", options.long] if options.long else []
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return json.loads(subprocess.check_output(command, env=environment))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", type=Path, help="the folder that holds its package")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--long", choices=LONG_JOBS, help="time these long searches instead")
    options = parser.parse_args()
    if options.other is None and options.long:
        print(json.dumps(dict(LONG_JOBS[options.long](np.random.default_rng(options.seed)))))
    elif options.other is None:
        drawn = jobs(np.random.default_rng(options.seed))
        print(json.dumps({name: best_time(call) for name, call in drawn}))
    else:
        folders = Path(__file__).parents[2], options.other.resolve()
        rounds = [
            [times_in(folder, options) for folder in folders]
            for _ in range(1 if options.long else ROUNDS)
        ]
        for name in rounds[0][0]:
            ours, theirs = (min(both[side][name] for both in rounds) for side in range(2))
            print(f"| {name} | {1e3 * ours:,.1f} ms | {ours / theirs:.2f} |")
