"""Figures. Each function draws on the axes that it is given, or on new ones, and returns them."""

from fastpem.report.figures.diagnostics import injection, path, toys
from fastpem.report.figures.distributions import distribution
from fastpem.report.figures.flaws import correction
from fastpem.report.figures.overview import summary
from fastpem.report.figures.planes import pair, pairs
from fastpem.report.figures.review import limits, local_p_values, pulls

__all__ = [
    "correction",
    "distribution",
    "injection",
    "limits",
    "local_p_values",
    "pair",
    "pairs",
    "path",
    "pulls",
    "summary",
    "toys",
]
