"""`search` beside boosted trees that tell data from simulation, and are fitted for each toy."""

import os
import time

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from sklearn.ensemble import HistGradientBoostingClassifier

import fastpem
from benchmarks.studies.common import print_row
from benchmarks.studies.public_data import olympics_published

N_TOYS, N_TREE_FITS = 100, 2


def samples(seed):
    rng = np.random.default_rng(seed)
    yield "NPLM", rng.exponential(size=(200_000, 1)), rng.exponential(size=(2000, 1))
    for n_observed in (100, 3000, 30_000):
        tables = fastpem.datasets.dijets(10 * n_observed, n_observed, 0, rng=rng)[:2]
        yield "dijets", *map(structured_to_unstructured, tables)
    yield "heavy tails", rng.standard_t(4, (50_000, 30)), rng.standard_t(4, (5000, 30))
    if "FASTPEM_DATA" in os.environ:
        yield "LHC Olympics, published", *olympics_published()


def seconds(call, *arguments, **options):
    started = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - started


def compare(seed):
    print_row("events", "no toys", f"{N_TOYS} toys", "a toy", "a fit of trees", "whole search")
    for name, simulation, data in samples(seed):
        _, without, whole = (
            seconds(fastpem.search, simulation, data, n_toys=n, first_toy=0, rng=seed)
            for n in (2, 0, N_TOYS)
        )
        events = np.vstack([simulation, data])
        labels = np.random.default_rng(seed).permutation(len(events)) < len(data)
        classifier = HistGradientBoostingClassifier(random_state=seed)
        trees = min(seconds(classifier.fit, events, labels) for _ in range(N_TREE_FITS))
        toy = (whole - without) / N_TOYS
        print_row(
            f"{name}, {len(simulation):,} + {len(data):,} × {data.shape[1]}",
            f"{without:.2f} s",
            f"{whole:.2f} s",
            f"{1e3 * toy:.1f} ms",
            f"{1e3 * trees:.0f} ms",
            f"{(N_TOYS + 1) * trees / whole:.1f}×",
        )
