"""EM iterations without Python in between, which would take longer than a small pass does."""

from fastpem.arrays import Floats, Integers
from fastpem.kernels.compiler.jit import as_inputs
from fastpem.kernels.compiler.threads import ThreadedKernel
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
    most_steps: int,
    stopping: Stopping,
    events: Events,
    floors: Floats,
    fits: Integers,
    trial: Parameters,
    states: FitStates,
) -> tuple[int, Integers, Parameters]:
    """Take unpenalised steps. Returns their number, the fits that go on, and their next trial."""
    work = pass_work(len(fits) * len(events.values), trial) + 2 * matrix_work(trial.covariances)
    n_steps = 0
    while True:
        statistics = _sum_statistics(*as_inputs((n_threads, events, trial, ALL_ROWS, True)))
        inputs = as_inputs((stopping, False, fits, trial, statistics, ABSENT))
        going, proposal = _advance(*inputs, states)
        _raise_to_floors(n_threads, floors, proposal.covariances)
        n_steps += 1
        if n_steps == most_steps or n_steps * work > _MOST_WORK or not len(going):
            return n_steps, going, proposal
        fits, trial = as_inputs((going, proposal))
