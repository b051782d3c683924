"""The memory that a fit needs above a warmed-up process that holds the events. Needs glibc."""

import ctypes
import re
from pathlib import Path

import numpy as np

import fastpem
from benchmarks.studies.common import print_row
from benchmarks.suite.events import events_and_start


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def extra_megabytes(fit, *arguments, **options):
    ctypes.CDLL(None).malloc_trim(0)  # Else memory freed by the last fit would serve this one.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    fit(*arguments, **options)
    return megabytes("VmHWM") - before


if __name__ == "__main__":
    events, _ = events_and_start(2_000_000, 8, 4)
    table = dict(zip("abcdefgh", events.T, strict=True))
    weighted = {"weights": np.random.default_rng(0).random(len(events))}
    fastpem.fit_background(events[:20_000], rng=0)
    print_row("call", "input", "components", f"MB (the events take {events.nbytes / 1e6:.0f})")
    for name, source, options in [("array", events, {}), ("weighted table", table, weighted)]:
        for fit, count in [
            (fastpem.fit_mixture, 4),
            (fastpem.fit_mixture, 64),
            (fastpem.fit_background, None),
        ]:
            limit = {"max_iter": 5} if count else {}
            extra = extra_megabytes(fit, source, count, **options, **limit, rng=0)
            print_row(fit.__name__, name, count or "by BIC", f"{extra:.0f}")
