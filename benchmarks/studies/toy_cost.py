"""The time of a toy with a fitted correction, over that of a toy without one."""

import time

import numpy as np

from benchmarks.studies.common import arguments, print_row, search_only
from benchmarks.studies.mismodelling import CASES

N_TOYS = 200


def seconds(samples, mismodelling):
    """Of one toy: the least time of three searches with toys, less that with a single one."""

    def timed(n_toys):
        started = time.perf_counter()
        search_only(samples, {"mismodelling": mismodelling, "first_toy": 0}, 0, n_toys)
        return time.perf_counter() - started

    many, few = (min(timed(n_toys) for _ in range(3)) for n_toys in (N_TOYS + 1, 1))
    return (many - few) / N_TOYS


if __name__ == "__main__":
    options = arguments(__doc__, 1, CASES)
    print_row("case", "a toy, trusted", "corrected", "ratio")
    for name in options.names:
        samples = CASES[name](np.random.default_rng(options.first_seed))
        trusted, corrected = (seconds(samples, mismodelling) for mismodelling in (None, "smooth"))
        times = (f"{1000 * each:.1f} ms" for each in (trusted, corrected))
        print_row(name, *times, f"{corrected / trusted:.2f}")
