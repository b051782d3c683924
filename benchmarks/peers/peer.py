"""Other libraries, each in a process of its own that times one request at a time.

A request is a line of "task form events variables components iterations tol starts", about the
float64 files that `write_job` leaves in the process's folder. A tolerance is per event, and 0
means the peer's defaults. The answer is a line with the seconds, and one with the next three
fields of a `Run`.
"""

import math
import os
import select
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROGRAMS = Path(__file__).with_name("programs")
_START_UP = 5.0  # Seconds allowed for imports, reading and compiling, which are not timed.


class Run(NamedTuple):
    seconds: float
    log_likelihood: float = math.nan
    smallest_proportion: float = 1.0
    n_components: float = 0
    cut_short: bool = False  # It would have taken longer.


def write_job(folder, events, mixture):
    events.tofile(folder / "events")
    for name in ("proportions", "means", "covariances"):
        getattr(mixture, name).tofile(folder / name)


def best_of_several(run, seconds=0.5):
    """The fastest of up to 25 runs, for as long as they fit in so many seconds."""
    runs = [run()]
    while len(runs) < 25 and sum(r.seconds for r in runs) + runs[-1].seconds < seconds:
        runs.append(run())
    return min(runs)


class Peer:
    def __init__(self, name, command, folder, forms=("full", "diag", "tied")):
        self.name, self.forms = name, forms
        self._command, self._folder, self._process = command, folder, None

    def time(self, request, limit):
        """The best time for a request. A run is stopped some time after `limit` seconds."""
        if self.name == "gmmx" and (first := self._ask(request, limit + _START_UP)).cut_short:
            return first._replace(seconds=limit)  # JAX compiles for each shape.
        return best_of_several(lambda: self._ask(request, limit))

    def close(self):
        if self._process:
            self._process.kill()
            with suppress(BrokenPipeError):
                self._process.communicate()
        self._process = None

    def _ask(self, request, limit):
        self._process = self._process or subprocess.Popen(
            self._command, cwd=self._folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._process.stdin.write(" ".join(map(str, request)).encode() + b"\n")
        self._process.stdin.flush()
        if not select.select([self._process.stdout], [], [], _START_UP + limit)[0]:
            self.close()
            return Run(limit, cut_short=True)
        words = b"".join(self._process.stdout.readline() for _ in range(2)).split()
        if len(words) != 4:
            self.close()
            return Run(math.inf)  # It failed.
        return Run(*map(float, words))


def start_peers(folder):
    """Set CXXFLAGS if Armadillo is not where the compiler looks."""
    flags = ["-O3", "-march=native", "-fopenmp", "-DARMA_NO_DEBUG"]
    flags += shlex.split(os.environ.get("CXXFLAGS", ""))
    program, python = folder / "armadillo", [sys.executable, _PROGRAMS / "python_peers.py"]
    compiling = ["g++", _PROGRAMS / "armadillo.cpp", "-o", program, *flags, "-larmadillo"]
    subprocess.run(compiling, check=True)
    return [
        Peer("scikit-learn", [*python, "scikit-learn"], folder),
        Peer("Armadillo", [program], folder, ("full", "diag")),
        Peer("mclust", ["Rscript", _PROGRAMS / "mclust.R"], folder),
        Peer("gmmx", [*python, "gmmx"], folder, ("full", "diag")),
    ]
