"""EM iterations without Python in between, which would take longer than a small pass does."""

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import as_inputs
from fastpem.kernels.compiler.threads import ThreadedKernel
from fastpem.kernels.compiler.tuning import optimise_for_size
from fastpem.kernels.em.blocks import ALL_ROWS, pass_work
from fastpem.kernels.em.convergence import Stopping
from fastpem.kernels.em.iteration import FitStates, advance
from fastpem.kernels.em.matrices import matrix_work, raise_to_floors
from fastpem.kernels.em.passes import sum_statistics
from fastpem.kernels.layout import ABSENT, Events, Parameters

_MOST_WORK = 2e8  # Ctrl-C and the progress bar wait for this many operations.

_sum_statistics, _advance = sum_statistics.compiled, advance.compiled
_raise_to_floors = raise_to_floors.compiled


@ThreadedKernel
def iterate(
    n_threads: int,
    n_done: int,
    stopping: Stopping,
    events: Events,
    floors: Floats,
    fits: Integers,
    trial: Parameters,
    states: FitStates,
) -> tuple[int, Integers, Parameters]:
    """Go on from `n_done` unpenalised steps, until the history is full or Python is due a turn.

    Returns the new number of steps, the fits that go on, and their next trial.
    """
    optimise_for_size()
    work = pass_work(len(fits) * len(events.values), trial) + 2 * matrix_work(trial.covariances)
    end = min(states.history.shape[1], n_done + 1 + int(_MOST_WORK / work))
    while True:
        is_last = n_done == stopping.max_iter
        statistics = _sum_statistics(*as_inputs((n_threads, events, trial, ALL_ROWS, not is_last)))
        inputs = as_inputs((stopping, is_last, fits, trial, statistics, ABSENT))
        going, proposal = _advance(*inputs, states)
        _raise_to_floors(floors, proposal.covariances)
        n_done += not is_last
        if n_done == end or not len(going):
            return n_done, going, proposal
        fits, trial = as_inputs((going, proposal))
