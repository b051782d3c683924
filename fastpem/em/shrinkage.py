"""The M-step under penalties and constraints."""

from dataclasses import dataclass, field

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.em.constraints import Constraint, Floor
from fastpem.kernels.layout import ABSENT, Parameters
from fastpem.kernels.penalties.proximal import Rules, proximal_step
from fastpem.model.forms import Form
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty
from fastpem.model.structure import Structure


@dataclass(frozen=True)
class Shrinkage:
    """`anchors` are the squared norms of a frozen background's means, for each variable."""

    floor: Floor
    strengths: Penalty
    structure: Structure
    anchors: Floats = field(default_factory=lambda: ABSENT)

    def apply(
        self, estimates: Parameters, current: Parameters, sizes: Floats, fits: Integers
    ) -> Parameters:
        rules = Rules(
            np.where(self.structure.shared_means, np.inf, self.strengths.means),
            np.where(self.structure.unit_variances, np.inf, self.strengths.variances),
            self.strengths.eigenvalues,
            self.floor.of(fits).min(axis=1),
            self.structure.n_pooled,
            self.anchors,
        )
        return proximal_step(estimates, current, sizes, rules)

    def penalty(self, parameters: Parameters, fits: Integers) -> Floats:
        if len(self.anchors):
            squares = self.anchors + (parameters.means**2).sum(axis=1)
        else:
            offsets = parameters.means - parameters.means[:, :1]
            squares = offsets.var(axis=1) * offsets.shape[1]
        variances = parameters.variances
        return (
            self.strengths.means * np.sqrt(squares).sum(axis=1)
            + self.strengths.variances * np.abs(np.log(variances)).sum(axis=(1, 2))
            + self.strengths.eigenvalues * variances.sum(axis=(1, 2))
        )


def constraint_for(
    floor: Floor, strengths: Penalty, structure: Structure, anchors: Floats = ABSENT
) -> Constraint:
    if strengths or structure.is_constrained:
        return Shrinkage(floor, strengths, structure, anchors)
    return floor


def constraint_over(
    background: Mixture, floor: Floor, strengths: Penalty, form: Form, n_components: int
) -> Constraint:
    """For signal components in all variables, whose h1 includes a frozen background's means."""
    free = Structure.free(form, n_components, background.means.shape[1])
    return constraint_for(floor, strengths, free, (background.means**2).sum(axis=0))
