"""The pool of a search in sidebands: each observed event, and its copies."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.em.expected_count import UNKNOWN_RATE
from fastpem.events.samples import Sample
from fastpem.permutation.neighbours import pooling_order
from fastpem.permutation.pool import Labellings, Pool
from fastpem.permutation.strata import Strata


@dataclass(frozen=True, eq=False)
class FamilyPool(Pool):
    # (members, families): rows of the pool. The members of a family are in random order.
    families: Integers = field(kw_only=True)

    @classmethod
    def of(cls, data: Sample, copies: Floats, rng: np.random.Generator) -> FamilyPool:
        """`copies` are (copies, events, p)."""
        members = np.vstack([data.values, *copies])
        order, n_data = pooling_order(members, rng), len(data.values)
        return cls(
            replace(data, values=members[order]),
            order < n_data,
            np.zeros(len(order), dtype=np.intp),
            Strata(np.empty((members.shape[1], 0)), [], [], []),
            np.array([1 / len(copies)]),
            np.ones(1),
            n_data,
            0.0,
            UNKNOWN_RATE,
            families=rng.permuted(order.argsort().reshape(-1, n_data), axis=0),
        )

    @cached_property
    def sample(self) -> Sample:
        """One member of each family, or a mixture would take their shared x for clusters."""
        if len(self.events.variables) == 1:
            return self.events
        return replace(self.events, values=self.events.values[np.sort(self.families[0])])

    def with_families(
        self, labels: Flags, added: Floats, copies: Floats, rng: np.random.Generator
    ) -> FamilyPool:
        """The pool in which the `labels` are the observed ones, and `added` events are data too."""
        order = rng.permutation(len(self.families) * len(added))
        members = np.vstack([added, *copies])[order]
        rows = len(labels) + order.argsort().reshape(len(self.families), len(added))
        return replace(
            self,
            events=replace(self.events, values=np.vstack([self.events.values, members])),
            is_data=np.append(labels, order < len(added)),
            strata=np.zeros(len(labels) + len(members), dtype=np.intp),
            n_observed=self.n_observed + len(added),
            families=np.hstack([self.families, rng.permuted(rows, axis=0)]),
        )

    def toy(self, rng: np.random.Generator) -> Labellings:
        """One member of each family."""
        return _with_new_members(np.zeros(len(self.is_data), dtype=bool), self.families, rng)

    def moved(self, toy: Labellings, share: float, rng: np.random.Generator) -> Labellings:
        """A `share` of the families choose again."""
        labels, families = toy.labels[0].copy(), self.families[:, rng.random(self.n_data) < share]
        labels[families] = False
        return _with_new_members(labels, families, rng)


def _with_new_members(labels: Flags, families: Integers, rng: np.random.Generator) -> Labellings:
    n_members, n_families = families.shape
    places = rng.integers(n_members, size=n_families, dtype=np.uint8) * np.intp(n_families)
    labels[families.take(places + np.arange(n_families))] = True
    return Labellings(labels[None], np.zeros(1))
