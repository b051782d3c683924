"""The Higgs boson in ATLAS data, and the signal in the published LHC Olympics sample."""

import time

import fastpem
from benchmarks.studies.common import arguments
from benchmarks.studies.public_data import four_leptons, olympics_published

SEARCHES = {
    "higgs": lambda: (four_leptons(), {"variables": ["invMass"], "weights": "weight"}),
    "higgs-within": lambda: (
        four_leptons(),
        {
            "variables": ["invMass"],
            "weights": "weight",
            "within": {"invMass": (110, 160)},
            "min_width": {"invMass": 1.5},
        },
    ),
    "higgs-three-masses": lambda: (four_leptons(), {"weights": "weight"}),
    "olympics": lambda: (olympics_published(), {}),
}

if __name__ == "__main__":
    options = arguments(__doc__, 1, SEARCHES)
    for name in options.names:
        samples, settings = SEARCHES[name]()
        for seed in options.seeds:
            started = time.perf_counter()
            result = fastpem.search(*samples, **settings, max_sigma=5, rng=seed)
            print(f"{name}, {time.perf_counter() - started:.1f} s\n{result}\n", flush=True)
