"""`search`: is there an excess, where, in which variables, and how surprising is it?"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from scipy.special import ndtri

from fastpem.arrays import Floats, RandomSource
from fastpem.events.samples import WeightsLike, require_events
from fastpem.events.tables import EventsLike, Table, Variable
from fastpem.fitting.background import Background, Settings, learn_background, read_simulation
from fastpem.fitting.finder import Finder
from fastpem.fitting.pool import pool_events
from fastpem.fitting.signal import fit_excesses
from fastpem.fitting.signal_fit import SignalFit
from fastpem.inference.toys import p_value, reaches, run_toys
from fastpem.model.forms import FormName
from fastpem.model.penalty import PenaltyChoice
from fastpem.model.transform import TransformName
from fastpem.printing import Printable
from fastpem.progress import progress_bar


@dataclass(frozen=True, eq=False, repr=False)
class SearchResult(Printable):
    """What a search found. The reference page describes each field."""

    statistic: float
    toys: Floats
    seed: int
    n_observed: int
    signal: SignalFit

    @property
    def background(self) -> Background:
        return self.signal.background

    @property
    def p_value(self) -> float:
        """The global p-value, counted from the toys. NaN without toys."""
        return p_value(self.toys, self.statistic)

    @property
    def significance(self) -> float:
        """The one-sided Z of the p-value, and at least 0."""
        return float(np.maximum(0.0, -ndtri(self.p_value))) + 0.0

    @property
    def is_bound(self) -> bool:
        """No toy reached the data, so the p-value is an upper bound."""
        return len(self.toys) > 0 and not reaches(self.toys, self.statistic).any()

    @property
    def n_failed_toys(self) -> int:
        return int(np.isnan(self.toys).sum())


def search(
    simulation: EventsLike | Background,
    data: EventsLike,
    *,
    variables: Sequence[Variable] | None = None,
    weights: WeightsLike = None,
    covariance: FormName = "full",
    transform: TransformName = "normal_scores",
    penalty: PenaltyChoice = "auto",
    n_toys: int = 1000,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> SearchResult:
    """Look for an excess in the data over simulated background events, comparing shapes.

    The samples are (events, variables) arrays, or tables matched by column name. `weights` are the
    simulation's. Up to `n_toys` toys repeat the search on events without a signal; they stop early
    once it is plain that nothing is there.
    """
    settings = Settings.checked(covariance, transform, penalty)
    if not isinstance(n_toys, Integral) or n_toys < 0:
        raise ValueError(f"`n_toys` must be a whole number of at least 0, not {n_toys!r}.")
    table = Table(data, "the data")
    if isinstance(simulation, Background):
        _check_unused(simulation, variables, weights, transform)
        sample, background_settings = simulation.simulation, simulation.settings
    else:
        sample = read_simulation(simulation, variables, weights, table)
        background_settings = settings
    values = table.matrix(sample.names, len(sample.variables))
    require_events(len(values), table.role)

    seed = (
        int(rng) if isinstance(rng, Integral) else int(np.random.default_rng(rng).integers(2**63))
    )
    *streams, toy_seed = np.random.SeedSequence(seed).spawn(4)
    for_background, for_pool, for_signal = map(np.random.default_rng, streams)
    pool = pool_events(sample, values, for_pool)
    finder = Finder(pool, background_settings, settings.form, penalty, for_pool, progress)
    if isinstance(simulation, Background):
        background = simulation
    else:
        with progress_bar(progress, "Fitting the background", "passes") as bar:
            background = learn_background(sample, settings, for_background, bar.update)

    statistic = float(finder.find(pool.is_data[None]).statistics[0])
    signal = fit_excesses(
        finder, values, background, None, settings.form, penalty, for_signal, progress
    )
    toys = run_toys(finder, statistic, int(n_toys), toy_seed, progress)
    toys.setflags(write=False)
    return SearchResult(statistic, toys, seed, len(values), signal)


def _check_unused(
    background: Background, variables: object, weights: object, transform: TransformName
) -> None:
    changes_transform = transform not in ("normal_scores", background.settings.transform)
    if variables is not None or weights is not None or changes_transform:
        raise ValueError(
            "A Background already has its variables, weights and transform. "
            "Give them to fit_background, and not to search."
        )
