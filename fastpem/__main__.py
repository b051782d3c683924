"""The command line: its options, and its errors as one line each."""

import argparse
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import fastpem
from fastpem.commands import jobs
from fastpem.commands.demo import demo
from fastpem.interrupts import one_interrupt

_INTERRUPTED = 130  # The shell's code for Ctrl-C.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastpem: error: {message}. See `{self.prog} --help`.\n")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def _variation(text: str) -> tuple[str, str]:
    name, _, source = text.partition("=")
    return name, source or name


def _add_search_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    for option, words, meaning in (
        ("--within", ("NAME", "LOW", "HIGH"), "where the signal's centre may lie"),
        ("--outside", ("NAME", "LOW", "HIGH"), "a range to mask"),
        ("--min-width", ("NAME", "WIDTH"), "the least width of a signal"),
    ):
        add(
            option,
            action="append",
            default=[],
            nargs=len(words),
            metavar=words,
            help=f"{meaning}; may be repeated",
        )
    add("--seed", type=_count)
    add("--toys", type=_count, default=1000, help="the most toys to run (default: 1000)")
    add(
        "--max-sigma",
        type=float,
        metavar="Z",
        help="count on by splitting, up to this significance",
    )
    add("--first-toy", type=_count, help="makes this a shard, which runs all its toys")
    add("--save", metavar="FILE", help="write the result as JSON")
    add("--figure", metavar="FILE", help="write the summary figure as PNG, PDF or SVG")


def _parser() -> _Parser:
    parser = _Parser(prog="fastpem", description=fastpem.__doc__)
    parser.add_argument("--version", action="version", version=fastpem.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    command = commands.add_parser("search", help="look for an excess in files of events")
    command.set_defaults(run=jobs.search)
    add = command.add_argument
    add("simulation", nargs="?", help="a file, 'file.root:tree' or a quoted glob; or use --process")
    add("data", help="the same, of observed events")
    add(
        "--variables",
        action="extend",
        nargs="+",
        required=True,
        metavar="NAME",
        help="the columns to search in",
    )
    add("--weights", metavar="NAME", help="the simulation's column of weights")
    add("--expected-background", nargs="+", type=float, metavar="N", help="a count, and its sd")
    add(
        "--variation",
        action="append",
        default=[],
        type=_variation,
        metavar="NAME=SOURCE",
        help="a column of other weights, or a file of other events; may be repeated",
    )
    add(
        "--up-down",
        action="append",
        default=[],
        nargs=3,
        metavar=("NAME", "UP", "DOWN"),
        help="two such sources, at +1 and -1 sigma of one parameter; may be repeated",
    )
    add(
        "--process",
        action="append",
        default=[],
        nargs="+",
        metavar="WORD",
        help="NAME FILE [weights=COLUMN] [scale=X] [uncertainty=X]; may be repeated",
    )
    add(
        "--mismodelling",
        choices=("smooth", "none"),
        default="smooth",
        help="none trusts the simulation",
    )
    _add_search_options(command)

    command = commands.add_parser(
        "search-sidebands", help="look for a resonance, without a simulation"
    )
    command.set_defaults(run=jobs.search_sidebands)
    add = command.add_argument
    add("data", help="a file, 'file.root:tree' or a quoted glob")
    add("resonant", help="the column in which the signal peaks")
    add(
        "--variables",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="further columns to search in",
    )
    add("--widths", nargs=2, type=float, metavar=("LEAST", "GREATEST"), help="of a resonance")
    _add_search_options(command)

    command = commands.add_parser("merge", help="join the toys of saved shards")
    command.set_defaults(run=jobs.merge)
    command.add_argument("results", nargs="+", metavar="FILE")
    command.add_argument("--save", metavar="FILE", help="write the merged result")

    command = commands.add_parser("show", help="print a saved result")
    command.set_defaults(run=jobs.show)
    command.add_argument("file")

    command = commands.add_parser("demo", help="find a planted signal in generated events")
    command.set_defaults(run=lambda options: demo(options.seed))
    command.add_argument("--seed", type=_count, default=1, help="of the events and the toys")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # How a queue says that time is up.
    with one_interrupt():
        try:
            options.run(options)
        except (ValueError, OSError, ImportError, MemoryError) as error:
            sys.exit(f"fastpem: error: {' '.join(str(error).splitlines()) or 'out of memory'}")
        except fastpem.Interrupted as stop:
            _exit_interrupted(f"stopped after {len(stop.result.toys):,} toys")
        except KeyboardInterrupt:
            _exit_interrupted("stopped")


def _exit_interrupted(message: str) -> NoReturn:
    print(f"fastpem: {message}", file=sys.stderr)
    sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
