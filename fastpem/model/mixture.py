"""A Gaussian mixture that scores and draws events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpem.arrays import Floats, Integers, RandomSource
from fastpem.events.columns import Variable
from fastpem.events.scoring import for_each_event
from fastpem.events.tables import EventsLike
from fastpem.kernels.draws import draw_events
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events, Parameters
from fastpem.model.forms import Form, full_matrices, simplest_form


@dataclass(frozen=True, eq=False, init=False)
class Mixture:
    """K Gaussian components in p variables.

    `proportions` is (K,), `means` is (K, p) and `covariances` is (K, p, p). `variables` names the
    columns that are read from a table; without it, all columns are taken in order.

    Examples
    --------
    >>> import fastpem
    >>> fastpem.Mixture([0.5, 0.5], [[0], [9]], [[[1]], [[1]]]).predict([1, 8]).tolist()
    [0, 1]
    """

    proportions: Floats
    means: Floats
    covariances: Floats
    variables: tuple[Variable, ...] | None

    def __init__(
        self,
        proportions: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        variables: Sequence[Variable] | None = None,
    ) -> None:
        arrays = {"proportions": proportions, "means": means, "covariances": covariances}
        for name, given in arrays.items():
            array = np.array(given, dtype=np.float64, order="C")
            if not np.isfinite(array).all():
                raise ValueError(f"`{name}` must be finite.")
            array.setflags(write=False)
            object.__setattr__(self, name, array)
        object.__setattr__(self, "variables", None if variables is None else tuple(variables))
        self._check()

    @classmethod
    def from_parameters(
        cls,
        parameters: Parameters,
        centre: Floats | float = 0.0,
        scale: Floats | float = 1.0,
        variables: Sequence[Variable] | None = None,
    ) -> Mixture:
        """The mixture of `centre + scale * x`, where x follows a lone fit."""
        return cls(
            parameters.proportions[0] / parameters.proportions.sum(),
            centre + scale * parameters.means[0],
            full_matrices(parameters)[0] * np.outer(scale, scale),
            variables,
        )

    def to_parameters(
        self, form: Form, centre: Floats | float = 0.0, scale: Floats | float = 1.0
    ) -> Parameters:
        """The lone fit that `(x - centre) / scale` follows, in the nearest such form."""
        proportions = self.proportions[None].copy()
        matrices = self.covariances[None] / np.outer(scale, scale)
        return Parameters(
            proportions, (self.means[None] - centre) / scale, form.pack(matrices, proportions)
        )

    @property
    def n_components(self) -> int:
        return len(self.proportions)

    def marginal(self, columns: Integers) -> Mixture:
        """The mixture of the variables at these positions."""
        return Mixture(
            self.proportions,
            self.means[:, columns],
            self.covariances[:, columns[:, None], columns],
            self.variables and [self.variables[column] for column in columns],
        )

    def marginals(self, columns: Integers) -> Parameters:
        """A batch with the mixture of the variables in each row of `columns`."""
        return Parameters(
            self.proportions[None].repeat(len(columns), axis=0),
            self.means[:, columns].swapaxes(0, 1),
            self.covariances[:, columns[:, :, None], columns[:, None]].swapaxes(0, 1),
        )

    def logpdf(self, events: EventsLike) -> Floats:
        """The log-density of each event: (n,)."""
        p = self.means.shape[1]
        return for_each_event(self.log_density, events, self.variables, p, is_log_density=True)

    def responsibilities(self, events: EventsLike) -> Floats:
        """The probability that each event comes from each component: (n, K)."""
        return self._for_each(partial(_scored, passes.responsibilities, self._factors[0]), events)

    def predict(self, events: EventsLike) -> Integers:
        """The index of each event's likeliest component: (n,)."""
        likeliest = partial(_scored, passes.likeliest_component, self._factors[0])
        return self._for_each(likeliest, events)

    def log_density(self, values: Floats) -> Floats:
        """`logpdf` of values (n, p) that need no check."""
        first, *rest = (_scored(passes.log_density, factor, values) for factor in self._factors)
        return sum(rest, first)

    def sample(self, n_events: int, *, rng: RandomSource = None) -> Floats:
        """Draw events, in random order: (n_events, p)."""
        if not isinstance(n_events, Integral) or n_events < 0:
            raise ValueError(f"`n_events` must be a whole number of at least 0, not {n_events!r}.")
        generator = np.random.default_rng(rng)
        return draw_events(self.proportions, self.means, self._roots, int(n_events), generator)

    def _for_each(self, function: Callable[[Floats], Any], events: EventsLike) -> Any:
        return for_each_event(function, events, self.variables, self.means.shape[1])

    @cached_property
    def _roots(self) -> Floats:
        """Upper Cholesky factors, in the layout of the simplest form."""
        form = simplest_form(self.covariances)
        roots = np.linalg.cholesky(self.covariances[: 1 if form.shared else None]).mT
        return np.array(
            roots.diagonal(axis1=1, axis2=2)[:, None] if form.diagonal else roots, float
        )

    @cached_property
    def _factors(self) -> list[tuple[Events, Parameters]]:
        """Independent parts of the density: removed variables are scored once, not K times."""
        variances = self.covariances.diagonal(axis1=1, axis2=2)
        removed = (
            (self.means == self.means[0])
            & (variances == variances[0])
            & (np.count_nonzero(self.covariances, axis=2) == 1)
        ).all(axis=0)
        if removed.all() or not removed.any():
            return [_factor(self, np.arange(len(removed)))]
        common = Mixture([1.0], self.means[:1], self.covariances[:1])
        kept, dropped = np.flatnonzero(~removed), np.flatnonzero(removed)
        return [_factor(self, kept), _factor(common, dropped)]

    def _check(self) -> None:
        shapes = (self.proportions.shape, self.means.shape, self.covariances.shape)
        k, p = self.means.shape if self.means.ndim == 2 else (0, 0)
        if not k * p or shapes != ((k,), (k, p), (k, p, p)):
            raise ValueError(
                "With K components and p variables, `proportions`, `means` and `covariances` "
                f"need the shapes (K,), (K, p) and (K, p, p), but have {shapes}."
            )
        if self.variables is not None and not len(self.variables) == len(set(self.variables)) == p:
            raise ValueError(f"`variables` must be {p} different names, not {self.variables}.")
        if self.proportions.min() < 0 or abs(self.proportions.sum() - 1) > 1e-6:
            raise ValueError(
                f"`proportions` must be at least 0 and sum to 1, but are {self.proportions}."
            )
        if not _are_covariances(self.covariances):
            index = next(k for k, one in enumerate(self.covariances) if not _are_covariances(one))
            raise ValueError(f"`covariances[{index}]` is not symmetric and positive definite.")


def _factor(mixture: Mixture, columns: Integers) -> tuple[Events, Parameters]:
    """How to read some columns, and their mixture, about the mean of its largest component."""
    part = mixture.marginal(columns)
    centre = part.means[part.proportions.argmax()]
    frame = Events(np.empty((0, 0)), columns, centre, np.ones(len(centre)))
    return frame, part.to_parameters(simplest_form(part.covariances), centre)


def _scored(kernel: Callable[..., Any], factor: tuple[Events, Parameters], values: Floats) -> Any:
    frame, parameters = factor
    return kernel(frame._replace(values=values), parameters)


def _are_covariances(matrices: Floats) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    deviations = np.sqrt(matrices.diagonal(axis1=-2, axis2=-1))
    units = deviations[..., None] * deviations[..., None, :]
    return bool((np.abs(matrices - matrices.mT) <= 1e-6 * units).all())
