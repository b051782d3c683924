"""A mixture problem in standardised units, and one model fitted to it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.fitting.em import Solutions, run_em
from fastpem.fitting.likelihood import Restrictable
from fastpem.fitting.maximise import Floor
from fastpem.fitting.shrinkage import constraint_for
from fastpem.kernels.layout import Parameters
from fastpem.model.forms import Form, marginal
from fastpem.model.penalty import Penalty
from fastpem.model.structure import Structure
from fastpem.progress import OnPass

RELATIVE_FLOOR = 1e-10  # The smallest variance, as a share of the squared robust spread.
NO_PENALTY = Penalty()

_ISOLATED = 10.0  # Standard deviations.


class Stopping(NamedTuple):
    max_iter: int
    tol: float


ROUGH = Stopping(max_iter=100, tol=0.25)  # Enough to compare models by BIC.


@dataclass(frozen=True)
class Candidate:
    """A model that was considered. Of those not `collapsed`, the least `bic + surcharge` wins.

    The surcharge pays for choosing among variables, and takes back what a component gains by
    being narrower than the steps of a rounded variable.
    """

    n_components: int
    penalty: Penalty
    n_selected: int
    n_parameters: int
    log_likelihood: float
    bic: float
    surcharge: float
    collapsed: bool

    @property
    def order(self) -> tuple[int, float]:
        """Lower is better. If all candidates have collapsed, the smallest is the least wrong."""
        return self.collapsed * self.n_components, self.bic + self.surcharge


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted structure. `parameters` cover all variables, the removed ones too."""

    parameters: Parameters
    structure: Structure
    strengths: Penalty  # Those in force: none in an unshrunk refit.
    candidate: Candidate
    ranks: tuple[int, ...]
    n_passes: int
    converged: bool


@dataclass(frozen=True, eq=False)
class Problem:
    likelihood: Restrictable
    form: Form
    size: float  # The effective number of events.
    floors: Floats  # (p,) smallest variances
    resolution: Floats  # (p,) steps between values
    mean_squares: Floats  # (p,) of the standardised variables, to score the removed ones
    log_jacobian: float = 0.0  # Per event, from standardised to reported units.
    rough: Stopping = ROUGH
    on_pass: OnPass = lambda: None

    def on_columns(self, columns: Integers) -> "Problem":
        return replace(
            self,
            likelihood=self.likelihood.on_columns(columns),
            floors=self.floors[columns],
            resolution=self.resolution[columns],
            mean_squares=self.mean_squares[columns],
        )

    def solve(
        self, start: Parameters, structure: Structure, strengths: Penalty, stopping: Stopping
    ) -> Solutions:
        """Fit a batch in the kept variables alone."""
        kept = structure.kept
        constraint = constraint_for(Floor(self.floors[kept]), strengths, structure)
        likelihood = self.likelihood.on_columns(kept)
        return run_em(likelihood, constraint, start, **stopping._asdict(), on_pass=self.on_pass)

    def fit(
        self, start: Parameters, structure: Structure, strengths: Penalty, stopping: Stopping
    ) -> Model:
        """Fit one model, from a lone start in all variables."""
        kept = structure.kept
        fit, log_likelihood, n_passes, converged = marginal(start, kept), 0.0, 0, True
        if len(kept):
            solution = self.solve(fit, structure, strengths, stopping)
            fit = solution.parameters
            broke_down = not np.isfinite(solution.objective[0])
            log_likelihood = -math.inf if broke_down else float(solution.log_likelihood[0])
            n_passes, converged = int(solution.n_passes[0]), bool(solution.converged[0])
        removed = np.delete(self.mean_squares, kept) + math.log(2 * math.pi)
        log_likelihood += self.size * (self.log_jacobian - float(removed.sum()) / 2)

        parameters = structure.embed(fit)
        n_components = parameters.means.shape[1]
        n_parameters = structure.n_parameters(fit, self.floors[kept])
        candidate = Candidate(
            n_components,
            strengths,
            len(kept),
            n_parameters,
            log_likelihood,
            bic=n_parameters * math.log(self.size) - 2 * log_likelihood,
            surcharge=2 * (structure.log_alternatives() + float(self.unearned(parameters)[0])),
            collapsed=log_likelihood == -math.inf or bool(len(kept) and self.collapsed(fit)[0]),
        )
        ranks = np.broadcast_to(structure.ranks(fit, self.floors[kept]), n_components)
        return Model(
            parameters, structure, strengths, candidate, tuple(ranks.tolist()), n_passes, converged
        )

    def unearned(self, fits: Parameters) -> Floats:
        """The log-likelihood that spikes on tied values gain over a probability of 1 for them."""
        excess = np.log(self.resolution**2 / (2 * np.pi * fits.variances)).clip(min=0).sum(axis=2)
        return self.size * (fits.proportions * excess).sum(axis=1) / 2

    def collapsed(self, fits: Parameters) -> Flags:
        """Whether a component has too few events for its covariance.

        BIC would reward it. One that sits on remote outliers is useful, since it frees the rest.
        """
        counts = self.size * fits.proportions
        thin = counts < self.form.fewest_events(fits.means.shape[2])
        collapsed = np.count_nonzero(thin, axis=1) > 0
        for fit in np.flatnonzero(collapsed & ~thin.all(axis=1) & (counts.min(axis=1) > 0.5)):
            means, few = fits.means[fit], thin[fit]
            deviations = np.sqrt(np.broadcast_to(fits.variances[fit], means.shape)[~few])
            distances = (np.abs(means[few, None] - means[~few]) / deviations).max(axis=2)
            collapsed[fit] = distances.min() < _ISOLATED
        return collapsed
