"""Figures. Each function draws on the axes that it is given, or on new ones, and returns them."""

from fastpem.report.figures.diagnostics import injection, path, toys
from fastpem.report.figures.distributions import distribution
from fastpem.report.figures.flaws import correction
from fastpem.report.figures.overview import summary
from fastpem.report.figures.planes import pair, pairs

__all__ = ["correction", "distribution", "injection", "pair", "pairs", "path", "summary", "toys"]
