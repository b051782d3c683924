"""What `print` and a notebook show of limits and injection scans."""

import math

import numpy as np

from fastpem.inference.agreement import EVIDENCE
from fastpem.interpretation.injection import InjectionScan
from fastpem.interpretation.limits.hypotheses import UpperLimit
from fastpem.interpretation.limits.limit import LimitScan
from fastpem.printing import Page, page_of
from fastpem.report.wording import rounded

_UNSEARCHED = "no limit: this signal lies in a mask, or beyond the sidebands"


@page_of.register
def _scan_page(scan: InjectionScan) -> Page:
    medians = [
        f"{'>= ' * int(is_bound)}{z:.1f}{' (extrapolated)' * int(is_extrapolated)}"
        for z, is_bound, is_extrapolated in zip(
            scan.median_significance, scan.is_bound, scan.is_extrapolated, strict=True
        )
    ]
    rows = [
        (f"{n:g} events", f"power {power:.0%}, median Z {median}")
        for n, power, median in zip(scan.yields, scan.power, medians, strict=True)
    ]
    title = f"Power to reach {EVIDENCE:g} sigma, in {scan.significances.shape[1]} experiments each"
    return Page(f"{title}, without variations", rows)


@page_of.register
def _limit_page(limit: UpperLimit) -> Page:
    if limit.expected == math.inf and limit.expected_band[0] == math.inf:
        return Page(_UNSEARCHED.capitalize(), [])
    rows = [("expected limit", _with_band(limit, limit.expected))]
    title = f"At most {_digits(limit.n_signal, limit.expected)} signal events, {_level(limit)}"
    if math.isnan(limit.n_signal):
        title = f"Expected limit on the signal events, without data, {_level(limit)}"
    if not math.isnan(limit.n_predicted):
        median, predicted = limit.strength_band[2], _digits(limit.n_predicted, limit.n_predicted)
        observed = f"at most {_digits(limit.strength, median)}, " * (not math.isnan(limit.strength))
        text = f"{observed}expected {_digits(median, median)}, where 1 is {predicted} events"
        rows.append(("strength", text))
    return Page(title, rows)


@page_of.register
def _limit_scan_page(scan: LimitScan) -> Page:
    typical = float(np.min(scan.expected_band[:, 2]))

    def text(limit: UpperLimit) -> str:
        if limit.expected == math.inf:
            return _UNSEARCHED
        expected = f"expected {_with_band(limit, typical)}"
        if math.isnan(limit.n_signal):
            return expected
        observed = _digits(limit.n_signal, typical)
        return f"{observed}, {expected}; local Z = {limit.local_significance:.1f}"

    title = f"Upper limits on the signal events, {_level(next(iter(scan.limits.values())))}"
    return Page(title, [(f"{place:g}", text(limit)) for place, limit in scan.limits.items()])


def _level(limit: UpperLimit) -> str:
    """Limits from files of format 1 have no band, and were not set by CLs."""
    method = "" if math.isnan(limit.expected_band[0]) else " (CLs)"
    return f"at {100 * limit.confidence:g}% confidence{method}"


def _with_band(limit: UpperLimit, typical: float) -> str:
    if math.isnan(limit.expected_band[0]):
        return _digits(limit.expected, typical)
    lowest, low, middle, high, highest = rounded(limit.expected_band, typical / 10)
    return f"{middle} (1 sigma: {low} to {high}; 2 sigma: {lowest} to {highest})"


def _digits(value: float, typical: float) -> str:
    return rounded([value], typical / 10)[0]
