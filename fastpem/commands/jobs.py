"""`fastpem search`, `search-sidebands`, `merge` and `show`."""

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import fastpem
from fastpem.events.columns import Variable
from fastpem.events.files import Files, expand
from fastpem.events.tables import open_table
from fastpem.extras import require
from fastpem.inference.result import merge_named
from fastpem.interrupts import uninterrupted
from fastpem.report.saving import replacing, writable_target


def search(options: Namespace) -> None:
    simulation, paths = _simulation(options)
    inputs = [file for path in (*paths, options.data) for file in Files(path).files]
    run = partial(
        fastpem.search,
        simulation,
        options.data,
        weights=options.weights,
        expected_background=options.expected_background,
        variations=_variations(options, inputs),
        mismodelling=None if options.mismodelling == "none" else "smooth",
    )
    _run_search(run, options, simulation, inputs, _naming(paths[0]))


def search_sidebands(options: Namespace) -> None:
    named = _naming(options.data)
    run = partial(
        fastpem.search_sidebands, options.data, named(options.resonant), widths=options.widths
    )
    _run_search(run, options, None, Files(options.data).files, named)


def _naming(path: str) -> Callable[[str], Variable]:
    """The columns of a bare array are named by their positions."""
    is_bare = open_table(path, "the events").is_bare
    return lambda word: int(word) if is_bare and word.isdecimal() else word


def _run_search(
    run: Callable[..., Any],
    options: Namespace,
    simulation: Any,
    inputs: Sequence[Any],
    named: Callable[[str], Variable],
) -> None:
    _check_outputs([options.save, options.figure], [file.path for file in inputs])
    if options.figure:
        _check_figure(options.figure)
    if options.first_toy is not None and options.seed is None:
        raise ValueError("Shards can only be merged if they share a seed. Give --seed.")
    outside: dict[Variable, list[list[str]]] = {}
    for name, *ends in options.outside:
        outside.setdefault(named(name), []).append(ends)
    try:
        result = run(
            variables=[*map(named, options.variables)],
            within={named(name): ends for name, *ends in options.within},
            outside=outside,
            min_width={named(name): width for name, width in options.min_width},
            n_toys=options.toys,
            max_sigma=options.max_sigma,
            first_toy=options.first_toy,
            rng=options.seed,
        )
    except fastpem.Interrupted as stop:
        if len(stop.result.toys) or stop.result.splitting.runs:
            _report(stop.result, options.save)
        raise
    _report(result, options.save)
    if options.figure:
        figure = fastpem.plot.summary(result, simulation, options.data)
        with replacing(options.figure) as file:
            figure.savefig(file, format=Path(options.figure).suffix[1:].lower(), dpi=150)


def _simulation(options: Namespace) -> tuple[Any, list[str]]:
    """A path or a dict of processes, and all their paths."""
    if bool(options.process) == bool(options.simulation):
        raise ValueError(
            "Give the simulation and then the data, or only the data and a --process for each part "
            "of the simulation."
        )
    processes = {words[0]: _process(*words) for words in options.process}
    if len(processes) < len(options.process):
        raise ValueError("Two processes have one name. Give each its own.")
    paths = [words[1] for words in options.process]
    return processes or options.simulation, paths or [options.simulation]


def _process(name: str, path: str = "", *words: str) -> fastpem.Process:
    kinds = {"weights": str, "scale": float, "uncertainty": float}
    try:
        settings = {key: kinds[key](text) for key, text in (word.split("=", 1) for word in words)}
    except KeyError, ValueError:
        path = ""
    if not path:
        raise ValueError(
            f"--process {name} must go on with FILE [weights=COLUMN] [scale=X] [uncertainty=X]."
        )
    return fastpem.Process(path, **settings)


def _variations(options: Namespace, inputs: list[Any]) -> dict[str, Any]:
    """The files that they name are added to the `inputs`."""
    processes = [words[0] for words in options.process]

    def side(source: str) -> Any:
        """With processes, other events are given as PROCESS=FILE,PROCESS=FILE."""
        by_process = dict(part.partition("=")[::2] for part in source.split(","))
        is_by_process = set(by_process) <= set(processes)
        for path in by_process.values() if is_by_process else [source]:
            with suppress(FileNotFoundError):  # It may be a column.
                inputs.extend(Files(path).files)
        return by_process if is_by_process else source

    variations = {name: side(source) for name, source in options.variation}
    variations |= {name: fastpem.UpDown(side(up), side(down)) for name, up, down in options.up_down}
    if len(variations) < len(options.variation) + len(options.up_down):
        raise ValueError("Two variations have one name. Give each its own.")
    return variations


def merge(options: Namespace) -> None:
    _check_outputs([options.save], [])
    paths = [path for pattern in options.results for path in expand(pattern)]
    _report(merge_named({repr(path): fastpem.load(path) for path in paths}), options.save)


def show(options: Namespace) -> None:
    print(fastpem.load(options.file))


def _report(result: Any, path: str | None) -> None:
    try:
        if path:
            uninterrupted(fastpem.save, result, path)
    finally:  # If the disk is full, the log still has the answer.
        print(result, flush=True)


def _check_outputs(paths: list[str | None], inputs: list[Path]) -> None:
    """Before the work, which may take hours."""
    taken = [path.resolve() for path in inputs]
    for path in filter(None, paths):
        if (target := writable_target(path)) in taken:
            raise ValueError(f"{path!r} is an input or another output, and would be overwritten.")
        taken.append(target)


def _check_figure(path: str) -> None:
    os.environ["MPLBACKEND"] = "agg"  # A job has no screen.
    canvas = require("matplotlib.backend_bases", "plot", "--figure").FigureCanvasBase
    if Path(path).suffix[1:].lower() not in canvas.get_supported_filetypes():
        raise ValueError(f"The name of the figure, {path!r}, must end in .png, .pdf or .svg.")
