"""Numbers and names as they are printed."""

import math
from collections.abc import Iterable, Sequence

from fastpem.events.columns import Variable

MOST_NAMES = 12


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def rounded(values: Iterable[float], uncertainty: float) -> list[str]:
    """With the digits that show the uncertainty to two figures."""
    if not 1e-6 < uncertainty < 1e9:
        return [f"{value:.6g}" for value in values]
    decimals = max(0, 1 - math.floor(math.log10(uncertainty)))
    return [f"{value:,.{decimals}f}" for value in values]


def shown_name(variable: Variable) -> str:
    if not isinstance(variable, str):
        return f"column {variable}"
    return variable if variable.isprintable() else repr(variable)


def listed_names(variables: Sequence[Variable]) -> str:
    return listed([shown_name(variable) for variable in variables]) or "none"


def listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - MOST_NAMES} more" if len(items) > MOST_NAMES else ""
    return ", ".join(items[:MOST_NAMES]) + more
