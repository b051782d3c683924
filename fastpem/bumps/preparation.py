"""All that the bump search needs. It is prepared without the labels, which makes toys fair."""

from dataclasses import dataclass, field, replace

import numpy as np

from fastpem.arrays import Floats
from fastpem.background.fit import Background, Settings, learn_background
from fastpem.bumps.box_scan import BoxScan
from fastpem.bumps.confinement import Confinement
from fastpem.bumps.look_elsewhere import LocationPrior
from fastpem.bumps.pooled_clusters import PooledClusters
from fastpem.bumps.scope import Scope
from fastpem.model.forms import DIAGONAL, FULL, Form
from fastpem.model.penalty import Penalty, PenaltyChoice
from fastpem.permutation.pool import Pool
from fastpem.progress import progress_bar

_FEW_DATA = 4096  # Among more events, a signal of a few percent shows in boxes.


@dataclass(frozen=True)
class SignalModel:
    """The user's choice of the signal's covariance, penalty and scope."""

    form: Form
    penalty: PenaltyChoice
    scope: Scope = field(default_factory=Scope)
    allows_tail: bool = True

    @property
    def bump_form(self) -> Form:
        """A lone component has no other one to be tied to."""
        return DIAGONAL if self.form.diagonal else FULL

    @property
    def selects_variables(self) -> bool:
        return self.penalty == "auto"

    @property
    def strengths(self) -> Penalty:
        return self.penalty if isinstance(self.penalty, Penalty) else Penalty()


@dataclass(frozen=True, eq=False)
class BumpSearch:
    pool: Pool
    blind_model: Background  # The density of the data if there is no signal.
    scores: Floats  # The pooled events, after the blind model's transform.
    boxes: BoxScan
    clusters: PooledClusters | None  # Only for small samples in several variables.
    locations: LocationPrior
    confinement: Confinement
    signal_model: SignalModel

    @property
    def n_variables(self) -> int:
        return self.scores.shape[1]

    def uncorrelated(self) -> BumpSearch:
        """The search for bumps without correlations, which a few events cannot tell."""
        return replace(self, signal_model=replace(self.signal_model, form=DIAGONAL))


def prepare_search(
    pool: Pool,
    modelling: Settings | Background,
    signal_model: SignalModel,
    rng: np.random.Generator,
    progress: bool | None = False,
) -> BumpSearch:
    """Fit the blind model as `modelling` says, or take that of a pool like this one."""
    if isinstance(modelling, Background):
        model = modelling
    else:
        with progress_bar(progress, "Preparing the search", "passes") as bar:
            model = learn_background(
                pool.sample, modelling, rng, bar.update, checked=False, coarse=True
            )
    scores = model.transform.forward(pool.events.values, rng)
    confinement = Confinement.of(signal_model.scope, model.transform, model.variables)
    boxes = BoxScan(scores, pool.chances, model.mixture, confinement)
    clusters = None
    if signal_model.selects_variables and pool.n_data <= _FEW_DATA and scores.shape[1] > 2:
        clusters = PooledClusters(pool, scores, model.mixture, rng)
    locations = LocationPrior(model.transform)
    return BumpSearch(pool, model, scores, boxes, clusters, locations, confinement, signal_model)
