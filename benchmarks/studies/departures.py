"""Ways in which 2,000 observed events depart from 20,000 simulated ones of N(0, 1)."""

import numpy as np

N_SIMULATED, N_OBSERVED = 20_000, 2000


def added(p, signal):
    """The first variables of some observed events are replaced by `signal(rng)`."""

    def observed(rng):
        data, events = rng.standard_normal((N_OBSERVED, p)), signal(rng)
        data[: len(events), : events.shape[1]] = events
        return data

    return observed


def reweighted(p, factor):
    """The density is multiplied by `factor(x)`, which is at most 2."""

    def observed(rng):
        x = rng.standard_normal((4 * N_OBSERVED, p))
        return x[2 * rng.random(len(x)) < factor(x)][:N_OBSERVED]

    return observed


def mapped(p, function):
    return lambda rng: function(rng.standard_normal((N_OBSERVED, p)))


def _curve(rng):
    x = rng.uniform(-1.8, 1.8, 90)
    return np.column_stack([x, rng.normal(x**2 - 1.5, 0.04)])


def _ring(rng):
    radius, angle = rng.normal(2, 0.05, 90), rng.uniform(0, 2 * np.pi, 90)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def _four_peaks(rng):
    return rng.normal(1.2 * np.repeat([[1, 1], [1, -1], [-1, 1], [-1, -1]], 15, axis=0), 0.15)


def _peak_and_dip(x):
    u = (x[:, 0] - 0.5) / 0.1
    return 1 + 0.6 * u * np.exp(-(u**2) / 2)


def _correlated(x):
    x[:, 1] = 0.09 * x[:, 0] + np.sqrt(1 - 0.09**2) * x[:, 1]
    return x


ELEVEN = {
    "blob": added(3, lambda rng: rng.normal(1, 0.15, (20, 3))),
    "tail": added(3, lambda rng: 2.8 + rng.exponential(size=(10, 1))),
    "curve": added(3, _curve),
    "ring": added(2, _ring),
    "four-peaks": added(2, _four_peaks),
    "peak-and-dip": reweighted(1, _peak_and_dip),
    "ripple": reweighted(1, lambda x: 1 + 0.14 * np.sin(6 * x[:, 0])),
    "hole": reweighted(2, lambda x: 1 - np.exp(-((x - 0.4) ** 2).sum(axis=1) / (2 * 0.2**2))),
    "correlation": mapped(5, _correlated),
    "wider": mapped(10, lambda x: 1.025 * x),
    "shifted": mapped(10, lambda x: x + 0.03),
}


def _spiral(rng):
    angle = rng.uniform(2, 10, 130)
    return rng.normal(0.22 * angle * [np.cos(angle), np.sin(angle)], 0.05).T


def _shell(rng):
    directions = rng.standard_normal((60, 4))
    return directions * rng.normal(3, 0.1, (60, 1)) / np.linalg.norm(directions, axis=1)[:, None]


def _skewed(x):
    x[:, 2] += 0.035 * (x[:, 2] ** 2 - 1)
    return x


def _fanned(x):
    x[:, 1] *= np.exp(0.06 * x[:, 3])
    return x


# These were written after the test was tuned, and nothing was changed for them.
UNTUNED = {
    "spiral": added(2, _spiral),
    "shell": added(4, _shell),
    "skew": mapped(4, _skewed),
    "fan": mapped(5, _fanned),
    "chequers": reweighted(2, lambda x: 1 + 0.15 * np.sign(np.sin(3 * x).prod(axis=1))),
    "three-way": reweighted(3, lambda x: 1 + 0.35 * np.tanh(x).prod(axis=1)),
}
NONE = {f"none-{p}": mapped(p, lambda x: x) for p in (1, 2, 3, 5, 10)}
DEPARTURES = ELEVEN | UNTUNED | NONE


def samples(name, seed):
    rng = np.random.default_rng([seed, *name.encode()])
    data = DEPARTURES[name](rng)
    return rng.standard_normal((N_SIMULATED, data.shape[1])), data
