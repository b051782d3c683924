"""The words for a search's p-value, and for what lies beyond its toys."""

import math

from fastpem.counting.splitting import TOYS_PER_RUN, most_toys
from fastpem.counting.tail import FEWEST_TOYS
from fastpem.counting.toys import ENOUGH_EXCEEDANCES
from fastpem.inference.agreement import EVIDENCE, NOTEWORTHY
from fastpem.inference.result import SearchResult
from fastpem.inference.toy_plan import FEWEST_SPLIT
from fastpem.printing import counted

_FIVE_SIGMA = 2.87e-7

type Row = tuple[str, str]


def bump_label(result: SearchResult) -> str:
    """Only evidence makes a signal. Beyond a few toys, the evidence may be strong or weak."""
    if result.significance >= EVIDENCE or result.extrapolated_bound >= EVIDENCE:
        return "signal"
    return "excess" if result.is_bound and result.p_value <= NOTEWORTHY else "largest bump"


def verdict_of(result: SearchResult) -> str:
    n_toys = len(result.toys)
    p, z = f"{result.p_value:.2g}", f"{result.significance:.2f}"
    if result.count.is_split:
        how = f"counted by splitting, in {counted(len(result.splitting.runs), 'run')}"
        verdict = f"p = {p}, Z = {z} +- {result.significance_error:.2f} (global): {how}"
        if result.is_bound:
            verdict = f"p <= {p}, Z >= {z} (global): {how}, and the data lie beyond"
    elif not n_toys:
        verdict = "No p-value, as no toys were run: the excess below may be a fluctuation"
    elif result.is_bound:
        verdict = f"p <= {p}, Z >= {z} (global): none of {n_toys:,} toys had as strong an excess"
    else:
        reached = f"{result.n_reached:,} of {n_toys:,} toys had as strong an excess"
        verdict = f"p = {p}, Z = {z} (global): {reached}"
    if result.p_value > NOTEWORTHY:
        finding = "Too few toys to tell" if result.is_bound else "No significant excess"
        if result.is_bound and result.count.is_split:
            finding = "max_sigma is too low to tell"
        verdict = f"{finding}. {verdict}"
    elif result.is_bound or result.significance >= EVIDENCE:
        verdict = f"Excess with {verdict}"
    elif not math.isnan(result.p_value):
        verdict = f"Mild excess, short of evidence. {verdict}"
    return verdict


def extrapolation_rows(result: SearchResult) -> list[Row]:
    """Shown only where the toys are too few to count."""
    if not len(result.toys) or result.n_reached >= ENOUGH_EXCEEDANCES or result.count.is_split:
        return []
    return _fitted_tail_rows(result) + _next_step_rows(result)


def local_rows(result: SearchResult) -> list[Row]:
    if not result.signal.components or math.isnan(result.local_significance):
        return []
    text = f"Z = {result.local_significance:.1f} if this place and shape had been given"
    if not math.isnan(trials := result.trials_factor):
        text += f", so the trials factor is {float(f'{trials:.2g}'):,g}"
    return [("local", text)]


def _next_step_rows(result: SearchResult) -> list[Row]:
    """The cost is given in toys, since the same seed must print the same on any machine."""
    if not result.is_bound:
        return []
    ratio = most_toys(_FIVE_SIGMA) / TOYS_PER_RUN * max(FEWEST_SPLIT / len(result.toys), 1)
    return [
        ("to go on", f"max_sigma=5 counts to 5 sigma, in up to {ratio:,.0f} times these toys' time")
    ]


def _fitted_tail_rows(result: SearchResult) -> list[Row]:
    z, error = result.extrapolated_significance, result.extrapolation_error
    if not math.isnan(z):
        return [
            (
                "extrapolation",
                f"Z = {z:.1f} +- {error:.1f} from a fit to the toys' tail, and not a count",
            )
        ]
    if not math.isnan(bound := result.extrapolated_bound):
        return [("extrapolation", f"Z >= {bound:.1f}, as far as the toys' tail can be followed")]
    if len(result.toys) < FEWEST_TOYS:
        return []
    return [("extrapolation", "withheld: the toys have no smooth tail to follow")]
