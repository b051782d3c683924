"""The time of each call around a search, on small, real and large inputs. Needs FASTPEM_DATA."""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import fastpem
from benchmarks.studies.common import arguments, print_row
from benchmarks.studies.public_data import dimuons, four_leptons
from fastpem import plot

DIMUON_NAMES = ("pt1", "pt2", "eta1", "eta2", "dphi", "mass")


def records(values, names):
    return np.rec.fromarrays(values.T, names=names).view(np.ndarray)


def higgs(rng):
    simulation, data = (table.to_records(index=False) for table in four_leptons())
    return simulation, data, "invMass", {"variables": ["invMass"], "weights": "weight"}


def real_dimuons(rng):
    events = records(rng.permutation(dimuons())[:120_000], DIMUON_NAMES)
    return *np.split(events, [100_000]), "mass", {"variables": ["mass", "eta1", "eta2"]}


def dijets(rng):
    simulation, data, _ = fastpem.datasets.dijets(2_000_000, 250_000, 300, rng=rng)
    return simulation, data, "mass", {"variables": list(data.dtype.names)}


INPUTS = {"higgs": higgs, "dimuons": real_dimuons, "dijets": dijets}


def calls(name, rng, folder):
    simulation, data, mass, options = INPUTS[name](rng)
    samples, signals = (simulation, data), {}
    for centre in np.linspace(*np.quantile(data[mass], [0.1, 0.99]), 20):
        signals[centre] = simulation[:5000].copy()
        signals[centre][mass] = rng.normal(centre, centre / 50, 5000)
    signal = signals[sorted(signals)[10]]
    result = fastpem.search(*samples, **options, n_toys=0, rng=0)
    blind = {**options, "expected_background": len(data)}

    def command():
        paths = [folder / "simulation.npy", folder / "data.npy"]
        for path, events in zip(paths, samples, strict=True):
            np.save(path, events)
        words = ["--variables", *options["variables"], "--toys", "100", "--first-toy", "0"]
        words += ["--weights", "weight"] * ("weights" in options) + ["--seed", "0"]
        subprocess.check_output([sys.executable, "-m", "fastpem", "search", *paths, *words])

    def drawn(draw):
        def call():
            draw(result, *samples)
            plt.savefig(io.BytesIO())
            plt.close()

        return call

    hundred = {"n_toys": 100, "first_toy": 0, "rng": 0}
    return {
        "`search`, without toys": lambda: fastpem.search(*samples, **options, n_toys=0, rng=0),
        "`search`, with 100 toys": lambda: fastpem.search(*samples, **options, **hundred),
        "The same by `fastpem search`": command,
        "`upper_limit`": lambda: fastpem.upper_limit(result, *samples, signal, rng=0),
        "`upper_limit`, blind": lambda: fastpem.upper_limit(
            None, simulation, None, signal, **blind
        ),
        "`limit_scan` of 20 masses": lambda: fastpem.limit_scan(result, *samples, signals, rng=0),
        "`to_hist`": lambda: fastpem.to_hist(result, *samples, signal, rng=0),
        "`to_pyhf`": lambda: fastpem.to_pyhf(result, *samples, signal, rng=0),
        "`plot.distribution`": drawn(plot.distribution),
        "`plot.correction`": drawn(plot.correction),
        "`plot.local_p_values`": drawn(plot.local_p_values),
    }


def seconds(call):
    """The best of three, if they are quick."""
    times = []
    while len(times) < 3 and sum(times) < 3:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return f"{min(times):.2f} s"


if __name__ == "__main__":
    options = arguments(__doc__, 1, INPUTS)
    rng, columns = np.random.default_rng(options.first_seed), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            columns.append({k: seconds(c) for k, c in calls(name, rng, Path(scratch)).items()})
    print_row("call", *options.names)
    for label in columns[0]:
        print_row(label, *(column[label] for column in columns))
