"""Signal components fitted to all the data, over a frozen background."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.bumps.confinement import Confinement
from fastpem.em.constraints import Constraint, Floor
from fastpem.em.expected_count import Rate, WithRate
from fastpem.em.likelihood import OneSample
from fastpem.em.loop import Solutions, Stopping, run_em
from fastpem.em.shrinkage import constraint_over
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events, Parameters
from fastpem.mixture.problem import Candidate
from fastpem.mixture.starts import single_gaussian
from fastpem.model.forms import FULL, Form
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty
from fastpem.model.structure import Structure
from fastpem.signal.interval import profile_interval, share_interval, with_simulation_noise
from fastpem.signal.record import Estimate
from fastpem.signal.tail import TailFit, binned_around

_NARROWEST = 1e-4


@dataclass(frozen=True, eq=False)
class FrozenFit:
    """A signal that is Gaussian in `events.columns`, and follows the background in the rest."""

    events: Events
    reference: Mixture  # The background in those columns.
    form: Form
    constraint: Constraint  # Without any shrinkage.
    rate: Rate
    solution: Solutions
    tail: TailFit | None = None

    @classmethod
    def of(
        cls,
        scores: Floats,
        reference: Mixture,
        columns: Integers,
        memberships: Floats,
        form: Form,
        strengths: Penalty,
        rate: Rate,
        confinement: Confinement,
    ) -> FrozenFit:
        """Start from `memberships` (events, components)."""
        events = Events.plain(scores).on_columns(columns)
        log_background = passes.log_density(events, reference.to_parameters(FULL))
        start, floor = start_from(events, memberships, form)
        shrinkage = constraint_over(reference, floor, strengths, form, memberships.shape[1])
        constraint, start = (
            confinement.over(shrinkage, columns[None]),
            confinement.imposed(start, columns[None]),
        )
        events = events._replace(log_background=log_background)
        solution = run_em(_likelihood(events, rate), constraint, start, Stopping())
        return cls(events, reference, form, confinement.over(floor, columns[None]), rate, solution)

    def with_tail(self) -> FrozenFit:
        """The same lone component, with an exponential tail."""
        gaussian, exact = self.solution.parameters, _likelihood(self.events, self.rate)
        binned = replace(exact, shapes=OneSample(binned_around(gaussian, self.events)))
        tail = TailFit.of(binned, gaussian)
        peak = exact.value(tail.parameters, np.zeros(1, dtype=np.intp))
        solution = self.solution._replace(
            parameters=tail.parameters, log_likelihood=peak, objective=peak
        )
        return replace(self, solution=solution, tail=tail)

    @property
    def has_tail(self) -> bool:
        return self.tail is not None

    @property
    def n_components(self) -> int:
        return 1 if self.has_tail else self.solution.parameters.means.shape[1]

    @property
    def memberships(self) -> Floats:
        return passes.responsibilities(self.events, self.solution.parameters)

    def shrunk_to_background(self) -> Integers:
        """The columns in which a penalised signal is just N(0, 1)."""
        fit = self.solution.parameters
        structure = Structure.free(self.form, *fit.means.shape[1:]).as_shrunk(fit)
        structure = replace(structure, shared_means=(fit.means[0] == 0).all(axis=0))
        return self.events.columns[structure.removed_by_penalty(fit, len(self.events.values))]

    def candidate(self, strengths: Penalty, surcharge: float) -> Candidate:
        """Its log-likelihood is relative to the background's alone."""
        n_components, d = self.n_components, len(self.events.columns)
        n_parameters = self.form.n_parameters(n_components, d) + 1 + d * self.has_tail
        gain = float(self.solution.objective[0] - self.events.log_background.sum())
        bic = n_parameters * math.log(len(self.events.values)) - 2 * gain
        shares = self.solution.parameters.proportions.reshape(n_components, -1).sum(axis=1)
        empty = bool(shares.min() * len(self.events.values) < 1)
        return Candidate(n_components, strengths, d, n_parameters, gain, bic, surcharge, empty)

    def estimate(self, n_simulated: float) -> Estimate:
        """`n_simulated` is the effective size of the sample behind the background."""
        fit, n_events = self.solution.parameters, len(self.events.values)
        fraction = min(float(fit.proportions.sum()), 1 - 1e-12)
        likelihood = _likelihood(self.events, self.rate)
        if self.tail:
            interval = profile_interval(self.tail.falls, fraction, 1 / n_events)
        else:
            interval = share_interval(likelihood, self.constraint, fit, 0, 1 / n_events)
        low, high = with_simulation_noise(interval, fraction, n_events, n_simulated)
        return Estimate(
            self.events.columns,
            Mixture.from_parameters(fit),
            self.reference,
            fraction,
            np.array([share * self.rate.total(share, n_events) for share in (low, fraction, high)]),
            int(self.solution.n_passes[0]),
            bool(self.solution.converged[0]),
            self.has_tail,
        )


def _likelihood(events: Events, rate: Rate) -> WithRate:
    both = np.ones(2)  # An interval fits its two ends at once.
    return WithRate(
        OneSample(events), len(events.values) * both, rate.expected * both, rate.n_counted
    )


def start_from(events: Events, memberships: Floats, form: Form) -> tuple[Parameters, Floor]:
    """The moments of each component's members, and a floor that keeps it from collapsing.

    The fewer events a component has per variable, the less it may narrow.
    """
    memberships = memberships + 1e-200
    d, tiny = len(events.columns), Floor(np.full(len(events.columns), _NARROWEST**2))
    parts = [single_gaussian(events._replace(weights=w), FULL, tiny) for w in memberships.T]
    _, means, matrices = (array.swapaxes(0, 1) for array in Parameters.join(parts))
    counts = memberships.sum(axis=0)
    shares = counts[None] / max(len(memberships), 1.01 * counts.sum())
    narrowing = np.maximum(counts / (2 * d + 2), 2.0)
    floor = Floor((matrices[0].diagonal(axis1=1, axis2=2) / narrowing[:, None] ** 2).min(axis=0))
    return floor.raised(Parameters(shares, means, form.pack(matrices, shares))), floor
