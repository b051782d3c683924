"""One EM pass over a million events, beside Armadillo and scikit-learn.

Needs g++ and Armadillo. Set CXXFLAGS if Armadillo is not where the compiler looks.
Each figure is the best of several runs of a whole call, over its number of passes.
"""

import os
import shlex
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture

import fastpem
from benchmarks.studies.common import print_row
from benchmarks.suite.events import events_and_start

N_EVENTS, N_PASSES, N_RUNS = 1_000_000, 20, 3


def timed(call):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def run_fastpem(events, start):
    seconds, fit = timed(lambda: fastpem.fit_mixture(events, start=start, tol=0, max_iter=N_PASSES))
    return seconds, fit.log_likelihood


def run_scikit_learn(events, start):
    model = GaussianMixture(
        start.n_components,
        tol=0,
        reg_covar=0,
        max_iter=N_PASSES,
        init_params="random_from_data",  # The cheapest; its result is replaced by the start.
        weights_init=start.proportions,
        means_init=start.means,
        precisions_init=np.linalg.inv(start.covariances),
    )
    with warnings.catch_warnings(action="ignore"):
        return timed(lambda: model.fit(events))[0], model.score(events) * len(events)


def armadillo_runner(folder):
    program, source = folder / "driver", Path(__file__).with_name("armadillo_pass.cpp")
    flags = ["-O3", "-march=native", "-fopenmp", "-DARMA_NO_DEBUG"]
    flags += shlex.split(os.environ.get("CXXFLAGS", ""))
    subprocess.run(["g++", source, "-o", program, *flags, "-larmadillo"], check=True)

    def run(events, start):
        with (folder / "input").open("wb") as file:
            for array in (events, start.means, start.covariances):
                array.tofile(file)
        sizes = map(str, (*events.shape, start.n_components, N_PASSES))
        return tuple(map(float, subprocess.check_output([program, file.name, *sizes]).split()))

    return run


def compare(run_armadillo):
    print_row("variables, components", "fastpem", "Armadillo", "scikit-learn", "log-likelihood gap")
    for shape in [(2, 5), (8, 8), (24, 12)]:
        events, start = events_and_start(N_EVENTS, *shape)
        run_fastpem(events, start)  # Loads the kernels.
        results = []
        for run in (run_fastpem, run_armadillo, run_scikit_learn):
            runs = [run(events, start)]
            while len(runs) < N_RUNS and runs[0][0] < 15:  # Long runs hardly vary.
                runs.append(run(events, start))
            results.append(min(runs))
        seconds, log_likelihoods = np.transpose(results)
        cells = [f"{1e3 * each / N_PASSES:,.1f} ms ({each / seconds[0]:.1f}×)" for each in seconds]
        print_row(shape, *cells, f"{np.ptp(log_likelihoods) / abs(log_likelihoods[0]):.0e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(armadillo_runner(Path(scratch)))
