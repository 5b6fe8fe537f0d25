"""`lpjax bench`."""

import functools
import json
from pathlib import Path
from typing import TypeVar

from lpjax.benchmark.internal import (
    recurrence_cases,
    run_cases,
    run_layers,
    run_recurrences,
    suite,
    timed_cases,
)
from lpjax.cli._mesh import split_cpu
from lpjax.cli._parser import Parser
from lpjax.cli._suggest import unknown_choice

T = TypeVar("T")


def run(argv: list[str]) -> None:
    parser = Parser(
        prog="lpjax bench",
        description="Time one gradient by lax.scan and by each solver, on this machine.",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--case", action="append", help="run only this case; may be repeated")
    parser.add_argument(
        "--suite",
        choices=("standard", "recurrences", "shapes", "scaling", "layers"),
        default="standard",
        help="the main networks, long recurrences, Auto on assorted networks, growing depths and "
        "batches, or each layer's VJP against autodiff",
    )
    parser.add_argument(
        "--seconds", type=float, default=3.0, help="the least time to spend timing each table"
    )
    options = parser.parse_args(argv)
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        raise ValueError(f"--json {options.json} must name a file in a folder that exists.")

    show = functools.partial(print, flush=True)
    if options.suite == "layers":
        layers = _choose(timed_cases(), options.case)
        results = run_layers(layers, options.seconds, show)
    elif options.suite == "recurrences":
        split_cpu(2)
        results = run_recurrences(_choose(recurrence_cases(), options.case), options.seconds, show)
    else:
        split_cpu(2)
        cases = _choose(suite(options.suite), options.case)
        results = run_cases(list(cases.values()), options.seconds, show)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


def _choose(known: dict[str, T], names: list[str] | None) -> dict[str, T]:
    if unknown := set(names or ()) - set(known):
        raise unknown_choice("case", unknown.pop(), known)
    return {name: known[name] for name in names or known}
