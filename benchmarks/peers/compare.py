"""fastpem beside scikit-learn, Armadillo, mclust and gmmx, on the same events in one run.

Needs g++, Armadillo, R with mclust, and `pip install scikit-learn gmmx`. A peer's cell gives its
time over fastpem's and, for fits, its log-likelihood less fastpem's. ">" marks a peer that was
stopped, or that never reached fastpem's log-likelihood.
"""

import argparse
import math
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.peers import grid, searches
from benchmarks.peers.cells import AS_GOOD, counts_against_us, is_sound, lead, time_cell
from benchmarks.peers.peer import start_peers
from benchmarks.studies.common import print_row

# The jobs of each part, and a peer's limit: so many times fastpem's time, or so many seconds.
PARTS = {
    "passes": (grid.passes, (25, 30)),
    "scoring": (grid.scoring, (25, 5)),
    "grid": (grid.grid, (5, 2)),
    "real": (grid.real, (5, 2)),
    "selection": (grid.selection, (150, 0)),
}


def described(run, ours, cell):
    if math.isinf(run.seconds):
        return "failed"
    text = f"{'> ' * run.cut_short}{run.seconds / ours.seconds:,.1f}×"
    gap = run.log_likelihood - ours.log_likelihood
    if cell.extra or math.isnan(gap):
        return text
    notes = [f"{gap:+,.1f}"] + ["collapsed"] * (not is_sound(run, cell))
    notes += [f"{run.n_components:.0f} components"] * (cell.task == "select")
    return f"{text} ({', '.join(notes)})"


def compare(cells, peers, folder, seed, patience):
    print_row("job", "fastpem", "log-likelihood", *(peer.name for peer in peers))
    ratios, worse = {}, []
    for cell in cells:
        ours, theirs = timings = time_cell(cell, peers, folder, seed, patience)
        columns = []
        for peer in peers:
            runs = theirs.get(peer.name, [])
            shown = runs[:1] + runs[1:][-1:]  # With its defaults, and as good as fastpem.
            columns.append(", then ".join(described(run, ours, cell) for run in shown))
        likelihood = "" if math.isnan(ours.log_likelihood) else f"{ours.log_likelihood:,.1f}"
        print_row(cell, f"{1e3 * ours.seconds:,.2f} ms", likelihood, *columns)
        counted = [timings.ratio(name) for name in theirs if counts_against_us(name, cell)]
        if counted:
            ratios[cell] = min(counted)
        runs = [run for runs in theirs.values() for run in runs]
        if cell.task in ("fit", "select") and any(lead(run, ours, cell) > AS_GOOD for run in runs):
            worse.append(cell)
    for word, choose in (("Worst", min), ("Best", max)):
        cell = choose(ratios, key=ratios.get)
        print(f"{word} against the fastest peer: {ratios[cell]:.1f}× ({cell})")
    print(f"A peer found a better optimum in: {'; '.join(map(str, worse)) or 'none'}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}, search")
    parser.add_argument("--seed", type=int, default=0, help="of the events and the grid's shapes")
    parser.add_argument("--peers", nargs="+", metavar="NAME", help="only these")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        chosen = [
            stack.enter_context(closing(peer))
            for peer in start_peers(Path(scratch))
            if peer.name in (options.peers or [peer.name])
        ]
        for part in options.parts or [*PARTS, "search"]:
            if part == "search":
                searches.compare(options.seed)
            else:
                jobs, most = PARTS[part]
                compare(jobs(options.seed), chosen, Path(scratch), options.seed, most)
