"""Turns the content of a file of version 1 into that of version 2, before it is decoded.

A field that version 1 lacks is one entry in its record's function here, spelled as in JSON.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastpem.counting.tail import greatest_significance
from fastpem.counting.toys import ENOUGH_EXCEEDANCES, reaches, significance

type Content = dict[str, Any]

_FEWEST_SCAN_TOYS = 1000
_UNSPLIT = {"runs": [], "least_p_value": 1}


def from_version_1(kind: str, old: Content) -> Content:
    return _CHANGED[kind](old) if kind in _CHANGED else old


def _background(old: Content) -> Content:
    """Version 1 did not keep the rows of a thinned simulation, so its events count from 0."""
    origin = {**old["simulation"]["origin"], "identifiers": []}
    simulation = {**old["simulation"], "origin": origin, "rows": []}
    return {**old, "simulation": simulation, "is_coarse": False}


def _signal_fit(old: Content) -> Content:
    return {
        **old,
        "proportion": old["fraction"],
        "is_core": False,
        "components": [{**component, "correlation": []} for component in old["components"]],
        "background": _background(old["background"]),
        "adjustments": {
            "simulated_copies": 0,
            "observed_copies": 0,
            "precision": [],
            "wild_weights": [],
            "identifiers": [],
        },
    }


def _search_result(old: Content) -> Content:
    signal = _signal_fit(old["signal"])
    if old["settings"]["expected_background"] is not None:  # `fraction` then held λ.
        signal["fraction"] = float(signal["n_signal"]) / old["n_observed"]
    columns = [[name, [column]] for name, column in old["settings"]["variation_columns"]]
    simulation, nothing = signal["background"]["simulation"], {"shape": [0], "base64": ""}
    return {
        **old,
        "settings": {
            **old["settings"],
            "variation_columns": columns,
            "mismodelling": None,
            "scope": {"within": [], "outside": [], "min_width": [], "resonance": None},
        },
        "nuisances": [
            [name, {"pull": outcome["strength"], "error": "nan", "impact": "nan", "is_free": False}]
            for name, outcome in old["varied_outcomes"]
        ],
        "correction": {
            "variables": simulation["variables"],
            "by_position": simulation["by_position"],
            "size": 0,
            "moves": [],
            "terms": [],
            "edges": nothing,
            "log_weights": {"variables": [], "tables": nothing},
            "bounds": [0, 0],
        },
        "departure": {
            "counted": {
                "statistic": "nan",
                "toys": {"statistics": [], "numbers": [], "stopped_early": False},
                "splitting": _UNSPLIT,
            },
            "corrected": [],
            "strongest": [],
        },
        "signal": signal,
        "local_significance": "nan",
        "splitting": _UNSPLIT,
        "stopped_early": _has_stopped_early(old),
    }


def _injection_scan(old: Content) -> Content:
    return {
        **old,
        "ceiling": _ceiling(np.array(old["significances"], dtype=float)),
    }


def _upper_limit(old: Content) -> Content:
    band = ["nan", "nan", old["expected"], "nan", "nan"]
    unknown = {"n_predicted": "nan", "local_significance": "nan", "is_asymptotic": False}
    return {**old, "expected_band": band, "confidence": 0.95, **unknown}


def _has_stopped_early(result: Content) -> bool:
    """Whether the toys are those from 0 up to the one at which the stopping rule ends a run."""
    outcomes = [result["nominal_outcome"], *(outcome for _, outcome in result["varied_outcomes"])]
    toys = np.array(result["toys"], dtype=float)
    reached = reaches(toys, max(float(outcome["statistic"]) for outcome in outcomes))
    is_from_zero = result["toy_numbers"] == [[0, len(toys)]]
    return bool(is_from_zero and reached[-1] and reached.sum() == ENOUGH_EXCEEDANCES)


def _ceiling(significances: np.ndarray) -> float:
    """The number of toys was not saved. Without a tail fit, experiments tie at their bound."""
    top = np.nanmax(significances, initial=0.0)
    is_shared = np.count_nonzero(significances == top) > 1
    if is_shared and top >= significance(1 / _FEWEST_SCAN_TOYS):
        return float(top)
    return greatest_significance(_FEWEST_SCAN_TOYS)


_CHANGED: dict[str, Callable[[Content], Content]] = {
    "Background": _background,
    "SignalFit": _signal_fit,
    "SearchResult": _search_result,
    "InjectionScan": _injection_scan,
    "UpperLimit": _upper_limit,
}
