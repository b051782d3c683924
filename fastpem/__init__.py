"""Model-independent searches for new physics with penalised Gaussian mixtures."""

from importlib import import_module
from types import ModuleType

import fastpem.report.limit_pages
import fastpem.report.pages  # noqa: F401 (registers how results print)
from fastpem import datasets
from fastpem.background.fit import Background, fit_background
from fastpem.events.files import read_events
from fastpem.inference.result import SearchResult, merge
from fastpem.inference.search import search
from fastpem.inference.sidebands import search_sidebands
from fastpem.inference.toy_plan import Interrupted
from fastpem.interpretation.export import to_hist, to_pyhf
from fastpem.interpretation.injection import InjectionScan, injection_scan
from fastpem.interpretation.limits.hypotheses import UpperLimit
from fastpem.interpretation.limits.limit import LimitScan, limit_scan, upper_limit
from fastpem.mixture.fit import MixtureFit, fit_mixture
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty
from fastpem.report.saving import load, save
from fastpem.signal.fit import fit_signal
from fastpem.signal.joint import fit_joint
from fastpem.signal.record import SignalFit
from fastpem.systematics.declared.processes import Process
from fastpem.systematics.declared.variations import UpDown
from fastpem.version import __version__

__all__ = [
    "Background",
    "InjectionScan",
    "Interrupted",
    "LimitScan",
    "Mixture",
    "MixtureFit",
    "Penalty",
    "Process",
    "SearchResult",
    "SignalFit",
    "UpDown",
    "UpperLimit",
    "__version__",
    "datasets",
    "fit_background",
    "fit_joint",
    "fit_mixture",
    "fit_signal",
    "injection_scan",
    "limit_scan",
    "load",
    "merge",
    "read_events",
    "save",
    "search",
    "search_sidebands",
    "to_hist",
    "to_pyhf",
    "upper_limit",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plot":  # It imports Matplotlib, which is slow and optional.
        return import_module("fastpem.plot")
    raise AttributeError(f"module 'fastpem' has no attribute {name!r}")
