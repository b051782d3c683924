"""`fastpem demo`: a planted signal in generated events."""

import time

import numpy as np

import fastpem


def demo(seed: int) -> None:
    print("Generating 10,000 simulated dijet events, and 1,000 observed ones with a signal.")
    simulation, data, is_signal = fastpem.datasets.dijets(10_000, 1_000, 40, rng=seed)
    print("Searching. The first run after installing also compiles, which takes about a minute.\n")
    started = time.perf_counter()
    result = fastpem.search(simulation, data, n_toys=200, max_sigma=5, rng=seed)
    print(result, end="\n\n")

    found, planted = result.signal, data[is_signal]
    print(f"{'':<20}{'estimate':>10}{'truth':>10}")
    print(f"{'signal events':<20}{found.n_signal:>10.0f}{len(planted):>10}")
    for name in found.selected_variables:
        low, median, high = np.percentile(planted[name], [15.87, 50, 84.13])
        component = found.components[0]
        print(f"{f'{name} location':<20}{component.location[name]:>10.4g}{median:>10.4g}")
        print(f"{f'{name} width':<20}{component.width[name]:>10.3g}{(high - low) / 2:>10.3g}")
    print(f"\nThe search took {time.perf_counter() - started:.0f} s.")
