"""`fastpem search`, `merge` and `show`."""

import os
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import fastpem
from fastpem.events.files import Files, expand
from fastpem.events.tables import open_table
from fastpem.extras import require
from fastpem.inference.result import merge_named
from fastpem.interrupts import uninterrupted
from fastpem.report.saving import replacing, writable_target


def search(options: Namespace) -> None:
    inputs = [*Files(options.simulation).files, *Files(options.data).files]
    for _, source in options.variation:
        with suppress(FileNotFoundError):  # It may be a column.
            inputs += Files(source).files
    _check_outputs([options.save, options.figure], [file.path for file in inputs])
    if options.figure:
        _check_figure(options.figure)
    if options.first_toy is not None and options.seed is None:
        raise ValueError("Shards can only be merged if they share a seed. Give --seed.")
    variations = dict(options.variation)
    if len(variations) < len(options.variation):
        raise ValueError("Two variations have one name. Give each its own.")
    variables = options.variables
    if open_table(options.simulation, "the simulation").is_bare:
        variables = [int(name) if name.isdecimal() else name for name in variables]

    try:
        result = fastpem.search(
            options.simulation,
            options.data,
            variables=variables,
            weights=options.weights,
            expected_background=options.expected_background,
            variations=variations,
            n_toys=options.toys,
            first_toy=options.first_toy,
            rng=options.seed,
        )
    except fastpem.Interrupted as stop:
        if len(stop.result.toys):
            _report(stop.result, options.save)
        raise
    _report(result, options.save)
    if options.figure:
        figure = fastpem.plot.summary(result, options.simulation, options.data)
        with replacing(options.figure) as file:
            figure.savefig(file, format=Path(options.figure).suffix[1:].lower(), dpi=150)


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
