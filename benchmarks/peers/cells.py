"""One job, timed for fastpem and for each peer that can do it."""

import math
import time
from typing import NamedTuple

import numpy as np

import fastpem
from benchmarks.peers.peer import Run, best_of_several, write_job
from benchmarks.studies.public_data import dimuons
from benchmarks.suite.events import events_and_start
from fastpem.model.forms import form_named

AS_GOOD = 1.0  # In total log-likelihood, where one standard error is worth 0.5.
_MOST_GMMX_VALUES = 4e8  # It holds events × components × variables several times.
_COMPILED_FROM = 10_000  # Below so many events, only Python and R peers count.


class Cell(NamedTuple):
    task: str  # passes, fit, select, logpdf, predict or sample
    form: str
    n_events: int
    p: int
    n_components: int
    separation: float = 1.0
    extra: str = ""  # weighted or penalised: the peers have neither, and do the plain job
    n_passes: int = 10
    is_real: bool = False  # The events are dimuons, and not drawn from a mixture.

    def __str__(self):
        task = " ".join(filter(None, (self.extra, self.task, "of dimuons" * self.is_real)))
        return f"{task}, {self.form}, {self.n_events:,} × {self.p}, {self.n_components}"


class Timings(NamedTuple):
    ours: Run
    theirs: dict  # For each peer, its runs by rising effort. The last one counts.

    def ratio(self, name):
        return self.theirs[name][-1].seconds / self.ours.seconds


def time_cell(cell, peers, folder, seed, patience):
    """A peer may take a multiple of fastpem's time or some seconds: `patience` has both."""
    # To choose among 1 to 12 components, the truth has 8.
    n_true = math.ceil(2 * cell.n_components / 3) if cell.task == "select" else cell.n_components
    shape = cell.n_events, cell.p
    events, start = events_and_start(*shape, n_true, cell.form, cell.separation, seed)
    if cell.is_real:
        events, start = _dimuons_and_start(cell, seed)
    if cell.task == "select":
        start = events_and_start(1, cell.p, cell.n_components, cell.form)[1]
    write_job(folder, events, start)
    call = _our_call(cell, events, start)
    _timed(_our_call(cell._replace(n_events=1000), events[:1000], start))  # Loads the kernels.
    ours = best_of_several(lambda: _timed(call), seconds=3.0)
    limit = max(patience[0] * ours.seconds, patience[1])
    return Timings(
        ours, {peer.name: _runs(cell, peer, ours, limit) for peer in peers if _can(peer, cell)}
    )


def _dimuons_and_start(cell, seed):
    """The start has drawn events as its means, and the variances of all."""
    rng, k = np.random.default_rng(seed), cell.n_components
    events = rng.permutation(dimuons())[: cell.n_events, : cell.p].copy()
    covariances = [np.diag(events.var(axis=0))] * k
    return events, fastpem.Mixture(np.full(k, 1 / k), events[:k], covariances)


def counts_against_us(name, cell):
    return name != "Armadillo" or cell.n_events >= _COMPILED_FROM


def is_sound(run, cell):
    """A component on a handful of events buys any likelihood, so such a fit is not a better one."""
    fewest = form_named(cell.form).fewest_events(cell.p)
    return cell.task not in ("fit", "select") or run.smallest_proportion * cell.n_events >= fewest


def lead(run, ours, cell):
    """A fit's log-likelihood less fastpem's, and less BIC's price for any more components."""
    if not is_sound(run, cell):
        return -math.inf
    count = form_named(cell.form).n_parameters
    extra = count(run.n_components, cell.p) - count(ours.n_components, cell.p)
    return run.log_likelihood - ours.log_likelihood - extra * math.log(cell.n_events) / 2


def _can(peer, cell):
    too_large = cell.n_events * cell.p * cell.n_components > _MOST_GMMX_VALUES
    return cell.form in peer.forms and not (
        (peer.name == "gmmx" and too_large) or (peer.name == "Armadillo" and cell.task == "select")
    )


def _our_call(cell, events, start):
    options = {"covariance": cell.form, "rng": 0, "progress": False}
    if cell.extra == "weighted":
        options["weights"] = np.random.default_rng(0).uniform(0.5, 1.5, len(events))
    if cell.extra == "penalised":
        options["penalty"] = fastpem.Penalty(means=0.3 * math.sqrt(len(events)))
    plain_steps = {"start": start, "tol": 0, "max_iter": cell.n_passes}
    return {
        "passes": lambda: fastpem.fit_mixture(events, **plain_steps, **options),
        "fit": lambda: fastpem.fit_mixture(events, cell.n_components, **options),
        "select": lambda: fastpem.fit_mixture(events, range(1, cell.n_components + 1), **options),
        "logpdf": lambda: start.logpdf(events),
        "predict": lambda: start.predict(events),
        "sample": lambda: start.sample(len(events), rng=0),
    }[cell.task]


def _timed(call):
    started = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - started
    if isinstance(result, fastpem.MixtureFit):
        shares = result.mixture.proportions
        return Run(seconds, result.log_likelihood, shares.min(), len(shares))
    return Run(seconds)


def _runs(cell, peer, ours, limit):
    """A whole fit gets more effort until it is as good as fastpem's, or out of time."""
    job = cell.task, cell.form, cell.n_events, cell.p, cell.n_components
    if cell.task not in ("fit", "select"):
        return [peer.time((*job, cell.n_passes, 0, 1), limit)]
    runs = []
    for effort in _efforts(peer, cell.n_events):
        runs.append(run := peer.time((*job, *effort), limit))
        if lead(run, ours, cell) >= -AS_GOOD:
            return runs
        if run.cut_short or run.seconds > limit:
            break
    return [*runs[:-1], runs[-1]._replace(cut_short=True)]


def _efforts(peer, n_events):
    """Iterations, tolerance and starts. Armadillo's manual takes 5 iterations."""
    if peer.name == "Armadillo":
        return [(5, 0, 1), (20, 0, 1), (80, 0, 1), (80, 0, 4), (320, 0, 4), (320, 0, 16)]
    loose, tight = 0.1 / n_events, 0.003 / n_events
    return [(0, 0, 1), (2000, loose, 1), (2000, tight, 1), (2000, tight, 4), (2000, tight, 16)]
