"""The pool of a search in sidebands: each observed event, and its copies."""

from dataclasses import dataclass, field, replace

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.em.expected_count import UNKNOWN_RATE
from fastpem.events.samples import Sample
from fastpem.permutation.pool import Labellings, Pool
from fastpem.permutation.strata import Strata


@dataclass(frozen=True, eq=False)
class FamilyPool(Pool):
    families: Integers = field(
        kw_only=True
    )  # (members, families): rows of the pool, the data's first

    @classmethod
    def of(cls, data: Sample, copies: Floats, rng: np.random.Generator) -> FamilyPool:
        """`copies` are (copies, events, p). Like any pool, this one is in random order."""
        members = np.vstack([data.values, *copies])
        order, n_data = rng.permutation(len(members)), len(data.values)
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
            families=order.argsort().reshape(-1, n_data),
        )

    def toy(self, rng: np.random.Generator) -> Labellings:
        """One member of each family."""
        n_members, n_families = self.families.shape
        labels = np.zeros(len(self.is_data), dtype=bool)
        labels[self.families[rng.integers(n_members, size=n_families), np.arange(n_families)]] = (
            True
        )
        return Labellings(labels[None], np.zeros(1))
