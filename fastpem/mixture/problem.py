"""A mixture problem in standardised units, and one model fitted to it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.em.constraints import Floor
from fastpem.em.likelihood import Restrictable
from fastpem.em.loop import Solutions, Stopping, run_em
from fastpem.em.shrinkage import constraint_for
from fastpem.kernels.layout import Parameters
from fastpem.model.forms import Form, marginal
from fastpem.model.penalty import Penalty
from fastpem.model.structure import Structure
from fastpem.progress import OnPass, unwatched

RELATIVE_FLOOR = 1e-10  # The smallest variance is this fraction of the squared robust scale.
NO_PENALTY = Penalty()

_ISOLATED = 10.0  # So many standard deviations from all others, a component is isolated.
_AMPLE = 200  # A sample is ample if it has so many events for each parameter.
_ROUGH = Stopping(max_iter=100, tol=0.25)  # This is enough to compare models by BIC.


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
    strengths: Penalty  # The strengths in force, which are 0 in an unshrunk refit.
    candidate: Candidate
    ranks: tuple[int, ...]
    n_passes: int
    converged: bool
    headroom: float  # The log-likelihood that it might still gain, if it was stopped early.


@dataclass(frozen=True, eq=False)
class Problem:
    """A likelihood in standardised units, and what it takes to fit and score models of it."""

    likelihood: Restrictable
    form: Form
    size: float  # The effective number of events.
    floors: Floats  # (p,) smallest variances
    resolution: Floats  # (p,) steps between values
    mean_squares: Floats  # (p,) of the standardised variables, to score the removed ones
    log_jacobian: float = 0.0  # Per event, from standardised to reported units.
    rough: Stopping = _ROUGH
    on_pass: OnPass = unwatched

    def on_columns(self, columns: Integers) -> Problem:
        return replace(
            self,
            likelihood=self.likelihood.on_columns(columns),
            floors=self.floors[columns],
            resolution=self.resolution[columns],
            mean_squares=self.mean_squares[columns],
        )

    def is_ample(self, n_components: int, p: int) -> bool:
        """Whether the events are so many that a penalty only trims a fit, and cannot redraw it."""
        return self.size >= _AMPLE * self.form.n_parameters(n_components, p)

    def free(self, n_components: int, kept: Integers | None = None) -> Structure:
        """The structure whose only constraint is to remove all but the `kept` variables."""
        free = Structure.free(self.form, n_components, len(self.floors))
        if kept is None or len(kept) == free.n_variables:
            return free
        return free.without(~np.isin(free.kept, kept))

    def solve(
        self, start: Parameters, structure: Structure, strengths: Penalty, stopping: Stopping
    ) -> Solutions:
        """Fit a batch in the kept variables alone."""
        kept = structure.kept
        constraint = constraint_for(Floor(self.floors[kept]), strengths, structure)
        likelihood = self.likelihood if structure.keeps_all else self.likelihood.on_columns(kept)
        return run_em(likelihood, constraint, start, stopping, self.on_pass)

    def fit(
        self,
        start: Parameters,
        structure: Structure,
        strengths: Penalty,
        stopping: Stopping,
        to_beat: Candidate | None = None,
    ) -> Model:
        """Fit one model, from a lone start in all variables.

        Given a candidate `to_beat`, an unpenalised fit stops once it is plain which BIC prefers.
        """
        kept = structure.kept
        fit, floors, log_size = marginal(start, kept), self.floors[kept], math.log(self.size)
        log_likelihood = self.size * self.log_jacobian
        if not structure.keeps_all:
            removed = np.delete(self.mean_squares, kept) + math.log(2 * math.pi)
            log_likelihood -= self.size * float(removed.sum()) / 2
        if to_beat is not None and not to_beat.collapsed and not strengths:
            price = structure.n_parameters(fit, floors) * log_size / 2
            price += structure.log_alternatives()
            target = price - to_beat.order[1] / 2 - log_likelihood
            stopping = Stopping(stopping.max_iter, stopping.tol, target)
        n_passes, converged, headroom = 0, True, 0.0
        if len(kept):
            solution = self.solve(fit, structure, strengths, stopping)
            fit, headroom = solution.parameters, float(solution.headroom[0])
            log_likelihood += float(solution.log_likelihood[0])
            n_passes, converged = int(solution.n_passes[0]), bool(solution.converged[0])

        parameters = structure.embed(fit)
        n_parameters = structure.n_parameters(fit, floors)
        candidate = Candidate(
            parameters.means.shape[1],
            strengths,
            len(kept),
            n_parameters,
            log_likelihood,
            bic=n_parameters * log_size - 2 * log_likelihood,
            surcharge=2 * (structure.log_alternatives() + float(self.unearned(parameters)[0])),
            collapsed=log_likelihood == -math.inf or bool(len(kept) and self.collapsed(fit)[0]),
        )
        ranks = structure.ranks(fit, floors).tolist()
        ranks *= candidate.n_components // len(ranks)
        return Model(
            parameters, structure, strengths, candidate, tuple(ranks), n_passes, converged, headroom
        )

    def best_first(self, fits: Solutions) -> Solutions:
        """Sort fits by their objectives, but with those that collapsed or broke down last."""
        if len(fits.objective) == 1:
            return fits
        unusable = self.collapsed(fits.parameters) | np.isinf(fits.objective)
        return fits.take(np.lexsort((-fits.objective, unusable)))

    def unearned(self, fits: Parameters) -> Floats:
        """The log-likelihood that spikes on tied values gain over a probability of 1 for them."""
        excess = np.log(np.maximum(self.resolution**2 / (2 * np.pi) / fits.variances, 1.0))
        return self.size / 2 * (fits.proportions[..., None] * excess).sum(axis=(1, 2))

    def collapsed(self, fits: Parameters) -> Flags:
        """Whether a component has too few events for its covariance.

        BIC would reward it. One that sits on remote outliers is useful, since it frees the rest.
        """
        counts = self.size * fits.proportions
        thin = counts < self.form.fewest_events(fits.means.shape[2])
        collapsed = np.asarray(thin.any(axis=1))
        if not np.count_nonzero(collapsed):
            return collapsed
        for fit in np.flatnonzero(collapsed & ~thin.all(axis=1) & (counts.min(axis=1) > 0.5)):
            means, few = fits.means[fit], thin[fit]
            deviations = np.sqrt(np.broadcast_to(fits.variances[fit], means.shape)[~few])
            distances = (np.abs(means[few, None] - means[~few]) / deviations).max(axis=2)
            collapsed[fit] = distances.min() < _ISOLATED
        return collapsed
