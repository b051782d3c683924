"""The strengths of the three penalties."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Literal

from fastpem.model.forms import Form


@dataclass(frozen=True)
class Penalty:
    """Strengths against the total log-likelihood, in standardised units.

    `means` (h1) draws each variable's means to a common centre. `variances` (h2) draws diagonal
    variances to 1. `eigenvalues` (h3) shrinks the eigenvalues of full covariances.
    """

    means: float = 0.0
    variances: float = 0.0
    eigenvalues: float = 0.0

    def __post_init__(self) -> None:
        for name, strength in asdict(self).items():
            if not isinstance(strength, Real) or not 0 <= float(strength) < math.inf:
                raise ValueError(f"Penalty `{name}` must be finite and at least 0, not {strength}.")
            object.__setattr__(self, name, float(strength))

    def __bool__(self) -> bool:
        return any((self.means, self.variances, self.eigenvalues))


type PenaltyChoice = Penalty | Literal["auto"] | None


def check_penalty(penalty: PenaltyChoice, form: Form) -> None:
    if penalty is None or penalty == "auto":
        return
    if not isinstance(penalty, Penalty):
        raise ValueError(f'`penalty` must be "auto", None or a fastpem.Penalty, not {penalty!r}.')
    if penalty.variances and not form.diagonal:
        raise ValueError(
            f'Penalty(variances=...) acts on diagonal covariances, not on "{form.name}" ones. '
            'Set it to 0, or pass covariance="diag".'
        )
    if penalty.eigenvalues and (form.diagonal or form.shared):
        raise ValueError(
            f'Penalty(eigenvalues=...) acts on full covariances, not on "{form.name}" ones. '
            'Set it to 0, or pass covariance="full".'
        )
