"""The strongest Gaussian excess in each split of the pool into data and simulation.

Bumps start on the scan's boxes. The best of them take one more variable for as long as that pays.
The observed split and the toys go through the very same steps.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats
from fastpem.background.fit import Background, Settings, learn_background
from fastpem.bumps.batches import Bumps, best_of_each
from fastpem.bumps.local_fit import Judge, Judged
from fastpem.bumps.look_elsewhere import LocationPrior
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events
from fastpem.model.forms import DIAGONAL, FULL, Form
from fastpem.model.penalty import Penalty, PenaltyChoice
from fastpem.permutation.pool import Pool, Splits
from fastpem.progress import progress_bar

MOST_SELECTED = 12

_BEAM = 8  # Bumps of each split that may gain a variable...
_BEAM_MARGIN = 30.0  # ...and how far they may lag behind its best.
_LEAST_PROMISE = 4.0
_LOOSENING = 1.5  # A bump grown from a small box is often too narrow. It starts again, this wider.
_PARAMETER_COST = 1.5
_REPORTED_PARAMETER_COST = 3.0  # Naming a variable takes more evidence than using it.
_TRIAL_VARIABLES = 3


class Findings(NamedTuple):
    statistics: Floats  # (splits,): the best merit, or minus infinity without any excess
    failed: Flags  # (splits,): a fit broke down
    best: dict[int, Judged]  # The bump of each split that has one.


def blind_model(
    pool: Pool, settings: Settings, rng: np.random.Generator, progress: bool | None
) -> Background:
    """The density of the data without a signal, learned from the pool without its labels."""
    with progress_bar(progress, "Preparing the search", "passes") as bar:
        return learn_background(pool.sample, settings, rng, bar.update, checked=False)


class Finder:
    """Everything here is prepared without the labels, which is what makes toys fair.

    `model` is the pool's blind one. With `penalty="auto"` bumps choose their variables.
    """

    def __init__(
        self,
        pool: Pool,
        model: Background,
        form: Form,
        penalty: PenaltyChoice,
        rng: np.random.Generator,
    ) -> None:
        self.pool, self._model = pool, model
        self._selects = penalty == "auto"
        self._n_variables = len(model.variables)
        self._locations = LocationPrior(model.transform)
        self._judge = Judge(
            pool,
            model.transform.forward(pool.events.values, rng),
            model.mixture,
            DIAGONAL if form.diagonal else FULL,  # A lone component has none to be tied to.
            penalty if isinstance(penalty, Penalty) else Penalty(),
        )

    def find(self, splits: Splits) -> Findings:
        """Search each split. Splits do not affect one another."""
        p, n_splits = self._n_variables, len(splits.labels)
        found = Findings(np.full(n_splits, -np.inf), np.zeros(n_splits, dtype=bool), {})
        pending = {d: [bumps] for d, bumps in enumerate(self._judge.starts(splits), 1)}
        while pending:
            d = min(pending)
            bumps = Bumps.join(pending.pop(d))
            if not bumps.n_bumps:
                continue
            judged, merits = self._try(bumps, splits, found)
            if d < (min(p, MOST_SELECTED) if self._selects else p):
                wider = self._widened(judged, merits, found.statistics)
                pending.setdefault(wider.variables.shape[1], []).append(wider)

        leaders = [judged.bumps for judged in found.best.values()]
        for d in sorted({bump.variables.shape[1] for bump in leaders} - {1}):
            bumps = Bumps.join([bump for bump in leaders if bump.variables.shape[1] == d])
            self._try(bumps._replace(covariances=_LOOSENING**2 * bumps.covariances), splits, found)
        return found

    def _try(self, bumps: Bumps, splits: Splits, found: Findings) -> tuple[Judged, Floats]:
        """Fit bumps, and keep in `found` those that beat their split's best. Returns merits too."""
        judged = self._judge(bumps, splits)
        merits = judged.deviances - self._costs(judged.bumps)
        found.failed[bumps.splits[np.isnan(merits)]] = True
        if self._selects or bumps.variables.shape[1] == self._n_variables:
            for row in best_of_each(bumps.splits, merits, 1):
                split = bumps.splits[row]
                if merits[row] > found.statistics[split]:
                    found.statistics[split], found.best[split] = merits[row], judged.take([row])
        return judged, merits

    def settle(self, bump: Judged, split: Splits) -> Judged:
        """Add and drop single variables of the bump of one split, for as long as that pays."""
        if not self._selects:
            return bump

        def worth(judged: Judged) -> Floats:
            d = judged.bumps.variables.shape[1]
            cost = _REPORTED_PARAMETER_COST * self._judge.form.n_parameters(1, d)
            return np.nan_to_num(judged.deviances, nan=-np.inf) - cost - self.choice_cost(d)

        while True:
            best = bump
            for trials in self._neighbours(bump):
                judged = self._judge(trials, split)
                if worth(judged).max() > worth(best)[0] + 0.5:
                    best = judged.take([int(worth(judged).argmax())])
            if best is bump:
                return bump
            bump = best

    def signal_probability(self, bump: Bumps, values: Floats) -> Floats:
        """The probability that each of some events belongs to a lone bump."""
        columns = bump.variables[0]
        events = Events.plain(self._model.transform.on_columns(columns).forward(values[:, columns]))
        log_model = passes.log_density(events, self._model.mixture.marginals(bump.variables))
        events = events._replace(log_background=log_model)
        return passes.responsibilities(events, bump.parameters)[:, 0]

    def choice_cost(self, d: int) -> float:
        """What chance gains from the choice of d variables."""
        return 2 * math.log(math.comb(self._n_variables, d))

    def _costs(self, bumps: Bumps) -> Floats:
        """What chance gains from a bump's parameters, variables, narrowness and place.

        Without this, the very many narrow bumps in many variables would drown the simple ones.
        """
        d = bumps.variables.shape[1]
        n_extra_parameters = self._judge.form.n_parameters(1, d) - 2
        narrowness = np.maximum(-np.linalg.slogdet(bumps.covariances)[1], 0)
        place = -2 * self._locations.log_density(bumps.variables, bumps.means, bumps.widths)
        return _PARAMETER_COST * n_extra_parameters + self.choice_cost(d) + narrowness + place

    def _widened(self, judged: Judged, merits: Floats, best: Floats) -> Bumps:
        """The leading bumps with their most promising variable, or with all that they lack."""
        splits, n_added = judged.bumps.splits, self._n_variables - judged.bumps.variables.shape[1]
        hopes = merits + judged.promises.max(axis=1)
        if self._selects:
            n_added = 1
            hopeless = hopes < np.maximum(merits + _LEAST_PROMISE, best[splits] - _BEAM_MARGIN)
            hopes[hopeless] = -np.inf
        leaders = judged.take(best_of_each(splits, hopes, _BEAM))
        return leaders.with_variables(np.argsort(-leaders.promises, axis=1)[:, :n_added])

    def _neighbours(self, bump: Judged) -> list[Bumps]:
        """The bump itself, with one variable less, and with one more."""
        d = bump.bumps.variables.shape[1]
        batches = [bump.bumps]
        if d > 1:
            places = np.array([np.delete(np.arange(d), place) for place in range(d)])
            batches.append(bump.bumps.take([0] * d).reduced(places))
        if d < min(self._n_variables, MOST_SELECTED):
            added = np.argsort(-bump.promises[0])[: min(_TRIAL_VARIABLES, self._n_variables - d)]
            batches.append(bump.take([0] * len(added)).with_variables(added[:, None]))
        return batches
