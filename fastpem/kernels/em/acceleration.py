"""Where a fit should go next, given where its last plain EM steps led.

Near a maximum, Anderson's method jumps to the fixed point that those steps imply. It would jump to
a saddle as gladly, so wherever the steps do not show a maximum, they gather Nesterov's momentum.
Parameters are rows here: the proportions, means and covariances of one fit, end to end.
"""

import math

from fastpem.arrays import Floats
from fastpem.kernels.compiler.jit import helper
from fastpem.kernels.compiler.lanes import LANES, fill, fma, load, total
from fastpem.kernels.compiler.tuning import optimise_for_size
from fastpem.kernels.em.matrices import cholesky

MEMORY = 6  # Steps. Memories are rings, with the step number n at n % MEMORY.
SCRATCH_ROWS = 2 * MEMORY + 1


@helper
def _product(first: Floats, second: Floats) -> float:
    """Of scratch rows, which are padded with zeros."""
    value = fill(0.0)
    for at in range(0, len(first) - LANES + 1, LANES):
        value = fma(load(first, (at,)), load(second, (at,)), value)
    return total(value)


@helper
def precisions_of(proportions: Floats, covariances: Floats, row: Floats) -> None:
    """Roughly each parameter's inverse standard error, which makes steps free of units."""
    optimise_for_size()
    n_components = len(proportions)
    n_matrices, n_rows, p = covariances.shape
    for k in range(n_components):
        row[k] = 1.0 / math.sqrt(proportions[k])
        for j in range(p):
            variance = covariances[min(k, n_matrices - 1), min(j, n_rows - 1), j]
            row[n_components + k * p + j] = math.sqrt(proportions[k] / max(variance, 1e-100))
    at = n_components * (p + 1)
    for k in range(n_matrices):
        of_means = row[n_components + k * p :]
        factor = math.sqrt(0.5 / proportions[k]) * (row[k] if n_matrices < n_components else 1.0)
        for i in range(n_rows):
            for j in range(p):
                row[at] = factor * of_means[i if n_rows == p else j] * of_means[j]
                at += 1


@helper
def anderson_jump(
    estimates: Floats, steps: Floats, n_steps: int, scratch: Floats, matrices: Floats, jump: Floats
) -> bool:
    """Write the jump from the last estimates, unless no maximum is in sight.

    `steps` are the plain ones that ended at `estimates`. The last row of `scratch` has precisions.
    """
    optimise_for_size()
    m, precisions = min(n_steps, MEMORY) - 1, scratch[-1]
    last = (n_steps - 1) % MEMORY
    changes, moves = scratch[:MEMORY], scratch[MEMORY:]
    for a in range(m):
        new, old = (n_steps - 1 - a) % MEMORY, (n_steps - 2 - a) % MEMORY
        for at in range(len(jump)):
            changes[a, at] = (steps[new, at] - steps[old, at]) * precisions[at]
            move = estimates[new, at] - estimates[old, at]
            moves[a, at] = move * precisions[at] - changes[a, at]
    for at in range(len(jump)):
        changes[m, at] = steps[last, at] * precisions[at]

    curvature, overlaps, mix = matrices[0, :m, :m], matrices[1, :m, :m], matrices[2, 0]
    for a in range(m):
        mix[a] = _product(changes[a], changes[m])
        for b in range(a, m):
            curvature[a, b] = -_product(moves[a], changes[b]) - _product(moves[b], changes[a])
            overlaps[a, b] = _product(changes[a], changes[b]) * (1 + 1e-8 * (a == b))
    if m < 2 or not cholesky(curvature) or not cholesky(overlaps):
        return False
    for a in range(m):  # Least squares, by substitution.
        for b in range(a):
            mix[a] -= overlaps[b, a] * mix[b]
        mix[a] /= overlaps[a, a]
    jump.fill(0.0)
    for a in range(m - 1, -1, -1):
        for b in range(a + 1, m):
            mix[a] -= overlaps[a, b] * mix[b]
        mix[a] /= overlaps[a, a]
        new, old = (n_steps - 1 - a) % MEMORY, (n_steps - 2 - a) % MEMORY
        for at in range(len(jump)):
            jump[at] -= mix[a] * (estimates[new, at] - estimates[old, at])
    return True


@helper
def momentum_jump(estimates: Floats, n_steps: int, streak: int, jump: Floats) -> bool:
    """Write the jump from the last estimates, after so many gains in a row, if there is one."""
    optimise_for_size()
    now, before = estimates[(n_steps - 1) % MEMORY], estimates[(n_steps - 2) % MEMORY]
    for at in range(len(jump)):
        jump[at] = (streak - 1) / (streak + 2) * (now[at] - before[at])
    return streak > 1


@helper
def take_jump(jump: Floats, n_components: int, n_rows: int, p: int, aim: Floats) -> None:
    """Add as much of a jump as lets no proportion or variance fall by more than half."""
    optimise_for_size()
    # The offsets keep rounding errors about 0 from passing for steep falls.
    fall, rest, fall_of_rest = 0.0, 1 + 1e-12, 0.0
    for k in range(n_components):
        fall = max(fall, -jump[k] / max(aim[k], 1e-100))
        rest, fall_of_rest = rest - aim[k], fall_of_rest + jump[k]
    fall = max(fall, fall_of_rest / max(rest, 1e-100) if rest > 1e-11 else 0.0)
    for matrix in range(n_components * (p + 1), len(aim), n_rows * p):
        for at in range(matrix, matrix + n_rows * p, p + 1 if n_rows > 1 else 1):
            fall = max(fall, -jump[at] / max(aim[at] + 1e-12, 1e-100))
    for at in range(len(aim)):
        aim[at] += jump[at] / max(1.0, 2 * fall)
    if rest <= 1e-11:  # A long jump magnifies rounding errors, and a sum above 1 would pay.
        proportions = 0.0
        for k in range(n_components):
            proportions += aim[k]
        for k in range(n_components):
            aim[k] /= proportions
